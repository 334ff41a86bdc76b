"""A random sample of distinct pieces of text, from all over an input that is read only once.

The sample is the pieces with the smallest hashes that fit in a budget of bytes:

1. Keep each new piece whose hash is below a cutoff. At first that is every piece.
2. When the kept pieces exceed the budget by half, drop those with the largest hashes until the rest fit, and lower the
   cutoff to the first hash that was dropped. One piece always stays, even if it is larger than the budget.

The pieces wait in a temporary file, so memory holds only 32 bytes for each.
"""

import os
from collections.abc import Iterator
from typing import IO

import numpy as np
from xxhash import xxh3_64_intdigest

from shardstore.ranges import offsets_of, runs_of_equal
from shardstore.texts import Texts

_PIECE = 1 << 13  # characters
_BATCH_BYTES = 1 << 20
ENTRY = np.dtype([("hash", "u8"), ("offset", "i8"), ("size", "i8")])  # of one piece in the file


def _pieces(text: str) -> Iterator[str]:
    """Cut a text into pieces, so that even one huge document can be sampled, and can give held-out text too.

    A piece ends at a line break if there is one in its second half, and otherwise at a space if it has one.
    """
    start = 0
    while start < len(text):
        stop = start + _PIECE
        if stop < len(text):
            cut = text.rfind("\n", start + _PIECE // 2, stop)
            if cut < 0:
                cut = text.rfind(" ", start + 1, stop)
            if cut >= 0:
                stop = cut
        yield text[start:stop]
        start = stop


def pieces_of(texts: Texts) -> list[bytes | memoryview]:
    pieces: list[bytes | memoryview] = []
    for data in texts.views():
        if len(data) > _PIECE:
            pieces += [piece.encode() for piece in _pieces(str(data, "utf-8"))]
        elif len(data):
            pieces.append(data)
    return pieces


def within(entries: np.ndarray, budget: float) -> np.ndarray:
    """Return the first entries that fit in the budget, or else just the first."""
    return entries[: max(int(np.cumsum(entries["size"]).searchsorted(budget, "right")), 1)]


class Sample:
    """One sample, whose pieces wait in `file`. Several samples may share a file."""

    def __init__(self, file: IO[bytes], budget: float, seed: int) -> None:
        self.file = file
        self.budget = budget
        self.seed = seed
        self._parts = [np.zeros(0, ENTRY)]
        self._sorted_hashes = np.zeros(0, np.uint64)
        self._size = 0
        self._cutoff: np.uint64 | None = None

    def add(self, pieces: list[bytes | memoryview]) -> None:
        entries = np.zeros(len(pieces), ENTRY)
        entries["hash"] = np.array([xxh3_64_intdigest(piece, self.seed) for piece in pieces], np.uint64)
        is_wanted = ~self._has(entries["hash"])
        if self._cutoff is not None:
            is_wanted &= entries["hash"] < self._cutoff
        wanted = [pieces[i] for i in np.flatnonzero(is_wanted).tolist()]
        entries = entries[is_wanted]
        entries["size"] = list(map(len, wanted))
        entries["offset"] = self.file.tell() + offsets_of(entries["size"])[:-1]
        self.file.write(b"".join(wanted))
        self._parts.append(entries)
        self._size += int(entries["size"].sum())
        if self._size > 1.5 * self.budget:
            self.entries()

    def _has(self, hashes: np.ndarray) -> np.ndarray:
        """Return which hashes are among those that were kept when the sample was last sorted."""
        kept = self._sorted_hashes
        return kept.take(kept.searchsorted(hashes), mode="clip") == hashes if len(kept) else np.zeros(len(hashes), bool)

    def entries(self) -> np.ndarray:
        """Return the sample so far, in the order of its hashes."""
        entries = np.concatenate(self._parts)
        entries = entries[np.unique(entries["hash"], return_index=True)[1]]
        kept = within(entries, self.budget)
        if len(kept) < len(entries):
            self._cutoff = entries["hash"][len(kept)]
        self._parts = [kept]
        self._sorted_hashes = kept["hash"].copy()
        self._size = int(kept["size"].sum())
        return kept


class Pieces:
    """Some pieces of a sample's file. Each loop over them reads them anew, a batch at a time."""

    def __init__(self, file: IO[bytes], entries: np.ndarray) -> None:
        file.flush()
        self.file = file
        self.entries = entries[np.argsort(entries["offset"])]
        self.size = int(entries["size"].sum())

    def __iter__(self) -> Iterator[Texts]:
        offsets, sizes = self.entries["offset"], self.entries["size"]
        for first, stop in runs_of_equal(offsets // _BATCH_BYTES) if len(offsets) else ():
            starts = offsets[first:stop] - offsets[first]
            stops = starts + sizes[first:stop]
            data = os.pread(self.file.fileno(), int(stops[-1]), int(offsets[first]))
            yield Texts(np.frombuffer(data, np.uint8), starts, stops)


def hold_out(file: IO[bytes], entries: np.ndarray, one_in: int) -> tuple[Pieces, Pieces]:
    """Divide a sample into the pieces to learn from, and those to measure on. The first always have a piece."""
    count = min(max(len(entries) // one_in, 1), len(entries) - 1)
    return Pieces(file, entries[count:]), Pieces(file, entries[:count])
