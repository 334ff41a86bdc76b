"""The fields of a row for next-token prediction, which Chunks, Packed and Padded share.

A packed row of 7, with the documents `a b c` and `d e`, where P is the PAD id and - is `ignore_index`:

    input_ids       a b c d e P P
    labels          - b c - e - -
    targets         b c - e - - -
    attention_mask  1 1 1 1 1 0 0
    position_ids    0 1 2 0 1 0 1
    segment_ids     1 1 1 2 2 0 0

A view only says which runs of tokens make each row. read/rows.py writes the fields. With `start_with_bos`, the
runs leave one place free, and a row that doesn't start with BOS is then moved one to the right to get it.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from shardstore.checks import check_flag, check_int
from shardstore.ranges import offsets_of
from shardstore.read.rows import FIELDS, RowReader, RowShape, Runs, read_rows
from shardstore.views.base import Batch, Spans, StoreView, in_parts

DEFAULT_FIELDS = ("input_ids", "targets")


class CausalView(StoreView):
    FIELDS = FIELDS
    start_with_bos = False  # whether every row starts with a BOS

    def _set_bos(self, start_with_bos: bool) -> None:
        if not check_flag("start_with_bos", start_with_bos):
            return
        check_int("With start_with_bos, seq_len", self.seq_len, 2)
        self.start_with_bos = True
        self._bos = self.store.reader.bos_id()

    def identity(self) -> dict[str, Any]:
        return super().identity() | ({"start_with_bos": True} if self.start_with_bos else {})

    def with_breaks(self, documents: Sequence[int]) -> Self:
        """Return a view in which the rows of the documents before each of these don't depend on later ones."""
        return self

    def rows_before_append(self, tokens: int) -> int | None:
        """Return how many rows there were when the store had so many tokens, or None if they have changed since."""
        return None

    @abstractmethod
    def _spans(self, located: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, the start and the stop of each span of tokens that these rows are made of."""

    @abstractmethod
    def _runs(self, located: np.ndarray) -> Runs:
        """Return the same spans, cut wherever a document's start matters to the fields."""

    def spans(self, located: np.ndarray) -> Iterator[Spans]:
        yield Spans(None, self.store, *self._spans(located))

    def _reader(self, located: np.ndarray) -> RowReader:
        return self.store.reader.row_reader(self._runs(located), self.pad_id)

    def _is_just_its_runs(self) -> bool:
        return type(self).read is CausalView.read and not self.start_with_bos

    def row_readers(self, located: np.ndarray) -> list[RowReader] | None:
        return [self._reader(located)] if self._is_just_its_runs() else None

    def _scores_token_after_bos(self, indices: np.ndarray) -> np.ndarray:
        """Return for each row whether the token after an added BOS may take loss."""
        return np.ones(len(indices), bool)

    def _with_bos(self, batch: Batch, indices: np.ndarray) -> Batch:
        """Put a BOS before each row that lacks one. It belongs to the row's first segment."""
        lacks_bos = batch["input_ids"][:, 0] != self._bos
        batch["labels"][lacks_bos & ~self._scores_token_after_bos(indices), 0] = self.ignore_index
        if "position_ids" in batch:
            batch["position_ids"][lacks_bos] += batch["segment_ids"][lacks_bos] == 1
        first_values = {
            "input_ids": self._bos,
            "targets": batch["labels"][lacks_bos, 0],
            "labels": self.ignore_index,
            "attention_mask": 1,
            "position_ids": 0,
            "segment_ids": 1,
        }
        for field in self.fields:
            batch[field][lacks_bos, 1:] = batch[field][lacks_bos, :-1]
            batch[field][lacks_bos, 0] = first_values[field]
        return {field: batch[field] for field in self.fields}

    def read(self, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        reader = self._reader(np.stack([indices, epochs], 1))
        shape = RowShape(self.seq_len, self.ignore_index)
        if not self.start_with_bos:
            return read_rows([reader], self.fields, len(indices), shape)
        fields = {*self.fields, "input_ids", "labels", *(["segment_ids"] if "position_ids" in self.fields else [])}
        return self._with_bos(read_rows([reader], list(fields), len(indices), shape), indices)

    def _count_in_runs(self, located: np.ndarray) -> int:
        """Count the scored tokens from the runs and the loss mask, without reading any ids."""
        runs = self._runs(located)
        rows, starts, stops, skips_first = (column[runs.stops > runs.starts] for column in runs)
        is_first_unscored = skips_first | (np.diff(rows, prepend=-1) > 0)  # A row's first token is no target.
        if not self.store.reader.has_mask:
            return int((stops - starts).sum() - is_first_unscored.sum())
        takes_loss = self.store.reader.takes_loss(starts, stops)
        return int(takes_loss.sum() - takes_loss[offsets_of(stops - starts)[:-1][is_first_unscored]].sum())

    def count_scored_targets(self, located: np.ndarray) -> int:
        if not self._is_just_its_runs():
            return super().count_scored_targets(located)
        return sum(map(self._count_in_runs, in_parts(located, self.seq_len)))
