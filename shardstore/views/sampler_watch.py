"""Warn when another library's sampler spoils a mixture.

A mixture is one stream: its rows are meant to be read in order, and each epoch goes on where the last one stopped. A
sampler that takes it for a plain list can go wrong in two ways, and both show in the row numbers that it asks for.
With a second stage from row 800:

    3 912 41 866 ...              It goes back to an earlier stage again and again, so it shuffles the stages away.
    0 1 2 ... 999 0 1 2 ...       It asks for the same rows again, and never set an epoch, so it repeats the first.
"""

from bisect import bisect_right
from collections.abc import Sequence

from shardstore.errors import warn
from shardstore.views.epoch import SharedEpoch

_WATCHED_ROWS = 256  # Even if 64 ranks share the rows anew in each pass, four of a rank's first rows come to it again.
_SIGNS_OF_REPEATING = 4  # A look at a row or two, before the training, is no repeat.
_SIGNS_OF_SHUFFLING = 8
_JITTER = 64  # Threads that read in order may overtake each other by this many rows.


class SamplerWatch:
    def __init__(self, length: int, stage_starts: list[int]) -> None:
        self._length = length
        self._stage_starts = stage_starts
        self._first_rows: set[int] = set()
        self._repeated_rows: set[int] = set()
        self._latest_position = 0
        self._steps_back = 0

    def note(self, indices: Sequence[int], epoch: SharedEpoch) -> None:
        rows = [int(index) % self._length for index in indices]
        if len(self._stage_starts) > 1 and self._steps_back < _SIGNS_OF_SHUFFLING:
            self._look_for_shuffling([epoch.get() * self._length + row for row in rows])
        if not epoch.was_set and len(self._repeated_rows) < _SIGNS_OF_REPEATING:
            self._look_for_repeating(rows)

    def _look_for_shuffling(self, positions: list[int]) -> None:
        for position in positions:
            stage, latest_stage = (bisect_right(self._stage_starts, one) for one in (position, self._latest_position))
            is_far = self._latest_position - position > min(_JITTER, self._length // 4)
            is_new_pass = position % self._length == 0
            self._steps_back += stage < latest_stage and is_far and not is_new_pass
            self._latest_position = position
        if self._steps_back >= _SIGNS_OF_SHUFFLING:
            warn(
                "A sampler is shuffling the rows of a Mixture that has stages, so the stages don't come in turn. The "
                'Mixture is shuffled already. Give a Trainer train_sampling_strategy="sequential", and any other '
                "loader no shuffle."
            )

    def _look_for_repeating(self, rows: list[int]) -> None:
        self._repeated_rows.update(self._first_rows.intersection(rows))
        self._first_rows.update(rows[: _WATCHED_ROWS - len(self._first_rows)])
        if len(self._repeated_rows) >= _SIGNS_OF_REPEATING:
            warn(
                f"The first {self._length:,} rows of a Mixture are being read again, so its later rows are never seen. "
                "Call its set_epoch before each pass. With Grain, give the Mixture the whole run's `rows`, and don't "
                "repeat it. If you mean to read the same rows, as for validation, call set_epoch(0) once."
            )
