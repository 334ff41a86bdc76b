"""Documents that are tokenized already: the rows of a table with ids, and perhaps labels or masks.

input_ids        5     6     7   2   0
labels        -100  -100     7   2   -100
attention_mask   1     1     1   1   0
is stored as     5     6     7   2          with loss on 7 and 2, and without the padding
"""

from typing import Any

import numpy as np

from shardstore.chat.notes import Note
from shardstore.errors import RecordError
from shardstore.inputs.options import EXTRA, MASK_FIELDS
from shardstore.inputs.parse.values import numbers_of
from shardstore.pipeline.encoders.base import Encoder
from shardstore.records.documents import DocumentBatch
from shardstore.records.tokens import TokenBatch

PADDED = "rows whose padding is left out"
_UNSCORED = Note(
    "rows with nothing to score",
    "The labels or the mask of some rows leave no token to score. Those rows may have been cut before their answers.",
)
_PACKED = Note(
    "rows that hold several sequences",
    "By their seq_lengths, some rows are packed. Each is stored as one document, so attention can cross between its "
    "sequences. Convert the table as it was before packing, and read the store with shardstore.Packed.",
)
_ONE_LABEL = Note(
    "rows whose `labels` is no list",
    "Some rows have a single value as their `labels`, which is no loss mask. To keep it, give --keep labels.",
)
_NO_MASK = Note(
    "rows that lack their labels or mask",
    "Some rows have nothing in a field that holds labels or a loss mask, so all their tokens are scored.",
)


def _lacking_masks(columns: dict[str, Any]) -> list[Note]:
    """Return a note for each row with no mask, if other rows have one or if its cell is empty."""
    masks = [column for name, column in columns.items() if name in ("labels", *MASK_FIELDS)]
    if all(value is None for column in masks for value in column):
        return []
    return [_NO_MASK for values in zip(*masks) if all(value in (None, "") for value in values)]


def _numbers(value: Any, name: str, length: int) -> np.ndarray:
    numbers = np.frombuffer(numbers_of(value, name), np.int64)
    if len(numbers) != length:
        raise RecordError(
            f"it has {length:,} ids, and {len(numbers):,} values in {name!r}. If that is no loss mask, give "
            "--mask-field NAME, or --mask-field '' for none"
        )
    return numbers


def _flags(numbers: np.ndarray, name: str) -> np.ndarray:
    if not 0 <= numbers.min() <= numbers.max() <= 1:
        raise RecordError(f"{name!r} must hold only 0 and 1; it has values from {numbers.min()} to {numbers.max()}")
    return numbers == 1


def _scored_by(numbers: np.ndarray, ids: np.ndarray, name: str) -> np.ndarray:
    """Return which tokens are scored, by a mask of 0 and 1, or by labels, which are the ids or else negative."""
    is_label = numbers >= 0
    if np.array_equal(numbers[is_label], ids[is_label]):
        return is_label
    if is_label.all() and numbers.max() <= 1:
        return numbers == 1
    is_shifted = np.array_equal(numbers[:-1][is_label[:-1]], ids[1:][is_label[:-1]])
    fault = "are shifted by one. Shift them back" if is_shifted else "differ from the ids. Check the table"
    raise RecordError(
        f"{name!r} is no mask of 0 and 1, and as labels its values {fault}, or give --mask-field '' to score all"
    )


class IdEncoder(Encoder):
    """Checks each row's ids, and takes its loss mask from all the masks that it has."""

    def _check_range(self, ids: np.ndarray) -> None:
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.tokenizer.vocab_size:
            raise RecordError(
                f"its ids run from {ids.min()} to {ids.max()}, and those of {self.tokenizer.name} from 0 to "
                f"{self.tokenizer.vocab_size - 1}. Give the tokenizer that made them as -t"
            )

    def _mask(self, ids: np.ndarray, extras: dict[str, Any], found: list[Note]) -> np.ndarray:
        mask = np.ones(len(ids), bool)
        if name := self.options.mask_field:
            return _scored_by(_numbers(extras.get("mask"), name, len(ids)), ids, name)
        if isinstance(extras.get("labels"), int | float):
            found.append(_ONE_LABEL)
        elif "labels" in extras:
            mask &= _scored_by(_numbers(extras["labels"], "labels", len(ids)), ids, "labels")
        for name in extras.keys() & set(MASK_FIELDS):
            mask &= _flags(_numbers(extras[name], name, len(ids)), name)
        return mask

    def _row(self, value: Any, extras: dict[str, Any], found: list[Note]) -> tuple[np.ndarray, np.ndarray]:
        """Return a row's ids and its loss mask, without its padding. Add any notes on it to `found`."""
        ids = np.frombuffer(value, np.int64)
        mask = self._mask(ids, extras, found)
        if "attention_mask" in extras:
            is_real = _numbers(extras["attention_mask"], "attention_mask", len(ids)) != 0
            ids, mask = ids[is_real], mask[is_real]
        self._check_range(ids)
        if len(ids) and not mask.any():
            found.append(_UNSCORED)
        if "seq_lengths" in extras and len(numbers_of(extras["seq_lengths"], "seq_lengths")) > 1:
            found.append(_PACKED)
        return ids, mask

    def _tokenize(self, documents: DocumentBatch) -> DocumentBatch:
        columns = {name.removeprefix(EXTRA): rows for name, rows in documents.columns.items() if name.startswith(EXTRA)}
        found = _lacking_masks(columns)
        rows = []
        for i, value in enumerate(documents.values):
            extras = {name: column[i] for name, column in columns.items() if column[i] not in (None, "")}
            rows.append(self._row(value, extras, found))
        lengths = np.array([len(ids) for ids, _ in rows])
        ids = np.concatenate([ids for ids, _ in rows]).astype(self.dtype)
        mask = np.concatenate([mask for _, mask in rows])
        self.tally.count(PADDED, int((lengths < list(map(len, documents.values))).sum()))
        self._report(found)
        return documents.with_tokens(TokenBatch.from_lengths(ids, lengths, None if mask.all() else mask), None)
