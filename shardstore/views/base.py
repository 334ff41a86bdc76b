"""What every view offers, and what the Loader asks of one.

Reading has two steps. `_locate` is arithmetic, which the Loader does for hundreds of steps at once. `_read` fetches one
batch, in the narrowest types that hold it, so that less crosses the bus to a GPU.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from shardstore.errors import OptionError, OutOfRangeError, one_of, position, whole
from shardstore.read.store import Store

Batch = dict[str, np.ndarray]


class Spans(NamedTuple):
    """The runs of a store's tokens that some rows are made of, in order."""

    source: str | None  # the name within a mixture
    store: Store
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class View(ABC):
    FIELDS: ClassVar[tuple[str, ...]]
    _in_order: ClassVar[bool] = False  # whether it is one endless, already shuffled stream
    seq_len: int
    fields: tuple[str, ...]
    ignore_index: int
    pad_id: int
    epoch = 0

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, located: np.ndarray) -> Batch: ...

    @abstractmethod
    def _spans(self, located: np.ndarray) -> Iterator[Spans]: ...

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """What a loader state must match."""

    def _locate(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        """For each index, a row of numbers that starts with (index, epoch)."""
        return np.stack([indices, np.full(len(indices), epoch)], 1)

    def _with_fields(self, fields: Sequence[str]) -> Self:
        other = copy.copy(self)
        other.fields = self._checked(fields)
        return other

    def _checked(self, fields: Sequence[str]) -> tuple[str, ...]:
        fields = (fields,) if isinstance(fields, str) else tuple(fields)
        for field in fields or (None,):
            one_of(f"A field of {type(self).__name__}", field, self.FIELDS)
        return fields

    def _filler(self, field: str) -> int:
        """The field's value in a row that is all padding."""
        if field == "input_ids":
            return self.pad_id
        return self.ignore_index if field in ("targets", "labels") or field.endswith("_label") else 0

    def take(self, indices: Sequence[int] | np.ndarray, epoch: int = 0) -> Batch:
        """These rows, stacked: int64 arrays, by field. Much faster than one row at a time."""
        chosen, length = np.asarray(indices), len(self)
        if chosen.ndim != 1 or (len(chosen) and chosen.dtype.kind not in "iu"):
            raise OptionError(f"take needs a flat list of whole numbers; got {chosen.dtype} of shape {chosen.shape}.")
        if not len(chosen):
            return {field: values[:0] for field, values in self.take([0]).items()}
        if not -length <= int(chosen.min()) <= int(chosen.max()) < length:
            raise OutOfRangeError(f"Rows run from 0 to {length - 1:,}; got {chosen.min():,} to {chosen.max():,}.")
        batch = self._read(self._locate(chosen.astype(np.int64) % length, whole("epoch", epoch, 0)))
        return {field: values.astype(np.int64, order="C") for field, values in batch.items()}

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that `view[i]` sees, for torch's DataLoader. `shardstore.Loader` needs no such call."""
        self.epoch = whole("epoch", epoch, 0)

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([position(index, len(self), "row")])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """torch's DataLoader calls this with a whole batch's indices."""
        batch = self.take(indices, self.epoch)
        return [{field: values[i] for field, values in batch.items()} for i in range(len(indices))]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} rows of {self.seq_len}, with {', '.join(self.fields)}>"


class StoreView(View):
    def __init__(self, store: Store, seq_len: int, fields: Sequence[str], ignore_index: int) -> None:
        if not isinstance(store, Store):
            raise OptionError(f"A view takes what shardstore.open(path) returns; got a {type(store).__name__}.")
        self.store, self.seq_len, self.fields = store, whole("seq_len", seq_len), self._checked(fields)
        self.ignore_index = whole("ignore_index", ignore_index, -(1 << 31))
        index = store._contents.index
        self._special_ids = index.tokenizer.special_ids if index.tokenizer else {}
        self.pad_id = self._special_ids.get("pad", self._special_ids.get("eos", 0))

    def _identity(self) -> dict[str, Any]:
        store = self.store
        described = {"view": type(self).__name__, "seq_len": self.seq_len, "rows": len(self)}
        return described | {"data": store.fingerprint, "tokens": store.num_tokens}
