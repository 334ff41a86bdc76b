"""`View`: what every view offers, and what the Loader asks of one.

Reading has two steps. `locate` is arithmetic, which the Loader does for hundreds of steps at once. `read_located`
fetches rows. A view of next-token rows also offers `row_readers`, which write straight into the batch.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from shardstore.checks import check_choice, check_int, resolve_index
from shardstore.errors import OptionError, OutOfRangeError
from shardstore.read.rows import RowReader, RowShape, read_rows
from shardstore.read.store import Store
from shardstore.views.epoch import SharedEpoch, have_accelerate_pass_epochs

Batch = dict[str, np.ndarray]


class Spans(NamedTuple):
    """The runs of a store's tokens that some rows are made of, in order."""

    source: str | None  # the name within a mixture
    store: Store
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def in_parts(located: np.ndarray, seq_len: int) -> list[np.ndarray]:
    """Cut located rows into parts of about a million tokens, so that reading a part takes little memory."""
    step = max((1 << 20) // seq_len, 1)
    return [located[first : first + step] for first in range(0, len(located), step)]


class View(ABC):
    """A list of rows, for the Loader or for torch's DataLoader.

    To write one, set `seq_len` and `fields`, and define `__len__` and `read`. Add to `identity` whatever else decides
    the rows, so that a loader state of other data is refused.
    """

    seq_len: int
    fields: tuple[str, ...]
    ignore_index = -100
    pad_id = 0
    thread_safe = False  # Set it in your own view to let the Loader call `read` on its background thread.
    _epoch: SharedEpoch

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        view = super().__new__(cls)
        view._epoch = SharedEpoch()  # here, since a view of the user's own needn't call any __init__
        have_accelerate_pass_epochs()
        return view

    def __copy__(self) -> Self:
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), _epoch=self._epoch.copy())
        return other

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_epoch": SharedEpoch(state.get("epoch", 0))} | state)  # Version 0.1.0 kept a number.

    @property
    def epoch(self) -> int:
        """The epoch that `view[i]` sees. A `MaskedLM`, an `Infill` or a `Mixture` has other rows in each."""
        return self._epoch.get()

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epoch.set(epoch)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        """Return an array of integers for each field, whose row k is row `indices[k]` as it is in `epochs[k]`.

        The same arguments must always give the same rows, or a resumed run would differ.
        """

    def identity(self) -> dict[str, Any]:
        """Return what a loader state must match, as plain JSON values."""
        return {"view": type(self).__name__, "seq_len": self.seq_len, "rows": len(self)}

    def padding_value(self, field: str) -> int:
        """Return the field's value in a row that is all padding."""
        if field.endswith("input_ids"):
            return self.pad_id
        return self.ignore_index if field.endswith(("targets", "labels", "_label")) else 0

    def take(self, indices: Sequence[int] | np.ndarray, epoch: int = 0) -> Batch:
        """Return these rows as an int64 array for each field. This is much faster than reading one row at a time."""
        chosen, length = np.asarray(indices), len(self)
        if chosen.ndim != 1 or (len(chosen) and chosen.dtype.kind not in "iu"):
            raise OptionError(f"take needs a flat list of whole numbers; got {chosen.dtype} of shape {chosen.shape}.")
        if not len(chosen):
            return {field: values[:0] for field, values in self.take([0]).items()}
        if not -length <= int(chosen.min()) <= int(chosen.max()) < length:
            raise OutOfRangeError(f"Rows run from 0 to {length - 1:,}; got {chosen.min():,} to {chosen.max():,}.")
        return self.take_located(self.locate(chosen.astype(np.int64) % length, check_int("epoch", epoch, 0)))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that `view[i]` sees, here and in a DataLoader's workers. The Loader needs no such call."""
        self.epoch = check_int("epoch", epoch, 0)

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([resolve_index(index, len(self), "row")])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Return several rows. torch's DataLoader calls this with a whole batch's indices."""
        batch = self.take(indices, self.epoch)
        self.watch_sampler(indices)
        return [{field: values[i] for field, values in batch.items()} for i in range(len(indices))]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} rows of {self.seq_len}, with {', '.join(self.fields)}>"

    # What follows is for the rest of the package, and isn't public. The names are long, so that they meet no attribute
    # of a user's own view.

    FIELDS: ClassVar[tuple[str, ...]] = ()  # all that the class can make, if that is more than `fields`

    def watch_sampler(self, indices: Sequence[int], epoch: SharedEpoch | None = None) -> None:
        """Note that another library has chosen these rows, in the epoch of this view or of one that wraps it."""
        innermost = self.without_transforms()
        if innermost is not self:
            innermost.watch_sampler(indices, self._epoch)

    def locate(self, indices: np.ndarray, epoch: int | np.ndarray) -> np.ndarray:
        """Say where the rows come from, without reading them. Each gets a row of numbers that starts (index, epoch)."""
        return np.stack([indices, np.full(len(indices), epoch)], 1)

    def read_located(self, located: np.ndarray) -> Batch:
        """Read the rows that `locate` described. The arrays may have any integer type."""
        return self._checked_batch(self.read(located[:, 0], located[:, 1]), len(located), "read")

    def _checked_batch(self, batch: Batch, rows: int, method: str) -> Batch:
        """Return the view's fields of a batch that the user's `method` made. Raise if one isn't `rows` of integers."""
        for field in self.fields:
            values = batch.get(field) if isinstance(batch, Mapping) else None
            if not isinstance(values, np.ndarray) or values.dtype.kind not in "biu" or len(values) != rows:
                got = f"{values.dtype} {values.shape}" if isinstance(values, np.ndarray) else type(values).__name__
                raise OptionError(
                    f"{type(self).__name__}.{method} must give {field!r} as a NumPy array of integers, with one row "
                    f"for each of the {rows} indices; got {got}."
                )
        return {field: batch[field] for field in self.fields}

    def take_located(self, located: np.ndarray) -> Batch:
        """Read the rows that `locate` described into new int64 arrays."""
        if readers := self.row_readers(located):
            known = self.fields_known_from(located)
            fields = [field for field in self.fields if field not in known]
            return read_rows(readers, fields, len(located), RowShape(self.seq_len, self.ignore_index)) | known
        return {field: values.astype(np.int64, order="C") for field, values in self.read_located(located).items()}

    def row_readers(self, located: np.ndarray) -> list[RowReader] | None:
        """Return a reader for each store that these rows come from, or None if only `read_located` can make them."""
        return None

    def fields_known_from(self, located: np.ndarray) -> Batch:
        """Return those fields of the rows that need no reading, and so aren't written by `row_readers`."""
        return {}

    def count_scored_targets(self, located: np.ndarray) -> int:
        """Return how many tokens of these rows take loss. A model shifts labels, so a row's first doesn't count."""
        targets = [field for field in self.fields if field.endswith("targets")]
        labels = [field for field in self.fields if field.endswith("labels")]
        if not targets and not labels:
            raise OptionError(f"Scored tokens are counted by targets or labels, and {self!r} has neither.")
        count = 0
        for rows in in_parts(located, self.seq_len):
            batch = self.take_located(rows)
            scored = [batch[field] for field in targets] or [batch[field][..., 1:] for field in labels]
            count += sum(int(np.count_nonzero(values != self.ignore_index)) for values in scored)
        return count

    @property
    def rows_in_window(self) -> int:
        """How many neighbouring rows a shuffle keeps together."""
        return 1

    @property
    def has_windows(self) -> bool:
        """Whether a loader state resumes under another `seq_len`."""
        return False

    def spans(self, located: np.ndarray) -> Iterator[Spans]:
        """Yield where these rows lie in stores, for reading ahead and for `Loader.inspect`."""
        return iter(())

    def rows_with_document(self, document: int) -> np.ndarray | None:
        """Undo `spans`: return the rows that hold some of a document, or None if the view can't tell."""
        return None

    def backing_stores(self) -> list[Store]:
        """Return the stores that the view is known to read."""
        return []

    def may_read_in_background(self) -> bool:
        """Return whether all the code that makes a row is ours, or has opted in."""
        return self.thread_safe or type(self).__module__.startswith("shardstore.")

    def without_transforms(self) -> "View":
        """Return the innermost view, which decides the order of the rows."""
        return self

    def with_same_transforms(self, innermost: "View") -> "View":
        """Return a copy that has another innermost view."""
        return innermost

    def with_fields(self, fields: Sequence[str]) -> Self:
        other = copy.copy(self)
        other.fields = self._checked(fields)
        return other

    def _checked(self, fields: Sequence[str]) -> tuple[str, ...]:
        fields = (fields,) if isinstance(fields, str) else tuple(fields)
        for field in fields or (None,):
            check_choice(f"A field of {type(self).__name__}", field, self.FIELDS or self.fields)
        return fields


