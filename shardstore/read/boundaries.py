"""Where documents and sequences start in the stream.

An .idx is read in place, a value or a run at a time, so memory stays flat however many documents there are. Boundaries
that other tools keep in another form, or not at all, are worked out once and held in memory.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from shardstore.errors import StoreError
from shardstore.format import idx
from shardstore.format.foreign import read_ends
from shardstore.read.files import Files
from shardstore.read.stream import Stream
from shardstore.texts import offsets_of

_SCAN = 1 << 22


class Boundaries:
    """Each document is one sequence, and `starts` lists them all, and then the stream's end."""

    def __init__(self, starts: np.ndarray) -> None:
        self.starts = starts
        self.documents = self.sequences = len(starts) - 1

    def sequence_edges(self, first: int, stop: int) -> np.ndarray:
        """The tokens at which sequences `first` to `stop` start, both included: so one more than there are."""
        return self.starts[first : stop + 1]

    def document_firsts(self, first: int, stop: int) -> np.ndarray:
        """The sequences with which documents `first` to `stop` start, both included."""
        return np.arange(first, stop + 1)

    def document_edges(self, first: int, stop: int) -> np.ndarray:
        """The tokens at which documents `first` to `stop` start, both included."""
        firsts = self.document_firsts(first, stop)
        return self.sequence_edges(int(firsts[0]), int(firsts[-1]))[firsts - firsts[0]]

    def sequences_of(self, document: int) -> range:
        return range(document, document + 1)

    def sequence_span(self, sequence: int) -> tuple[int, int]:
        return int(self.starts[sequence]), int(self.starts[sequence + 1])

    def documents_in(self, start: int, stop: int) -> tuple[int, list[int]]:
        """The document that holds token `start`, and the tokens in (start, stop) at which later ones begin."""
        low, high = self.starts.searchsorted([start + 1, stop]).tolist()
        return low - 1, self.starts[low:high].tolist()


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
    parts = [np.array([0, stream.length])]
    for start in range(0, stream.length, _SCAN):
        parts.append(
            np.flatnonzero(stream.slice(start, min(start + _SCAN, stream.length)) == marker) + start + (not before)
        )
    if not any(map(len, parts[1:])):
        raise StoreError(
            f"The id {marker} occurs nowhere in {stream.shards[0].path}, so it isn't what parts documents."
        )
    return Boundaries(np.unique(np.concatenate(parts)))


class _Column:
    """An int64 column of a file that isn't mapped, for `bisect`."""

    def __init__(self, files: Files, number: int, offset: int, length: int) -> None:
        self.files, self.number, self.offset, self.length = files, number, offset, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, i: int) -> int:
        return int.from_bytes(self.files.read(self.number, self.offset + 8 * i, 8), "little", signed=True)


class IdxBoundaries(Boundaries):
    def __init__(self, stream: Stream, *, mapped: bool) -> None:
        self.stream, self.width = stream, stream.dtype.itemsize
        self.counts = counts = [(shard.sequences or 0, shard.documents or 0) for shard in stream.shards]
        self.sequence_firsts, self.firsts = (offsets_of(column).tolist() for column in np.array(counts).T)
        self.sequences, self.documents = self.sequence_firsts[-1], self.firsts[-1]
        shards = stream.shards

        def describe(number: int) -> tuple[str, int]:
            sequences, documents = counts[number]
            return shards[number].boundaries or "", idx.HEADER.size + 12 * sequences + 8 * (documents + 1)

        self.files = Files(len(counts), describe, mapped=mapped)
        self._checked = [False] * len(counts)
        for number, (_, documents) in enumerate(counts):
            if not documents:  # No document leads a reader into this shard, so nothing else would check it.
                self._check(number)

    def _check(self, number: int) -> None:
        """Read a shard's .idx through once, before trusting it."""
        path, size = self.files.describe(number)
        shard = self.stream.shards[number]
        columns = idx.parse_idx(self.files.read(number, 0, size), path)
        if (columns.dtype, len(columns.lengths)) != (self.stream.dtype, shard.sequences):
            raise StoreError(f"{path} is damaged: its header disagrees with the index. Restore it, or build again.")
        idx.check_idx(columns, shard.tokens, path)
        self._checked[number] = True

    def _run(self, number: int, column: int, first: int, stop: int) -> memoryview | bytes:
        """Values of the sequences' byte offsets (column 0), or of the documents' first sequences (column 1)."""
        if not self._checked[number]:
            self._check(number)
        offset = idx.HEADER.size + (4 + 8 * column) * self.counts[number][0]
        return self.files.read(number, offset + 8 * first, 8 * (stop - first))

    def _column(self, number: int, column: int) -> Sequence[int]:
        length = self.counts[number][column]
        self._run(number, column, 0, 0)
        if self.files.views[number] is None and length > 4096:
            offset = idx.HEADER.size + (4 + 8 * column) * self.counts[number][0]
            return _Column(self.files, number, offset, length)  # type: ignore[return-value]
        return memoryview(self._run(number, column, 0, length)).cast("q")

    def _across(self, column: int, first: int, stop: int) -> np.ndarray:
        firsts = self.firsts if column else self.sequence_firsts
        origins, unit = (self.sequence_firsts, 1) if column else (self.stream.edge_list, self.width)
        parts = []
        for number in range(bisect_right(firsts, first) - 1, min(bisect_right(firsts, stop), len(self.counts))):
            low, high = max(first, firsts[number]) - firsts[number], min(stop + 1, firsts[number + 1]) - firsts[number]
            parts.append(np.frombuffer(self._run(number, column, low, high), "<i8") // unit + origins[number])
        return np.concatenate([*parts, np.array([origins[-1]] * (stop == firsts[-1]), np.int64)])

    def sequence_edges(self, first: int, stop: int) -> np.ndarray:
        return self._across(0, first, stop)

    def document_firsts(self, first: int, stop: int) -> np.ndarray:
        return self._across(1, first, stop)

    def sequences_of(self, document: int) -> range:
        number = bisect_right(self.firsts, document) - 1
        local, origin = document - self.firsts[number], self.sequence_firsts[number]
        first, stop = memoryview(self._run(number, 1, local, local + 2)).cast("q")
        return range(origin + first, origin + stop)

    def sequence_span(self, sequence: int) -> tuple[int, int]:
        number = bisect_right(self.sequence_firsts, sequence) - 1
        local, origin = sequence - self.sequence_firsts[number], self.stream.edge_list[number]
        offsets = memoryview(self._run(number, 0, local, local + 2)).cast("q")
        last = local + 1 == self.counts[number][0]
        stop = self.stream.edge_list[number + 1] if last else origin + offsets[1] // self.width
        return origin + offsets[0] // self.width, stop

    def documents_in(self, start: int, stop: int) -> tuple[int, list[int]]:
        origins, width = self.stream.edge_list, self.width
        document, found = -1, []
        for number in range(bisect_right(origins, start) - 1, bisect_left(origins, stop)):
            offsets, firsts, origin = self._column(number, 0), self._column(number, 1), origins[number]
            low = bisect_left(firsts, bisect_right(offsets, (start - origin) * width))
            high = bisect_left(firsts, bisect_left(offsets, (stop - origin) * width), low)
            if document < 0:
                document = self.firsts[number] + low - 1
            found += [origin + offsets[firsts[i]] // width for i in range(low, high)]
        return document, found
