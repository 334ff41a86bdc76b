"""`Loader`: batches of a view, in an order that is a pure function of (seed, epoch, position).

So the state is a few numbers, the same on every rank, and resuming replays nothing. There are no worker
processes: a batch takes tens of microseconds, and the coming ones are fetched in the background (see prefetch.py).
"""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.device import Destination, import_torch
from shardstore.errors import MissingExtraError, OptionError, StateError, warn
from shardstore.lanes import Lanes
from shardstore.loader import advice
from shardstore.loader.prefetch import Rounds, read_ahead
from shardstore.loader.ranks import process_group, rank_and_world_size
from shardstore.loader.schedule import START, Cursor, History, Pace, continued, find_step
from shardstore.loader.state import State
from shardstore.loader.trace import documents_of_rows
from shardstore.loader.windows import ONLY_SOURCE, Starts, rescale_chunks, rescale_mixture, resumed_mixture
from shardstore.order import hash64, permute, permute_blocks, permute_windows
from shardstore.views.base import Batch, View
from shardstore.views.mixture import Mixture


def _check_output(numpy: bool, device: Any) -> None:
    if numpy and device is not None:
        raise OptionError("NumPy batches have no device. Give only one of numpy=True and device=...")
    if not numpy:
        try:
            import_torch()
        except MissingExtraError as error:
            raise MissingExtraError(f"{error} Or pass numpy=True, for NumPy batches.") from None


