"""The fields of a row for next-token prediction, which Chunks, Packed and Padded share.

A packed row of 7, with the documents `a b c` and `d e`, where P is the PAD id and - is `ignore_index`:

    input_ids       a b c d e P P
    labels          - b c - e - -
    targets         b c - e - - -
    attention_mask  1 1 1 1 1 0 0
    position_ids    0 1 2 0 1 0 1
    segment_ids     1 1 1 2 2 0 0

A view only says which runs of tokens make each row. read/rows.py writes the fields.
"""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from shardstore.read.rows import FIELDS, RowReader, RowShape, Runs, read_rows
from shardstore.views.base import Batch, Spans, StoreView

DEFAULT_FIELDS = ("input_ids", "targets")


class CausalView(StoreView):
    FIELDS = FIELDS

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

    def row_readers(self, located: np.ndarray) -> list[RowReader] | None:
        return [self._reader(located)] if type(self).read is CausalView.read else None

    def read(self, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        reader = self._reader(np.stack([indices, epochs], 1))
        return read_rows([reader], self.fields, len(indices), RowShape(self.seq_len, self.ignore_index))
