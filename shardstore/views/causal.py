"""The fields of a row for next-token prediction, which Chunks, Packed and Padded share."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from shardstore.views.base import Batch, Spans, StoreView

DEFAULT_FIELDS = ("input_ids", "targets")


class CausalView(StoreView):
    FIELDS = ("input_ids", "targets", "labels", "attention_mask", "position_ids", "segment_ids")
    cross_documents: bool  # whether a document's first token is predicted from the one before

    @abstractmethod
    def _runs(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(row, start, stop) of each run of tokens. A row's runs fill at most `_width` columns."""

    @abstractmethod
    def _cuts(self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(row, column) of each place where a document begins, in order."""

    @property
    def _width(self) -> int:
        return self.seq_len + ("targets" in self.fields)

    def _spans(self, located: np.ndarray) -> Iterator[Spans]:
        yield Spans(None, self.store, *self._runs(located[:, 0]))

    def _read(self, located: np.ndarray) -> Batch:
        stream, fields, length, width = self.store._stream, self.fields, self.seq_len, self._width
        count = len(located)
        rows, starts, stops = self._runs(located[:, 0])
        flat = stream.gather(starts, stops)
        real = None
        if len(flat) == count * width:
            ids, sizes = flat.reshape(count, width), np.full(count, width)
        else:
            sizes = np.bincount(rows, stops - starts, count).astype(np.int32)
            real = np.arange(width, dtype=np.int32) < sizes[:, None]
            ids = np.full((count, width), self.pad_id, flat.dtype)
            ids[real] = flat
        segmented = "position_ids" in fields or "segment_ids" in fields
        cuts = self._cuts(rows, starts, stops) if segmented or not self.cross_documents else None

        out = {"input_ids": ids[:, :length]}
        if "targets" in fields or "labels" in fields:
            labels = ids
            if real is not None or stream.has_mask or not self.cross_documents:
                labels = ids.astype(np.int32)  # first: in uint16, -100 would become 65,436
                scored = real
                if stream.has_mask:
                    scored = np.zeros((count, width), bool)
                    scored[np.ones_like(scored) if real is None else real] = stream.scored(starts, stops)
                if scored is not None:
                    np.copyto(labels, self.ignore_index, where=~scored)
                if not self.cross_documents:
                    labels[cuts] = self.ignore_index
            out |= {"targets": labels[:, 1:], "labels": labels[:, :length]}
        if "attention_mask" in fields:
            out["attention_mask"] = np.ones((count, length), np.uint8) if real is None else real[:, :length]
        if segmented and cuts is not None:
            out |= self._segments(cuts, sizes)
        return {field: out[field] for field in fields}

    def _segments(self, cuts: tuple[np.ndarray, np.ndarray], sizes: np.ndarray) -> Batch:
        """A row's padding counts as one more segment, with positions from 0 and the id 0."""
        count, length = len(sizes), self.seq_len
        origins = np.arange(count) * length
        inside = (cuts[0] * length + cuts[1])[cuts[1] < length]
        firsts = np.unique(np.concatenate([origins, inside, (origins + sizes)[sizes < length]])).astype(np.int32)
        lengths = np.diff(firsts, append=count * length)
        out = {}
        if "position_ids" in self.fields:
            out["position_ids"] = np.arange(count * length, dtype=np.int32) - np.repeat(firsts, lengths)
        if "segment_ids" in self.fields:
            row = firsts // length
            numbers = np.arange(1, len(firsts) + 1) - firsts.searchsorted(origins)[row]
            out["segment_ids"] = np.repeat((numbers * (firsts % length < sizes[row])).astype(np.int32), lengths)
        return {field: values.reshape(count, length) for field, values in out.items()}
