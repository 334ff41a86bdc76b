"""Which row stands at each place of a run, and how that is saved and resumed. There are two kinds of order.

A plain view is shuffled anew in each epoch, by the Loader's seed. So a row follows from the epoch and the position:

    epoch 0: 2 0 3 1        epoch 1: 1 2 0 3

A mixture is one endless stream that is shuffled already. So a row follows from the number of rows before it, and
epochs only say where a loop ends.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, cast

import numpy as np

from shardstore.errors import OptionError, StateError, warn
from shardstore.lanes import Lanes
from shardstore.loader.schedule import Cursor, History
from shardstore.loader.state import State, check_identity
from shardstore.loader.windows import (
    ONLY_SOURCE,
    Starts,
    rescale_chunks,
    rescale_mixture,
    resumed_mixture,
    with_started_row,
)
from shardstore.order import hash64, permute, permute_blocks, permute_windows
from shardstore.views.base import View
from shardstore.views.mixture import Mixture, Stages


class RowOrder(ABC):
    """The order of a view's rows. `order_of` makes the right kind."""

    has_epochs: ClassVar[bool]  # whether each epoch has an order of its own, which the seed and the shuffle decide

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
    def place_of(self, cursor: Cursor) -> int:
        """Return how many rows of the shuffled order lie before the cursor. Lanes count their rounds from that."""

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
    def _resume(self, state: State, saved_identity: dict[str, Any]) -> State:
        """Check the state, and change the view to go on from it. Return it in rows of the present length."""

    def locate_padded(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        """Do as `locate` does. Past the epoch's end, its last row stands in for the padding."""
        return self.locate(cursor, np.minimum(offsets, length - 1 - cursor.position), length)

    def set_lanes(self, width: int) -> None:
        """Under shuffle="lanes", use this many."""
        if self.shuffle == "lanes":
            self.lanes = Lanes.of(width, self.view.without_transforms().seq_len)

    def identity(self) -> dict[str, Any]:
        """Return what a state must match."""
        return self.view.identity() | ({"seq_len": self.view.seq_len} if self.lanes else {})

    def save(self, cursor: Cursor, history: History) -> dict[str, Any]:
        seq_len = self.view.seq_len if self.view.has_windows and not self.lanes else None
        lane_count = self.lanes.width if self.lanes else None
        return State(cursor, history, self._stages(), seq_len, self.starts, lane_count).to_json(self.identity())

    def resume(self, saved: dict[str, Any]) -> State:
        """Take up what `save` returned, and return its contents. Raise `StateError` if it is of another run."""
        try:
            if "of" in saved and ("lanes" in saved) != (self.lanes is not None):
                raise StateError(
                    'Only one of the state and this Loader has shuffle="lanes". Make the Loader as it was then.'
                )
            state = self._resume(State.from_json(saved), dict(saved["of"]))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise StateError(f"This is not what Loader.state_dict() returns: {error!r}.") from None
        self.starts = state.starts
        return state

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

    def locate(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        indices = cursor.position + offsets
        key = hash64(self.seed, cursor.epoch)
        if self.lanes:
            indices = self.lanes.permute(indices, length, key)
        elif self.shuffle:
            order = permute_blocks if self.shuffle == "blocks" else permute
            indices = permute_windows(order, indices, length, key, self.view.rows_in_window)
        return self.view.locate(indices, cursor.epoch)

    def place_of(self, cursor: Cursor) -> int:
        return cursor.position

    def passes(self, cursor: Cursor) -> dict[str, float]:
        raise OptionError("passes() is for a Loader over a Mixture. For another view, see `epoch`.")

    def warn_of_unused_options(self) -> None:
        pass

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"shuffle": self.shuffle, "seed": self.seed if self.shuffle else None}

    def _is_scattered(self) -> bool:
        return self.shuffle is not False

    def _stages(self) -> None:
        return None

    def _resume(self, state: State, saved_identity: dict[str, Any]) -> State:
        check_identity(saved_identity, self.identity())
        view = self.declared_view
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

    def place_of(self, cursor: Cursor) -> int:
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

    def _resume(self, state: State, saved_identity: dict[str, Any]) -> State:
        identity = self.identity()
        if saved_identity["view"] == identity["view"]:  # The mixture may have gained sources.
            identity = {key: value for key, value in identity.items() if key in saved_identity}
        check_identity(saved_identity, identity)
        if state.stages is None:
            raise KeyError("stages")
        self._take_lanes_of(state)

        mixture = self._mixture_in(self.declared_view)
        if state.seq_len and state.seq_len != mixture.seq_len:
            cursor, starts = rescale_mixture(mixture, state.stages, state.cursor, state.starts, state.seq_len)
            state = State(cursor, [], [], mixture.seq_len, starts, None)
        resumed = resumed_mixture(mixture, state.stages or [], state.cursor.rows, state.starts)
        self.view = self.declared_view.with_same_transforms(resumed)
        return state


def order_of(view: View, shuffle: bool | str, seed: int) -> RowOrder:
    kind = MixtureOrder if isinstance(view.without_transforms(), Mixture) else EpochOrder
    return kind(view, shuffle, seed)
