"""Replace stretches of next-token rows by other tokens, and work out all their fields again.

No token is moved until the end. Until then a row is a list of ranges in one array, which holds the rows' own tokens,
then the new ones, and then some single ids:

    ids      a b c d e | x y | $
    ranges   0..1  5..7  7..8  4..5      "b c d" has been replaced, which makes "a x y $ e".
"""

from collections.abc import Sequence

import numpy as np

from shardstore.native.arrays import join_ranges
from shardstore.ranges import numbers_in, offsets_of
from shardstore.views.base import Batch

Range = tuple[int, int]


class RowEditor:
    """Edits a batch that has input_ids, labels and segment_ids. Places count within all its rows, joined."""

    def __init__(self, batch: Batch, new_ids: np.ndarray, single_ids: list[int], ignore_index: int) -> None:
        self.batch = batch
        self.ignore_index = ignore_index
        self.seq_len = batch["input_ids"].shape[1]
        self.first_new = batch["input_ids"].size
        self.ids = np.concatenate([batch["input_ids"].ravel(), new_ids, single_ids])
        self._places_of_singles = {token: len(self.ids) - len(single_ids) + i for i, token in enumerate(single_ids)}
        self._old_lengths = np.count_nonzero(batch["segment_ids"], axis=1)
        self._lengths: list[int] = self._old_lengths.tolist()
        self._edits: list[tuple[int, int, int]] = []  # the start, the stop and the new length of each
        self._ranges: list[Range] = []
        self._done = 0  # The ranges make the rows up to this place.

    def range_of(self, token: int) -> Range:
        place = self._places_of_singles[token]
        return place, place + 1

    def room_in_row_of(self, place: int) -> int:
        return self.seq_len - self._lengths[place // self.seq_len]

    def replace(self, start: int, stop: int, ranges: list[Range]) -> None:
        """Put the ranges in place of a stretch within one segment. Call this in the order of the stretches."""
        length = sum(last - first for first, last in ranges)
        self._lengths[start // self.seq_len] += length - (stop - start)
        self._edits.append((start, stop, length))
        self._ranges += [(self._done, start), *ranges]
        self._done = stop

    def _edited(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ids, the segments and the loss flags of all rows, joined, with their old padding.

        A new token is in the segment of the stretch that it replaces. It takes loss, but for the first, which does if
        the stretch's first did.
        """
        ranges = np.array([*self._ranges, (self._done, self.first_new)])
        ids = join_ranges(self.ids, ranges[:, 0].copy(), ranges[:, 1].copy())
        starts, stops, lengths = np.array(self._edits, np.int64).reshape(-1, 3).T
        repeats = np.ones(self.first_new, np.int64)
        repeats[numbers_in(starts, stops - starts)] = 0
        repeats[starts] = lengths  # The first token of a stretch stands for all the new ones, and its others for none.
        segments = self.batch["segment_ids"].ravel().repeat(repeats)
        was_scored = self.batch["labels"].ravel() != self.ignore_index
        is_scored = was_scored.copy()
        is_scored[starts] = True
        is_scored = is_scored.repeat(repeats)
        is_scored[offsets_of(repeats)[starts]] = was_scored[starts]
        return ids, segments, is_scored

    def _last_targets(self) -> np.ndarray:
        """Return each row's last target, which is a token of the next row. It is ignored where the row's end is new."""
        rows = np.arange(len(self._lengths))
        if "targets" not in self.batch:
            return np.full(len(rows), self.ignore_index)
        targets = self.batch["targets"][rows, self._old_lengths - 1]
        is_edited = np.isin(rows * self.seq_len + self._old_lengths, [stop for _, stop, _ in self._edits])
        return np.where(is_edited, self.ignore_index, targets)

    def fields(self, fields: Sequence[str], pad_id: int) -> Batch:
        """Return these fields of the edited rows. Any that isn't made of tokens is the batch's own."""
        ids, segments, is_scored = self._edited()
        is_token = segments > 0
        lengths = np.array(self._lengths)
        columns = np.arange(self.seq_len)
        is_real = columns < lengths[:, None]

        def in_rows(values: np.ndarray, padding: int) -> np.ndarray:
            rows = np.full(is_real.shape, padding, np.int64)
            rows[is_real] = values[is_token]
            return rows

        labels = in_rows(np.where(is_scored, ids, self.ignore_index), self.ignore_index)
        made = {"input_ids": in_rows(ids, pad_id), "labels": labels, "attention_mask": is_real}
        if "targets" in fields:
            made["targets"] = np.concatenate([labels[:, 1:], np.full((len(labels), 1), self.ignore_index)], 1)
            made["targets"][np.arange(len(labels)), lengths - 1] = self._last_targets()
        if "segment_ids" in fields or "position_ids" in fields:
            made["segment_ids"] = in_rows(segments, 0)
            starts_segment = np.diff(made["segment_ids"], prepend=-1) != 0
            made["position_ids"] = columns - np.maximum.accumulate(columns * starts_segment, axis=1)
        return self.batch | made
