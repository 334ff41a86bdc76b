"""`sft_dataset`: a view as the `datasets.Dataset` that TRL's `SFTTrainer` takes."""

from typing import Any

import numpy as np

from shardstore.errors import OptionError
from shardstore.views.base import View

_IGNORED = -100  # the only value that TRL's loss leaves out


class _Rows:
    """A transform from row numbers to rows. It is a class so that a DataLoader's workers can unpickle it."""

    def __init__(self, view: View) -> None:
        self.view = view.with_fields(["input_ids", "labels", "attention_mask", "position_ids"])

    def __call__(self, numbers: dict[str, list[int]]) -> dict[str, list[list[int]]]:
        batch = self.view.take(numbers["input_ids"])
        labels = np.where(batch["labels"] == self.view.ignore_index, _IGNORED, batch["labels"])
        rows: dict[str, list[list[int]]] = {"input_ids": [], "labels": [], "seq_lengths": []}
        for row, size in enumerate(batch["attention_mask"].sum(axis=1).tolist()):
            starts = np.flatnonzero(batch["position_ids"][row, :size] == 0)
            rows["input_ids"].append(batch["input_ids"][row, :size].tolist())
            rows["labels"].append(labels[row, :size].tolist())
            rows["seq_lengths"].append(np.diff(starts, append=size).tolist())
        return rows


def sft_dataset(view: View) -> Any:
    """The rows of a `Packed`, `Padded` or `Chunks` view, or of a mixture of them, each read when it is asked for.

    A row has `input_ids` and `labels` with no padding, and the `seq_lengths` of its documents, from which TRL makes the
    position ids that keep them apart. Give `SFTConfig(dataset_kwargs={"skip_prepare_dataset": True})`.
    """
    import datasets

    if not isinstance(view, View):
        raise OptionError(f"sft_dataset takes a view, such as Packed(store, seq_len); got a {type(view).__name__}.")
    # The table holds only row numbers. Trainers drop each column that the model has no use for, hence its name.
    return datasets.Dataset.from_dict({"input_ids": np.arange(len(view))}).with_transform(_Rows(view))
