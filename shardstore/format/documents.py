"""A batch of tokenized documents, flat, as it goes into a shard."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


def edges(lengths: np.ndarray) -> np.ndarray:
    """Where each run of these lengths starts, and then where the last one ends."""
    out = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=out[1:])
    return out


@dataclass(frozen=True)
class Documents:
    ids: np.ndarray
    lengths: np.ndarray  # of each sequence, in tokens
    counts: np.ndarray  # of each document, in sequences
    mask: np.ndarray | None = None  # of each token: whether it is scored

    @classmethod
    def whole(cls, ids: np.ndarray, lengths: np.ndarray, mask: np.ndarray | None = None) -> "Documents":
        """Documents of one sequence each."""
        return cls(ids, lengths, np.ones(len(lengths), np.int64), mask)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def firsts(self) -> np.ndarray:
        """The documents' edges, in sequences."""
        return edges(self.counts)

    @cached_property
    def starts(self) -> np.ndarray:
        """The documents' edges, in tokens."""
        return edges(self.lengths)[self.firsts]

    def between(self, first: int, stop: int) -> "Documents":
        tokens = slice(self.starts[first], self.starts[stop])
        lengths = self.lengths[self.firsts[first] : self.firsts[stop]]
        mask = None if self.mask is None else self.mask[tokens]
        return Documents(self.ids[tokens], lengths, self.counts[first:stop], mask)

    def where(self, keep: np.ndarray) -> "Documents":
        if keep.all():
            return self
        tokens = np.repeat(keep, np.diff(self.starts))
        mask = None if self.mask is None else self.mask[tokens]
        return Documents(self.ids[tokens], self.lengths[np.repeat(keep, self.counts)], self.counts[keep], mask)

    def framed(self, prefix: list[int], suffix: list[int]) -> "Documents":
        """Put ids around each document. The prefix is never scored; the suffix is."""
        if not prefix and not suffix:
            return self
        places = np.repeat(np.stack([self.starts[:-1], self.starts[1:]], 1), [len(prefix), len(suffix)], 1).ravel()
        ids = np.insert(self.ids, places, np.tile(prefix + suffix, len(self)))
        scored = [False] * len(prefix) + [True] * len(suffix)
        mask = None if self.mask is None else np.insert(self.mask, places, np.tile(scored, len(self)))
        lengths = self.lengths.copy()
        lengths[self.firsts[:-1]] += len(prefix)
        lengths[self.firsts[1:] - 1] += len(suffix)
        return Documents(ids, lengths, self.counts, mask)
