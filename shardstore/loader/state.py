"""A Loader's state as JSON.

`torch.distributed.checkpoint` takes a state apart wherever it holds a dict, and loads only the keys that a fresh
state has too. So whatever can grow during a run is a list with no dict in it, which it keeps whole. `stages`
breaks that rule, but must keep its keys so that old checkpoints load. So several stages stand again in `history`.
What only some runs have stands there too, so that it adds no key. The first entry of `history` is:

    a cursor and a pace    then the stages, or []    then the courses, by source    then the marks of optimizer steps
"""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple

from shardstore.checks import check_choice, check_int
from shardstore.errors import StateError
from shardstore.loader.schedule import Cursor, History, Pace
from shardstore.loader.steps import Mark
from shardstore.loader.windows import Start, Starts
from shardstore.views.course import Course
from shardstore.views.mixture import Stages
from shardstore.wording import differences

STATE_VERSION = 2  # Only a state with a course has it, since version 0.2.0 would resume that wrongly.
_TOO_LARGE = 1 << 62
_HISTORY_FIELDS = len(Cursor._fields) + len(Pace._fields)


class State(NamedTuple):
    cursor: Cursor
    history: History
    stages: Stages | None  # of a Mixture
    seq_len: int | None  # of a view with windows
    starts: Starts
    lanes: int | None  # how many, under shuffle="lanes"
    courses: Mapping[str, Course] = MappingProxyType({})  # of the sources that have one
    marks: Sequence[Mark] = ()

    def to_json(self, identity: dict[str, Any]) -> dict[str, Any]:
        state = {"version": STATE_VERSION if self.courses else 1, **self.cursor._asdict(), "of": identity}
        state["history"] = history = [[*start, *pace] for start, pace in self.history]
        if self.stages is not None:
            state["stages"] = [[row, dict(weights)] for row, weights in self.stages]
            if len(self.stages) > 1:
                history[0].append([[row, list(map(list, weights.items()))] for row, weights in self.stages])
        if self.courses or self.marks:
            stages = history[0][_HISTORY_FIELDS:] or [[]]
            courses = [[name, course.to_json()] for name, course in self.courses.items()]
            history[0][_HISTORY_FIELDS:] = [*stages, courses, list(map(list, self.marks))]
        if self.seq_len is not None:
            state["windows"] = [self.seq_len, [[name, *start] for name, start in self.starts.items()]]
        if self.lanes is not None:
            state["lanes"] = self.lanes
        return state

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "State":
        """Read what `to_json` wrote. The caller checks its identity."""
        if state["version"] > STATE_VERSION:
            raise StateError(f"The state has version {state['version']}, from a newer shardstore. Upgrade it.")
        cursor = Cursor(*(check_int(name, state[name], 0) for name in Cursor._fields))
        history = [(Cursor(*entry[:4]), Pace(*entry[4:_HISTORY_FIELDS])) for entry in state["history"]]
        further: list[Any] = state["history"][0][_HISTORY_FIELDS:] if history else []
        listed_stages, listed_courses, listed_marks = further + [()] * (3 - len(further))
        stages = None
        if "stages" in state:
            stages = [(row, dict(weights)) for row, weights in listed_stages or state["stages"]]
        courses = {name: Course.from_json(course) for name, course in listed_courses}
        seq_len, listed_starts = state.get("windows", (None, []))
        starts = {name: Start(rows, used) for name, rows, used in listed_starts}
        lanes = check_int("lanes", state["lanes"]) if "lanes" in state else None
        read = cls(cursor, history, stages, seq_len, starts, lanes, courses, list(map(Mark._make, listed_marks)))
        _check_numbers(read)
        if stages is not None:
            _check_mixture(stages, courses)
        return read


def _check_numbers(state: State) -> None:
    """Raise ValueError for what no Loader saves. A damaged state would otherwise fail only at some later step."""
    counts: list[Any] = [*state.cursor, *chain.from_iterable(state.starts.values())]
    sizes: list[Any] = [size for size in (state.seq_len, state.lanes) if size is not None]
    for start, pace in state.history:
        check_choice("tail", pace.tail, ("drop", "pad"))
        counts += start
        sizes += [pace.batch, pace.length]
    for mark in state.marks:
        counts += [mark.number, mark.rows]
        sizes.append(mark.size)
    for course in state.courses.values():
        seed, last_epoch = course.plain_run or (0, 0)
        counts += [check_int("A seed", seed, 0) % _TOO_LARGE, last_epoch]
        for append in course.appends:
            counts += [append.documents, append.rows, append.epoch + 1, append.position]
        for leg in course.legs:
            counts += [leg.drawn, leg.epoch, leg.position]
            sizes.append(leg.rows)
    numbers = [check_int("A count", count, 0) for count in counts] + [check_int("A size", size) for size in sizes]
    if max(numbers) >= _TOO_LARGE:
        raise ValueError(f"{max(numbers)} is too large")


def _check_mixture(stages: Stages, courses: Mapping[str, Course]) -> None:
    for row, weights in stages:
        check_int("A stage's first row", row, 0)
        are_shares = all(isinstance(name, str) and 0 <= weight < math.inf for name, weight in weights.items())
        if not are_shares or not any(weights.values()):
            raise ValueError(f"{weights} are no weights")
    if not all(course.legs for course in courses.values()):
        raise ValueError("a source's course has no start")


def has_stages_in_history(state: Mapping[str, Any]) -> bool:
    """Return whether a state has the second copy of its stages, which is then the one that counts."""
    return "history" in state and any(state["history"][0][_HISTORY_FIELDS:][:1])


def check_identity(saved: dict[str, Any], present: dict[str, Any]) -> None:
    """Refuse a state that was saved over other data, or in another order."""
    if saved != present:
        raise StateError(
            "The state is of other data or another view:",
            *differences(saved, present, ("saved", "now")),
            "Make the Loader as it was then, or start without the state.",
        )
