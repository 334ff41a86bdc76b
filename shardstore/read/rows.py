"""Write runs of tokens into the int64 fields of next-token rows. views/causal.py shows the fields.

A `RowReader` has the runs that come from one stream, and `Rows` has the readers of all the streams of a batch. There
are three ways to write them, which give the same result:

1. The native gather writes those of all mapped streams in one call, straight from the maps, and without the GIL.
2. For any other stream, Python reads and checks the tokens, and hands the gather a copy. This way also reports what
   made the first one give up.
3. Where there is no extension, `write_with_numpy` takes that copy.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardstore import native
from shardstore.ranges import offsets_of
from shardstore.read.files.protocol import Pending
from shardstore.read.stream import NativeShards, Stream

ANNOUNCE, WRITE, WITHOUT_AVX2 = 1, 2, 4  # the native gather's steps


class Outputs(NamedTuple):
    """An array of the shape (rows, seq_len) for each field that is wanted."""

    input_ids: np.ndarray | None = None
    targets: np.ndarray | None = None
    labels: np.ndarray | None = None
    attention_mask: np.ndarray | None = None
    position_ids: np.ndarray | None = None
    segment_ids: np.ndarray | None = None


FIELDS = Outputs._fields


class RowShape(NamedTuple):
    seq_len: int
    ignore_index: int


class Runs(NamedTuple):
    """The spans of tokens that make some rows. A row's runs stand together, and fill it from the left.

    They may hold one token more than a row does, which is then only its last target.
    """

    rows: np.ndarray  # ascending
    starts: np.ndarray
    stops: np.ndarray
    skips_first: np.ndarray  # bool: whether the run's first token takes no loss

    def of_rows(self, rows: range) -> "Runs":
        """Return the runs of these rows, which then count from 0."""
        first, stop = self.rows.searchsorted([rows.start, rows.stop]).tolist()
        runs = Runs(*(column[first:stop] for column in self))
        return runs._replace(rows=runs.rows - rows.start)


class Muted(NamedTuple):
    """The spans of a stream that take no loss, whatever its mask says."""

    starts: np.ndarray  # ascending
    stops: np.ndarray

    def overlaps(self, starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[int, int, int]]:
        """Yield each muted part of these spans: which span it is in, and its start and its stop within that.

        >>> list(Muted(np.array([5]), np.array([9])).overlaps(np.array([0, 7]), np.array([4, 12])))
        [(1, 0, 2)]
        """
        firsts, ends = self.stops.searchsorted(starts, "right"), self.starts.searchsorted(stops, "left")
        for span in np.flatnonzero(firsts < ends).tolist():
            start, stop = int(starts[span]), int(stops[span])
            for muted in range(firsts[span], ends[span]):
                low, high = max(int(self.starts[muted]), start), min(int(self.stops[muted]), stop)
                if low < high:
                    yield span, low - start, high - start


class RowReader(NamedTuple):
    """The runs of many rows of one stream. The native gather reads the first three fields."""

    native_shards: NativeShards | None
    runs: Runs
    pad_id: int
    stream: Stream
    muted: Muted | None

    def into_rows(self, rows: np.ndarray) -> "RowReader":
        """Return the reader for a mixture's batch, in which row i of this one is row `rows[i]`."""
        own_rows, *spans = self.runs
        return RowReader(self.native_shards, Runs(rows[own_rows], *spans), self.pad_id, self.stream, self.muted)


def write_with_numpy(
    ids: np.ndarray, scored: np.ndarray | None, runs: Runs, outputs: Outputs, shape: RowShape, pad_id: int
) -> None:
    """Do what the native gather does, given the `ids` and the loss flags of all the runs, joined."""
    seq_len, ignore_index = shape
    is_kept = runs.stops > runs.starts
    lengths = (runs.stops - runs.starts)[is_kept]
    run_rows = runs.rows[is_kept]
    run_starts = offsets_of(lengths)[:-1]
    first_runs = np.flatnonzero(np.diff(run_rows, prepend=-1))  # of each row
    row_sizes = np.add.reduceat(lengths, first_runs)
    columns = np.arange(seq_len + 1)
    is_real = columns < row_sizes[:, None]

    def in_rows(values: np.ndarray, padding: np.ndarray | int) -> np.ndarray:
        """Lay out a value for each token in rows of `seq_len + 1`."""
        rows = np.empty(is_real.shape, np.int64)
        rows[...] = padding
        rows[is_real] = values
        return rows

    def labels() -> np.ndarray:
        flat = ids.astype(np.int64)
        flat[run_starts[runs.skips_first[is_kept]]] = ignore_index
        return in_rows(flat if scored is None else np.where(scored, flat, ignore_index), ignore_index)

    def positions() -> np.ndarray:
        return in_rows(np.arange(len(ids)) - run_starts.repeat(lengths), columns - row_sizes[:, None])

    def segments() -> np.ndarray:
        runs_in_row = np.diff(first_runs, append=len(lengths))
        numbers = np.arange(len(lengths)) + 1 - first_runs.repeat(runs_in_row)
        return in_rows(numbers.repeat(lengths), 0)

    makers = {
        "input_ids": lambda: in_rows(ids, pad_id)[:, :-1],
        "targets": lambda: labels()[:, 1:],
        "labels": lambda: labels()[:, :-1],
        "attention_mask": lambda: is_real[:, :-1],
        "position_ids": lambda: positions()[:, :-1],
        "segment_ids": lambda: segments()[:, :-1],
    }
    for field, output in outputs._asdict().items():
        if output is not None:
            output[run_rows[first_runs]] = makers[field]()


