"""`Loader`: batches of a view, in an order that is a pure function of (seed, epoch, position).

So the state is a few numbers, the same on every rank, and resuming replays nothing. The Loader itself only counts the
batches that it hands out. The rest is done by:

    ranks        which rank this is
    schedule     where each step stands in the epochs, and where a loop ends
    row_order    which row stands at each place
    prefetch     making the batches, several steps at a time
    background   doing that on another thread
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Generic, TypeVar, cast

import numpy as np

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.device import AS_NUMPY, Destination, import_torch
from shardstore.errors import MissingExtraError, OptionError, warn
from shardstore.loader.background import Background
from shardstore.loader.prefetch import Block, RankReader, pad_rows
from shardstore.loader.ranks import Ranks
from shardstore.loader.row_order import order_of
from shardstore.loader.schedule import START, Cursor, History, Loop, Pace, continued, find_step, must_stop
from shardstore.loader.trace import documents_of_rows
from shardstore.views.base import View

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
        loader._ahead = None  # noqa: SLF001 - the Loader's own


@dataclass
class _Ahead:
    """The batches that follow the Loader's cursor."""

    blocks: Iterator[Block]
    destination: Destination
    send: Callable[[Any], Any] | None
    block: Block | None = None  # the one that was taken last


class Loader:
    """Shuffles a view's rows, shares them among the ranks, and yields batches as dicts of int64 tensors on `device`.

    `batch_size` is per rank, and `rank` is the data-parallel rank. `shuffle` is True, False, "blocks", or for a store
    in a bucket "lanes". With `epochs=None` it never ends. `tail="pad"` fills an epoch's last step with rows that take
    no loss. With `numpy=True`, batches hold NumPy arrays. A loop goes on from where the last one stopped.

    A thread reads up to 64 MB of batches ahead, unless `background` is False.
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
        background: bool = True,
    ) -> None:
        if not isinstance(view, View):
            raise OptionError(f"A Loader takes a view, such as Chunks(store, seq_len); got a {type(view).__name__}.")
        check_choice("shuffle", shuffle, (True, False, "blocks", "lanes"))
        check_choice("tail", tail, ("drop", "pad"))
        self._ranks = Ranks(rank, world_size)
        self.numpy = check_flag("numpy", numpy)
        self.device = device
        _check_output(self.numpy, device)
        self._background = check_flag("background", background)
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
        self._ahead: _Ahead | None = None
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

    def _destination(self) -> Destination:
        return AS_NUMPY if self.numpy else Destination.of(self.device)

    def _start_reading(self, destination: Destination) -> _Ahead:
        memory = destination.batch_memory()
        is_in_background = self._background and self.view.may_read_in_background()
        order = copy.copy(self._order)
        reader = RankReader(order, self._pace, self.rank, self.batch_size, memory, is_in_background=is_in_background)
        blocks = reader.blocks(self._cursor, self.epochs)
        if is_in_background:
            return _Ahead(Background(blocks, lambda block: block.size), destination, memory.send)
        return _Ahead(blocks, destination, memory.send)

    def _ahead_with_next_step(self, destination: Destination) -> _Ahead:
        """Return the batches that were read ahead, once their block has the step at the cursor."""
        ahead = self._ahead
        self._ahead = None  # After an error or a Ctrl-C, the next call starts afresh from the cursor.
        if ahead is None or ahead.destination is not destination:
            ahead = self._start_reading(destination)
        while ahead.block is None or self._cursor.step not in ahead.block.batches:
            ahead.block = None  # Now the reader can use its memory again.
            ahead.block = next(ahead.blocks, None)
            if ahead.block is None:
                ahead = self._start_reading(destination)
        self._ahead = ahead
        return ahead

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes if "_order" in attributes else _from_old_pickle(attributes))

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
        destination = self._destination()
        loop = Loop(batches=0, steps_of_run=self._steps_of_run(), knows_length=False)
        while self._pace.steps_from(self._cursor.position) or self._enter_next_epoch(loop):
            ahead = self._ahead_with_next_step(destination)
            assert ahead.block is not None
            batches = ahead.block.batches
            # A training step leaves the processor's caches cold, and then each call here would take microseconds.
            while self._ahead is ahead and (step := self._cursor.step) in batches:
                batch, cursor = batches[step]
                if ahead.send is not None:
                    batch = {field: ahead.send(staged) for field, staged in batch.items()}
                self._cursor = cursor
                loop.batches += 1
                loop.knows_length = self._was_measured
                self._latest_loop = loop
                del batches[step]  # The trainer may put tensors of its own into the batch.
                yield batch

    def _enter_next_epoch(self, loop: Loop) -> bool:
        """Move on from the end of an epoch, and return whether the loop goes on there."""
        earlier_loop = None if loop.batches else self._latest_loop
        has_ended = must_stop(self._cursor, self._pace, self.epochs, earlier_loop)
        self._cursor = self._cursor.in_next_epoch()
        if has_ended:
            self._ahead = None
        return not has_ended

    def _steps_of_run(self) -> int:
        return (self.epochs or 0) * self._pace.steps_from(0)

    @property
    def sampler(self) -> Any:
        """A hook for Lightning, which calls `sampler.set_epoch` before each of its epochs.

        That tells a Loader which resumed at the last batch of a run whether to end that run or to begin the next.
        """

        def set_epoch(run: int) -> None:
            if must_stop(self._cursor, self._pace, self.epochs) and run * (self.epochs or 0) > self.epoch:
                self._cursor = self._cursor.in_next_epoch()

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
        """Return this rank's batch at any step, and for each row the documents that it holds. The state stays.

        A document is {"source", "store", "split", "document", "origin"}: its name in a mixture, where it is stored, and
        where it came from. In a selection, "document" counts within that, and "stored_document" within the split.
        A step taken with another global batch size has its rows divided among the present ranks.
        """
        self._follow_group()
        cursor, pace = find_step(self._history, check_int("step", step, 0))
        offsets = np.array_split(np.arange(pace.batch), self.world_size)[self.rank]
        if not len(offsets):
            raise OptionError(f"Step {step} had {pace.batch} rows, so rank {self.rank} of {self.world_size} has none.")
        located = self._order.locate_padded(cursor, offsets, pace.length)
        real_rows = int((offsets < pace.length - cursor.position).sum())
        documents = documents_of_rows(self.view, located[:real_rows]) + [[] for _ in offsets[real_rows:]]
        destination = self._destination()
        batch = {field: destination.copy_of(values) for field, values in self.view.read_located(located).items()}
        if real_rows < len(offsets):
            pad_rows(self.view, batch, real_rows)
        return {field: destination.deliver(values) for field, values in batch.items()}, documents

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
    return (
        {"_was_measured": False, "_background": True}
        | attributes
        | {"_order": order, "_ranks": ranks, "_latest_loop": latest_loop}
    )
