"""`Plan`: find a row's pieces. packer.py has an example of the columns that it looks in."""

import numpy as np

from shardstore.read.store import Store
from shardstore.texts import numbers_in
from shardstore.views.packer import Packer
from shardstore.views.packing_cache import cached_packing


class Plan:
    def __init__(self, store: Store, length: int, overflow: str, shares_rows: bool) -> None:
        self.length = length
        self._arguments = store, length, overflow, shares_rows
        self.columns, self.stats = cached_packing(Packer(*self._arguments))

    def __reduce__(self) -> tuple[type, tuple[Store, int, str, bool]]:
        return Plan, self._arguments

    def __len__(self) -> int:
        return int(self.columns.first_rows[-1])

    def runs(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(row, start, stop) of each piece of these rows. Rows are counted by their place in `indices`."""
        first_rows, first_pieces, piece_starts, piece_stops = self.columns
        entries = first_rows.searchsorted(indices, "right") - 1
        firsts = first_pieces[entries]
        piece_counts = first_pieces[entries + 1] - firsts
        rows = np.repeat(np.arange(len(indices)), piece_counts)
        pieces = numbers_in(firsts, piece_counts)
        earlier_tokens = (indices - first_rows[entries]) * self.length  # in the earlier rows of a long document
        starts = piece_starts[pieces] + earlier_tokens[rows]
        return rows, starts, np.minimum(starts + self.length, piece_stops[pieces])
