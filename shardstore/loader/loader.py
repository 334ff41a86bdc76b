"""`Loader`: batches of a view, in an order that is a pure function of (seed, epoch, position).

So the state is a few numbers, the same on every rank, and resuming replays nothing. The Loader itself only counts the
batches that it hands out. The rest is done by:

    ranks        which rank this is
    schedule     where each step stands in the epochs, and where a loop ends
    row_order    which row stands at each place
    steps        grouping the batches into optimizer steps
    prefetch     making the batches, several steps at a time
    background   doing that on another thread
    trace, when  from a row to its documents, and back

For other people's trainers, there are `dataloader`, `checkpointable` and `misuse`.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.device import AS_NUMPY, Destination, import_torch
from shardstore.errors import MissingExtraError, OptionError, warn
from shardstore.loader import misuse
from shardstore.loader.appended import APPENDED
from shardstore.loader.background import Background
from shardstore.loader.checkpointable import Checkpointable, Stateful, check_loaded_whole
from shardstore.loader.prefetch import Block, RankReader, pad_rows
from shardstore.loader.ranks import Ranks, place_in
from shardstore.loader.row_order import RowOrder, order_of
from shardstore.loader.schedule import (
    START,
    Cursor,
    History,
    Loop,
    Pace,
    continued,
    find_step,
    first_step_of,
    must_stop,
    start_of_present_length,
)
from shardstore.loader.steps import Mark, Ramp, Step, Timeline, marked
from shardstore.loader.trace import documents_of_rows
from shardstore.loader.when import places_of
from shardstore.views.base import View

_SHUFFLES = (True, False, "blocks", "lanes")
_MOST_PASSES = 100_000


def _check_output(numpy: bool, device: Any) -> None:
    if numpy and device is not None:
        raise OptionError("NumPy batches have no device. Give only one of numpy=True and device=...")
    if not numpy:
        try:
            import_torch()
        except MissingExtraError as error:
            raise MissingExtraError(f"{error} Or pass numpy=True, for NumPy batches.") from None


def _checked_order(view: View, shuffle: bool | str, seed: int) -> RowOrder:
    if not isinstance(view, View):
        raise OptionError(f"A Loader takes a view, such as Chunks(store, seq_len); got a {type(view).__name__}.")
    check_choice("shuffle", shuffle, _SHUFFLES)
    order = order_of(view, shuffle, check_int("seed", seed, 0))
    order.warn_of_unused_options()
    return order


def _checked_pace(view: View, batch_size: int, world_size: int, tail: str) -> Pace:
    check_choice("tail", tail, ("drop", "pad"))
    pace = Pace(check_int("batch_size", batch_size) * world_size, len(view), tail)
    if not pace.steps_from(0):
        raise OptionError(
            f'The view has {pace.length} rows, and a step takes {pace.batch}. Lower that, or use tail="pad".'
        )
    return pace


def _refusal_to_change(name: str) -> OptionError:
    return OptionError(
        f"Changing the Loader's {name} at this point of the run would repeat some rows and skip others. Change it "
        "after a loop has ended. For a Mixture, make a new Loader, and load this one's state."
    )


def _count_scored(order: RowOrder, start: Cursor, rows: int, length: int) -> int:
    return order.view.count_scored_targets(order.locate(start, np.arange(rows), length))


class _Sampler(NamedTuple):
    set_epoch: Callable[[int], None]


@dataclass
class _Ahead:
    """The batches that follow the Loader's cursor."""

    blocks: Iterator[Block]
    destination: Destination
    send: Callable[[Any], Any] | None
    block: Block | None = None  # the one that was taken last