class Loader:
    """Yields dicts of int64 tensors on `device`, or of NumPy arrays with `numpy=True`.

    `batch_size` is per rank, and `rank` is the data-parallel rank. `shuffle` is True, False, "blocks", or for a
    store in a bucket "lanes". `epochs=None` never ends.
    `tail="pad"` fills the last step with rows that take no loss. Iterating goes on from the state, and
    after the end goes on to the next epoch.
    """

    # These defaults also serve the pickles of release 1.
    _follows_group = False  # whether the rank is still to come from a process group that isn't there yet
    _has_handed_out = False  # a batch, since it was made or moved
    _goes_on = False  # whether iterating at the end of a run starts the next
    _was_measured = False
    _lanes: Lanes | None = None
    _has_warned_of_requests = False
    _has_own_lanes = True  # and not those of a loaded state
    _starts: Starts = {}  # noqa: RUF012 - it is replaced, and never changed

    def __init__(
        self,
        view: View,
        batch_size: int,
        *,
        shuffle: bool | str = True,
        seed: int = 0,
        epochs: int | None = 1,
        tail: str = "drop",
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = None,
        numpy: bool = False,
    ) -> None:
        if not isinstance(view, View):
            raise OptionError(f"A Loader takes a view, such as Chunks(store, seq_len); got a {type(view).__name__}.")
        check_choice("shuffle", shuffle, (True, False, "blocks", "lanes"))
        check_choice("tail", tail, ("drop", "pad"))
        self.rank, self.world_size = rank_and_world_size(rank, world_size)
        self.numpy = check_flag("numpy", numpy)
        self.device = device
        _check_output(self.numpy, device)
        self.view = view
        self._declared = view  # A loaded state may give `view` other stages.
        self.batch_size = check_int("batch_size", batch_size)
        self.epochs = None if epochs is None else check_int("epochs", epochs)
        self.shuffle = shuffle
        self.seed = check_int("seed", seed, 0)
        if isinstance(view, Mixture):
            advice.warn_of_unused_order(view, shuffle, self.seed)
        self._pace = self._checked_pace(tail)
        self._set_lanes(self._pace.batch)
        self._go_to(START, [])
        self._follows_group = rank is None and world_size is None and process_group() is None

    def _checked_pace(self, tail: str) -> Pace:
        pace = Pace(self.batch_size * self.world_size, len(self.view), tail)
        if not pace.steps_from(0):
            raise OptionError(
                f'The view has {pace.length} rows, and a step takes {pace.batch}. Lower that, or use tail="pad".'
            )
        return pace

    def _set_lanes(self, width: int) -> None:
        if self.shuffle == "lanes":
            self._lanes = Lanes.of(width, self.view.seq_len)
            if isinstance(self._declared, Mixture):
                self.view = self._declared = self._declared.in_lanes(self._lanes)

    def _follow_group(self) -> None:
        """Lightning and srun start the processes first, and the group comes after the Loader was made."""
        if not self._follows_group or (group := process_group()) is None:
            return
        self._follows_group = False
        if group != (self.rank, self.world_size):
            if self._has_handed_out:
                warn("The Loader gave batches before the process group was made, and every rank got the same ones.")
            self.rank, self.world_size = group
            self._pace = self._checked_pace(self._pace.tail)
            if self._has_own_lanes and not self._has_handed_out:
                self._set_lanes(self._pace.batch)
            self._go_to(self._cursor, self._history)

    def _go_to(self, cursor: Cursor, history: History) -> None:
        self._cursor = cursor
        self._history = continued(history, cursor, self._pace)
        self._ahead: Iterator[Batch] | None = None
        self._has_handed_out = self._goes_on = False

    def __len__(self) -> int:
        """The steps of a whole run."""
        if self.epochs is None:
            raise TypeError("A Loader with epochs=None has no length.")
        self._follow_group()
        self._was_measured = True
        return self._steps_of_run()

    def __bool__(self) -> bool:
        return True

    @property
    def step(self) -> int:
        """How many batches have been handed out: the number of the next."""
        return self._cursor.step

    @property
    def epoch(self) -> int:
        """The epoch that the Loader is in, counted from 0."""
        return self._cursor.epoch

    def _locate(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        """The rows at these offsets from the cursor. Past the epoch's end the last one stands in, to be blanked."""
        offsets = np.minimum(offsets, length - 1 - cursor.position)
        if isinstance(self.view, Mixture):  # one endless stream, shuffled already
            return self.view.locate(cursor.rows + offsets, 0)
        indices = cursor.position + offsets
        if self._lanes:
            indices = self._lanes.permute(indices, length, hash64(self.seed, cursor.epoch))
        elif self.shuffle:
            order = permute_blocks if self.shuffle == "blocks" else permute
            indices = permute_windows(order, indices, length, hash64(self.seed, cursor.epoch), self.view.rows_in_window)
        return self.view.locate(indices, cursor.epoch)

    def _destination(self) -> Destination:
        return Destination() if self.numpy else Destination.of(self.device)

    def _deliver(self, batch: Batch, real_rows: int, destination: Destination) -> dict[str, Any]:
        """The rows from `real_rows` on become padding."""
        for field, values in batch.items():
            if real_rows < len(values):
                padding = np.arange(values.shape[1]) if field == "position_ids" else self.view.padding_value(field)
                values[max(real_rows, 0) :] = padding
            batch[field] = destination.deliver(values)
        return batch

    def _read_ahead(self, cursor: Cursor) -> Iterator[Batch]:
        """This rank's batches, from the cursor to the end of its epoch."""
        pace = self._pace
        own_rows = self.rank * self.batch_size + np.arange(self.batch_size)  # of a step's rows

        def locate_steps(steps: np.ndarray) -> np.ndarray:
            offsets = steps[:, None] * pace.batch + own_rows
            return self._locate(cursor, offsets.ravel(), pace.length)

        rounds = None
        if self._lanes:
            rows_so_far = cursor.rows if isinstance(self.view, Mixture) else cursor.position
            rounds = Rounds(rows_so_far, pace.batch, self._lanes.round_rows)
        return read_ahead(
            self.view, locate_steps, pace.steps_from(cursor.position), self.batch_size, self._destination(), rounds
        )

    def _next(self, destination: Destination) -> dict[str, Any]:
        cursor, ahead = self._cursor, self._ahead
        self._ahead = None  # after an error, the next call starts afresh from the cursor
        ahead = ahead or self._read_ahead(cursor)
        left = self._pace.length - cursor.position
        batch = self._deliver(next(ahead), left - self.rank * self.batch_size, destination)
        self._has_handed_out = True
        self._cursor, self._ahead = self._pace.after(cursor), ahead
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": None}

    def _is_at_end_of_run(self) -> bool:
        is_last_epoch = self.epochs is not None and (self._cursor.epoch + 1) % self.epochs == 0
        return is_last_epoch and not self._pace.steps_from(self._cursor.position)

    def _start_next_epoch(self) -> None:
        self._cursor, self._ahead = self._cursor._replace(epoch=self._cursor.epoch + 1, position=0), None
        self._goes_on = False

    def _warn_before_first_batch(self) -> None:
        if self._follows_group and self.world_size == 1:
            advice.warn_of_missing_group()
        if self._is_at_end_of_run():
            advice.warn_of_state_past_end(self._cursor, self._history, self._pace, self.epochs or 0)
        if self._lanes:
            advice.warn_of_shared_lanes(self._lanes, self._pace)
        elif not self._has_warned_of_requests:
            self._has_warned_of_requests = True
            advice.warn_of_requests(self.view, self.shuffle)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._follow_group()
        if self._goes_on and self._is_at_end_of_run():
            self._start_next_epoch()
        if not self._has_handed_out:
            self._warn_before_first_batch()
        destination, steps_of_run = self._destination(), self._steps_of_run()
        for taken in itertools.count(1):
            if not self._pace.steps_from(self._cursor.position):
                has_ended = self._is_at_end_of_run()
                self._start_next_epoch()
                if has_ended:
                    return
            # A loop that takes exactly len(loader) batches never asks for the end, which the next loop mustn't get.
            self._goes_on = self._was_measured or taken == steps_of_run
            yield self._next(destination)

    def _steps_of_run(self) -> int:
        return (self.epochs or 0) * self._pace.steps_from(0)

    @property
    def sampler(self) -> Any:
        """Lightning calls `sampler.set_epoch` before each of its epochs, which are the Loader's runs.

        That tells a state from a run's last batch whether the run is to end or the next to begin.
        """

        def set_epoch(run: int) -> None:
            if self._is_at_end_of_run() and run * (self.epochs or 0) > self.epoch:
                self._start_next_epoch()

        return SimpleNamespace(set_epoch=set_epoch)

    def seek(self, step: int) -> None:
        """Make `step` the next one, at once."""
        step = check_int("step", step, 0)
        if step == self._history[0][0].step:
            self._go_to(START if step == 0 and not self._starts else self._history[0][0], [])
            return
        # One step on from the one before, so that at an epoch's edge it stands where an unbroken run would.
        before, pace = find_step(self._history, step - 1)
        self._go_to(pace.after(before), self._history)

    def inspect(self, step: int) -> tuple[dict[str, Any], list[list[dict[str, Any]]]]:
        """This rank's batch at `step`, past or future, and for each row the documents that it holds. The state stays.

        A document is {"source", "store", "split", "document", "origin"}: its name in a mixture, where it is stored, and
        where it came from. In a selection, "document" counts within that, and "stored_document" within the split.
        A step taken with another global batch size has its rows divided among the present ranks.
        """
        self._follow_group()
        cursor, pace = find_step(self._history, check_int("step", step, 0))
        offsets = np.array_split(np.arange(pace.batch), self.world_size)[self.rank]
        if not len(offsets):
            raise OptionError(f"Step {step} had {pace.batch} rows, so rank {self.rank} of {self.world_size} has none.")
        located, real = self._locate(cursor, offsets, pace.length), int((offsets < pace.length - cursor.position).sum())
        documents = documents_of_rows(self.view, located[:real]) + [[] for _ in offsets[real:]]
        destination = self._destination()
        batch = {field: destination.copy_of(values) for field, values in self.view.read_located(located).items()}
        return self._deliver(batch, real, destination), documents

    def passes(self) -> dict[str, float]:
        """How many times the run has gone through each source of its Mixture."""
        if not isinstance(self.view, Mixture):
            raise OptionError("passes() is for a Loader over a Mixture. For another view, see `epoch`.")
        return self.view.passes(self._cursor.rows)

    def _identity(self) -> dict[str, Any]:
        identity = self.view.identity() | ({"seq_len": self.view.seq_len} if self._lanes else {})
        if isinstance(self.view, Mixture):
            return identity
        return identity | {"shuffle": self.shuffle, "seed": self.seed if self.shuffle else None}

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on all ranks. It counts the batches that were handed out."""
        self._follow_group()
        stages = self.view.saved_stages() if isinstance(self.view, Mixture) else None
        seq_len = self.view.seq_len if self.view.has_windows and not self._lanes else None
        lanes = self._lanes.width if self._lanes else None
        return State(self._cursor, self._history, stages, seq_len, self._starts, lanes).to_json(self._identity())

    def _at_this_length(self, state: State) -> State:
        view, old_length = self._declared, state.seq_len
        if old_length is None or old_length == view.seq_len:
            return state
        if isinstance(view, Mixture):
            cursor, starts = rescale_mixture(view, state.stages or [], state.cursor, state.starts, old_length)
        else:
            cursor, starts = rescale_chunks(state.cursor, state.starts, old_length, view.seq_len, len(view))
        return State(cursor, [], [], view.seq_len, starts, None)

    def _check_lanes_alike(self, state: dict[str, Any]) -> None:
        if "of" in state and ("lanes" in state) != (self._lanes is not None):
            raise StateError(
                'Only one of the state and this Loader has shuffle="lanes". Make the Loader as it was then.'
            )

    def _take_lanes(self, state: State) -> None:
        if state.lanes is not None:
            self._set_lanes(state.lanes)
            self._has_own_lanes = False

    def _resumed_view(self, state: State) -> View:
        view = self._declared
        if isinstance(view, Mixture):
            return resumed_mixture(view, state.stages or [], state.cursor.rows, state.starts)
        if state.cursor.position > len(view):
            raise StateError(f"The state is at row {state.cursor.position:,}, and the view has only {len(view):,}.")
        rows, used = state.starts.get(ONLY_SOURCE, (0, 0))
        if not used:
            return view
        epoch, position = divmod(rows, len(view))
        [[index, _]] = self._locate(Cursor(0, epoch, position, 0), np.array([0]), len(view))
        return view.with_started_row(index, epoch, used)  # type: ignore[attr-defined]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`, under any world size and batch size. A Mixture may have new weights and new sources."""
        self._follow_group()
        try:
            self._check_lanes_alike(state)
            loaded = State.from_json(state, self._identity())
            self._take_lanes(loaded)
            loaded = self._at_this_length(loaded)
            self.view = self._resumed_view(loaded)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise StateError(f"This is not what Loader.state_dict() returns: {error!r}.") from None
        self._starts = loaded.starts
        self._go_to(loaded.cursor, loaded.history)