def check_unchanged(view: View, name: str, value: Any, fixed: tuple[str, ...]) -> None:
    """Refuse to change an attribute from which one of our views has worked out its rows. A subclass knows best."""
    if name in fixed and vars(view).get(name, value) != value and type(view).__module__.startswith("shardstore."):
        raise OptionError(f"The {name} of a {type(view).__name__} can't be changed. Make a new one.")


class StoreView(View):
    """A view of one store."""

    def __init__(self, store: Store, seq_len: int, fields: Sequence[str], ignore_index: int) -> None:
        if not isinstance(store, Store):
            raise OptionError(f"A view takes what shardstore.open(path) returns; got a {type(store).__name__}.")
        self._check_store(store)
        self.store, self.seq_len, self.fields = store, check_int("seq_len", seq_len), self._checked(fields)
        self.ignore_index = check_int("ignore_index", ignore_index, -(1 << 31))
        self._special_ids = store.reader.special_ids
        self.pad_id = self._special_ids.get("pad", self._special_ids.get("eos", 0))

    def __setattr__(self, name: str, value: Any) -> None:
        fixed = ("store", "seq_len", "stride", "window", "tail", "overflow", "start_with_bos")
        check_unchanged(self, name, value, fixed)
        super().__setattr__(name, value)

    def _check_store(self, store: Store) -> None:
        store.reader.check_not_preferences()

    def _span_of(self, document: int) -> list[int]:
        """Return a document's first token, and the one after its last."""
        if isinstance(document, bool) or not hasattr(document, "__index__"):
            raise OptionError(f"Give a document by its number; got {document!r:.60}.")
        number = resolve_index(document, self.store.num_documents, "document")
        return self.store.reader.boundaries.document_edges(number, number + 1).tolist()

    def backing_stores(self) -> list[Store]:
        return [self.store]

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"data": self.store.fingerprint, "tokens": self.store.num_tokens}
