"""A .bin.zst: the ids as independent zstd frames, and then a table of them, in zstd's seekable format.

The table is a skippable frame, so the ordinary `zstd` command gives back the raw .bin.
"""

import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from shardstore.errors import HOW_TO_MEND, StoreError
from shardstore.ranges import offsets_of

FRAME = 1 << 16  # raw bytes in each frame but the last. A reader decodes a whole frame for one row.
LEVEL = 3
_HEADER = struct.Struct("<II")
_FOOTER = struct.Struct("<IBI")
_SKIPPABLE = 0x184D2A5E
_SEEKABLE = 0x8F92EAB1
_FRAMES_AT_ONCE = 128
ReadRange = Callable[[int, int], bytes]  # from a start and a size


def _table_bytes(sizes: np.ndarray) -> bytes:
    """Return the table that ends the file. `sizes` has a row for each frame, with its stored and its raw size."""
    body = sizes.astype("<u4").tobytes() + _FOOTER.pack(len(sizes), 0, _SEEKABLE)
    return _HEADER.pack(_SKIPPABLE, len(body)) + body


class FrameWriter:
    """Compresses bytes into a .bin.zst. `write` takes any number of bytes, and `finish` adds the table."""

    def __init__(self, file: BinaryIO) -> None:
        import zstandard

        self.file = file
        self._rest = b""
        self._compressor = zstandard.ZstdCompressor(LEVEL, write_checksum=True)
        self._sizes: list[tuple[int, int]] = []

    def _write_frame(self, data: bytes | memoryview) -> None:
        stored_size = self.file.write(self._compressor.compress(data))
        self._sizes.append((stored_size, len(data)))

    def write(self, data: bytes | memoryview) -> None:
        view = memoryview(self._rest + data)
        whole = len(view) - len(view) % FRAME
        for start in range(0, whole, FRAME):
            self._write_frame(view[start : start + FRAME])
        self._rest = bytes(view[whole:])

    def finish(self) -> None:
        if self._rest:
            self._write_frame(self._rest)
        self.file.write(_table_bytes(np.array(self._sizes)))


class Frames:
    """Reads raw bytes out of a .bin.zst. The constructor reads and checks the table of frames."""

    def __init__(self, path: str, read: ReadRange, stored_size: int, raw_size: int) -> None:
        self.path = path
        self._read = read
        self.raw_size = raw_size
        count = -(-raw_size // FRAME)
        table_size = _HEADER.size + 8 * count + _FOOTER.size
        table = read(stored_size - table_size, table_size) if table_size < stored_size else b""
        if len(table) != table_size:
            raise self._damaged("it is cut short")
        stored_sizes = np.frombuffer(table, "<u4", 2 * count, _HEADER.size)[::2]
        self.offsets = offsets_of(stored_sizes)
        raw_sizes = np.minimum(raw_size - FRAME * np.arange(count), FRAME)
        expected = np.stack([stored_sizes, raw_sizes], axis=1)
        if table != _table_bytes(expected) or self.offsets[-1] != stored_size - table_size:
            raise self._damaged("its table of frames is wrong")

    def _damaged(self, reason: str) -> StoreError:
        return StoreError(f"{self.path} is damaged: {reason}. {HOW_TO_MEND}")

    def read(self, start: int, stop: int) -> bytes:
        """Return the raw bytes from `start` up to `stop`, by decoding the frames that hold them."""
        import zstandard

        first, end = start // FRAME, -(-stop // FRAME)
        origin = int(self.offsets[first])
        data = memoryview(self._read(origin, int(self.offsets[end]) - origin))
        decompressor = zstandard.ZstdDecompressor()
        parts = []
        for frame in range(first, end):
            stored = data[self.offsets[frame] - origin : self.offsets[frame + 1] - origin]
            try:
                if zstandard.frame_content_size(stored) != min(self.raw_size - frame * FRAME, FRAME):
                    raise zstandard.ZstdError("it has another size")
                parts.append(decompressor.decompress(stored))
            except zstandard.ZstdError as error:
                raise self._damaged(f"its frame {frame:,} can't be decoded ({error})") from None
        return b"".join(parts)[start - first * FRAME : stop - first * FRAME]

    def blocks(self) -> Iterator[bytes]:
        """Yield all the raw bytes, a few megabytes at a time."""
        step = _FRAMES_AT_ONCE * FRAME
        for start in range(0, self.raw_size, step):
            yield self.read(start, min(start + step, self.raw_size))
