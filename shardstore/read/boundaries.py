"""Where documents and sequences start in the stream.

Boundaries that other tools keep in a form of their own, or not at all, are worked out once and held in memory. Those of
an .idx are read in place, by idx_boundaries.py.
"""

import numpy as np

from shardstore.errors import StoreError
from shardstore.format.foreign import read_ends
from shardstore.read.stream import Stream

_SCAN = 1 << 22


class Boundaries:
    """The boundaries of a stream in which each document is one sequence. `starts` ends with the stream's length."""

    def __init__(self, starts: np.ndarray) -> None:
        self.starts = starts
        self.documents = self.sequences = len(starts) - 1

    def sequence_edges(self, first: int, stop: int) -> np.ndarray:
        """Return the tokens at which sequences `first` to `stop` start, both included."""
        return self.starts[first : stop + 1]

    def document_firsts(self, first: int, stop: int) -> np.ndarray:
        """Return the sequences with which documents `first` to `stop` start, both included."""
        return np.arange(first, stop + 1)

    def document_edges(self, first: int, stop: int) -> np.ndarray:
        """Return the tokens at which documents `first` to `stop` start, both included."""
        firsts = self.document_firsts(first, stop)
        return self.sequence_edges(int(firsts[0]), int(firsts[-1]))[firsts - firsts[0]]

    def sequences_of(self, document: int) -> range:
        return range(document, document + 1)

    def sequence_span(self, sequence: int) -> tuple[int, int]:
        return int(self.starts[sequence]), int(self.starts[sequence + 1])

    def documents_in(self, start: int, stop: int) -> tuple[int, list[int]]:
        """Return the document that holds token `start`, and the tokens before `stop` at which later ones begin."""
        low, high = self.starts.searchsorted([start + 1, stop]).tolist()
        return low - 1, self.starts[low:high].tolist()


def without_repeats(ascending: np.ndarray) -> np.ndarray:
    """Return what `np.unique` does, but much faster, for values that are sorted already."""
    return ascending[np.append(True, ascending[1:] != ascending[:-1])]


def from_sidecars(stream: Stream) -> Boundaries:
    parts = [np.zeros(1, np.int64)]
    for shard, offset in zip(stream.shards, stream.edge_list):
        ends = read_ends(shard.boundaries or "")
        if not len(ends) or ends[-1] != shard.tokens or (np.diff(ends, prepend=0) < 0).any():
            raise StoreError(
                f"{shard.boundaries} doesn't describe the {shard.tokens:,} ids of {shard.path}. Check the dtype."
            )
        parts.append(ends + offset)
    return Boundaries(np.concatenate(parts))


def from_marker(stream: Stream, marker: int, *, before: bool) -> Boundaries:
    parts = [np.array([0])]
    for start in range(0, stream.length, _SCAN):
        parts.append(
            np.flatnonzero(stream.slice(start, min(start + _SCAN, stream.length)) == marker) + start + (not before)
        )
    if not any(map(len, parts[1:])):
        raise StoreError(
            f"The id {marker} occurs nowhere in {stream.shards[0].path}, so it can't be what separates its documents."
        )
    return Boundaries(without_repeats(np.concatenate([*parts, [stream.length]])))
