"""The ids of a batch of documents, flat, as they go into a shard."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardstore.native.arrays import join_ranges
from shardstore.ranges import offsets_of


@dataclass(frozen=True)
class TokenBatch:
    """The ids of some documents, each of which is one or more sequences.

    A document has several sequences where its lines are kept apart for BERT, and two if it is a preference pair.

    Two documents, of which the first has two sequences:

        ids               [5 6 | 7 || 8 9]
        lengths           [2, 1, 2]
        sequence_counts   [2, 1]
        sequence_offsets  [0, 2, 3]
        token_offsets     [0, 3, 5]
    """

    ids: np.ndarray
    lengths: np.ndarray  # of each sequence, in tokens
    sequence_counts: np.ndarray  # of each document
    mask: np.ndarray | None = None  # of each token: whether it is scored

    @classmethod
    def from_lengths(cls, ids: np.ndarray, lengths: np.ndarray, mask: np.ndarray | None = None) -> "TokenBatch":
        """Return a batch in which each document is one sequence."""
        return cls(ids, lengths, np.ones(len(lengths), np.int64), mask)

    def __len__(self) -> int:
        return len(self.sequence_counts)

    @cached_property
    def sequence_offsets(self) -> np.ndarray:
        """Each document's first sequence, and then the number of sequences."""
        return offsets_of(self.sequence_counts)

    @cached_property
    def token_offsets(self) -> np.ndarray:
        """Each document's first token, and then the number of tokens."""
        return offsets_of(self.lengths)[self.sequence_offsets]

    def between(self, start: int, stop: int) -> "TokenBatch":
        """Return the documents from `start` up to `stop`, with no copy."""
        tokens = slice(self.token_offsets[start], self.token_offsets[stop])
        lengths = self.lengths[self.sequence_offsets[start] : self.sequence_offsets[stop]]
        mask = None if self.mask is None else self.mask[tokens]
        return TokenBatch(self.ids[tokens], lengths, self.sequence_counts[start:stop], mask)

    def where(self, keep: np.ndarray) -> "TokenBatch":
        """Return the documents whose flag in `keep` is set."""
        if keep.all():
            return self
        starts, stops = self.token_offsets[:-1][keep], self.token_offsets[1:][keep]
        mask = None if self.mask is None else join_ranges(self.mask, starts, stops)
        lengths = self.lengths[np.repeat(keep, self.sequence_counts)]
        return TokenBatch(join_ranges(self.ids, starts, stops), lengths, self.sequence_counts[keep], mask)

    def trimmed(self, heads: np.ndarray, tails: np.ndarray) -> "TokenBatch":
        """Return the documents without their first `heads[i]` tokens and their last `tails[i]`."""
        starts, stops = self.token_offsets[:-1] + heads, self.token_offsets[1:] - tails
        mask = None if self.mask is None else join_ranges(self.mask, starts, stops)
        lengths = self.lengths.copy()
        lengths[self.sequence_offsets[:-1]] -= heads
        lengths[self.sequence_offsets[1:] - 1] -= tails
        return TokenBatch(join_ranges(self.ids, starts, stops), lengths, self.sequence_counts, mask)

    def framed(self, prefix: list[int], suffix: list[int]) -> "TokenBatch":
        """Put ids around each document. The prefix is never scored, and the suffix always."""
        if not prefix and not suffix:
            return self
        starts, stops = self.token_offsets[:-1], self.token_offsets[1:]
        ids = join_ranges(self.ids, starts, stops, prefix, suffix)
        mask = self.mask
        if mask is not None:
            mask = join_ranges(mask, starts, stops, [False] * len(prefix), [True] * len(suffix))
        lengths = self.lengths.copy()
        lengths[self.sequence_offsets[:-1]] += len(prefix)
        lengths[self.sequence_offsets[1:] - 1] += len(suffix)
        return TokenBatch(ids, lengths, self.sequence_counts, mask)
