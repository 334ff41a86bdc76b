"""Where in the epochs each step stands, and where a loop ends. This is arithmetic, so any step is found at once.

With 10 rows and a batch of 4, the steps begin at these cursors:

    step   tail="drop"                  tail="pad"
    0      epoch 0, position 0, rows 0  epoch 0, position 0, rows 0
    1      epoch 0, position 4, rows 4  epoch 0, position 4, rows 4
    2      epoch 1, position 0, rows 8  epoch 0, position 8, rows 8
    3      epoch 1, position 4, rows 12 epoch 1, position 0, rows 10
"""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from shardstore.errors import OptionError


class Cursor(NamedTuple):
    """The place at which a step begins."""

    step: int
    epoch: int
    position: int  # within the epoch
    rows: int  # handed out by all ranks, in all epochs, not counting padding

    def in_next_epoch(self) -> "Cursor":
        return self._replace(epoch=self.epoch + 1, position=0)


START = Cursor(0, 0, 0, 0)


class Pace(NamedTuple):
    """How steps move through the epochs. It changes when a run resumes with another batch size."""

    batch: int  # of all ranks together
    length: int  # of an epoch
    tail: str

    def steps_from(self, position: int) -> int:
        """Return how many steps the epoch has from this position on."""
        rows_left = max(self.length - position, 0)
        return rows_left // self.batch if self.tail == "drop" else -(-rows_left // self.batch)

    def rows_from(self, position: int) -> int:
        """Return how many rows those steps have, not counting padding."""
        return min(self.steps_from(position) * self.batch, max(self.length - position, 0))

    def after(self, cursor: Cursor, steps: int = 1) -> Cursor:
        """Return the cursor so many steps later, in the same epoch."""
        step, epoch, position, rows = cursor
        taken = min(steps * self.batch, self.length - position)
        return Cursor(step + steps, epoch, position + taken, rows + taken)

    def at(self, start: Cursor, step: int) -> Cursor:
        """Return where `step` begins, if this pace has held since `start`."""
        steps_ahead = step - start.step
        steps_in_first_epoch = self.steps_from(start.position)
        if steps_ahead < steps_in_first_epoch:
            rows_ahead = steps_ahead * self.batch
            return Cursor(step, start.epoch, start.position + rows_ahead, start.rows + rows_ahead)
        whole_epochs, steps_in_last_epoch = divmod(steps_ahead - steps_in_first_epoch, self.steps_from(0))
        position = steps_in_last_epoch * self.batch
        rows = start.rows + self.rows_from(start.position) + whole_epochs * self.rows_from(0) + position
        return Cursor(step, start.epoch + 1 + whole_epochs, position, rows)

    def step_with(self, start: Cursor, row: int) -> int:
        """Return the step that has the run's row of this number, if this pace has held since `start`."""
        rows_past_first_epoch = row - start.rows - self.rows_from(start.position)
        if rows_past_first_epoch < 0:
            return start.step + (row - start.rows) // self.batch
        whole_epochs, position = divmod(rows_past_first_epoch, self.rows_from(0))
        return start.step + self.steps_from(start.position) + whole_epochs * self.steps_from(0) + position // self.batch


History = list[tuple[Cursor, Pace]]  # where each pace began


def continued(history: History, cursor: Cursor, pace: Pace) -> History:
    """Return the history of a run that goes on from `cursor` at `pace`."""
    earlier = [(start, old_pace) for start, old_pace in history if start.step < cursor.step]
    if earlier and earlier[-1][1] == pace:
        next_start = cursor if pace.steps_from(cursor.position) else cursor.in_next_epoch()
        if pace.at(earlier[-1][0], cursor.step) == next_start:  # It isn't where whole steps have cut an epoch short.
            return earlier
    return [*earlier, (cursor, pace)]


def find_step(history: History, step: int) -> tuple[Cursor, Pace]:
    """Return where a past or future step begins, and the pace at which it is taken."""
    if step < history[0][0].step:
        raise OptionError(
            f"The steps before {history[0][0].step:,} had another seq_len or order. Load a state of then."
        )
    start, pace = next((start, pace) for start, pace in reversed(history) if start.step <= step)
    return pace.at(start, step), pace


def start_of_present_length(history: History) -> Cursor:
    """Return where the run has been since its epochs last changed their length."""
    length = history[-1][1].length
    *_, (start, _) = takewhile(lambda entry: entry[1].length == length, reversed(history))
    return start


def first_step_of(history: History, epoch: int, last_step: int) -> int:
    """Return the step at which an epoch began, looking no further than `last_step`."""
    steps = range(history[0][0].step, last_step)
    return steps.start + bisect_left(steps, epoch, key=lambda step: find_step(history, step)[0].epoch)


@dataclass(slots=True)
class Loop:
    """What is known of a `for` loop over a Loader, as of its latest batch."""

    batches: int  # how many it has taken
    steps_of_run: int
    knows_length: bool  # whether anyone had asked for len(loader)


def must_stop(cursor: Cursor, pace: Pace, epochs: int | None, earlier_loop: Loop | None = None) -> bool:
    """Return whether a loop that asks for a batch at `cursor` gets the end instead.

    A *run* is `epochs` epochs, and the end of each run is reported once. But a loop that counts its batches stops by
    itself, and never asks for the end. The loop after it, which gives it as `earlier_loop`, mustn't get that end.

        at the end of a run, the last batch went to       the loop that asks now
        this same loop                                    stops
        nobody here, since the state was loaded           stops
        an earlier loop that took a whole run             goes on
        an earlier loop, after a call of len(loader)      goes on
        any other earlier loop, as next(iter(loader))     stops
    """
    is_last_epoch = epochs is not None and (cursor.epoch + 1) % epochs == 0
    if not is_last_epoch or pace.steps_from(cursor.position):
        return False
    if earlier_loop is None:
        return True
    return not earlier_loop.knows_length and earlier_loop.batches != earlier_loop.steps_of_run
