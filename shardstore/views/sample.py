"""`sample`: a few rows of a view, in the shapes that calibration and pruning scripts ask for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardstore.checks import check_choice, check_int
from shardstore.device import to_device
from shardstore.errors import OptionError, warn
from shardstore.order import hash64, permute
from shardstore.views.base import View
from shardstore.views.mixture import Mixture
from shardstore.views.packed import Packed

_STEP = 256


def _indices(view: View, start: int, stop: int, seed: int | None) -> np.ndarray:
    positions = np.arange(start, min(stop, len(view)))
    return positions if seed is None else permute(positions, len(view), hash64(seed, 0))


def _rows_within(view: View, tokens: int, most: int, seed: int | None) -> tuple[int, bool]:
    """Return how many rows hold at most `tokens` real tokens, and whether the budget was what ended them."""
    counter, tokens_left = view.with_fields(["attention_mask"]), tokens
    for start in range(0, most, _STEP):
        totals = counter.take(_indices(view, start, min(start + _STEP, most), seed))["attention_mask"].sum(1).cumsum()
        if totals[-1] >= tokens_left:
            return start + int(totals.searchsorted(tokens_left, "right")), True
        tokens_left -= int(totals[-1])
    return most, False


def _warn_if_packed(view: View, indices: np.ndarray, format: str) -> None:
    """Warn if these are packed rows of several documents. Rows of `Chunks` are meant to run on, and may."""
    if not any(
        isinstance(source, Packed) for source in (view.sources.values() if isinstance(view, Mixture) else [view])
    ):
        return
    if view.with_fields(["segment_ids"]).take(indices)["segment_ids"].max() > 1:
        fix = 'add "position_ids" to `fields`, and give the model those in place of the attention mask'
        if format == "dataset":
            fix = "use a Padded view. For TRL's SFTTrainer, which drops position ids, use shardstore.sft_dataset(view)"
        warn(f"These rows hold several documents each, which would attend to one another. To keep them apart, {fix}.")


def sample(
    view: View,
    rows: int | None = None,
    *,
    tokens: int | None = None,
    seed: int | None = None,
    fields: Sequence[str] = ("input_ids", "attention_mask", "labels"),
    format: str = "torch",
    device: Any = None,
) -> Any:
    """Take the first rows of `view`, or with a `seed` random ones: `rows` of them, or those that fit in `tokens`.

    `format` is "torch" or "numpy" for a dict of `fields`, "tensor" for the input ids alone as one tensor, or
    "dataset" for a `datasets.Dataset`.
    """
    check_choice("format", format, ("torch", "numpy", "tensor", "dataset"))
    if rows is None and tokens is None:
        raise OptionError("Say how much to take: rows=..., tokens=..., or both.")
    count = len(view) if rows is None else min(check_int("rows", rows), len(view))
    filled = count == rows
    if tokens is not None:
        count, spent = _rows_within(view, check_int("tokens", tokens), count, seed)
        filled |= spent
    if not count:
        raise OptionError(f"The first row has more than {tokens} tokens. Raise the budget, or lower seq_len.")
    if not filled:
        warn(f"The view has only {len(view):,} rows, which is less than was asked for.")
    indices = _indices(view, 0, count, seed)
    batch = view.with_fields(["input_ids"] if format == "tensor" else fields).take(indices)
    if format == "dataset" or ("labels" in batch and not {"position_ids", "segment_ids"} & batch.keys()):
        _warn_if_packed(view, indices, format)
    if format == "dataset":
        import datasets

        return datasets.Dataset.from_dict(batch)
    if format == "numpy":
        return batch
    tensors = {field: to_device(values, device) for field, values in batch.items()}
    return tensors["input_ids"] if format == "tensor" else tensors
