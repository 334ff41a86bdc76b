"""Read ahead of the trainer.

A NumPy call costs about as much for one step as for several. So the rows of a *group* of steps are located at once. The
kernel is told of a *block* of steps at a time, and fetches it while the trainer uses the block before. With batches of
32 x 1024, a block is 8 steps. Groups grow from two blocks to 32, so that the first batch comes at once.

A store that is in a bucket or compressed is fetched a group at a time, while the trainer uses the group before.
Under lanes a group is a round, whose rows make a few long ranges.
"""

from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from shardstore.device import Destination
from shardstore.read.files.fetched import Prefetch
from shardstore.read.rows import FIELDS, Outputs, RowReader
from shardstore.read.selection import SelectedStream
from shardstore.read.stream import Stream
from shardstore.views.base import Batch, View

_GROUP_ROWS = 8192
_FETCHED_ROWS = 1024  # in a group whose rows may each need a request
_BLOCK_TOKENS = 1 << 18  # They still fit in a core's cache.
_MOST_BLOCK_STEPS = 16

LocateSteps = Callable[[np.ndarray], np.ndarray]  # from step numbers to this rank's located rows of them all


class Rounds(NamedTuple):
    rows_so_far: int
    step_rows: int  # of all ranks
    round_rows: int

    def steps_left(self, step: int) -> int:
        """In the round that this step starts in."""
        return -(((self.rows_so_far + step * self.step_rows) % self.round_rows - self.round_rows) // self.step_rows)


def _streams(view: View) -> list[Stream | SelectedStream]:
    return [store.reader.stream for store in view.backing_stores()]


def is_remote(view: View) -> bool:
    return any(stream.is_remote for stream in _streams(view))


class _Group:
    """Some steps of a view that can be read only by `read_located`, which is asked for a block at a time."""

    def __init__(self, view: View, located: np.ndarray, batch_size: int, destination: Destination) -> None:
        self.view, self.located, self.batch_size, self.destination = view, located, batch_size, destination
        self._plans: list[Prefetch] = []

    def _rows(self, steps: range) -> np.ndarray:
        return self.located[steps.start * self.batch_size : steps.stop * self.batch_size]

    def fetch(self) -> None:
        """What it fetches stays in memory for as long as the group does."""
        for spans in self.view.spans(self.located):
            self._plans += filter(None, spans.store.reader.stream.plan(spans.starts, spans.stops))

    def abandon(self) -> None:
        for plan in self._plans:
            plan.abandon()

    def hint(self, steps: range) -> None:
        for spans in self.view.spans(self._rows(steps)):
            spans.store.reader.stream.hint(spans.starts, spans.stops)

    def batches(self, steps: range) -> Iterator[Batch]:
        rows, size = self.view.read_located(self._rows(steps)), self.batch_size
        for first in range(0, len(steps) * size, size):
            yield {field: self.destination.copy_of(values[first : first + size]) for field, values in rows.items()}


class _GatheredGroup(_Group):
    """Some steps whose rows are written straight into each batch."""

    def __init__(
        self, view: View, located: np.ndarray, batch_size: int, destination: Destination, readers: list[RowReader]
    ) -> None:
        super().__init__(view, located, batch_size, destination)
        first_rows = np.arange(0, len(located) + 1, batch_size)
        # Each reader, with the first of its runs in each step.
        self.readers = [(reader, reader.runs.rows.searchsorted(first_rows).tolist()) for reader in readers]

    def hint(self, steps: range) -> None:
        for reader, firsts in self.readers:
            reader.hint(firsts[steps.start], firsts[steps.stop])

    def batches(self, steps: range) -> Iterator[Batch]:
        empty, fields, shape = self.destination.empty, self.view.fields, (self.batch_size, self.view.seq_len)
        for reader, firsts in self.readers:
            reader.wait_for(firsts[steps.start], firsts[steps.stop])
        places = [(field, FIELDS.index(field)) for field in fields]
        for step in steps:
            batch: Batch = {}
            outputs: Outputs = [None] * len(FIELDS)
            for field, place in places:
                batch[field] = outputs[place] = empty(shape)
            for reader, firsts in self.readers:
                reader.write(firsts[step], firsts[step + 1], step * self.batch_size, outputs)
            yield batch
            del batch, outputs  # If the trainer is done with them too, the next batch gets memory that is in the cache.


class _Reader:
    def __init__(self, view: View, locate: LocateSteps, batch_size: int, destination: Destination) -> None:
        self.view, self.locate, self.batch_size, self.destination = view, locate, batch_size, destination
        self.block_steps = min(max(_BLOCK_TOKENS // (batch_size * view.seq_len), 1), _MOST_BLOCK_STEPS)

    def _group(self, first_step: int, count: int) -> _Group:
        located = self.locate(np.arange(first_step, first_step + count))
        if readers := self.view.row_readers(located):
            return _GatheredGroup(self.view, located, self.batch_size, self.destination, readers)
        return _Group(self.view, located, self.batch_size, self.destination)

    def _blocks_of(self, group: _Group) -> Iterator[range]:
        count = len(group.located) // self.batch_size
        return (range(first, min(first + self.block_steps, count)) for first in range(0, count, self.block_steps))

    def _blocks(self, steps: int) -> Iterator[tuple[_Group, range]]:
        most_blocks = max(_GROUP_ROWS // (self.block_steps * self.batch_size), 4)
        first_step, blocks = 0, 2
        while first_step < steps:
            count = min(blocks * self.block_steps, steps - first_step)
            group = self._group(first_step, count)
            yield from ((group, block) for block in self._blocks_of(group))
            first_step, blocks = first_step + count, min(4 * blocks, most_blocks)

    def in_place(self, steps: int) -> Iterator[Batch]:
        for block, next_block in pairwise(chain(self._blocks(steps), [None])):
            assert block is not None
            if next_block is not None:
                next_block[0].hint(next_block[1])
            yield from block[0].batches(block[1])

    def _fetching_groups(self, steps: int, rounds: Rounds | None) -> Iterator[_Group]:
        """The first is one step, so that its few rows arrive at once."""
        first_step, count = 0, 1
        while first_step < steps:
            group = self._group(first_step, min(count, steps - first_step))
            group.fetch()
            yield group
            first_step += count
            count = rounds.steps_left(first_step) if rounds else max(_FETCHED_ROWS // self.batch_size, 1)

    def fetched(self, steps: int, rounds: Rounds | None) -> Iterator[Batch]:
        groups = self._fetching_groups(steps, rounds)
        group = next_group = next(groups, None)
        try:
            while group is not None:
                batches = chain.from_iterable(map(group.batches, self._blocks_of(group)))
                # The next group starts once this one has begun to arrive, so that the two don't share the network.
                first_batch = next(batches)
                next_group = next(groups, None)
                yield first_batch
                yield from batches
                group = next_group
        finally:  # After an error, the next try mustn't find requests that met the same fault.
            for unfinished in filter(None, (group, next_group)):
                unfinished.abandon()


def read_ahead(
    view: View, locate: LocateSteps, steps: int, batch_size: int, destination: Destination, rounds: Rounds | None
) -> Iterator[Batch]:
    """The batches of steps 0 to `steps`, in the destination's arrays."""
    reader = _Reader(view, locate, batch_size, destination)
    return (
        reader.fetched(steps, rounds) if any(stream.is_fetched for stream in _streams(view)) else reader.in_place(steps)
    )
