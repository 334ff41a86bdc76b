"""Some documents of a split, as a stream and boundaries of their own, with no copy of any token.

With documents of 3, 5, 2 and 4 tokens, choosing 0, 2 and 3 gives two stretches:

    stored      a a a b b b b b c c d d d d
    selected    a a a c c d d d d
    edges       0     3           9
    shifts      0     5                        stored token = selected token + shift
"""

from collections.abc import Callable

import numpy as np

from shardstore.ranges import numbers_in, offsets_of, runs_of_equal
from shardstore.read.boundaries import Boundaries
from shardstore.read.files.protocol import Pending
from shardstore.read.rows import Runs
from shardstore.read.stream import Stream, cut_at_edges

_DOCUMENTS_AT_ONCE = 1 << 18  # documents whose boundaries are read at once


def _look_up(edges_of: Callable[[int, int], np.ndarray], items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each item starts and stops. `edges_of` is asked for many neighbours at a time."""
    starts, stops = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    order = np.argsort(items, kind="stable")
    for first, stop in runs_of_equal(items[order] // _DOCUMENTS_AT_ONCE):
        places = order[first:stop]
        low, high = int(items[places[0]]), int(items[places[-1]])
        edges = edges_of(low, high + 1)
        starts[places], stops[places] = edges[items[places] - low], edges[items[places] - low + 1]
    return starts, stops


def document_spans(boundaries: Boundaries, documents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _look_up(boundaries.document_edges, documents)


class _BoundariesWithLines(Boundaries):
    """The boundaries of documents of several sequences. `firsts` has each document's first, and then their number."""

    def __init__(self, sequence_starts: np.ndarray, firsts: np.ndarray) -> None:
        super().__init__(sequence_starts)
        self.firsts, self.documents = firsts, len(firsts) - 1
        self._of_documents = Boundaries(sequence_starts[firsts])

    def document_firsts(self, first: int, stop: int) -> np.ndarray:
        return self.firsts[first : stop + 1]

    def sequences_of(self, document: int) -> range:
        return range(self.firsts[document], self.firsts[document + 1])

    def documents_in(self, start: int, stop: int) -> tuple[int, list[int]]:
        return self._of_documents.documents_in(start, stop)


class SelectedStream:
    """The spans from `starts` to `stops` of a stream, laid end to end. It is read as a `Stream` is."""

    def __init__(self, whole: Stream, starts: np.ndarray, stops: np.ndarray) -> None:
        self.whole, self.dtype, self.shards, self.has_mask = whole, whole.dtype, whole.shards, whole.has_mask
        self.is_remote, self.is_fetched = whole.is_remote, whole.is_fetched
        offsets = offsets_of(stops - starts)
        opens_stretch = np.append(True, starts[1:] != stops[:-1])
        self.edges = offsets[np.append(opens_stretch, True)]
        self.shifts = starts[opens_stretch] - self.edges[:-1]
        self.length = int(offsets[-1])

    def stored(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Translate spans of the selection into spans of the whole stream."""
        _, stretches, starts, stops = cut_at_edges(self.edges, starts, stops)
        return starts + self.shifts[stretches], stops + self.shifts[stretches]

    def stored_runs(self, runs: Runs) -> Runs:
        owners, stretches, starts, stops = cut_at_edges(self.edges, runs.starts, runs.stops)
        skips_first = runs.skips_first[owners] & (starts == runs.starts[owners])
        return Runs(runs.rows[owners], starts + self.shifts[stretches], stops + self.shifts[stretches], skips_first)

    def prefetch(self, starts: np.ndarray, stops: np.ndarray) -> list[Pending]:
        return self.whole.prefetch(*self.stored(starts, stops))

    def prefetch_mask(self, starts: np.ndarray, stops: np.ndarray) -> list[Pending]:
        return self.whole.prefetch_mask(*self.stored(starts, stops))

    def gather(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return self.whole.gather(*self.stored(starts, stops))

    def scored(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return self.whole.scored(*self.stored(starts, stops))

    def slice(self, start: int, stop: int) -> np.ndarray:
        starts, stops = self.stored(np.array([start]), np.array([stop]))
        return self.whole.slice(int(starts[0]), int(stops[0])) if len(starts) == 1 else self.whole.gather(starts, stops)


def select(stream: Stream, boundaries: Boundaries, documents: np.ndarray) -> tuple[SelectedStream, Boundaries]:
    first_sequences, stop_sequences = _look_up(boundaries.document_firsts, documents)
    counts = stop_sequences - first_sequences
    firsts = offsets_of(counts)
    sequences = numbers_in(first_sequences, counts)
    starts, stops = _look_up(boundaries.sequence_edges, sequences)
    selected_starts = offsets_of(stops - starts)
    selected = Boundaries(selected_starts) if (counts == 1).all() else _BoundariesWithLines(selected_starts, firsts)
    return SelectedStream(stream, starts, stops), selected
