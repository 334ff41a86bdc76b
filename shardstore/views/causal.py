"""The fields of a row for next-token prediction, which Chunks, Packed and Padded share.

A packed row of 7, with the documents `a b c` and `d e`, where P is the PAD id and - is `ignore_index`:

    input_ids       a b c d e P P
    labels          - b c - e - -
    targets         b c - e - - -
    attention_mask  1 1 1 1 1 0 0
    position_ids    0 1 2 0 1 0 1
    segment_ids     1 1 1 2 2 0 0

Its size is 5, and documents begin at its columns 0 and 3.
"""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from shardstore.texts import offsets_of
from shardstore.views.base import Batch, Spans, StoreView

DEFAULT_FIELDS = ("input_ids", "targets")
Places = tuple[np.ndarray, np.ndarray]  # rows and columns
ShortRows = list[tuple[int, int]]  # the row and its size, for each that needs padding


def _padded(flat: np.ndarray, short: ShortRows, width: int, filler: int) -> np.ndarray:
    """Make rows of `flat`, filling up the short ones."""
    if short:
        parts, padding, start, missing = [], np.full(width, filler, flat.dtype), 0, 0
        for row, size in short:
            stop = row * width + size - missing
            parts += [flat[start:stop], padding[size:]]
            start, missing = stop, missing + width - size
        flat = np.concatenate([*parts, flat[start:]])
    return flat.reshape(-1, width)


class CausalView(StoreView):
    FIELDS = ("input_ids", "targets", "labels", "attention_mask", "position_ids", "segment_ids")
    _crosses: bool  # whether a document's first token is predicted from the one before

    @abstractmethod
    def _runs(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(row, start, stop) of each run of tokens. A row's runs fill at most `_width` columns."""

    @abstractmethod
    def _beginnings(self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Places:
        """(row, column) of each place where a document begins, in order."""

    @property
    def _width(self) -> int:
        """How many tokens a row is read with."""
        return self.seq_len

    def spans(self, located: np.ndarray) -> Iterator[Spans]:
        yield Spans(None, self.store, *self._runs(located[:, 0]))

    def read(self, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        reader, fields, length, width = self.store.reader, self.fields, self.seq_len, self._width
        rows, starts, stops = self._runs(indices)
        sizes = np.bincount(rows, stops - starts, len(indices)).astype(np.int64)  # of each row, without padding
        short_rows = [(row, int(sizes[row])) for row in np.flatnonzero(sizes < width).tolist()]
        ids = _padded(reader.stream.gather(starts, stops), short_rows, width, self.pad_id)
        wants_segments = "position_ids" in fields or "segment_ids" in fields
        wants_loss = "targets" in fields or "labels" in fields
        beginnings = self._beginnings(rows, starts, stops) if wants_segments or not self._crosses else None

        batch = {"input_ids": ids[:, :length], "labels": ids[:, :length], "targets": ids[:, 1:]}
        if wants_loss and (short_rows or reader.has_mask or not self._crosses):
            scored = _padded(reader.stream.scored(starts, stops), short_rows, width, 0) if reader.has_mask else None
            batch |= self._loss_fields(ids, short_rows, scored, beginnings)
        if "attention_mask" in fields:
            batch["attention_mask"] = np.arange(length, dtype=np.int32) < sizes.astype(np.int32)[:, None]
        if wants_segments and beginnings is not None:
            batch |= self._segment_fields(beginnings, sizes)
        return {field: batch[field] for field in fields}

    def _loss_fields(
        self, ids: np.ndarray, short_rows: ShortRows, scored: np.ndarray | None, beginnings: Places | None
    ) -> Batch:
        """Labels and targets are one array, seen from its first value and from its second."""
        flat = np.empty(ids.size + 1, np.int32)  # widened first: in uint16, -100 would become 65,436
        flat[-1] = self.ignore_index
        labels = flat[:-1].reshape(ids.shape)
        labels[...] = ids
        for row, size in short_rows:
            labels[row, size:] = self.ignore_index
        if scored is not None:
            np.copyto(labels, self.ignore_index, where=~scored)
        if not self._crosses:
            labels[beginnings] = self.ignore_index
        # In rows of whole documents, the last target is the next row's first label, which is always ignored.
        targets = flat[1:].reshape(ids.shape)
        return {"labels": labels[:, : self.seq_len], "targets": targets[:, : self.seq_len]}

    def _segment_fields(self, beginnings: Places, sizes: np.ndarray) -> Batch:
        """Lay the rows end to end, and cut them where a row, a document or padding begins.

        The row above has segments at 0, 0, 3 and 5. A place that is listed twice makes a segment of no length.
        """
        row_count, length = len(sizes), self.seq_len
        dtype = np.uint16 if length < 1 << 16 else np.int32
        document_rows, document_columns = beginnings
        row_starts = np.arange(row_count) * length
        document_starts = (document_rows * length + document_columns)[document_columns < length]
        padding_starts = (row_starts + sizes)[sizes < length]
        starts = np.sort(np.concatenate([row_starts, document_starts, padding_starts]))
        lengths = np.append(starts[1:], row_count * length) - starts
        rows, columns = np.divmod(starts, length)

        def for_each_token(by_segment: np.ndarray) -> np.ndarray:
            return np.repeat(by_segment.astype(dtype), lengths).reshape(row_count, length)

        batch = {}
        if "position_ids" in self.fields:
            first_columns = for_each_token(columns)
            batch["position_ids"] = np.subtract(np.arange(length, dtype=dtype), first_columns, out=first_columns)
        if "segment_ids" in self.fields:
            segments_before = offsets_of(lengths > 0)
            segments_before_row = segments_before[starts.searchsorted(row_starts)]
            is_document = columns < sizes[rows]
            batch["segment_ids"] = for_each_token((segments_before[1:] - segments_before_row[rows]) * is_document)
        return batch