class Loader:
    """Shuffles a view's rows, shares them among the ranks, and yields batches as dicts of int64 tensors on `device`.

    `batch_size` is per rank, and `rank` is the data-parallel rank. It can also come from `group`, which is a DeviceMesh
    or a process group. `shuffle` is True, False, "blocks", or for a store in a bucket "lanes". With `epochs=None` it
    never ends. `tail="pad"` fills an epoch's last step with rows that take no loss. With `numpy=True`, batches hold
    NumPy arrays.

    A loop goes on from where the last one stopped. With `restart=True`, which is for validation, every loop starts
    from the first row. A thread reads up to 64 MB of batches ahead, unless `background` is False.

    With `appended="next_epoch"` or `"now"`, a state from before an append resumes, and the new documents join at that
    time. With `rotate_ranks=True`, the ranks swap their shares of the global batch from step to step.
    """

    _ahead: _Ahead | None
    _latest_loop: Loop | None  # the one that took the latest batch since the Loader was made or moved
    _appended: str | None = None
    _ramp: Ramp | None = None  # of the latest loop, if that took whole steps
    _marks: Sequence[Mark] = ()
    _tells_origins = True  # in `inspect`. They cost a file of each shard that a batch touches.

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
        restart: bool = False,
        group: Any = None,
        appended: str | None = None,
        rotate_ranks: bool = False,
    ) -> None:
        check_choice("appended", appended, APPENDED)
        self._appended = appended
        if group is not None:
            if (rank, world_size) != (None, None):
                raise OptionError("Give either group, or rank and world_size.")
            rank, world_size = place_in(group)
        self._ranks = Ranks(rank, world_size)
        self._order = _checked_order(view, shuffle, seed)
        self._order.rotates_ranks = check_flag("rotate_ranks", rotate_ranks)
        self._pace = _checked_pace(view, batch_size, self.world_size, tail)
        self._order.set_lanes(self._pace.batch)
        self.numpy = check_flag("numpy", numpy)
        self.device = device
        _check_output(self.numpy, device)
        self.epochs = epochs
        self._background = check_flag("background", background)
        self._restart = check_flag("restart", restart)
        self._was_measured = False  # by len()
        self._go_to(START, [])
        misuse.have_accelerate_warn_of(Loader)

    # The settings. Assigning to one takes effect at the next batch, and is refused if it would repeat or skip rows.

    @property
    def batch_size(self) -> int:
        """The number of rows that this rank gets in a step. To change it during a run, assign to it on every rank."""
        return self._pace.batch // self.world_size

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        self._follow_group()
        self._set_pace(_checked_pace(self.view, batch_size, self.world_size, self.tail))

    @property
    def tail(self) -> str:
        """What happens to an epoch's last rows if they don't fill a step."""
        return self._pace.tail

    @tail.setter
    def tail(self, tail: str) -> None:
        self._set_pace(_checked_pace(self.view, self.batch_size, self.world_size, tail))

    @property
    def rank(self) -> int:
        """The data-parallel rank of this process."""
        return self._ranks.rank

    @rank.setter
    def rank(self, rank: int) -> None:
        self._follow_group()
        self._set_ranks(Ranks(rank, self.world_size))

    @property
    def world_size(self) -> int:
        """The number of data-parallel ranks."""
        return self._ranks.world_size

    @world_size.setter
    def world_size(self, world_size: int) -> None:
        self._follow_group()
        self._set_ranks(Ranks(self.rank, world_size))

    @property
    def epochs(self) -> int | None:
        """The number of epochs in a run, or None if it never ends."""
        return self._epochs

    @epochs.setter
    def epochs(self, epochs: int | None) -> None:
        self._epochs = None if epochs is None else check_int("epochs", epochs)

    @property
    def restart(self) -> bool:
        """Whether every loop starts from the first row. It can't be changed."""
        return self._restart

    @property
    def seed(self) -> int:
        """The seed of the shuffle. It can be changed only between epochs."""
        return self._order.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._set_shuffle("seed", self.shuffle, check_int("seed", seed, 0))

    @property
    def shuffle(self) -> bool | str:
        """The kind of shuffle. It can be changed only between epochs, and never to or from "lanes"."""
        return self._order.shuffle

    @shuffle.setter
    def shuffle(self, shuffle: bool | str) -> None:
        check_choice("shuffle", shuffle, _SHUFFLES)
        if (shuffle == "lanes") != (self.shuffle == "lanes"):
            raise OptionError('shuffle can\'t be changed to or from "lanes". Make a new Loader.')
        self._set_shuffle("shuffle", shuffle, self.seed)

    @property
    def view(self) -> View:
        """The view that is read. It can be changed only between epochs, and to or from a Mixture only before a run."""
        return self._order.view

    @view.setter
    def view(self, view: View) -> None:
        if view is self.view:
            return
        order = _checked_order(view, self.shuffle, self.seed)
        pace = _checked_pace(view, self.batch_size, self.world_size, self.tail)
        is_at_edge = self._is_between_epochs() and (self._cursor.position == 0 or pace == self._pace)
        if self._cursor != START and not (is_at_edge and order.has_epochs and self._order.has_epochs):
            raise _refusal_to_change("view")
        order.set_lanes(pace.batch)
        order.rotates_ranks = self._order.rotates_ranks
        self._order, self._pace = order, pace
        self._forget_earlier_steps()

    def _is_between_epochs(self) -> bool:
        return self._cursor.position == 0 or not self._pace.steps_from(self._cursor.position)

    def _forget_earlier_steps(self) -> None:
        """Keep `seek` and `inspect` from going back to steps that were taken in another order."""
        self._history = continued([], self._cursor, self._pace)
        self._ahead = None

    def _set_shuffle(self, name: str, shuffle: bool | str, seed: int) -> None:
        if self._order.has_epochs and (shuffle, seed) != (self.shuffle, self.seed):
            if not self._is_between_epochs():
                raise _refusal_to_change(name)
            self._forget_earlier_steps()
        self._order.shuffle, self._order.seed = shuffle, seed
        self._order.warn_of_unused_options()

    def _set_ranks(self, ranks: Ranks) -> None:
        pace = _checked_pace(self.view, self.batch_size, ranks.world_size, self.tail)
        self._ranks = ranks
        self._set_pace(pace)

    def _set_pace(self, pace: Pace) -> None:
        self._pace = pace
        if self._cursor == START and not self._order.has_saved_lanes:
            self._order.set_lanes(pace.batch)
        self._history = continued(self._history, self._cursor, pace)
        self._ahead = None

    def _follow_group(self) -> None:
        """Take up the rank of a process group that was made after the Loader."""
        ranks = self._ranks.in_awaited_group()
        if ranks is None:
            return
        if (ranks.rank, ranks.world_size) == (self.rank, self.world_size):
            self._ranks = ranks
            return
        if self._latest_loop is not None:
            warn("The Loader gave batches before the process group was made, and every rank got the same ones.")
        self._set_ranks(ranks)
        self._latest_loop = None

    # Handing out batches.

    def _go_to(self, cursor: Cursor, history: History) -> None:
        self._cursor = cursor
        self._history = continued(history, cursor, self._pace)
        self._ahead = None
        self._latest_loop = None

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

    def _warn_of_first_loop(self) -> None:
        self._ranks.warn_of_missing_group()
        self._warn_of_state_past_end()
        self._order.warn_of_requests(self._pace.batch)
        self._order.warn_of_locked_ranks(self.batch_size, self.world_size)
        misuse.warn_of_lightning(restart=self.restart, is_endless=self.epochs is None)
        misuse.warn_of_dividing_twice(self._ranks)

    def _begin_loop(self, ramp: Ramp | None) -> Loop:
        self._follow_group()
        self._ramp = ramp
        if self.restart:
            self._go_to(START, [])
        if self._latest_loop is None:
            self._warn_of_first_loop()
        misuse.warn_of_workers(self._ranks)
        return Loop(batches=0, steps_of_run=self._steps_of_run(), knows_length=False)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        loop = self._begin_loop(None)
        destination = self._destination()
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

    # Optimizer steps.

    def steps(self, rows: int | Mapping[Any, int]) -> Iterator[Step]:
        """Return the run as optimizer steps of so many rows, over all ranks. Each has several of this rank's batches.

        To ramp the size up, give it by the number of tokens before it, as in `{0: 256, "10B": 1024}`. `tail` says what
        becomes of an epoch's last rows if they don't fill a whole step.
        """
        self._follow_group()
        ramp = Ramp(rows, self.view.seq_len)
        ramp.check(self._pace, self.world_size)
        self._ramp = ramp
        return self._whole_steps(ramp)

    def _whole_steps(self, ramp: Ramp) -> Iterator[Step]:
        loop = self._begin_loop(ramp)
        while True:
            ramp.check(self._pace, self.world_size)  # The batch size may have been changed.
            if not ramp.batches_from(self._cursor, self._pace) and not self._leave_rest_of_epoch():
                return
            start = self._cursor
            self._marks = marked(self._marks, ramp, start.rows)
            batches = self._take_all_or_none(ramp.batches_from(start, self._pace))
            self._latest_loop = loop
            rows = self._cursor.rows - start.rows
            count_scored = partial(_count_scored, copy.copy(self._order), start, rows, self._pace.length)
            yield Step(self._marks[-1].number_at(start.rows), batches, count_scored)

    def _leave_rest_of_epoch(self) -> bool:
        """Move to the next epoch, and return whether the run goes on there."""
        has_ended = self.epochs is not None and (self.epoch + 1) % self.epochs == 0
        if has_ended or self._pace.steps_from(self._cursor.position):
            self._ahead = None
        self._cursor = self._cursor.in_next_epoch()
        self._history = continued(self._history, self._cursor, self._pace)
        return not has_ended

    def _take_all_or_none(self, count: int) -> list[dict[str, Any]]:
        """Take the next batches. After an error, the Loader stands before the first of them again."""
        start, destination = self._cursor, self._destination()
        batches = []
        try:
            for _ in range(count):
                ahead = self._ahead_with_next_step(destination)
                assert ahead.block is not None
                batch, self._cursor = ahead.block.batches.pop(self._cursor.step)
                batches.append({field: ahead.send(part) for field, part in batch.items()} if ahead.send else batch)
        except BaseException:
            self._cursor, self._ahead = start, None
            raise
        return batches

    def _timeline(self, is_enough: Callable[[Timeline], bool]) -> Timeline:
        """Return the run so far. After a call of `steps`, go on into the future until that is enough."""
        so_far = Timeline(self._history, list(self._marks), self._cursor)
        if self._ramp is None:
            return so_far
        self._ramp.check(self._pace, self.world_size)
        return next(filter(is_enough, so_far.continuations(self._ramp, self._pace)))

    def inspect_step(self, number: int) -> list[tuple[dict[str, Any], list[list[dict[str, Any]]]]]:
        """Return what `inspect` gives for each batch of an optimizer step. For a future one, call `steps` first."""
        self._follow_group()
        number = check_int("number", number, 0)
        timeline = self._timeline(lambda timeline: timeline.has_step(number))
        if not timeline.has_step(number):
            raise OptionError(f"Step {number:,} hasn't been taken. Call steps(...) first, to say how large steps are.")
        return [self.inspect(step) for step in timeline.batches_of(number)]

    # Moving about, saving and resuming.

    def seek(self, step: int) -> None:
        """Make `step` the next one, at once."""
        step = check_int("step", step, 0)
        if self.restart:
            raise OptionError("With restart=True, every loop starts from the first row, so seek would do nothing.")
        self._follow_group()
        earliest = start_of_present_length(self._history) if self._order.has_epochs else self._history[0][0]
        if self._history[0][0].step <= step < earliest.step:
            raise OptionError(f"The store grew at step {earliest.step:,}. To go back further, load a state of then.")
        if step == earliest.step:
            history, marks = self._history, self._marks
            cursor = START if step == 0 and not self._order.starts else earliest
        else:
            history, marks, _ = self._timeline(lambda timeline: timeline.end.step >= step)
            # One step on from the one before, so that at an epoch's edge it stands where an unbroken run would.
            before, pace = find_step(history, step - 1)
            cursor = pace.after(before)
        self._order.check_seek(cursor)
        self._marks = marks
        self._go_to(cursor, history)

    def inspect(self, step: int) -> tuple[dict[str, Any], list[list[dict[str, Any]]]]:
        """Return this rank's batch at any step, and for each row the documents that it holds. The state stays.

        A document is {"source", "store", "split", "document", "origin"}: its name in a mixture, where it is stored, and
        where it came from. In a selection, "document" counts within that, and "stored_document" within the split.
        A step taken with another global batch size has its rows divided among the present ranks.
        """
        self._follow_group()
        step = check_int("step", step, 0)
        cursor, pace = find_step(self._timeline(lambda timeline: timeline.end.step > step).history, step)
        [share] = self._order.shares_of(self.rank, self.world_size, cursor, pace, 1)
        offsets = np.array_split(np.arange(pace.batch), self.world_size)[share]
        if not len(offsets):
            raise OptionError(f"Step {step} had {pace.batch} rows, so rank {self.rank} of {self.world_size} has none.")
        located = self._order.locate_padded(cursor, offsets, pace.length)
        real_rows = int((offsets < pace.length - cursor.position).sum())
        documents = documents_of_rows(self.view, located[:real_rows], with_origins=self._tells_origins)
        documents += [[] for _ in offsets[real_rows:]]
        destination = self._destination()
        batch = {field: destination.copy_of(values) for field, values in self.view.read_located(located).items()}
        if real_rows < len(offsets):
            pad_rows(self.view, batch, real_rows)
        return {field: destination.deliver(values) for field, values in batch.items()}, documents

    def when(self, document: int, *, source: str | None = None, until: int | None = None) -> list[dict[str, int]]:
        """Return the "step", the "rank" and the "row" of each place where a document comes, in order. The state stays.

        That covers the past and the rest of the run, or the steps before `until`, which an endless run needs. For a
        Mixture, `source` says whose document it is. After a call of `steps`, each place also has its "optimizer_step".
        """
        self._follow_group()
        if until is None and self.epochs is None:
            raise OptionError("This run never ends, so say how far to look, as in until=100_000.")
        stop = self.end_of_run() if until is None else check_int("until", until, 0)
        self._check_passes_until(stop, source)
        timeline = self._timeline(lambda timeline: timeline.end.step >= stop)
        if (first_known := timeline.history[0][0].step) > 0:
            warn(f"The steps before {first_known:,} had another seq_len or order, so `when` leaves them out.")
        return places_of(self._order, timeline, document, source, stop, self.world_size)

    def _check_passes_until(self, step: int, source: str | None) -> None:
        length = len(self._order.source_view(source))
        rows = self._cursor.rows + max(step - self.step, 0) * self._pace.batch
        passes = rows / length if source is None else self._order.passes(START._replace(rows=rows))[source]
        if passes > _MOST_PASSES:
            raise OptionError(f"`when` looks through at most {_MOST_PASSES:,} passes over the data. Lower `until`.")

    def passes(self) -> dict[str, float]:
        """Return how many times the run has gone through each source of its Mixture."""
        return self._order.passes(self._cursor)

    def state_dict(self) -> dict[str, Any]:
        """Return the Loader's place as a small dict of JSON values, which is the same on all ranks.

        It counts the batches that were handed out.
        """
        self._follow_group()
        return self._order.save(self._cursor, self._history, self._marks)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from `state`. The world size and the batch size may differ, and so may a Mixture's weights.

        A Mixture may also have new sources, or go on from a run over just one of them. A Loader with `restart=True`
        has no place to resume, and stays as it is.
        """
        if self.restart:
            return
        self._follow_group()
        check_loaded_whole(state)
        loaded = self._order.resume(state, self._appended)
        self._pace = self._pace._replace(length=len(self.view))  # Appended documents are packed apart.
        self._marks = loaded.marks
        self._go_to(loaded.cursor, loaded.history)

    # For other people's trainers.

    def checkpointable(self) -> Stateful:
        """Return an object that saves and loads this Loader's state under one fixed key.

        Give this to `torch.distributed.checkpoint`, which can't follow a state whose keys depend on the mixture.
        """
        return Checkpointable(self)

    def as_dataloader(self, collate_fn: Callable[[dict[str, Any]], Any] | None = None) -> Any:
        """Return a real torch DataLoader with this Loader's batches and state, for accelerate, Fabric and litgpt.

        It has no workers, and those trainers don't divide its rows again. `collate_fn` is applied to each batch.
        """
        import_torch()
        from shardstore.loader.dataloader import dataloader_of

        return dataloader_of(self, collate_fn)

    @property
    def sampler(self) -> Any:
        """A hook for Lightning, which calls `sampler.set_epoch` before each of its epochs."""
        return _Sampler(set_epoch=self._enter_run)

    def _enter_run(self, run: int) -> None:
        """Begin this run, if the Loader is new or stands at the end of an earlier one.

        Lightning may make a new Loader for each of its epochs. And a Loader that resumed at a run's last batch can't
        tell by itself whether to end that run or to begin the next.
        """
        if self.restart or run * (self.epochs or 0) <= self.epoch:
            return
        if self._cursor == START:
            self._follow_group()
            self.seek(run * self._steps_of_run())
        if must_stop(self._cursor, self._pace, self.epochs):
            self._cursor = self._cursor.in_next_epoch()

    # What follows isn't public.

    batch_sampler = None  # Lightning expects this of whatever has a `sampler`.

    @property
    def dataset(self) -> NoReturn:
        raise AttributeError(
            "A Loader has no dataset. Give loader.as_dataloader() to a function that takes a DataLoader, such as "
            "accelerate's skip_first_batches, or resume with load_state_dict."
        )

    def onlooker(self, rank: int) -> "Loader":
        """Return a copy for another thread to inspect. It has NumPy batches, with `segment_ids` if the view can."""
        other = copy.copy(self)
        other._look_on(rank)  # noqa: SLF001 - its own copy
        return other

    def _look_on(self, rank: int) -> None:
        self._order = copy.copy(self._order)
        self.rank = rank
        self.numpy, self.device = True, None
        self._tells_origins = False
        if "segment_ids" not in self.view.fields:
            with contextlib.suppress(OptionError):
                self._order.view = self.view.with_fields([*self.view.fields, "segment_ids"])

    def end_of_run(self) -> int:
        """Return the step after the present run's last. Between two runs, the one that has ended counts."""
        assert self.epochs is not None
        epochs_begun = max(self.epoch + (self._cursor.position > 0), 1)
        stop_epoch = -(-epochs_begun // self.epochs) * self.epochs
        latest = self.step + (stop_epoch - self.epoch) * self._pace.steps_from(0)  # Whole steps may leave some out.
        return first_step_of(self._timeline(lambda timeline: timeline.end.step >= latest).history, stop_epoch, latest)

    def steps_into_run(self) -> int:
        """Return how many steps of the present run lie before the next loop's first batch."""
        if self.restart:
            return 0
        first_epoch = self.epoch - self.epoch % self.epochs if self.epochs else 0
        return self.step - first_step_of(self._history, first_epoch, self.step)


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
    take("batch_size")  # The pace has it.
    translated = {"_order": order, "_ranks": ranks, "_latest_loop": latest_loop, "_epochs": take("epochs")}
    return {"_was_measured": False, "_background": True, "_restart": False} | attributes | translated
