"""Read ahead of the trainer, with no thread.

A NumPy call costs about as much for one step as for several. So the rows of a *group* of steps are located at once. The
kernel is told of a *block* of steps at a time, and fetches it while the trainer uses the block before. With batches of
32 x 1024, a block is 8 steps. Groups grow from one block to 32, so that the first batch comes at once.
"""

from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np

from shardstore.device import Destination
from shardstore.read.rows import FIELDS, Outputs, RowReader
from shardstore.views.base import Batch, View

_GROUP_ROWS = 8192
_BLOCK_TOKENS = 1 << 18  # They still fit in a core's cache.
_MOST_BLOCK_STEPS = 16

LocateSteps = Callable[[np.ndarray], np.ndarray]  # from step numbers to this rank's located rows of them all


class _Group:
    """Some steps of a view that can be read only by `read_located`, which is asked for a block at a time."""

    def __init__(self, view: View, located: np.ndarray, batch_size: int, destination: Destination) -> None:
        self.view, self.located, self.batch_size, self.destination = view, located, batch_size, destination

    def _rows(self, steps: range) -> np.ndarray:
        return self.located[steps.start * self.batch_size : steps.stop * self.batch_size]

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


def _blocks(
    view: View, locate: LocateSteps, steps: int, batch_size: int, destination: Destination
) -> Iterator[tuple[_Group, range]]:
    block_steps = min(max(_BLOCK_TOKENS // (batch_size * view.seq_len), 1), _MOST_BLOCK_STEPS)
    most_blocks = max(_GROUP_ROWS // (block_steps * batch_size), 4)
    first_step, blocks = 0, 2
    while first_step < steps:
        count = min(blocks * block_steps, steps - first_step)
        located = locate(np.arange(first_step, first_step + count))
        if readers := view.row_readers(located):
            group: _Group = _GatheredGroup(view, located, batch_size, destination, readers)
        else:
            group = _Group(view, located, batch_size, destination)
        for first in range(0, count, block_steps):
            yield group, range(first, min(first + block_steps, count))
        first_step, blocks = first_step + count, min(4 * blocks, most_blocks)


def read_ahead(
    view: View, locate: LocateSteps, steps: int, batch_size: int, destination: Destination
) -> Iterator[Batch]:
    """The batches of steps 0 to `steps`, in the destination's arrays."""
    for block, next_block in pairwise(chain(_blocks(view, locate, steps, batch_size, destination), [None])):
        assert block is not None
        if next_block is not None:
            next_block[0].hint(next_block[1])
        yield from block[0].batches(block[1])
