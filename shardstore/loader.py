"""`Loader`: batches of a view, in an order that is a pure function of (seed, epoch, position).

So the state is a few numbers, the same on every rank, and resuming replays nothing. There are no threads or worker
processes: a batch takes tens of microseconds, and the kernel fetches the coming ones in the background.
"""

import os
import sys
import time
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from shardstore.device import import_torch, to_device
from shardstore.errors import MissingExtraError, OptionError, StateError, check_flag, differences, one_of, warn, whole
from shardstore.order import hash64, permute, permute_blocks
from shardstore.views.base import Batch, View
from shardstore.views.mixture import Mixture

STATE_VERSION = 1
_GROUP_ROWS = 8192  # located at once
_BLOCK_TOKENS = 1 << 18  # read at once; they still fit in a core's cache
_BUSY = 1e-3  # seconds between batches, beside which hinting at coming reads costs nothing


class _Cursor(NamedTuple):
    step: int
    epoch: int
    position: int  # within the epoch
    rows: int  # handed out by all ranks, in all epochs, not counting padding


class _Pace(NamedTuple):
    """How a stretch of steps moves through the epochs."""

    batch: int  # of all ranks together
    length: int  # of an epoch
    tail: str

    def steps_from(self, position: int) -> int:
        left = max(self.length - position, 0)
        return left // self.batch if self.tail == "drop" else -(-left // self.batch)

    def rows_from(self, position: int) -> int:
        return min(self.steps_from(position) * self.batch, max(self.length - position, 0))

    def at(self, start: _Cursor, step: int) -> _Cursor:
        """Where `step` begins."""
        ahead, first = step - start.step, self.steps_from(start.position)
        if ahead < first:
            return _Cursor(step, start.epoch, start.position + ahead * self.batch, start.rows + ahead * self.batch)
        epochs, steps = divmod(ahead - first, self.steps_from(0))
        rows = start.rows + self.rows_from(start.position) + epochs * self.rows_from(0) + steps * self.batch
        return _Cursor(step, start.epoch + 1 + epochs, steps * self.batch, rows)


def _after(cursor: _Cursor, pace: _Pace) -> _Cursor:
    taken = min(pace.batch, pace.length - cursor.position)
    return _Cursor(cursor.step + 1, cursor.epoch, cursor.position + taken, cursor.rows + taken)


