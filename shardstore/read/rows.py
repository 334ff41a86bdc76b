"""Write runs of a stream's tokens into the int64 fields of next-token rows. views/causal.py shows the fields.

The native gather does it in one call, straight from the maps. Where the shards aren't mapped, it is handed a copy of
just these tokens. `write_with_numpy` is its twin, for where there is no extension.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardstore import native
from shardstore.ranges import offsets_of
from shardstore.read.stream import Stream


class Muted(NamedTuple):
    starts: np.ndarray  # ascending
    stops: np.ndarray

    def overlaps(self, starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[int, int, int]]:
        """For each muted part of these spans: which span it is in, and its start and stop within that.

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


FIELDS = ("input_ids", "targets", "labels", "attention_mask", "position_ids", "segment_ids")
Outputs = list[np.ndarray | None]  # an array for each of FIELDS that is wanted
Shape = tuple[int, int, int]  # seq_len, the PAD id and ignore_index

_NO_OUTPUTS: Outputs = [None] * len(FIELDS)
ANNOUNCE, WRITE, WITHOUT_AVX2 = 1, 2, 4  # the native gather's steps


class Runs(NamedTuple):
    """The runs of a row stand together, and fill it from the left. One token more is the last target."""

    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    skips_first: np.ndarray  # bool: whether the run's first token takes no loss


def write_with_numpy(ids: np.ndarray, scored: np.ndarray | None, runs: Runs, outputs: Outputs, shape: Shape) -> None:
    """`ids` and `scored` are those of all the runs, joined."""
    seq_len, pad_id, ignore_index = shape
    lengths = runs.stops - runs.starts
    run_rows, skips_first, lengths = runs.rows[lengths > 0], runs.skips_first[lengths > 0], lengths[lengths > 0]
    run_starts = offsets_of(lengths)[:-1]
    first_runs = np.flatnonzero(np.diff(run_rows, prepend=-1))  # of each row
    sizes = np.add.reduceat(lengths, first_runs)
    is_real = np.arange(seq_len + 1) < sizes[:, None]

    def in_rows(values: np.ndarray | int, padding: np.ndarray | int) -> np.ndarray:
        rows = np.empty(is_real.shape, np.int64)
        rows[...] = padding
        rows[is_real] = values
        return rows

    def labels() -> np.ndarray:
        flat = ids.astype(np.int64)
        flat[run_starts[skips_first]] = ignore_index
        return in_rows(flat if scored is None else np.where(scored, flat, ignore_index), ignore_index)

    segments = np.arange(len(lengths)) + 1 - first_runs.repeat(np.diff(first_runs, append=len(lengths)))
    makers = [
        lambda: in_rows(ids, pad_id)[:, :-1],
        lambda: labels()[:, 1:],
        lambda: labels()[:, :-1],
        lambda: is_real[:, :-1],
        lambda: in_rows(np.arange(len(ids)) - run_starts.repeat(lengths), np.arange(seq_len + 1) - sizes[:, None])[
            :, :-1
        ],
        lambda: in_rows(segments.repeat(lengths), 0)[:, :-1],
    ]
    for output, make in zip(outputs, makers):
        if output is not None:
            output[run_rows[first_runs]] = make()


def _write_from_copy(ids: np.ndarray, scored: np.ndarray | None, runs: Runs, outputs: Outputs, shape: Shape) -> None:
    """Let the copy pose as a stream of one shard."""
    ids = ids if ids.dtype.str in ("<u2", "<i4") else ids.astype(np.int64)
    mask = None if scored is None else np.packbits(scored, bitorder="little")
    layout = np.array([0, 0, 0, 0, -1 if mask is None else 0, 0, 0])
    shards: Any = (np.array([0, len(ids)]), layout, ids.itemsize, ([ids], [mask], []), (bytearray(), bytearray()))
    edges = offsets_of(runs.stops - runs.starts)
    native.extension.gather(
        shards, (runs.rows, edges[:-1], edges[1:], runs.skips_first), 0, len(runs.rows), 0, outputs, shape, WRITE
    )


