"""Make one rank's batches, several steps at a time, while the tokens of the next steps are on their way.

A NumPy call costs about as much for one step as for many, and each native call must win the GIL back. So steps are
taken in bulk, at three sizes. The figures are for batches of 32 x 1024:

    group      512 steps    Their rows are located together.
    stretch     24 steps    Their tokens are prefetched together, while the stretch before is being used.
    block       24 steps    Their batches are written together.

Where tokens come from a bucket, a stretch is a whole group, so that neighbouring rows share a request. Under lanes that
is a round, whose rows make a few long ranges.

The first group is a single step, so that the first batch comes at once. Each later one is larger than the one before.
"""

import logging
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardstore.device import BatchMemory
from shardstore.loader.row_order import RowOrder
from shardstore.loader.schedule import Cursor, Pace, must_stop
from shardstore.read.files.protocol import Pending
from shardstore.read.rows import Outputs, Rows, RowShape
from shardstore.views.base import Batch, View

log = logging.getLogger(__name__)

BLOCK_BYTES = 12 << 20  # of batches, unless a single one is larger
MOST_BLOCK_STEPS = 24
_FOREGROUND_BLOCK_BYTES = 1 << 19  # On the trainer's own thread, it is quicker to stay within the processor's cache.
_GROUP_ROWS = 1 << 14
_GROUP_TOKENS = 1 << 24
_FETCHED_ROWS = 1024  # in a group whose rows may each need a request
_GROWTH = 2  # from one group to the next. Any faster, and an early group outlasts the steps before it.


class Block(NamedTuple):
    """The batches of some steps of one epoch."""

    batches: dict[int, tuple[dict[str, Any], Cursor]]  # by step: its batch, and the cursor after it
    size: int  # in bytes
    # The batches' tensors and cursors again. Freeing them all at once is much quicker than freeing one at each step.
    parts: list[list[Any]]


