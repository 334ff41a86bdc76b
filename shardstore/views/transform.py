"""`Transform`: a view that changes the rows of another."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardstore.errors import OptionError
from shardstore.read.store import Store
from shardstore.views.base import Batch, Spans, View
from shardstore.views.epoch import have_accelerate_pass_epochs


class Transform(View):
    """A view whose row i is made from row i of its parent. To write one, define `transform`.

    It keeps the parent's order, epochs, prefetching and tokenizer, and `Loader.inspect` finds its documents. It has the
    parent's `fields` and `seq_len`, unless you give others. Add your own settings to `identity`.
    """

    def __init__(self, parent: View, *, fields: Sequence[str] | None = None, seq_len: int | None = None) -> None:
        if not isinstance(parent, View):
            raise OptionError(f"A Transform wraps a view, such as Chunks(store, 1024); got a {type(parent).__name__}.")
        self.parent = parent  # the view that it wraps
        # A subclass may also declare these as class attributes, as it would for any view.
        self.fields = tuple(fields or getattr(self, "fields", parent.fields))
        self.seq_len = seq_len or getattr(self, "seq_len", parent.seq_len)
        self.ignore_index = parent.ignore_index
        self.pad_id = parent.pad_id

    @abstractmethod
    def transform(self, batch: Batch, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        """Make this view's rows from the parent's `batch` of int64 arrays, which you may change in place.

        Row k is row `indices[k]` in epoch `epochs[k]`. For a mixture, those count within the row's source. Derive any
        randomness from the two, or a resumed run will differ.
        """

    def __len__(self) -> int:
        have_accelerate_pass_epochs()  # A Trainer asks for the length before its first epoch.
        return len(self.parent)

    def read(self, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        return self.read_located(self.locate(indices, epochs))

    def read_located(self, located: np.ndarray) -> Batch:
        batch = self.transform(self.parent.take_located(located), located[:, 0], located[:, 1])
        return self._checked_batch(batch, len(located), "transform")

    def identity(self) -> dict[str, Any]:
        identity = self.parent.identity()
        identity["view"] = f"{type(self).__name__} of {identity.get('view')}"
        if self.seq_len != self.parent.seq_len:
            identity |= {"seq_len": self.parent.seq_len, "transformed seq_len": self.seq_len}
        return identity

    def padding_value(self, field: str) -> int:
        return self.parent.padding_value(field)

    def locate(self, indices: np.ndarray, epoch: int | np.ndarray) -> np.ndarray:
        return self.parent.locate(indices, epoch)

    def spans(self, located: np.ndarray) -> Iterator[Spans]:
        return self.parent.spans(located)

    def rows_with_document(self, document: int) -> np.ndarray | None:
        return self.parent.rows_with_document(document)

    def backing_stores(self) -> list[Store]:
        return self.parent.backing_stores()

    def may_read_in_background(self) -> bool:
        return self.thread_safe and self.parent.may_read_in_background()

    @property
    def rows_in_window(self) -> int:
        return self.parent.rows_in_window

    @property
    def has_windows(self) -> bool:
        return self.parent.has_windows and self.seq_len == self.parent.seq_len

    def without_transforms(self) -> View:
        return self.parent.without_transforms()

    def with_same_transforms(self, innermost: View) -> View:
        other = copy.copy(self)
        other.parent = self.parent.with_same_transforms(innermost)
        return other
