"""`Loader`: batches of a view, in an order that is a pure function of (seed, epoch, position).

So the state is a few numbers, the same on every rank, and resuming replays nothing. There are no worker
processes: a batch takes tens of microseconds, and the coming ones are fetched in the background (see prefetch.py).
"""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Generic, TypeVar, cast

import numpy as np

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.device import Destination, import_torch
from shardstore.errors import MissingExtraError, OptionError, warn
from shardstore.loader.prefetch import Rounds, read_ahead
from shardstore.loader.ranks import Ranks
from shardstore.loader.row_order import order_of
from shardstore.loader.schedule import START, Cursor, History, Loop, Pace, continued, find_step, must_stop
from shardstore.loader.trace import documents_of_rows
from shardstore.views.base import Batch, View

T = TypeVar("T")


def _check_output(numpy: bool, device: Any) -> None:
    if numpy and device is not None:
        raise OptionError("NumPy batches have no device. Give only one of numpy=True and device=...")
    if not numpy:
        try:
            import_torch()
        except MissingExtraError as error:
            raise MissingExtraError(f"{error} Or pass numpy=True, for NumPy batches.") from None


class _Setting(Generic[T]):
    """An attribute of the Loader that one of its parts holds."""

    def __init__(self, part: str) -> None:
        self.part = part

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, loader: Any, owner: type) -> T:
        return cast(T, self) if loader is None else getattr(getattr(loader, self.part), self.name)

    def __set__(self, loader: Any, value: T) -> None:
        setattr(getattr(loader, self.part), self.name, value)