class RowReader:
    """The runs of many rows of one stream, of which each call writes some."""

    __slots__ = ("muted", "runs", "shape", "stream")

    def __init__(self, stream: Stream, runs: Runs, shape: Shape, muted: Muted | None = None) -> None:
        self.stream, self.runs, self.shape, self.muted = stream, runs, shape, muted

    def into_rows(self, rows: np.ndarray) -> "RowReader":
        """For a mixture, in whose batch row i of these is row `rows[i]`."""
        return RowReader(self.stream, self.runs._replace(rows=rows[self.runs.rows]), self.shape, self.muted)

    def hint(self, first: int, stop: int) -> None:
        """Say that the runs from `first` to `stop` will be written soon."""
        stream, runs = self.stream, self.runs
        if stream.native_shards is None or not native.IS_COMPILED:
            stream.hint(runs.starts[first:stop], runs.stops[first:stop])
        elif stream.warmth.is_cold():
            call = stream.native_shards, runs, first, stop, 0, _NO_OUTPUTS, self.shape
            if not native.extension.gather(*call, ANNOUNCE):
                stream.map_shards(runs.starts[first:stop], runs.stops[first:stop])
                native.extension.gather(*call, ANNOUNCE)

    def wait_for(self, first: int, stop: int) -> None:
        """Check these runs now. If they must come from the disk, one wait then serves several steps."""
        if self.stream.warmth.is_cold():
            self._write_in_place(first, stop, 0, _NO_OUTPUTS)

    def _write_in_place(self, first: int, stop: int, first_row: int, outputs: Outputs) -> bool:
        """False leaves it to the other way, which reports any damage."""
        stream = self.stream
        if stream.native_shards is None or not native.IS_COMPILED:
            return False
        steps = WRITE | ANNOUNCE if stream.warmth.is_cold() else WRITE
        call = stream.native_shards, self.runs, first, stop, first_row, outputs, self.shape
        if native.extension.gather(*call, steps):
            return True
        starts, stops = self.runs.starts[first:stop], self.runs.stops[first:stop]
        stream.map_shards(starts, stops)
        native.extension.gather(*call, ANNOUNCE)  # The ids can be on their way while the sums are read.
        stream.load_sums(starts, stops)
        return native.extension.gather(*call, WRITE)

    def write(self, first: int, stop: int, first_row: int, outputs: Outputs) -> None:
        """Write the runs from `first` to `stop`. The outputs begin with the row `first_row`."""
        if first < stop and not self._write_in_place(first, stop, first_row, outputs):
            self._write_through_copy(first, stop, first_row, outputs)
        if self.muted is not None:
            self._mute(self.muted, first, stop, first_row, outputs)

    def _mute(self, muted: Muted, first: int, stop: int, first_row: int, outputs: Outputs) -> None:
        rows, starts, stops, _ = (column[first:stop] for column in self.runs)
        targets, labels = outputs[FIELDS.index("targets")], outputs[FIELDS.index("labels")]
        ignore_index = self.shape[2]
        for run, low, high in muted.overlaps(starts, stops):
            column = int((stops - starts)[:run][rows[:run] == rows[run]].sum())  # at which the run starts
            if labels is not None:
                labels[rows[run] - first_row, column + low : column + high] = ignore_index
            if targets is not None:
                targets[rows[run] - first_row, max(column + low - 1, 0) : column + high - 1] = ignore_index

    def _write_through_copy(self, first: int, stop: int, first_row: int, outputs: Outputs) -> None:
        rows, starts, stops, skips_first = (column[first:stop] for column in self.runs)
        ids = self.stream.gather(starts, stops)
        scored = self.stream.scored(starts, stops) if self.stream.has_mask else None
        write = _write_from_copy if native.IS_COMPILED else write_with_numpy
        write(ids, scored, Runs(rows - first_row, starts, stops, skips_first), outputs, self.shape)


def read_rows(readers: list[RowReader], fields: Sequence[str], shape: tuple[int, int]) -> dict[str, np.ndarray]:
    """All of the readers' rows."""
    batch = {field: np.empty(shape, np.int64) for field in fields}
    for reader in readers:
        reader.write(0, len(reader.runs.rows), 0, list(map(batch.get, FIELDS)))
    return batch
