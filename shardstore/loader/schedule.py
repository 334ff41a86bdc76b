"""Where in the epochs each step stands. This is arithmetic, so any step is found at once.

With 10 rows and a batch of 4, the steps begin at these cursors:

    step   tail="drop"                  tail="pad"
    0      epoch 0, position 0, rows 0  epoch 0, position 0, rows 0
    1      epoch 0, position 4, rows 4  epoch 0, position 4, rows 4
    2      epoch 1, position 0, rows 8  epoch 0, position 8, rows 8
    3      epoch 1, position 4, rows 12 epoch 1, position 0, rows 10
"""

from typing import NamedTuple

from shardstore.errors import OptionError


class Cursor(NamedTuple):
    step: int
    epoch: int
    position: int  # within the epoch
    rows: int  # handed out by all ranks, in all epochs, not counting padding


START = Cursor(0, 0, 0, 0)


class Pace(NamedTuple):
    """How a stretch of steps moves through the epochs. It changes when a run resumes with another batch size."""

    batch: int  # of all ranks together
    length: int  # of an epoch
    tail: str

    def steps_from(self, position: int) -> int:
        left = max(self.length - position, 0)
        return left // self.batch if self.tail == "drop" else -(-left // self.batch)

    def rows_from(self, position: int) -> int:
        return min(self.steps_from(position) * self.batch, max(self.length - position, 0))

    def after(self, cursor: Cursor) -> Cursor:
        """One step later, in the same epoch."""
        step, epoch, position, rows = cursor
        taken = min(self.batch, self.length - position)
        return Cursor(step + 1, epoch, position + taken, rows + taken)

    def at(self, start: Cursor, step: int) -> Cursor:
        """Where `step` begins, if this pace has held since `start`."""
        steps_ahead = step - start.step
        steps_in_first_epoch = self.steps_from(start.position)
        if steps_ahead < steps_in_first_epoch:
            rows_ahead = steps_ahead * self.batch
            return Cursor(step, start.epoch, start.position + rows_ahead, start.rows + rows_ahead)
        whole_epochs, steps_in_last_epoch = divmod(steps_ahead - steps_in_first_epoch, self.steps_from(0))
        position = steps_in_last_epoch * self.batch
        rows = start.rows + self.rows_from(start.position) + whole_epochs * self.rows_from(0) + position
        return Cursor(step, start.epoch + 1 + whole_epochs, position, rows)


History = list[tuple[Cursor, Pace]]  # where each pace began


def continued(history: History, cursor: Cursor, pace: Pace) -> History:
    """The history of a run that goes on from `cursor` at `pace`."""
    earlier = [(start, old_pace) for start, old_pace in history if start.step < cursor.step]
    if earlier and earlier[-1][1] == pace:
        return earlier
    return [*earlier, (cursor, pace)]


def find_step(history: History, step: int) -> tuple[Cursor, Pace]:
    if step < history[0][0].step:
        raise OptionError(f"The steps before {history[0][0].step:,} had another seq_len. Load a state of that time.")
    start, pace = next((start, pace) for start, pace in reversed(history) if start.step <= step)
    return pace.at(start, step), pace
