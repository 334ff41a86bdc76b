"""Megatron's .idx file (MMIDIDX version 1), which says where a shard's sequences and documents start."""

import struct
from typing import Any, NamedTuple

import numpy as np

from shardstore.errors import HOW_TO_MEND, StoreError

MAGIC = b"MMIDIDX\0\0"
HEADER = struct.Struct("<9sQBQQ")  # the magic, the version, the dtype's code, the sequences, and the documents plus one
DTYPES = {code: np.dtype(name) for code, name in {1: "u1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}.items()}
MAX_SEQUENCE = (1 << 31) - 1


class Idx(NamedTuple):
    """Views of the file's columns. They are unaligned: index or slice them, but `searchsorted` would copy them."""

    dtype: np.dtype
    lengths: np.ndarray  # of each sequence, in tokens
    offsets: np.ndarray  # of each sequence in the .bin, in bytes
    firsts: np.ndarray  # each document's first sequence, then the number of sequences

    @property
    def tokens(self) -> int:
        return int(self.offsets[-1]) // self.dtype.itemsize + int(self.lengths[-1]) if len(self.lengths) else 0


def idx_size(sequences: int, documents: int) -> int:
    """Return the file's size in bytes. A sequence has a length and an offset, and a document its first sequence."""
    return HEADER.size + 12 * sequences + 8 * (documents + 1)


def idx_header(dtype: np.dtype, sequences: int, documents: int) -> bytes:
    code = next(code for code, known in DTYPES.items() if known == dtype)
    return HEADER.pack(MAGIC, 1, code, sequences, documents + 1)


def idx_bytes(dtype: np.dtype, lengths: np.ndarray, counts: np.ndarray) -> bytes:
    """Return the .idx for sequences of these `lengths`. `counts` says how many sequences each document has.

    >>> data = idx_bytes(np.dtype("<u2"), lengths=np.array([2, 1, 2]), counts=np.array([2, 1]))
    >>> idx = parse_idx(data, "example.idx")
    >>> idx.offsets.tolist(), idx.firsts.tolist()
    ([0, 4, 6], [0, 2, 3])
    """
    offsets = (np.cumsum(lengths, dtype=np.int64) - lengths) * dtype.itemsize
    firsts = np.concatenate([[0], np.cumsum(counts)])
    columns = lengths.astype("<i4"), offsets.astype("<i8"), firsts.astype("<i8")
    return idx_header(dtype, len(lengths), len(counts)) + b"".join(column.tobytes() for column in columns)


def _damaged(path: str, reason: str) -> StoreError:
    return StoreError(f"{path} is damaged: {reason}. {HOW_TO_MEND}")


def parse_idx(data: Any, path: str) -> Idx:
    """Return views of the file's columns. This checks only the header and the size, and `check_idx` the rest."""
    if len(data) < HEADER.size or bytes(data[: len(MAGIC)]) != MAGIC:
        raise _damaged(path, "it doesn't start with Megatron's MMIDIDX header")
    _, version, code, sequences, boundaries = HEADER.unpack_from(data)
    if version != 1 or code not in DTYPES:
        raise _damaged(path, f"it claims version {version} and dtype code {code}")
    size = HEADER.size + 12 * sequences + 8 * boundaries
    if len(data) != size or not boundaries:
        raise _damaged(path, f"it has {len(data):,} bytes, and its header calls for {size:,}")
    return Idx(
        DTYPES[code],
        np.frombuffer(data, "<i4", sequences, HEADER.size),
        np.frombuffer(data, "<i8", sequences, HEADER.size + 4 * sequences),
        np.frombuffer(data, "<i8", boundaries, HEADER.size + 12 * sequences),
    )


def check_idx(idx: Idx, tokens: int, path: str) -> None:
    """Check that the sequences tile `tokens` ids, and the documents tile the sequences."""
    step = 1 << 20
    end = 0
    for first in range(0, len(idx.lengths), step):
        sizes = idx.lengths[first : first + step].astype(np.int64) * idx.dtype.itemsize
        ends = end + np.cumsum(sizes)
        if sizes.min() < 0 or not np.array_equal(idx.offsets[first : first + step], ends - sizes):
            raise _damaged(path, "its sequences overlap or leave gaps")
        end = int(ends[-1])
    if end != tokens * idx.dtype.itemsize:
        raise _damaged(path, f"it covers {end // idx.dtype.itemsize:,} tokens of {tokens:,}")
    if idx.firsts[-1] != len(idx.lengths):
        raise _damaged(path, f"its list of documents covers {idx.firsts[-1]:,} of its {len(idx.lengths):,} sequences")
    if idx.firsts[0] != 0 or (idx.firsts[1:] < idx.firsts[:-1]).any():
        raise _damaged(path, "its document boundaries are out of order")