def _process_group() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:  # under torchrun, before the group is made
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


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
        one_of("shuffle", shuffle, (True, False, "blocks"))
        one_of("tail", tail, ("drop", "pad"))
        numpy = check_flag("numpy", numpy)
        group = _process_group()
        if rank is None and world_size not in (None, 1, group[1]):
            raise OptionError(f"With world_size={world_size}, also give this process's rank.")
        self.world_size = whole("world_size", group[1] if world_size is None else world_size)
        self.rank = whole("rank", group[0] % self.world_size if rank is None else rank, 0)
        if self.rank >= self.world_size:
            raise OptionError(f"rank must be below world_size; got {self.rank} and {self.world_size}.")
        if numpy and device is not None:
            raise OptionError("NumPy batches have no device. Give only one of numpy=True and device=...")
        if not numpy:
            try:
                import_torch()
            except MissingExtraError as error:
                raise MissingExtraError(f"{error} Or pass numpy=True, for NumPy batches.") from None
        self.view = self._declared = view
        self.batch_size, self.seed = whole("batch_size", batch_size), whole("seed", seed, 0)
        if isinstance(view, Mixture) and self.seed not in (0, view.seed):
            warn(f"A Mixture is in order already, so the Loader's seed does nothing. Use Mixture(..., seed={seed}).")
        if isinstance(view, Mixture) and shuffle == "blocks":
            warn('A Mixture is in order already, so shuffle="blocks" does nothing: its rows are read from anywhere.')
        self.epochs = None if epochs is None else whole("epochs", epochs)
        self.shuffle, self.device, self.numpy = shuffle, device, numpy
        self._pace = _Pace(self.batch_size * self.world_size, len(view), tail)
        if not self._pace.steps_from(0):
            raise OptionError(
                f'The view has {len(view)} rows, and a step takes {self._pace.batch}. Lower that, or use tail="pad".'
            )
        self._go_to(_Cursor(0, 0, 0, 0), [])

    def _go_to(self, cursor: _Cursor, history: list[tuple[_Cursor, _Pace]]) -> None:
        """`history` says where each pace began, so that a step from before a change of batch size can be found."""
        self._cursor = cursor
        self._history = [entry for entry in history if entry[0].step < cursor.step]
        if not self._history or self._history[-1][1] != self._pace:
            self._history.append((cursor, self._pace))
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

    def _locate(self, cursor: _Cursor, offsets: np.ndarray, length: int) -> np.ndarray:
        """The rows at these offsets from the cursor. Past the epoch's end the last one stands in, to be blanked."""
        offsets = np.minimum(offsets, length - 1 - cursor.position)
        if self.view._in_order:
            return self.view._locate(cursor.rows + offsets, 0)
        indices = cursor.position + offsets
        if self.shuffle:
            order = permute_blocks if self.shuffle == "blocks" else permute
            indices = order(indices, length, hash64(self.seed, cursor.epoch))
        return self.view._locate(indices, cursor.epoch)

    def _deliver(self, narrow: Batch, real: int) -> dict[str, Any]:
        """Widen into new arrays. The rows from `real` on become padding."""
        batch = {}
        for field, values in narrow.items():
            if real < len(values):
                values = values.astype(np.int32)
                filler = np.arange(values.shape[1]) if field == "position_ids" else self.view._filler(field)
                values[max(real, 0) :] = filler
            batch[field] = values.astype(np.int64, order="C") if self.numpy else to_device(values, self.device)
        return batch

    def _read_ahead(self, cursor: _Cursor) -> Iterator[Batch]:
        """This rank's narrow batches, from the cursor to the end of its epoch.

        A NumPy call costs about as much for one step as for several, so many are located at once, and a few are read.
        """
        pace, size, view = self._pace, self.batch_size, self.view
        steps = pace.steps_from(cursor.position)
        block = min(max(_BLOCK_TOKENS // (size * view.seq_len), 1), 16)
        group = block * max(_GROUP_ROWS // (block * size), 4)

        def blocks() -> Iterator[np.ndarray]:
            for first in range(0, steps, group):
                offsets = np.arange(first, min(first + group, steps))[:, None] * pace.batch + np.arange(size)
                located = self._locate(cursor, offsets.ravel() + self.rank * size, pace.length)
                yield from (located[row : row + block * size] for row in range(0, len(located), block * size))

        busy = True
        for located, coming in pairwise(chain(blocks(), [None])):
            assert located is not None
            narrow = view._read(located)
            for spans in view._spans(coming) if busy and coming is not None else ():
                spans.store._stream.hint(spans.starts, spans.stops)
            began = time.perf_counter()
            for row in range(0, len(located), size):
                yield {field: values[row : row + size] for field, values in narrow.items()}
            busy = time.perf_counter() - began > _BUSY * block

    def _next(self) -> dict[str, Any]:
        cursor, ahead = self._cursor, self._ahead
        self._ahead = None  # after an error, the next call starts afresh from the cursor
        ahead = ahead or self._read_ahead(cursor)
        left = self._pace.length - cursor.position
        batch = self._deliver(next(ahead), left - self.rank * self.batch_size)
        self._cursor, self._ahead = _after(cursor, self._pace), ahead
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

    def _find(self, step: int) -> tuple[_Cursor, _Pace]:
        start, pace = next(entry for entry in reversed(self._history) if entry[0].step <= whole("step", step, 0))
        return pace.at(start, int(step)), pace

    def seek(self, step: int) -> None:
        """Make `step` the next one, at once."""
        if not whole("step", step, 0):
            return self._go_to(_Cursor(0, 0, 0, 0), [])
        self._go_to(_after(*self._find(step - 1)), self._history)  # at an epoch's edge, as the unbroken run stands

    def inspect(self, step: int) -> tuple[dict[str, Any], list[list[dict[str, Any]]]]:
        """This rank's batch at `step`, past or future, and for each row the documents that it holds. The state stays.

        A document is {"source", "store", "split", "document"}: its name in a mixture, and where it is stored.
        A step taken with another global batch size has its rows divided among the present ranks.
        """
        cursor, pace = self._find(step)
        offsets = np.array_split(np.arange(pace.batch), self.world_size)[self.rank]
        if not len(offsets):
            raise OptionError(f"Step {step} had {pace.batch} rows, so rank {self.rank} of {self.world_size} has none.")
        located, real = self._locate(cursor, offsets, pace.length), int((offsets < pace.length - cursor.position).sum())
        documents: list[list[dict[str, Any]]] = [[] for _ in offsets]
        for source, store, *runs in self.view._spans(located[:real]) if real else ():
            for row, start, stop in zip(*(column.tolist() for column in runs)):
                first, later = store._boundaries.documents_in(start, max(stop, start + 1))
                where = {"source": source, "store": str(store.path), "split": store.split}
                found = [where | {"document": number} for number in range(first, first + len(later) + 1)]
                documents[row] += [document for document in found if document not in documents[row][-1:]]
        return self._deliver(self.view._read(located), real), documents

    def passes(self) -> dict[str, float]:
        """How many times the run has gone through each source of its Mixture."""
        if not isinstance(self.view, Mixture):
            raise OptionError("passes() is for a Loader over a Mixture. For another view, see `epoch`.")
        return self.view.passes(self._cursor.rows)

    def _identity(self) -> dict[str, Any]:
        order = {} if self.view._in_order else {"shuffle": self.shuffle, "seed": self.seed if self.shuffle else None}
        return self.view._identity() | order

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on all ranks. It counts the batches that were handed out."""
        state = {"version": STATE_VERSION, **self._cursor._asdict(), "of": self._identity()}
        state["history"] = [[*start, *pace] for start, pace in self._history]
        if isinstance(self.view, Mixture):
            state["stages"] = [[row, dict(weights)] for row, weights in self.view._stages]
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
            cursor = _Cursor(*(whole(name, state[name], 0) for name in _Cursor._fields))
            history = [(_Cursor(*entry[:4]), _Pace(*entry[4:])) for entry in state["history"]]
            if isinstance(self._declared, Mixture):
                self.view = self._declared._resumed(state["stages"], cursor.rows)
        except (KeyError, TypeError, ValueError) as error:
            raise StateError(f"This is not what Loader.state_dict() returns: {error!r}.") from None
        self._go_to(cursor, history)
