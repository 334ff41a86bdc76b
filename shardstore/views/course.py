"""The order of a view's rows in a run whose data has changed on the way.

New documents only ever add rows at a view's end, so an old row keeps its number. Say that an epoch has the rows 0 to 5,
in the order 3 0 5 1 4 2, and that an append adds the rows 6 and 7 when two have been used:

    position        0  1  2  3  4  5  6  7
    before          3  0 |5  1  4  2
    "next_epoch"    .  .  .  . |5  1  4  2      The run jumps two positions ahead, so as many are left as before.
    "now"           .  . |5  7  1  4  6  2      The new rows are dealt among the old ones, which keep their order.

Either way the epoch now has eight positions, as every later one does. So nothing else needs to know of the append.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from shardstore.order import hash64, permute, unpermute
from shardstore.views.quota import Quota

Shuffle = Callable[[np.ndarray, int, np.ndarray], np.ndarray]  # takes positions, the number of rows, and a key


class Append(NamedTuple):
    """An append, as a run met it. Its counts and its position are those from before it."""

    documents: int
    rows: int
    epoch: int  # -1 if no epoch had been begun
    position: int
    is_now: bool


class Leg(NamedTuple):
    """Where a mixture's source stood when it had given `drawn` rows, and how many rows its epochs had from there on."""

    drawn: int
    epoch: int
    position: int
    rows: int


def _rows_at(
    appends: list[Append], rows: int, epoch: int, positions: np.ndarray, shuffle: Shuffle, key: np.ndarray
) -> np.ndarray:
    """Return the rows at these positions of an epoch, after the appends that gave the view so many `rows`."""
    if not appends or appends[-1].epoch != epoch or not len(positions):
        return shuffle(positions, rows, key) if len(positions) else positions
    *earlier, last = appends
    added = rows - last.rows
    if not last.is_now or not added:
        return _rows_at(earlier, last.rows, epoch, positions - added, shuffle, key)
    quota = Quota({"old": last.rows - last.position, "new": added})
    kinds, drawn = quota.deal(positions - last.position, ["old", "new"])
    is_new = kinds == 1
    found = np.empty_like(positions)
    found[~is_new] = _rows_at(earlier, last.rows, epoch, last.position + drawn[~is_new], shuffle, key)
    found[is_new] = last.rows + _rows_at([], added, epoch, drawn[is_new], shuffle, hash64(key, last.rows))
    return found


def _positions_of(
    appends: list[Append], rows: int, epoch: int, indices: np.ndarray, unshuffle: Shuffle, key: np.ndarray
) -> np.ndarray:
    """Undo `_rows_at`. A row is left out if it came before the last append, or waits for the next epoch."""
    if not appends or appends[-1].epoch != epoch or not len(indices):
        return unshuffle(indices, rows, key) if len(indices) else indices
    *earlier, last = appends
    added = rows - last.rows
    is_new = indices >= last.rows
    old = _positions_of(earlier, last.rows, epoch, indices[~is_new], unshuffle, key)
    old = old[old >= last.position]
    if not last.is_now or not added:
        return old + added
    new = _positions_of([], added, epoch, indices[is_new] - last.rows, unshuffle, hash64(key, last.rows))
    quota = Quota({"old": last.rows - last.position, "new": added})
    dealt = quota.positions_of("old", old - last.position), quota.positions_of("new", new)
    return last.position + np.concatenate(dealt)


class Course(NamedTuple):
    """All that has happened to the order of one view. Only a mixture's source has `legs` and `plain_run`."""

    appends: tuple[Append, ...] = ()
    legs: tuple[Leg, ...] = ()
    plain_run: tuple[int, int] | None = None  # the seed and the last epoch of a run that read the view alone

    def rows_at(self, rows: int, epoch: int, positions: np.ndarray, shuffle: Shuffle, key: np.ndarray) -> np.ndarray:
        """Return the rows at these positions of an epoch, as they stood while the view had so many `rows`."""
        return _rows_at([append for append in self.appends if append.rows < rows], rows, epoch, positions, shuffle, key)

    def positions_of(
        self, rows: int, epoch: int, indices: np.ndarray, unshuffle: Shuffle, key: np.ndarray
    ) -> np.ndarray:
        """Undo `rows_at`, for those of the rows that it gives. The positions come in no particular order."""
        appends = [append for append in self.appends if append.rows < rows]
        return _positions_of(appends, rows, epoch, indices[indices < rows], unshuffle, key)

    def after(self, append: Append, rows: int) -> tuple[Self, int]:
        """Return the course after an append that has left the view with `rows`, and the position to go on from."""
        if append.position == 0:  # The epoch hasn't begun, so it can have all the rows.
            return self._replace(appends=(*self.appends, append._replace(epoch=-1))), 0
        jump = 0 if append.is_now else rows - append.rows
        return self._replace(appends=(*self.appends, append)), append.position + jump

    def place_after(self, drawn: int) -> Leg:
        """Return where a source stands when it has given so many rows."""
        leg = next((leg for leg in reversed(self.legs) if leg.drawn <= drawn), self.legs[0])
        epochs, position = divmod(leg.position + drawn - leg.drawn, leg.rows)
        return Leg(drawn, leg.epoch + epochs, position, leg.rows)

    def rows_drawn(self, drawn: np.ndarray, key_of: Callable[[int], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and the epoch of the row that a source gives after `drawn` others.

        `key_of` gives the key of the source's own shuffle in an epoch.
        """
        legs = np.array(self.legs)
        first_drawn, first_epochs, first_positions, rows = legs[legs[:, 0].searchsorted(drawn, "right") - 1].T
        epochs, positions = np.divmod(first_positions + drawn - first_drawn, rows)
        epochs += first_epochs
        indices = np.empty_like(drawn)
        for epoch, length in set(zip(epochs.tolist(), rows.tolist())):
            chosen = (epochs == epoch) & (rows == length)
            indices[chosen] = self.rows_at(length, epoch, positions[chosen], permute, self._key(epoch, key_of))
        return indices, epochs

    def draws_of(self, indices: np.ndarray, draws: int, key_of: Callable[[int], np.ndarray]) -> np.ndarray:
        """Undo `rows_drawn`: return each `drawn` below `draws` that gives one of these rows."""
        found = [indices[:0]]
        for leg, stop in zip(self.legs, [*(leg.drawn for leg in self.legs[1:]), draws]):
            for epoch, epoch_start in enumerate(range(leg.drawn - leg.position, min(stop, draws), leg.rows), leg.epoch):
                drawn = epoch_start + self.positions_of(leg.rows, epoch, indices, unpermute, self._key(epoch, key_of))
                found.append(drawn[(leg.drawn <= drawn) & (drawn < stop)])
        return np.concatenate(found)

    def _key(self, epoch: int, key_of: Callable[[int], np.ndarray]) -> np.ndarray:
        if self.plain_run and epoch <= self.plain_run[1]:
            return hash64(self.plain_run[0], epoch)
        return key_of(epoch)

    def to_json(self) -> list[Any]:
        return [list(map(list, self.appends)), list(map(list, self.legs)), list(self.plain_run or ())]

    @classmethod
    def from_json(cls, saved: list[Any]) -> Self:
        appends, legs, plain_run = saved
        return cls(tuple(map(Append._make, appends)), tuple(map(Leg._make, legs)), tuple(plain_run) or None)
