"""`Packed` and `Padded`: rows of whole documents."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from shardstore.checks import check_choice
from shardstore.errors import OptionError, warn
from shardstore.read.rows import Runs
from shardstore.read.store import Store
from shardstore.views.causal import DEFAULT_FIELDS, CausalView
from shardstore.views.packing import PACKING_DOCUMENTS, Plan


class _DocumentView(CausalView):
    _packs: ClassVar[bool]

    def __init__(
        self,
        store: Store,
        seq_len: int,
        overflow: str,
        fields: Sequence[str],
        ignore_index: int,
        start_with_bos: bool = False,
    ) -> None:
        super().__init__(store, seq_len, fields, ignore_index)
        self._set_bos(start_with_bos)
        check_choice("overflow", overflow, ("split", "truncate", "drop"))
        self.overflow = overflow
        self._plan = Plan(store, self.seq_len - self.start_with_bos, overflow, self._packs)
        if not len(self._plan):
            raise OptionError(
                f"No document of {store.path} makes a row of {seq_len}: {self._plan.stats}. Raise seq_len."
            )

        if unscored := self._plan.stats["unscored_rows"]:
            warn(
                f"Cutting the documents of {store.path} to {seq_len} tokens left {unscored:,} pieces with nothing to "
                'score, which are dropped. Raise seq_len, or use overflow="drop" to keep only whole documents.'
            )

    def __len__(self) -> int:
        return len(self._plan)

    @property
    def stats(self) -> dict[str, int]:
        """What was kept, cut, left out and added as padding."""
        return self._plan.stats | {"padding_tokens": len(self) * self.seq_len - self._plan.stats["tokens"]}

    def with_breaks(self, documents: Sequence[int]) -> Self:
        if not self._packs:
            return self
        other = copy.copy(self)
        other._plan = Plan(self.store, self._plan.length, self.overflow, True, tuple(documents))  # noqa: SLF001 - a copy
        return other

    def rows_before_append(self, tokens: int) -> int:
        return self._plan.rows_before(tokens)

    def _spans(self, located: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._plan.runs(located[:, 0])

    def rows_with_document(self, document: int) -> np.ndarray:
        start, stop = self._span_of(document)
        earliest_neighbour = max(document % self.store.num_documents - PACKING_DOCUMENTS, 0)  # that may share its row
        return self._plan.rows_with(start, stop, self._span_of(earliest_neighbour)[0])

    def _runs(self, located: np.ndarray) -> Runs:
        rows, starts, stops = self._spans(located)
        return Runs(rows, starts, stops, skips_first=np.ones(len(rows), bool))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"overflow": self.overflow}


class Packed(_DocumentView):
    """Rows of as many whole documents as fit, and then padding. No loss crosses a boundary between documents.

    A document longer than a row is split, truncated or dropped, as `overflow` says; `stats` counts them.

    With `start_with_bos`, documents are packed into one place less, and each row that lacks a BOS gets one.
    """

    _packs = True

    def __init__(
        self,
        store: Store,
        seq_len: int,
        overflow: str = "split",
        *,
        fields: Sequence[str] = DEFAULT_FIELDS,
        ignore_index: int = -100,
        start_with_bos: bool = False,
    ) -> None:
        super().__init__(store, seq_len, overflow, fields, ignore_index, start_with_bos)


class Padded(_DocumentView):
    """One document a row. A longer one is truncated, split or dropped, as `overflow` says; `stats` counts them."""

    _packs = False

    def __init__(
        self,
        store: Store,
        seq_len: int,
        overflow: str = "truncate",
        *,
        fields: Sequence[str] = DEFAULT_FIELDS,
        ignore_index: int = -100,
    ) -> None:
        super().__init__(store, seq_len, overflow, fields, ignore_index)
