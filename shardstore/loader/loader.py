"""`Loader`: batches of a view, in an order that is a pure function of (seed, epoch, position).

So the state is a few numbers, the same on every rank, and resuming replays nothing. There are no threads or worker
processes: a batch takes tens of microseconds, and the kernel fetches the coming ones in the background.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.device import import_torch, to_device
from shardstore.errors import MissingExtraError, OptionError, StateError, warn
from shardstore.loader.prefetch import read_ahead
from shardstore.loader.ranks import rank_and_world_size
from shardstore.loader.schedule import START, Cursor, History, Pace, continued, find_step
from shardstore.order import hash64, permute, permute_blocks
from shardstore.views.base import Batch, View
from shardstore.views.mixture import Mixture
from shardstore.wording import differences

STATE_VERSION = 1


def _check_output(numpy: bool, device: Any) -> None:
    if numpy and device is not None:
        raise OptionError("NumPy batches have no device. Give only one of numpy=True and device=...")
    if not numpy:
        try:
            import_torch()
        except MissingExtraError as error:
            raise MissingExtraError(f"{error} Or pass numpy=True, for NumPy batches.") from None


def _warn_of_unused_order(mixture: Mixture, shuffle: bool | str, seed: int) -> None:
    if seed not in (0, mixture.seed):
        warn(f"A Mixture is in order already, so the Loader's seed does nothing. Use Mixture(..., seed={seed}).")
    if shuffle == "blocks":
        warn('A Mixture is in order already, so shuffle="blocks" does nothing: its rows are read from anywhere.')


class Loader:
    """Yields dicts of int64 tensors on `device`, or of NumPy arrays with `numpy=True`.

    `batch_size` is per rank, and `rank` is the data-parallel rank. `shuffle` is True, False or "blocks". `epochs=None`
    never ends. `tail="pad"` fills the last step with rows that take no loss. Iterating goes on from the state, and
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
        check_choice("shuffle", shuffle, (True, False, "blocks"))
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
            _warn_of_unused_order(view, shuffle, self.seed)
        self._pace = Pace(self.batch_size * self.world_size, len(view), tail)
        if not self._pace.steps_from(0):
            raise OptionError(
                f'The view has {len(view)} rows, and a step takes {self._pace.batch}. Lower that, or use tail="pad".'
            )
        self._go_to(START, [])

    def _go_to(self, cursor: Cursor, history: History) -> None:
        self._cursor = cursor
        self._history = continued(history, cursor, self._pace)
        self._ahead: Iterator[Batch] | None = None

    def __len__(self) -> int:
        """The steps of a whole run."""
        if self.epochs is None:
            raise TypeError("A Loader with epochs=None has no length.")
        return self.epochs * self._pace.steps_from(0)

    def __bool__(self) -> bool:
        return True

    @property
    def step(self) -> int:
        """How many batches have been handed out: the number of the next."""
        return self._cursor.step

    @property
    def epoch(self) -> int:
        return self._cursor.epoch

    def _locate(self, cursor: Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        """The rows at these offsets from the cursor. Past the epoch's end the last one stands in, to be blanked."""
        offsets = np.minimum(offsets, length - 1 - cursor.position)
        if isinstance(self.view, Mixture):  # one endless stream, shuffled already
            return self.view.locate(cursor.rows + offsets, 0)
        indices = cursor.position + offsets
        if self.shuffle:
            order = permute_blocks if self.shuffle == "blocks" else permute
            indices = order(indices, length, hash64(self.seed, cursor.epoch))
        return self.view.locate(indices, cursor.epoch)

    def _deliver(self, narrow: Batch, real_rows: int) -> dict[str, Any]:
        """Widen into new arrays. The rows from `real_rows` on become padding."""
        batch = {}
        for field, values in narrow.items():
            if real_rows < len(values):
                values = values.astype(np.int64)
                padding = np.arange(values.shape[1]) if field == "position_ids" else self.view.padding_value(field)
                values[max(real_rows, 0) :] = padding
            batch[field] = values.astype(np.int64, order="C") if self.numpy else to_device(values, self.device)
        return batch

    def _read_ahead(self, cursor: Cursor) -> Iterator[Batch]:
        """This rank's narrow batches, from the cursor to the end of its epoch."""
        pace = self._pace
        own_rows = self.rank * self.batch_size + np.arange(self.batch_size)  # of a step's rows

        def locate_steps(steps: np.ndarray) -> np.ndarray:
            offsets = steps[:, None] * pace.batch + own_rows
            return self._locate(cursor, offsets.ravel(), pace.length)

        return read_ahead(self.view, locate_steps, pace.steps_from(cursor.position), self.batch_size)

    def _next(self) -> dict[str, Any]:
        cursor, ahead = self._cursor, self._ahead
        self._ahead = None  # after an error, the next call starts afresh from the cursor
        ahead = ahead or self._read_ahead(cursor)
        left = self._pace.length - cursor.position
        batch = self._deliver(next(ahead), left - self.rank * self.batch_size)
        self._cursor, self._ahead = self._pace.after(cursor), ahead
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": None}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while True:
            if not self._pace.steps_from(self._cursor.position):
                self._cursor, self._ahead = self._cursor._replace(epoch=self._cursor.epoch + 1, position=0), None
                if self.epochs is not None and self._cursor.epoch % self.epochs == 0:
                    return
            yield self._next()

    def seek(self, step: int) -> None:
        """Make `step` the next one, at once."""
        step = check_int("step", step, 0)
        if step == 0:
            self._go_to(START, [])
            return
        # One step on from the one before, so that at an epoch's edge it stands where an unbroken run would.
        before, pace = find_step(self._history, step - 1)
        self._go_to(pace.after(before), self._history)

    def inspect(self, step: int) -> tuple[dict[str, Any], list[list[dict[str, Any]]]]:
        """This rank's batch at `step`, past or future, and for each row the documents that it holds. The state stays.

        A document is {"source", "store", "split", "document"}: its name in a mixture, and where it is stored.
        A step taken with another global batch size has its rows divided among the present ranks.
        """
        cursor, pace = find_step(self._history, check_int("step", step, 0))
        offsets = np.array_split(np.arange(pace.batch), self.world_size)[self.rank]
        if not len(offsets):
            raise OptionError(f"Step {step} had {pace.batch} rows, so rank {self.rank} of {self.world_size} has none.")
        located, real = self._locate(cursor, offsets, pace.length), int((offsets < pace.length - cursor.position).sum())
        documents: list[list[dict[str, Any]]] = [[] for _ in offsets]
        for source, store, *runs in self.view.spans(located[:real]) if real else ():
            for row, start, stop in zip(*(column.tolist() for column in runs)):
                first, later = store.reader.boundaries.documents_in(start, max(stop, start + 1))
                where = {"source": source, "store": str(store.path), "split": store.split}
                found = [where | {"document": number} for number in range(first, first + len(later) + 1)]
                documents[row] += [document for document in found if document not in documents[row][-1:]]
        return self._deliver(self.view.read_located(located), real), documents

    def passes(self) -> dict[str, float]:
        """How many times the run has gone through each source of its Mixture."""
        if not isinstance(self.view, Mixture):
            raise OptionError("passes() is for a Loader over a Mixture. For another view, see `epoch`.")
        return self.view.passes(self._cursor.rows)

    def _identity(self) -> dict[str, Any]:
        if isinstance(self.view, Mixture):
            return self.view.identity()
        return self.view.identity() | {"shuffle": self.shuffle, "seed": self.seed if self.shuffle else None}

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on all ranks. It counts the batches that were handed out."""
        state = {"version": STATE_VERSION, **self._cursor._asdict(), "of": self._identity()}
        state["history"] = [[*start, *pace] for start, pace in self._history]
        if isinstance(self.view, Mixture):
            state["stages"] = self.view.saved_stages()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`, under any world size and batch size. A Mixture may have new weights and new sources."""
        try:
            if state["version"] > STATE_VERSION:
                raise StateError(f"The state has version {state['version']}, from a newer shardstore. Upgrade it.")
            saved, now = dict(state["of"]), self._identity()
            if saved["view"] == now["view"] == "Mixture":
                now = {key: value for key, value in now.items() if key in saved}
            if saved != now:
                raise StateError(
                    f"The state is of other data or another view:\n{differences(saved, now, ('saved', 'now'))}\n"
                    "Make the Loader as it was then, or start without the state."
                )
            cursor = Cursor(*(check_int(name, state[name], 0) for name in Cursor._fields))
            history = [(Cursor(*entry[:4]), Pace(*entry[4:])) for entry in state["history"]]
            if isinstance(self._declared, Mixture):
                self.view = self._declared.resumed(state["stages"], cursor.rows)
        except (KeyError, TypeError, ValueError) as error:
            raise StateError(f"This is not what Loader.state_dict() returns: {error!r}.") from None
        self._go_to(cursor, history)
