"""A shard's .sums file: a checksum for each block of its .bin, then of its .idx, and then of its .mask.

A reader checks only the blocks that it uses. Each sum is XORed with the checksum of its whole file, so a .sums that is
all zeros, or is another shard's, fits nothing.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from xxhash import xxh64_intdigest

from shardstore import native

SUMS = "sums"
CHECKSUM_BLOCK_BYTES = 4096  # One page, so that checking makes the disk read nothing more.
SUM_SIZE = 4


def block_count(size: int) -> int:
    return -(-size // CHECKSUM_BLOCK_BYTES)


def key_of(file_checksum: str) -> int:
    """Return the 32 bits of a file's checksum with which the sums of its blocks are XORed."""
    return int(file_checksum[-8:] or "0", 16)


def block_sums(data: bytes | memoryview) -> np.ndarray:
    """Return the low 32 bits of each block's XXH64."""
    if not native.IS_COMPILED:
        hashes = [
            xxh64_intdigest(data[start : start + CHECKSUM_BLOCK_BYTES])
            for start in range(0, len(data), CHECKSUM_BLOCK_BYTES)
        ]
        return np.array(hashes, np.uint64).astype(np.uint32)
    sums = np.empty(block_count(len(data)), np.uint32)
    native.extension.sum_blocks(data, sums)
    return sums


class BlockHasher:
    """Computes the sum of each block of a file, from its bytes in parts of any size."""

    def __init__(self, parts: Iterable[bytes] = ()) -> None:
        self._sums: list[np.ndarray] = []
        self._rest = b""  # the start of a block that isn't whole yet
        for part in parts:
            self.update(part)

    def update(self, data: bytes | memoryview) -> None:
        view = memoryview(data).cast("B")
        missing = -len(self._rest) % CHECKSUM_BLOCK_BYTES
        self._rest += view[:missing]
        view = view[missing:]
        if len(self._rest) == CHECKSUM_BLOCK_BYTES:
            self._sums.append(block_sums(self._rest))
            self._rest = b""
        whole = len(view) - len(view) % CHECKSUM_BLOCK_BYTES
        self._sums.append(block_sums(view[:whole]))
        self._rest += view[whole:]

    def sums(self, file_checksum: str) -> bytes:
        """Return this file's part of the .sums."""
        sums = np.concatenate([*self._sums, block_sums(self._rest)]) ^ np.uint32(key_of(file_checksum))
        return sums.astype("<u4").tobytes()


def sums_bytes(hashers: Mapping[str, BlockHasher], checksums: Mapping[str, str]) -> bytes:
    """Return the bytes of a .sums, from the hasher and the checksum of each file. Both are keyed by extension."""
    return b"".join(hashers[extension].sums(checksum) for extension, checksum in checksums.items())
