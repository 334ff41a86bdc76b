"""`Preferences`: a row for each pair, with its chosen and its rejected side.

A pair that is too long loses the same tokens from the start of both sides' prompt. With rows of 6, where B is BOS:

    chosen     B p q r s A A A      becomes   B r s A A A
    rejected   B p q r s Z                    B r s Z
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardstore.checks import check_choice
from shardstore.errors import OptionError, warn
from shardstore.read.store import Store
from shardstore.views.base import Batch, Spans, StoreView

SIDES = ("chosen", "rejected")
_FETCHED_PAIRS = 1024
_FIELDS = tuple(f"{side}_{field}" for side in SIDES for field in ("input_ids", "labels", "attention_mask"))


class Preferences(StoreView):
    """A row for each preference pair, with its chosen and its rejected side.

    Each side is padded to `seq_len`. Its labels aren't shifted, and leave the prompt out.

    `overflow="truncate"` cuts a long pair's prompt, and drops the pair if that isn't enough; "drop" always drops it.
    `stats` counts both.
    """

    FIELDS = _FIELDS

    def __init__(
        self,
        store: Store,
        seq_len: int,
        overflow: str = "truncate",
        *,
        fields: Sequence[str] = _FIELDS,
        ignore_index: int = -100,
    ) -> None:
        super().__init__(store, seq_len, fields, ignore_index)
        check_choice("overflow", overflow, ("truncate", "drop"))
        self.overflow = overflow
        edges = store.reader.boundaries.sequence_edges(0, 2 * store.num_documents).astype(np.int64)
        starts, stops = edges[:-1].reshape(-1, 2), edges[1:].reshape(-1, 2)  # (pairs, sides)
        cuts = np.maximum((stops - starts).max(axis=1) - self.seq_len, 0)
        heads = np.zeros(len(cuts), np.int64)  # how many tokens stay before the cut
        is_kept = cuts == 0
        if overflow == "truncate":
            long_pairs = np.flatnonzero(cuts)
            for pairs in np.split(long_pairs, range(_FETCHED_PAIRS, len(long_pairs), _FETCHED_PAIRS)):
                _held = store.reader.stream.prefetch(starts[pairs, 0], stops[pairs, 1])  # to fetch them at once
                for pair in pairs.tolist():
                    heads[pair], prompt_length = self._prompt(starts[pair], stops[pair])
                    is_kept[pair] = heads[pair] + cuts[pair] < prompt_length
        self._starts, self._stops = starts[is_kept], stops[is_kept]
        self._heads, self._cuts = heads[is_kept], cuts[is_kept]

        self.stats = {  # how many pairs were kept, cut and left out
            "pairs": len(self),
            "truncated_pairs": int(np.count_nonzero(self._cuts)),
            "truncated_tokens": int(self._cuts.sum()),  # of each prompt, counted once
            "dropped_pairs": len(is_kept) - len(self),
        }
        if not len(self):
            raise OptionError(f"No pair of {store.path} fits in a row of {seq_len}. Raise seq_len.")
        if overflow == "truncate" and self.stats["dropped_pairs"]:
            warn(
                f"{self.stats['dropped_pairs']:,} pairs of {store.path} are dropped, because a cut prompt doesn't "
                f'make them fit in {seq_len} tokens. Raise seq_len, or use overflow="drop" to keep only whole pairs.'
            )

    def _check_store(self, store: Store) -> None:
        if not store.reader.index.preferences:
            raise OptionError(
                f"{store.path} holds no preference pairs. Build with --chosen-field and --rejected-field."
            )

    def _prompt(self, starts: np.ndarray, stops: np.ndarray) -> tuple[int, int]:
        """Return 1 if a pair starts with BOS or else 0, and how many tokens its sides share before any takes loss."""
        stream, length = self.store.reader.stream, int((stops - starts).min())
        chosen, rejected = stream.gather(starts, starts + length).reshape(2, -1)
        is_past_prompt = stream.scored(starts, starts + length).reshape(2, -1).any(axis=0) | (chosen != rejected)
        return int(chosen[0] == self._special_ids.get("bos", -1)), int(np.append(is_past_prompt, True).argmax())

    def __len__(self) -> int:
        return len(self._cuts)

    def _runs(self, indices: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the starts and the stops of each row's runs before and after the cut, in the shape (rows, 2)."""
        starts = self._starts[indices, side]
        cut_starts = starts + self._heads[indices]
        cut_stops = cut_starts + self._cuts[indices]
        return np.stack([starts, cut_stops], axis=1), np.stack([cut_starts, self._stops[indices, side]], axis=1)

    def read(self, indices: np.ndarray, epochs: np.ndarray) -> Batch:
        stream = self.store.reader.stream
        batch: Batch = {}
        for number, side in enumerate(SIDES):
            starts, stops = self._runs(indices, number)
            is_real = np.arange(self.seq_len) < (stops - starts).sum(axis=1)[:, None]
            ids = np.full(is_real.shape, self.pad_id, np.int32)
            ids[is_real] = stream.gather(starts.ravel(), stops.ravel())
            is_scored = np.zeros_like(is_real)
            is_scored[is_real] = self.store.reader.takes_loss(starts.ravel(), stops.ravel())
            is_scored[:, 0] = False  # Nothing predicts it.
            labels = np.where(is_scored, ids, np.int32(self.ignore_index))
            batch |= {f"{side}_input_ids": ids, f"{side}_labels": labels, f"{side}_attention_mask": is_real}
        return {field: batch[field] for field in self.fields}

    def spans(self, located: np.ndarray) -> Iterator[Spans]:
        indices = located[:, 0]
        yield Spans(None, self.store, np.arange(len(indices)), self._starts[indices, 0], self._stops[indices, 1])

    def rows_with_document(self, document: int) -> np.ndarray:
        starts = self._starts[:, 0]
        return np.arange(*(bisect_left(starts, token) for token in self._span_of(document)))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"overflow": self.overflow}