def _as_one_shard(ids: np.ndarray, scored: np.ndarray | None) -> NativeShards:
    """Let a copy of some tokens pose as a stream of one shard, which needs no checking."""
    ids = ids if ids.dtype.str in ("<u2", "<i4") else ids.astype(np.int64)
    mask = None if scored is None else np.packbits(scored, bitorder="little").data
    layout = np.array([0, 0, 0, 0, -1 if mask is None else 0, 0, 0])
    no_bits = memoryview(bytearray())
    return NativeShards(np.array([0, len(ids)]), layout, ids.itemsize, [ids.data], [mask], [], no_bits, no_bits)


def _write_through_copy(reader: RowReader, rows: range, outputs: Outputs, shape: RowShape) -> None:
    runs, stream = reader.runs.of_rows(rows), reader.stream
    if not len(runs.rows):
        return
    ids = stream.gather(runs.starts, runs.stops)
    scored = stream.scored(runs.starts, runs.stops) if stream.has_mask else None
    if not native.IS_COMPILED:
        write_with_numpy(ids, scored, runs, outputs, shape, reader.pad_id)
        return
    edges = offsets_of(runs.stops - runs.starts)
    runs_of_copy = runs._replace(starts=edges[:-1], stops=edges[1:])
    copy = reader._replace(native_shards=_as_one_shard(ids, scored), runs=runs_of_copy)
    native.extension.gather((copy,), 0, len(rows), outputs, shape, WRITE, [])


def _mute(muted: Muted, runs: Runs, outputs: Outputs, ignore_index: int) -> None:
    """Take the loss off the muted tokens of rows that have been written."""
    lengths = runs.stops - runs.starts
    for run, low, high in muted.overlaps(runs.starts, runs.stops):
        row = runs.rows[run]
        column = int(lengths[runs.rows.searchsorted(row) : run].sum())  # at which the run starts
        if outputs.labels is not None:
            outputs.labels[row, column + low : column + high] = ignore_index
        if outputs.targets is not None:
            outputs.targets[row, max(column + low - 1, 0) : column + high - 1] = ignore_index


class Rows:
    """Many rows, of which each call prefetches or writes some. Each row has its runs in just one of the readers."""

    __slots__ = ("_copied", "_in_place", "_muting", "shape")

    def __init__(self, readers: Sequence[RowReader], shape: RowShape) -> None:
        self.shape = shape
        self._in_place: tuple[RowReader, ...] = ()
        self._copied: Sequence[RowReader] = readers
        if native.IS_COMPILED:
            self._in_place = tuple([reader for reader in readers if reader.native_shards])
            self._copied = [reader for reader in readers if not reader.native_shards]
        self._muting = [reader for reader in readers if reader.muted is not None]

    def _gather(self, rows: range, outputs: Outputs, steps: int) -> bool:
        """Run the native gather, and open the shards that it finds closed. Return whether it did its work."""
        missing: list[tuple[int, int]] = []
        if native.extension.gather(self._in_place, rows.start, rows.stop, outputs, self.shape, steps, missing):
            return True
        shards_by_reader = defaultdict(set)
        for reader, shard in missing:
            shards_by_reader[reader].add(shard)
        for reader, shards in shards_by_reader.items():
            self._in_place[reader].stream.open_shards(shards)
        return native.extension.gather(self._in_place, rows.start, rows.stop, outputs, self.shape, steps, [])

    def _is_cold(self, reads: int) -> bool:
        """Count some reads, and return whether to announce them. Faults are a thread's, so one monitor will do."""
        return self._in_place[0].stream.monitor.count_reads(reads)

    def prefetch(self, rows: range, steps: int) -> list[Pending]:
        """Start to get the tokens of these rows, which make so many steps. Hold the result until they are written."""
        if self._in_place and self._is_cold(steps):
            self._gather(rows, Outputs(), ANNOUNCE)
        pending = []
        for reader in self._copied:
            runs = reader.runs.of_rows(rows)
            pending += reader.stream.prefetch(runs.starts, runs.stops)
        return pending

    def write(self, rows: range, outputs: Outputs, *, is_prefetched: bool = False) -> None:
        """Write these rows into the outputs, from the outputs' first row on."""
        copied = self._copied
        if self._in_place:
            steps = WRITE if is_prefetched or not self._is_cold(1) else WRITE | ANNOUNCE
            if not self._gather(rows, outputs, steps):
                copied = [*copied, *self._in_place]
        for reader in copied:
            _write_through_copy(reader, rows, outputs, self.shape)
        for reader in self._muting:
            assert reader.muted is not None
            _mute(reader.muted, reader.runs.of_rows(rows), outputs, self.shape.ignore_index)


def read_rows(readers: list[RowReader], fields: Sequence[str], count: int, shape: RowShape) -> dict[str, np.ndarray]:
    """Write all `count` rows of the readers into new arrays."""
    batch = {field: np.empty((count, shape.seq_len), np.int64) for field in fields}
    Rows(readers, shape).write(range(count), Outputs(**batch))
    return batch
