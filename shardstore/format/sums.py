"""A shard's .sums file: a checksum for each block of its .bin, then of its .idx, and then of its .mask.

A reader checks only the blocks that it uses. Each sum is XORed with the checksum of its whole file, so a .sums that is
all zeros, or is another shard's, fits nothing.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from xxhash import xxh3_64_intdigest

SUMS = "sums"
BLOCK = 4096  # One page, so that checking makes the disk read nothing more.
SUM_SIZE = 4
LOW_BITS = (1 << 32) - 1


def block_count(size: int) -> int:
    return -(-size // BLOCK)


def key_of(file_checksum: str) -> int:
    return int(file_checksum[-8:] or "0", 16)


class BlockHasher:
    """Takes a file's bytes in parts of any size."""

    def __init__(self, parts: Iterable[bytes] = ()) -> None:
        self._hashes = [np.zeros(0, np.uint64)]
        self._rest = b""
        for part in parts:
            self.update(part)

    def update(self, data: bytes | memoryview) -> None:
        view = memoryview(data).cast("B")
        missing = -len(self._rest) % BLOCK
        self._rest, view = self._rest + view[:missing], view[missing:]
        hashes = []
        if len(self._rest) == BLOCK:
            hashes.append(xxh3_64_intdigest(self._rest))
            self._rest = b""
        whole = len(view) - len(view) % BLOCK
        hashes += [xxh3_64_intdigest(view[start : start + BLOCK]) for start in range(0, whole, BLOCK)]
        self._hashes.append(np.array(hashes, np.uint64))
        self._rest += view[whole:]

    def sums(self, file_checksum: str) -> bytes:
        last = np.array([xxh3_64_intdigest(self._rest)] if self._rest else [], np.uint64)
        return (np.concatenate([*self._hashes, last]) ^ np.uint64(key_of(file_checksum))).astype("<u4").tobytes()


def sums_bytes(hashers: Mapping[str, BlockHasher], checksums: Mapping[str, str]) -> bytes:
    """Both are by extension."""
    return b"".join(hashers[extension].sums(checksum) for extension, checksum in checksums.items())
