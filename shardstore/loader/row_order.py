"""Which row stands at each place of a run, and how that is saved and resumed. There are two kinds of order.

A plain view is shuffled anew in each epoch, by the Loader's seed. So a row follows from the epoch and the position:

    epoch 0: 2 0 3 1        epoch 1: 1 2 0 3

A mixture is one endless stream that is shuffled already. So a row follows from the number of rows before it, and
epochs only say where a loop ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, cast

import numpy as np

from shardstore.errors import OptionError, StateError, warn
from shardstore.lanes import Lanes
from shardstore.loader.appended import COUNTS, Fit, fit_to_state
from shardstore.loader.schedule import Cursor, History, Pace
from shardstore.loader.state import State, check_identity
from shardstore.loader.steps import Mark
from shardstore.loader.windows import (
    ONLY_SOURCE,
    Starts,
    rescale_chunks,
    rescale_mixture,
    resumed_mixture,
    with_started_row,
)
from shardstore.order import hash64, permute, permute_blocks, permute_windows, unpermute, unpermute_blocks
from shardstore.views.base import View
from shardstore.views.course import Append, Course, Leg
from shardstore.views.mixture import Mixture, Stages
from shardstore.wording import join_names


class RowOrder(ABC):
    """The order of a view's rows. `order_of` makes the right kind."""

    has_epochs: ClassVar[bool]  # whether each epoch has an order of its own, which the seed and the shuffle decide
    courses: Mapping[str, Course] = MappingProxyType({})  # by source, from a loaded state
    rotates_ranks = False

    def __init__(self, view: View, shuffle: bool | str, seed: int) -> None:
        self.declared_view = view  # as the user made it
        self.view = view  # as it is read. Lanes, or a loaded state, may have changed it.
        self.shuffle = shuffle
        self.seed = seed
        self.lanes: Lanes | None = None
        self.has_saved_lanes = False  # whether the lanes are those of a loaded state, which no batch size changes
        self.starts: Starts = {}  # where each source stood when seq_len last changed
        self._has_warned_of_requests = False

    @abstractmethod
    def locate(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        """Locate the rows that come this many rows after the cursor, within its epoch of `length` rows."""

    @abstractmethod
    def rows_before(self, indices: np.ndarray, source: str | None, start: Cursor, stop: int, pace: Pace) -> np.ndarray:
        """Undo `locate`. Return how many rows the run has before each place that holds one of a source's rows.

        It looks from `start` until the run has had `stop` rows, for all of which `pace` must hold.
        """

    @abstractmethod
    def source_view(self, source: str | None) -> View:
        """Return the view of a mixture's source, or the only view. Raise if the name doesn't fit."""

    @abstractmethod
    def place_of(self, cursor: Cursor, length: int) -> int:
        """Return how many rows of the shuffled order lie before the cursor, in its epoch of `length` rows.

        Lanes count their rounds from that.
        """

    @abstractmethod
    def passes(self, cursor: Cursor) -> dict[str, float]:
        """Return how many times the run has gone through each source."""

    @abstractmethod
    def warn_of_unused_options(self) -> None:
        """Warn if the Loader was given a seed or a shuffle that changes nothing."""

    @abstractmethod
    def _is_scattered(self) -> bool:
        """Return whether rows that follow each other lie far apart in their stores."""

    @abstractmethod
    def _stages(self) -> Stages | None:
        """Return the weights that a state must keep."""

    @abstractmethod
    def _resume(self, state: State, saved_identity: dict[str, Any], appended: str | None) -> State:
        """Check the state, and change the view to go on from it. Return it in rows of the present length."""

    def locate_padded(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        """Do as `locate` does. Past the epoch's end, its last row stands in for the padding."""
        return self.locate(cursor, np.minimum(offsets, length - 1 - cursor.position), length)

    def shares_of(self, rank: int, world_size: int, cursor: Cursor, pace: Pace, steps: int) -> np.ndarray:
        """Return which share of the global batch a rank takes, in each of some steps from the cursor on."""
        if not self.rotates_ranks:
            return np.full(steps, rank)
        turns = cursor.step + np.arange(steps)
        if self.lanes:  # A rank keeps its lanes for a round, or it would fetch the blocks of all.
            turns = (self.place_of(cursor, pace.length) + pace.batch * np.arange(steps)) // self.lanes.round_rows
        return (rank + (hash64(turns) % np.uint64(world_size)).astype(np.int64)) % world_size

    def warn_of_locked_ranks(self, batch_size: int, world_size: int) -> None:  # noqa: B027 - only a mixture has sources
        """Warn if some ranks would get far less of a source than their share."""

    def check_seek(self, cursor: Cursor) -> None:  # noqa: B027 - only a mixture has sources
        """Refuse to go to a place from which a source can't go on."""

    def set_lanes(self, width: int) -> None:
        """Under shuffle="lanes", use this many."""
        if self.shuffle == "lanes":
            self.lanes = Lanes.of(width, self.view.without_transforms().seq_len)

    def _identity(self, view: View) -> dict[str, Any]:
        """Return what a state of this view in this order must match."""
        return view.identity() | ({"seq_len": view.seq_len} if self.lanes else {})

    def save(self, cursor: Cursor, history: History, marks: Sequence[Mark]) -> dict[str, Any]:
        seq_len = self.view.seq_len if self.view.has_windows and not self.lanes else None
        lane_count = self.lanes.width if self.lanes else None
        state = State(cursor, history, self._stages(), seq_len, self.starts, lane_count, self.courses, marks)
        return state.to_json(self._identity(self.view))

    def resume(self, saved: dict[str, Any], appended: str | None) -> State:
        """Take up what `save` returned, and return its contents. Raise `StateError` if it is of another run."""
        try:
            if "of" in saved and ("lanes" in saved) != (self.lanes is not None):
                raise StateError(
                    'Only one of the state and this Loader has shuffle="lanes". Make the Loader as it was then.'
                )
            as_saved = State.from_json(saved)
            state = self._resume(as_saved, dict(saved["of"]), appended)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise StateError(f"This is not what Loader.state_dict() returns: {error!r}.") from None
        self.starts = state.starts
        self.courses = dict(state.courses)
        if as_saved.marks and state.cursor.rows != as_saved.cursor.rows:  # The rows have another length.
            last = [mark for mark in as_saved.marks if mark.rows <= as_saved.cursor.rows][-1]
            return state._replace(marks=[Mark(last.number_at(as_saved.cursor.rows), state.cursor.rows, last.size)])
        return state._replace(marks=as_saved.marks)

    def _take_lanes_of(self, state: State) -> None:
        if state.lanes is not None:
            self.set_lanes(state.lanes)
            self.has_saved_lanes = True

    def warn_of_requests(self, step_rows: int) -> None:
        """Warn if this order makes a rank fetch more from a bucket than it needs to."""
        if self.lanes and self.lanes.width % step_rows:
            warn(
                f"A global batch of {step_rows:,} doesn't divide the run's {self.lanes.width:,} lanes. The batches "
                "are exact, but ranks now share blocks, so from a bucket each fetches more than it uses."
            )
        if self.lanes or self._has_warned_of_requests:
            return
        self._has_warned_of_requests = True
        if self._is_scattered() and any(store.reader.stream.is_remote for store in self.view.backing_stores()):
            warn(
                "In this order, a large store in a bucket costs about two requests for each row, which is "
                f'{2e6 / self.view.seq_len:,.0f} for a million tokens. With shuffle="lanes", Chunks needs about 6.'
            )


class EpochOrder(RowOrder):
    """The order of any view but a mixture."""

    has_epochs = True

    def _shuffled(self, positions: np.ndarray, length: int, key: np.ndarray) -> np.ndarray:
        if self.lanes:
            return self.lanes.permute(positions, length, key)
        if not self.shuffle:
            return positions
        order = permute_blocks if self.shuffle == "blocks" else permute
        return permute_windows(order, positions, length, key, self.view.rows_in_window)

    def locate(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        course = self.courses.get(ONLY_SOURCE, Course())
        key = hash64(self.seed, cursor.epoch)
        indices = course.rows_at(length, cursor.epoch, cursor.position + offsets, self._shuffled, key)
        return self.view.locate(indices, cursor.epoch)

    def _unshuffled(self, indices: np.ndarray, length: int, key: np.ndarray) -> np.ndarray:
        if self.lanes:
            return self.lanes.unpermute(indices, length, key)
        if not self.shuffle:
            return indices
        order = unpermute_blocks if self.shuffle == "blocks" else unpermute
        return permute_windows(order, indices, length, key, self.view.rows_in_window)

    def rows_before(self, indices: np.ndarray, source: str | None, start: Cursor, stop: int, pace: Pace) -> np.ndarray:
        course = self.courses.get(ONLY_SOURCE, Course())
        found = [indices[:0]]
        while start.rows < stop:
            end = pace.after(start, pace.steps_from(start.position))
            key = hash64(self.seed, start.epoch)
            positions = course.positions_of(pace.length, start.epoch, indices, self._unshuffled, key)
            rows = start.rows + positions - start.position  # counted from the run's start, not the epoch's
            is_in_reach = (start.rows <= rows) & (rows < min(end.rows, stop))
            found.append(rows[is_in_reach])
            start = end.in_next_epoch()
        return np.concatenate(found)

    def source_view(self, source: str | None) -> View:
        if source is not None:
            raise OptionError(f"This Loader reads no Mixture, so it has no source {source!r}. Leave that out.")
        return self.view

    def place_of(self, cursor: Cursor, length: int) -> int:
        appends = self.courses.get(ONLY_SOURCE, Course()).appends
        rows_before = [append.rows for append in appends if append.epoch == cursor.epoch]
        return cursor.position - (length - rows_before[0] if rows_before else 0)  # less its jump ahead

    def passes(self, cursor: Cursor) -> dict[str, float]:
        raise OptionError("passes() is for a Loader over a Mixture. For another view, see `epoch`.")

    def warn_of_unused_options(self) -> None:
        pass

    def _identity(self, view: View) -> dict[str, Any]:
        return super()._identity(view) | {"shuffle": self.shuffle, "seed": self.seed if self.shuffle else None}

    def _is_scattered(self) -> bool:
        return self.shuffle is not False

    def _stages(self) -> None:
        return None

    def _resume(self, state: State, saved_identity: dict[str, Any], appended: str | None) -> State:
        course = state.courses.get(ONLY_SOURCE, Course())
        view, identity, earlier = fit_to_state(self.declared_view, saved_identity, course, appended)
        check_identity(identity, self._identity(view))
        if earlier:
            if appended == "now" and self.lanes:
                raise StateError('With shuffle="lanes", new rows can\'t join this epoch. Give appended="next_epoch".')
            _, epoch, position, _ = state.cursor
            append = Append(earlier.documents, saved_identity["rows"], epoch, position, appended == "now")
            course, position = course.after(append, len(view))
            state = state._replace(cursor=state.cursor._replace(position=position), courses={ONLY_SOURCE: course})
        if state.seq_len and state.seq_len != view.seq_len:
            cursor, starts = rescale_chunks(state.cursor, state.starts, state.seq_len, view.seq_len, len(view))
            state = State(cursor, [], None, view.seq_len, starts, None)
        if state.cursor.position > len(view):
            raise StateError(f"The state is at row {state.cursor.position:,}, and the view has only {len(view):,}.")
        self._take_lanes_of(state)

        rows_before, used_tokens = state.starts.get(ONLY_SOURCE, (0, 0))
        if used_tokens:
            epoch, position = divmod(rows_before, len(view))
            [[index, _]] = self.locate(Cursor(0, epoch, position, 0), np.array([0]), len(view))
            view = with_started_row(view, index, epoch, used_tokens)
        self.view = view
        return state


class MixtureOrder(RowOrder):
    """The order of a mixture, with or without transforms around it."""

    has_epochs = False

    @staticmethod
    def _mixture_in(view: View) -> Mixture:
        return cast(Mixture, view.without_transforms())

    def locate(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        return self.view.locate(cursor.rows + offsets, 0)

    def rows_before(self, indices: np.ndarray, source: str | None, start: Cursor, stop: int, pace: Pace) -> np.ndarray:
        return self._mixture_in(self.view).positions_with(cast(str, source), indices, range(start.rows, stop))

    def source_view(self, source: str | None) -> View:
        sources = self._mixture_in(self.view).sources
        if source not in sources:
            raise OptionError(f"Say whose document it is, with source= one of {join_names(sources)}; got {source!r}.")
        return sources[source]

    def place_of(self, cursor: Cursor, length: int) -> int:
        return cursor.rows

    def passes(self, cursor: Cursor) -> dict[str, float]:
        return self._mixture_in(self.view).passes(cursor.rows)

    def warn_of_unused_options(self) -> None:
        if self.seed not in (0, self._mixture_in(self.view).seed):
            warn(
                f"A Mixture is in order already, so the Loader's seed does nothing. Use Mixture(..., seed={self.seed})."
            )
        if self.shuffle == "blocks":
            warn('A Mixture is in order already, so shuffle="blocks" does nothing: its rows are read from anywhere.')

    def set_lanes(self, width: int) -> None:
        super().set_lanes(width)
        if self.lanes:
            in_lanes = self._mixture_in(self.declared_view).in_lanes(self.lanes)
            self.view = self.declared_view = self.declared_view.with_same_transforms(in_lanes)

    def _is_scattered(self) -> bool:
        return True

    def _stages(self) -> Stages:
        return self._mixture_in(self.view).saved_stages()

    def warn_of_locked_ranks(self, batch_size: int, world_size: int) -> None:
        if world_size == 1 or self.rotates_ranks:
            return
        if source := self._mixture_in(self.view).source_locked_to_ranks(batch_size, world_size):
            warn(
                f"These weights repeat in step with the {world_size:,} ranks, so some ranks get far more of {source} "
                "than others, or none. The global batch is right, but what is measured on one rank is not. To give "
                "every rank its share, make the Loader with rotate_ranks=True."
            )

    def check_seek(self, cursor: Cursor) -> None:
        drawn = self._mixture_in(self.view).counts(cursor.rows)
        if grown := [name for name, course in self.courses.items() if drawn[name] < course.legs[-1].drawn]:
            raise OptionError(f"{join_names(grown)} grew after that step. To go back so far, load a state of then.")

    def _as_of_a_mixture(
        self, state: State, saved: dict[str, Any], appended: str | None
    ) -> tuple[State, dict[str, Any]]:
        """Turn the state of a run over one view into that of a mixture which has so far drawn only from that source."""
        seed = saved.pop("seed")
        if saved.pop("shuffle") is not True or state.seq_len:
            raise StateError(
                "A Mixture can go on from a run over one view only if that had shuffle=True and no window."
            )
        mixture = self._mixture_in(self.declared_view)
        course = state.courses.get(ONLY_SOURCE, Course())
        matching = []
        for name, source in mixture.sources.items():
            views = (source, self.declared_view.with_same_transforms(source))
            fits = (fit_to_state(view, saved, course, appended) for view in views)
            if any(fit.identity == fit.view.identity() for fit in fits):
                matching.append(name)
        if len(matching) != 1:
            found = f"{join_names(matching)} all do" if matching else "none does"
            raise StateError(
                f"The state is of a run over one view, so exactly one source of this Mixture must have its data and "
                f"its settings, and {found}. The state has: {saved}."
            )
        (name,) = matching
        step, epoch, position, rows = state.cursor
        course = course._replace(legs=(Leg(rows, epoch, position, saved["rows"]),), plain_run=(seed, epoch))
        cursor = Cursor(step, *divmod(rows, len(mixture)), rows)
        identity = {f"{name}: {key}": saved[key] for key in COUNTS if key in saved}
        state = State(cursor, [], [(0, {name: 1.0})], None, {}, None, {name: course})
        return state, identity | {"view": self.declared_view.identity()["view"]}

    def _fit_sources(self, state: State, saved: dict[str, Any], appended: str | None) -> dict[str, Fit]:
        fits = {}
        for name, source in self._mixture_in(self.declared_view).sources.items():
            counts = {key: saved[f"{name}: {key}"] for key in COUNTS if f"{name}: {key}" in saved}
            fits[name] = fit_to_state(source, counts, state.courses.get(name, Course()), appended)
            if fits[name].earlier and self.lanes:
                raise StateError(f'With shuffle="lanes", {name} can\'t grow. Add its new documents as a new source.')
        return fits

    def _resume(self, state: State, saved_identity: dict[str, Any], appended: str | None) -> State:
        if "shuffle" in saved_identity:
            state, saved_identity = self._as_of_a_mixture(state, saved_identity, appended)
        fits = self._fit_sources(state, saved_identity, appended)
        saved = saved_identity | {f"{name}: {key}": n for name, fit in fits.items() for key, n in fit.identity.items()}
        mixture = self._mixture_in(self.declared_view).with_sources({name: fit.view for name, fit in fits.items()})
        identity = self._identity(self.declared_view.with_same_transforms(mixture))
        if saved["view"] == identity["view"]:  # The mixture may have gained sources.
            known = tuple(f"{name}: " for name in fits if f"{name}: view" in saved_identity)
            identity = {key: value for key, value in identity.items() if key in saved or key.startswith(known)}
        check_identity(saved, identity)
        if state.stages is None:
            raise KeyError("stages")
        self._take_lanes_of(state)
        if self.lanes:
            mixture = mixture.in_lanes(self.lanes)

        if state.seq_len and state.seq_len != mixture.seq_len:
            cursor, starts = rescale_mixture(mixture, state.stages, state.cursor, state.starts, state.seq_len)
            state = State(cursor, [], [], mixture.seq_len, starts, None)
        resumed = resumed_mixture(mixture, state.stages or [], state.cursor.rows, state.starts)
        courses = dict(state.courses)
        for name, fit in fits.items():
            if fit.earlier:
                old_rows = saved_identity[f"{name}: rows"]
                course = courses.get(name, Course(legs=(Leg(0, 0, 0, old_rows),)))
                drawn = resumed.counts(state.cursor.rows)[name]
                stopped = course.place_after(drawn)
                append = Append(fit.earlier.documents, old_rows, stopped.epoch, stopped.position, appended == "now")
                course, position = course.after(append, len(fit.view))
                new_leg = Leg(drawn, stopped.epoch, position, len(fit.view))
                courses[name] = course._replace(legs=(*course.legs, new_leg))
        resumed.courses = courses
        self.view = self.declared_view.with_same_transforms(resumed)
        return state._replace(courses=courses)


def order_of(view: View, shuffle: bool | str, seed: int) -> RowOrder:
    kind = MixtureOrder if isinstance(view.without_transforms(), Mixture) else EpochOrder
    return kind(view, shuffle, seed)
