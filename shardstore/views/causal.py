"""The fields of a row for next-token prediction, which Chunks, Packed and Padded share."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from shardstore.texts import offsets_of
from shardstore.views.base import Batch, Spans, StoreView

DEFAULT_FIELDS = ("input_ids", "targets")


def _padded(flat: np.ndarray, short: list[tuple[int, int]], width: int, filler: int) -> np.ndarray:
    """Make rows of `flat`, filling up those that are listed as (row, size)."""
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
    def _cuts(self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(row, column) of each place where a document begins, in order."""

    @property
    def _width(self) -> int:
        """How many tokens a row is read with."""
        return self.seq_len

    def _spans(self, located: np.ndarray) -> Iterator[Spans]:
        yield Spans(None, self.store, *self._runs(located[:, 0]))

    def _read(self, located: np.ndarray) -> Batch:
        stream, fields, length, width = self.store._stream, self.fields, self.seq_len, self._width
        count = len(located)
        rows, starts, stops = self._runs(located[:, 0])
        sizes = np.bincount(rows, stops - starts, count).astype(np.int64)
        short = [(row, int(sizes[row])) for row in np.flatnonzero(sizes < width).tolist()]
        ids = _padded(stream.gather(starts, stops), short, width, self.pad_id)
        segmented = "position_ids" in fields or "segment_ids" in fields
        cuts = self._cuts(rows, starts, stops) if segmented or not self._crosses else None

        out = {"input_ids": ids[:, :length], "labels": ids[:, :length], "targets": ids[:, 1:]}
        if {"targets", "labels"} & set(fields) and (short or stream.has_mask or not self._crosses):
            flat = np.empty(ids.size + 1, np.int32)  # widened first: in uint16, -100 would become 65,436
            labels = flat[:-1].reshape(ids.shape)
            labels[...], flat[-1] = ids, self.ignore_index
            for row, size in short:
                labels[row, size:] = self.ignore_index
            if stream.has_mask:
                np.copyto(labels, self.ignore_index, where=~_padded(stream.scored(starts, stops), short, width, 0))
            if not self._crosses:
                labels[cuts] = self.ignore_index
            # In rows of whole documents, the last target is the next row's first label, which is always ignored.
            out |= {"labels": labels[:, :length], "targets": flat[1:].reshape(ids.shape)[:, :length]}
        if "attention_mask" in fields:
            out["attention_mask"] = np.arange(length, dtype=np.int32) < sizes.astype(np.int32)[:, None]
        if segmented and cuts is not None:
            out |= self._segments(cuts, sizes)
        return {field: out[field] for field in fields}

    def _segments(self, cuts: tuple[np.ndarray, np.ndarray], sizes: np.ndarray) -> Batch:
        """A row's padding counts as one more segment, with positions from 0 and the id 0."""
        count, length = len(sizes), self.seq_len
        origins, dtype = np.arange(count) * length, np.uint16 if length < 1 << 16 else np.int32
        inside = (cuts[0] * length + cuts[1])[cuts[1] < length]
        # A place that is listed twice makes a segment of no length, which repeats to nothing.
        firsts = np.sort(np.concatenate([origins, inside, (origins + sizes)[sizes < length]]))
        lengths, (rows, columns) = np.append(firsts[1:], count * length) - firsts, np.divmod(firsts, length)
        out = {}
        if "position_ids" in self.fields:
            begun = np.repeat(columns.astype(dtype), lengths).reshape(count, length)
            out["position_ids"] = np.subtract(np.arange(length, dtype=dtype), begun, out=begun)
        if "segment_ids" in self.fields:
            numbers = offsets_of(lengths > 0)
            numbers = (numbers[1:] - numbers[firsts.searchsorted(origins)][rows]) * (columns < sizes[rows])
            out["segment_ids"] = np.repeat(numbers.astype(dtype), lengths).reshape(count, length)
        return out
