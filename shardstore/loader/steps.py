"""Optimizer steps: whole numbers of batches, whose rows don't depend on the world size or on the batch size.

For that, a step never reaches across the end of an epoch. With 22 rows, steps of 8, and batches of 2:

    rows of the epoch   0-7       8-15      16-21
    tail="drop"         step 0    step 1    left out
    tail="pad"          step 0    step 1    step 2, which has three batches

The Loader goes on counting batches. A step's number follows from the rows that have been handed out, and from a short
list of marks, which says where each size of step began.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from shardstore.checks import check_int, parse_count
from shardstore.errors import OptionError
from shardstore.loader.schedule import Cursor, History, Pace, continued, find_step


class Step:
    """One optimizer step, as `Loader.steps` yields it."""

    number: int  # counted from 0, over the whole run
    batches: list[dict[str, Any]]  # this rank's micro-batches

    def __init__(self, number: int, batches: list[dict[str, Any]], count_scored: Callable[[], int]) -> None:
        self.number = number
        self.batches = batches
        self._count_scored = count_scored

    @cached_property
    def scored_tokens(self) -> int:
        """The number of targets in the whole step, over all ranks. Each rank works it out alone, when it is asked."""
        return self._count_scored()

    def __repr__(self) -> str:
        return f"<Step {self.number:,}: {len(self.batches)} batches>"


class Ramp:
    """The number of rows in a step, by the number of rows before it.

    >>> ramp = Ramp({0: 8, "1K": 16}, seq_len=10)
    >>> ramp.size_at(96), ramp.size_at(104), ramp.steps_until_change(0)
    (8, 16, 13)
    """

    def __init__(self, rows: int | Mapping[Any, int], seq_len: int) -> None:
        given = rows if isinstance(rows, Mapping) else {0: rows}
        by_tokens = {parse_count("A step size's first token", start, 0): size for start, size in given.items()}
        if 0 not in by_tokens or len(by_tokens) < len(given):
            raise OptionError(
                f'Give each size its own count of tokens, from 0 on, as in {{0: 256, "10B": 1024}}; got {rows!r}.'
            )
        self.first_rows = [-(-tokens // seq_len) for tokens in sorted(by_tokens)]
        self.sizes = [check_int("The number of rows in a step", by_tokens[tokens]) for tokens in sorted(by_tokens)]

    def check(self, pace: Pace, world_size: int) -> None:
        for size in self.sizes:
            if size % pace.batch:
                raise OptionError(
                    f"A step of {size:,} rows isn't a whole number of batches: each has {pace.batch // world_size:,} "
                    f"rows on each of {world_size:,} ranks. Make it a multiple of {pace.batch:,}, or change batch_size."
                )
            if size > pace.length and pace.tail == "drop":
                raise OptionError(
                    f'The view has {pace.length:,} rows, and a step takes {size:,}. Lower that, or use tail="pad".'
                )

    def size_at(self, rows: int) -> int:
        return self.sizes[bisect_right(self.first_rows, rows) - 1]

    def steps_until_change(self, rows: int) -> int | None:
        """Return how many steps from here on have the same size, or None if all do."""
        later = self.first_rows[bisect_right(self.first_rows, rows) :]
        return -(-(later[0] - rows) // self.size_at(rows)) if later else None

    def batches_from(self, cursor: Cursor, pace: Pace, steps: int | None = 1) -> int:
        """Return how many batches the next steps have, as far as the epoch goes. None asks for all the epoch's."""
        whole_steps = pace._replace(batch=self.size_at(cursor.rows))
        steps_left = whole_steps.steps_from(cursor.position)
        rows = min(steps or steps_left, steps_left) * whole_steps.batch
        return min(rows // pace.batch, pace.steps_from(cursor.position))


class Mark(NamedTuple):
    """From the step of this number, which began after so many rows, steps have this size."""

    number: int
    rows: int
    size: int

    def number_at(self, rows: int) -> int:
        """Return the number of the step that begins after so many rows. One that was cut short counts too."""
        return self.number - (self.rows - rows) // self.size


def _marks_of(ramp: Ramp, rows: int) -> list[Mark]:
    """Return the marks that a run would have if it had taken whole steps from its start."""
    marks = [Mark(0, 0, ramp.size_at(0))]
    while steps := ramp.steps_until_change(marks[-1].rows):
        first_row = marks[-1].rows + steps * marks[-1].size
        if first_row > rows:
            break
        marks.append(Mark(marks[-1].number + steps, first_row, ramp.size_at(first_row)))
    return marks


def marked(marks: Sequence[Mark], ramp: Ramp, rows: int) -> list[Mark]:
    """Return the marks of a run whose next step begins after so many rows."""
    earlier = [mark for mark in marks if mark.rows <= rows] or _marks_of(ramp, rows)
    last = earlier[-1]
    if last.size == ramp.size_at(rows) and (rows - last.rows) % last.size == 0:
        return earlier
    return [*(mark for mark in earlier if mark.rows < rows), Mark(last.number_at(rows), rows, ramp.size_at(rows))]


class Timeline(NamedTuple):
    """What is known of a run up to the cursor `end`."""

    history: History
    marks: list[Mark]
    end: Cursor

    def continuations(self, ramp: Ramp, pace: Pace) -> Iterator["Timeline"]:
        """Yield this timeline, and then ever longer ones. Each adds the steps up to an epoch's end or a new size."""
        history, marks, cursor = self
        while True:
            yield Timeline(history, marks, cursor)
            if not ramp.batches_from(cursor, pace):
                cursor = cursor.in_next_epoch()
                history = continued(history, cursor, pace)
            marks = marked(marks, ramp, cursor.rows)
            cursor = pace.after(cursor, ramp.batches_from(cursor, pace, ramp.steps_until_change(cursor.rows)))

    def has_step(self, number: int) -> bool:
        marks = [mark for mark in self.marks if mark.rows <= self.end.rows]
        return bool(marks) and number < marks[-1].number_at(self.end.rows)

    def step_with(self, row: int) -> int | None:
        """Return the number of the step that has the run's row of this number, or None if it took no whole steps."""
        mark = next((mark for mark in reversed(self.marks) if mark.rows <= row), None)
        return None if mark is None else mark.number + (row - mark.rows) // mark.size

    def batches_of(self, number: int) -> range:
        """Return the numbers of the batches that make a step."""
        mark = next((mark for mark in reversed(self.marks) if mark.number <= number), None)
        first_row = -1 if mark is None else mark.rows + (number - mark.number) * mark.size
        if mark is None or first_row < self.history[0][0].rows:
            raise OptionError(f"Step {number:,} had another seq_len or order. Load a state of then.")
        stop_row = min([first_row + mark.size, *(later.rows for later in self.marks if later.number > number)])
        known = range(self.history[0][0].step, self.end.step)

        def batch_at(row: int) -> int:
            return known.start + bisect_left(known, row, key=lambda step: find_step(self.history, step)[0].rows)

        return range(batch_at(first_row), batch_at(stop_row))