def _steps_within(size: int, step_bytes: int) -> int:
    return min(max(size // max(step_bytes, 1), 1), MOST_BLOCK_STEPS)


def pad_rows(view: View, batch: Batch, real_rows: int) -> None:
    """Turn the rows from `real_rows` on into padding."""
    for field, values in batch.items():
        values[real_rows:] = np.arange(values.shape[1]) if field == "position_ids" else view.padding_value(field)


class _Group:
    """The located rows of some steps. The first `real_rows` are the epoch's, and any others are padding."""

    def __init__(self, view: View, start: Cursor, located: np.ndarray, real_rows: int) -> None:
        self.view, self.start, self.located, self.real_rows = view, start, located, real_rows
        # A view of next-token rows can be written straight into the batches. Any other is read, and then copied.
        readers = view.row_readers(located)
        self._rows = Rows(readers, RowShape(view.seq_len, view.ignore_index)) if readers else None

    def prefetch(self, rows: range, steps: int) -> list[Pending]:
        if self._rows is not None:
            return self._rows.prefetch(rows, steps)
        pending = []
        for spans in self.view.spans(self.located[rows.start : rows.stop]):
            pending += spans.store.reader.stream.prefetch(spans.starts, spans.stops)
        return pending

    def read(self, rows: range, memory: BatchMemory) -> Batch:
        view = self.view
        if self._rows is not None:
            known = view.fields_known_from(self.located[rows.start : rows.stop])
            arrays = {field: memory.empty((len(rows), view.seq_len)) for field in view.fields if field not in known}
            self._rows.write(rows, Outputs(**arrays), is_prefetched=True)
            arrays |= {field: memory.copy_of(values) for field, values in known.items()}
        else:
            as_read = view.read_located(self.located[rows.start : rows.stop])
            arrays = {field: memory.copy_of(values) for field, values in as_read.items()}
        if self.real_rows < rows.stop:
            pad_rows(view, arrays, max(self.real_rows - rows.start, 0))
        return arrays


@dataclass
class _Stretch:
    group: _Group
    rows: range  # of the group
    pending: list[Pending]

    def cancel(self) -> None:
        for pending in self.pending:
            pending.cancel()


class RankReader:
    """Reads one rank's batches. It shares nothing that the Loader changes, so it can run on another thread."""

    def __init__(
        self, order: RowOrder, pace: Pace, rank: int, batch_size: int, memory: BatchMemory, *, is_in_background: bool
    ) -> None:
        self.order, self.pace, self.batch_size, self.memory = order, pace, batch_size, memory
        self.view = view = order.view
        self.block_bytes = BLOCK_BYTES if is_in_background else _FOREGROUND_BLOCK_BYTES
        self.rank = rank
        self.is_fetched = any(store.reader.stream.is_fetched for store in view.backing_stores())
        # On the trainer's thread, the next stretch must be asked for first, or it wouldn't arrive during the steps.
        self.hands_over_first = is_in_background and not self.is_fetched
        self._set_block_steps(step_bytes=8 * batch_size * view.seq_len * len(view.fields))

    def _set_block_steps(self, step_bytes: int) -> None:
        self.stretch_steps = _steps_within(BLOCK_BYTES, step_bytes)
        self.block_steps = _steps_within(self.block_bytes, step_bytes)

    def _group(self, cursor: Cursor, steps: int) -> _Group:
        shares = self.order.shares_of(self.rank, self.pace.batch // self.batch_size, cursor, self.pace, steps)
        first_offsets = np.arange(steps) * self.pace.batch + shares * self.batch_size
        offsets = (first_offsets[:, None] + np.arange(self.batch_size)).ravel()
        real_rows = int(offsets.searchsorted(self.pace.length - cursor.position))
        return _Group(self.view, cursor, self.order.locate_padded(cursor, offsets, self.pace.length), real_rows)

    def _next_group_steps(self, cursor: Cursor, steps_before: int) -> int:
        """Return how many steps the group at `cursor` should have, if its epoch has that many."""
        if self.is_fetched and self.order.lanes:
            round_rows = self.order.lanes.round_rows
            rows_left_in_round = round_rows - self.order.place_of(cursor, self.pace.length) % round_rows
            return -(-rows_left_in_round // self.pace.batch)
        if self.is_fetched:
            return max(_FETCHED_ROWS // self.batch_size, 1)
        most_rows = min(_GROUP_ROWS, _GROUP_TOKENS // self.view.seq_len)
        return min(_GROWTH * steps_before, max(most_rows // self.batch_size, self.stretch_steps))

    def _stretches(self, cursor: Cursor, epochs: int | None) -> Iterator[_Stretch]:
        """Yield the stretches up to the end of the run. Asking for one starts to fetch its tokens."""
        wanted_steps = 1
        while not must_stop(cursor, self.pace, epochs):
            if not self.pace.steps_from(cursor.position):
                cursor = cursor.in_next_epoch()
            steps = min(wanted_steps, self.pace.steps_from(cursor.position))
            group = self._group(cursor, steps)
            for rows in self._cut(range(steps * self.batch_size), steps if self.is_fetched else self.stretch_steps):
                yield _Stretch(group, rows, group.prefetch(rows, len(rows) // self.batch_size))
            cursor = self.pace.after(cursor, steps)
            wanted_steps = self._next_group_steps(cursor, wanted_steps)

    def _cut(self, rows: range, steps: int) -> list[range]:
        """Cut rows into parts of so many steps."""
        size = steps * self.batch_size
        return [rows[first : first + size] for first in range(0, len(rows), size)]

    def _block(self, group: _Group, rows: range) -> Block:
        arrays = group.read(rows, self.memory)
        steps = len(rows) // self.batch_size
        size = sum(array.nbytes for array in arrays.values())
        self._set_block_steps(size // steps)  # An own view's batches may be of any size.
        by_field = [self.memory.split(array, steps) for array in arrays.values()]
        steps_before = rows.start // self.batch_size
        cursors = [self.pace.after(group.start, steps_before + taken) for taken in range(1, steps + 1)]
        batches = {cursor.step - 1: (dict(zip(arrays, parts)), cursor) for cursor, *parts in zip(cursors, *by_field)}
        return Block(batches, size, [cursors, *by_field] if steps > 1 else [])

    def blocks(self, cursor: Cursor, epochs: int | None) -> Generator[Block, None, None]:
        """Yield the batches from `cursor` to the end of the run. Only an error in the very first step is raised.

        A later one just ends the blocks. The Loader starts anew when it gets there, and so closes in on the one step
        that has the fault. By then, a bucket that was out of reach may be back.
        """
        stretches = self._stretches(cursor, epochs)
        stretch = coming = next(stretches, None)
        has_yielded = False
        try:
            while stretch is not None:
                first_rows, *other_rows = self._cut(stretch.rows, self.block_steps)
                ready = [self._block(stretch.group, first_rows)]
                is_first_step = not has_yielded  # Nothing may delay that, or fail in its name.
                if is_first_step or self.hands_over_first:
                    yield ready.pop()
                    has_yielded = True
                # The next stretch starts once this one has begun to arrive, so that the two don't share the network.
                coming = next(stretches, None)
                if ready:
                    yield ready.pop()
                for rows in other_rows:
                    yield self._block(stretch.group, rows)
                stretch = coming
        except Exception as error:
            if not has_yielded:
                raise
            log.debug("Reading ahead stopped at %r.", error)
        finally:  # The next try mustn't find requests that met the same fault.
            for unfinished in filter(None, (stretch, coming)):
                unfinished.cancel()
