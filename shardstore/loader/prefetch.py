"""Read ahead of the trainer, with no thread.

A NumPy call costs about as much for one step as for several. So the rows of a *group* of steps are located at once, and
those of a *block* are read at once. With batches of 32 x 1024, a block is 8 steps and a group is 256. While the trainer
uses one block, the kernel fetches the next.
"""

import time
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np

from shardstore.views.base import Batch, View

_GROUP_ROWS = 8192
_BLOCK_TOKENS = 1 << 18  # They still fit in a core's cache.
_MOST_BLOCK_STEPS = 16
_BUSY = 1e-3  # seconds between batches, beside which hinting at coming reads costs nothing

LocateSteps = Callable[[np.ndarray], np.ndarray]  # from step numbers to this rank's located rows of them all


def _located_blocks(locate: LocateSteps, steps: int, block_steps: int, batch_size: int) -> Iterator[np.ndarray]:
    block_rows = block_steps * batch_size
    group_steps = block_steps * max(_GROUP_ROWS // block_rows, 4)
    for first_step in range(0, steps, group_steps):
        group = locate(np.arange(first_step, min(first_step + group_steps, steps)))
        for first_row in range(0, len(group), block_rows):
            yield group[first_row : first_row + block_rows]


def read_ahead(view: View, locate: LocateSteps, steps: int, batch_size: int) -> Iterator[Batch]:
    """The batches of steps 0 to `steps`, in the narrow types that the view reads."""
    block_steps = min(max(_BLOCK_TOKENS // (batch_size * view.seq_len), 1), _MOST_BLOCK_STEPS)
    blocks = _located_blocks(locate, steps, block_steps, batch_size)
    is_trainer_busy = True
    for block, next_block in pairwise(chain(blocks, [None])):
        assert block is not None
        rows = view.read_located(block)
        if is_trainer_busy and next_block is not None:
            for spans in view.spans(next_block):
                spans.store.reader.stream.hint(spans.starts, spans.stops)
        began = time.perf_counter()
        for first in range(0, len(block), batch_size):
            yield {field: values[first : first + batch_size] for field, values in rows.items()}
        is_trainer_busy = time.perf_counter() - began > _BUSY * block_steps