class Loader:
    """Yields dicts of int64 tensors on `device`, or of NumPy arrays with `numpy=True`.

    `batch_size` is per rank, and `rank` is the data-parallel rank. `shuffle` is True, False, "blocks", or for a
    store in a bucket "lanes". `epochs=None` never ends.
    `tail="pad"` fills the last step with rows that take no loss. Iterating goes on from the state, and
    after the end goes on to the next epoch.
    """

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
        self._ranks = Ranks(rank, world_size)
        self.numpy = check_flag("numpy", numpy)
        self.device = device
        _check_output(self.numpy, device)
        self.batch_size = check_int("batch_size", batch_size)
        self.epochs = None if epochs is None else check_int("epochs", epochs)
        self._order = order_of(view, shuffle, check_int("seed", seed, 0))
        self._order.warn_of_unused_options()
        self._pace = self._checked_pace(tail)
        self._order.set_lanes(self._pace.batch)
        self._was_measured = False  # by len()
        self._go_to(START, [])

    view = _Setting[View]("_order")
    shuffle = _Setting[bool | str]("_order")
    seed = _Setting[int]("_order")
    rank = _Setting[int]("_ranks")
    world_size = _Setting[int]("_ranks")

    def _checked_pace(self, tail: str) -> Pace:
        pace = Pace(self.batch_size * self.world_size, len(self.view), tail)
        if not pace.steps_from(0):
            raise OptionError(
                f'The view has {pace.length} rows, and a step takes {pace.batch}. Lower that, or use tail="pad".'
            )
        return pace

    def _follow_group(self) -> None:
        """Take up the rank of a process group that was made after the Loader."""
        if not self._ranks.follow_group():
            return
        if self._latest_loop is not None:
            warn("The Loader gave batches before the process group was made, and every rank got the same ones.")
        self._pace = self._checked_pace(self._pace.tail)
        if self._latest_loop is None and not self._order.has_saved_lanes:
            self._order.set_lanes(self._pace.batch)
        self._go_to(self._cursor, self._history)

    def _go_to(self, cursor: Cursor, history: History) -> None:
        self._cursor = cursor
        self._history = continued(history, cursor, self._pace)
        self._ahead: Iterator[Batch] | None = None
        self._latest_loop: Loop | None = None  # the one that took the latest batch since the Loader was made or moved

    def __len__(self) -> int:
        """Return the number of steps in a whole run."""
        if self.epochs is None:
            raise TypeError("A Loader with epochs=None has no length.")
        self._follow_group()
        self._was_measured = True
        return self._steps_of_run()

    def __bool__(self) -> bool:
        return True

    @property
    def step(self) -> int:
        """The number of batches that have been handed out, which is also the number of the next one."""
        return self._cursor.step

    @property
    def epoch(self) -> int:
        """The epoch that the Loader is in, counted from 0."""
        return self._cursor.epoch

    def _locate(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        """Locate the rows at these offsets from the cursor. Past the epoch's end, its last row stands in."""
        return self._order.locate(cursor, np.minimum(offsets, length - 1 - cursor.position), length)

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
        if self._order.lanes:
            rounds = Rounds(self._order.place_of(cursor), pace.batch, self._order.lanes.round_rows)
        return read_ahead(
            self.view, locate_steps, pace.steps_from(cursor.position), self.batch_size, self._destination(), rounds
        )

    def _next(self, destination: Destination, loop: Loop) -> dict[str, Any]:
        cursor, ahead = self._cursor, self._ahead
        self._ahead = None  # after an error, the next call starts afresh from the cursor
        ahead = ahead or self._read_ahead(cursor)
        left = self._pace.length - cursor.position
        batch = self._deliver(next(ahead), left - self.rank * self.batch_size, destination)
        self._latest_loop = loop
        self._cursor, self._ahead = self._pace.after(cursor), ahead
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes if "_order" in attributes else _from_old_pickle(attributes))

    def _start_next_epoch(self) -> None:
        self._cursor = self._cursor.in_next_epoch()
        self._ahead = None

    def _warn_of_state_past_end(self) -> None:
        """Warn if the Loader starts at the end of a run, unless the saved run had ended there too."""
        cursor, history = self._cursor, self._history
        if self.epochs is None or not must_stop(cursor, self._pace, self.epochs):
            return
        _, saved_pace = find_step(history, max(cursor.step - 1, history[0][0].step))
        had_steps_left = saved_pace.steps_from(cursor.position) > 0
        if had_steps_left or cursor.epoch >= self.epochs or cursor.position > self._pace.length:
            warn(
                f"At row {cursor.position:,} of epoch {cursor.epoch}, the state is past the last whole step of this "
                "Loader's run, so it yields nothing. Raise `epochs`, or iterate again for the next epoch."
            )

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._follow_group()
        if self._latest_loop is None:
            self._ranks.warn_of_missing_group()
            self._warn_of_state_past_end()
            self._order.warn_of_requests(self._pace.batch)
        destination, steps_of_run = self._destination(), self._steps_of_run()
        for taken in itertools.count(1):
            if not self._pace.steps_from(self._cursor.position):
                earlier_loop = self._latest_loop if taken == 1 else None
                has_ended = must_stop(self._cursor, self._pace, self.epochs, earlier_loop)
                self._start_next_epoch()
                if has_ended:
                    return
            yield self._next(destination, Loop(taken, steps_of_run, self._was_measured))

    def _steps_of_run(self) -> int:
        return (self.epochs or 0) * self._pace.steps_from(0)

    @property
    def sampler(self) -> Any:
        """Lightning calls `sampler.set_epoch` before each of its epochs, which are the Loader's runs.

        That tells a state from a run's last batch whether the run is to end or the next to begin.
        """

        def set_epoch(run: int) -> None:
            if must_stop(self._cursor, self._pace, self.epochs) and run * (self.epochs or 0) > self.epoch:
                self._start_next_epoch()

        return SimpleNamespace(set_epoch=set_epoch)

    def seek(self, step: int) -> None:
        """Make `step` the next one, at once."""
        step = check_int("step", step, 0)
        if step == self._history[0][0].step:
            self._go_to(START if step == 0 and not self._order.starts else self._history[0][0], [])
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
        """Return how many times the run has gone through each source of its Mixture."""
        return self._order.passes(self._cursor)

    def state_dict(self) -> dict[str, Any]:
        """Return the Loader's place as a small dict of JSON values, which is the same on all ranks.

        It counts the batches that were handed out.
        """
        self._follow_group()
        return self._order.save(self._cursor, self._history)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from `state`. The world size and the batch size may differ, and so may a Mixture's weights.

        A Mixture may also have new sources.
        """
        self._follow_group()
        loaded = self._order.resume(state)
        self._go_to(loaded.cursor, loaded.history)


def _from_old_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """Translate the attributes of a Loader of version 0.1.0 or 0.2.0, which held its order and its rank itself."""
    take = attributes.pop
    view = take("view")
    order = order_of(take("_declared", view), take("shuffle"), take("seed"))
    order.view = view
    order.lanes = take("_lanes", None)
    order.has_saved_lanes = not take("_has_own_lanes", True)
    order.starts = take("_starts", {})

    ranks = Ranks(take("rank"), take("world_size"))
    ranks.awaits_group = take("_follows_group", False)

    loop = Loop(batches=1, steps_of_run=0, knows_length=take("_goes_on", False))
    latest_loop = loop if take("_has_handed_out", False) else None
    return {"_was_measured": False} | attributes | {"_order": order, "_ranks": ranks, "_latest_loop": latest_loop}
