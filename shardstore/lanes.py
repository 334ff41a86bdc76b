"""The order of `shuffle="lanes"`, under which a rank needs only long runs of a store. Loader states depend on it.

Position p belongs to lane p mod L, where L is the global batch. So each rank keeps its own lanes, step after step. A
lane stays in one *block* of neighbouring rows for a *round* of steps, and takes that block's rows in a shuffled order.

With 2 lanes and blocks of 3, where each lane has a stripe of the rows:

    rows     0 1 2 | 3 4 5 || 6 7 8 | 9 10 11

             round 0    round 1
    lane 0   11 9 10    6 8 7
    lane 1   1 0 2      5 3 4
"""

from typing import NamedTuple

import numpy as np

from shardstore.order import hash64, permute, unpermute

BLOCK_TOKENS = 360 * 1024  # enough for few requests, and little enough that two blocks for each lane fit in memory
_STRIPE, _BLOCK, _ROW, _TURN = range(4)  # what a hash is for


class Lanes(NamedTuple):
    width: int  # how many lanes there are
    block_rows: int

    @classmethod
    def of(cls, width: int, seq_len: int) -> "Lanes":
        return cls(width, max(BLOCK_TOKENS // seq_len, 1))

    @property
    def round_rows(self) -> int:
        return self.width * self.block_rows

    def permute(self, positions: np.ndarray, size: int, key: np.ndarray) -> np.ndarray:
        """Permute `range(size)`. A stripe's last block is short, and the rows past all stripes come last."""
        stripe_rows = size // self.width
        whole_blocks, short_rows = divmod(stripe_rows, self.block_rows)
        steps, lanes = np.divmod(positions, self.width)
        blocks, rows = np.divmod(steps, self.block_rows)
        row_keys = hash64(key, _ROW, lanes, blocks)
        is_whole, is_in_stripe = blocks < whole_blocks, steps < stripe_rows
        is_short = is_in_stripe & ~is_whole
        rows[is_whole] = permute(rows[is_whole], self.block_rows, row_keys[is_whole])
        rows[is_short] = permute(rows[is_short], short_rows, row_keys[is_short])
        blocks[is_whole] = permute(blocks[is_whole], whole_blocks, hash64(key, _BLOCK, lanes[is_whole]))
        stripes = permute(lanes, self.width, hash64(key, _STRIPE))
        indices = np.where(is_in_stripe, stripes * stripe_rows + blocks * self.block_rows + rows, positions)
        # Each epoch turns the whole by some rows, so that it has other blocks, and other rows in its last step.
        return (indices + int(hash64(key, _TURN)[0]) % size) % size

    def unpermute(self, indices: np.ndarray, size: int, key: np.ndarray) -> np.ndarray:
        """Return the positions that `permute` sends to these rows."""
        stripe_rows = size // self.width
        whole_blocks, short_rows = divmod(stripe_rows, self.block_rows)
        positions = (indices - int(hash64(key, _TURN)[0]) % size) % size
        is_in_stripe = positions < stripe_rows * self.width
        stripes, within_stripe = np.divmod(positions[is_in_stripe], max(stripe_rows, 1))
        lanes = unpermute(stripes, self.width, hash64(key, _STRIPE))
        blocks, rows = np.divmod(within_stripe, self.block_rows)
        is_whole = blocks < whole_blocks
        blocks[is_whole] = unpermute(blocks[is_whole], whole_blocks, hash64(key, _BLOCK, lanes[is_whole]))
        rows = unpermute(rows, np.where(is_whole, self.block_rows, short_rows), hash64(key, _ROW, lanes, blocks))
        positions[is_in_stripe] = (blocks * self.block_rows + rows) * self.width + lanes
        return positions

    def positions_in(self, slots: np.ndarray, within: np.ndarray) -> np.ndarray:
        """Undo `slots_of`."""
        rounds, lanes = np.divmod(slots, self.width)
        return (rounds * self.block_rows + within) * self.width + lanes

    def slots_of(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A mixture deals *slots*, each a lane for one round. Return each position's slot, and its step in that."""
        steps, lanes = np.divmod(positions, self.width)
        rounds, within = np.divmod(steps, self.block_rows)
        return rounds * self.width + lanes, within

    def rows_of_source(
        self, drawn: np.ndarray, within: np.ndarray, size: int, key: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and the epoch of a source's row, in the slot that it gets after `drawn` others.

        Lay the source's epochs end to end, and cut that into blocks. Those that start in one epoch are shuffled.
        """
        blocks, first_epochs = drawn.copy(), drawn * self.block_rows // size
        for epoch in set(first_epochs.tolist()) if size > self.block_rows else ():
            first, stop = (-(-edge * size // self.block_rows) for edge in (epoch, epoch + 1))
            in_epoch = first_epochs == epoch
            blocks[in_epoch] = first + permute(drawn[in_epoch] - first, stop - first, hash64(key, _BLOCK, epoch))
        places = blocks * self.block_rows + permute(within, self.block_rows, hash64(key, _ROW, blocks))
        epochs, indices = np.divmod(places, size)
        return indices, epochs

    def draws_of(
        self, indices: np.ndarray, epochs: np.ndarray, size: int, key: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Undo `rows_of_source`: return `drawn` and `within`."""
        blocks, rows = np.divmod(epochs * size + indices, self.block_rows)
        within = unpermute(rows, self.block_rows, hash64(key, _ROW, blocks))
        if size <= self.block_rows:
            return blocks, within
        first_epochs = blocks * self.block_rows // size
        firsts, stops = (-(-edge * size // self.block_rows) for edge in (first_epochs, first_epochs + 1))
        return firsts + unpermute(blocks - firsts, stops - firsts, hash64(key, _BLOCK, first_epochs)), within
