"""`sft_dataset`: a view as the `datasets.Dataset` that TRL's `SFTTrainer` takes."""

from typing import Any, Self

import numpy as np

from shardstore.errors import OptionError
from shardstore.views.base import View
from shardstore.views.epoch import have_accelerate_pass_epochs

_IGNORED = -100  # the only value that TRL's loss leaves out


class _Rows:
    """A transform from row numbers to rows. It is a class so that a DataLoader's workers can unpickle it."""

    original_view: View | None = None  # It has the epoch. Pickles of version 0.2.0 lack it.

    def __init__(self, view: View) -> None:
        self.original_view = view
        self.view = view.with_fields(["input_ids", "labels", "attention_mask", "position_ids"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Stay the same object. `datasets` copies a dataset at every change, and a copy must follow the epoch too."""
        return self

    def __call__(self, numbers: dict[str, list[int]]) -> dict[str, list[list[int]]]:
        have_accelerate_pass_epochs()  # TRL looks at a row before its first epoch.
        epoch = 0 if self.original_view is None else self.original_view.epoch
        batch = self.view.take(numbers["input_ids"], epoch)
        if self.original_view is not None:
            self.original_view.watch_sampler(numbers["input_ids"])
        labels = np.where(batch["labels"] == self.view.ignore_index, _IGNORED, batch["labels"])
        rows: dict[str, list[list[int]]] = {"input_ids": [], "labels": [], "seq_lengths": []}
        for row, size in enumerate(batch["attention_mask"].sum(axis=1).tolist()):
            starts = np.flatnonzero(batch["position_ids"][row, :size] == 0)
            rows["input_ids"].append(batch["input_ids"][row, :size].tolist())
            rows["labels"].append(labels[row, :size].tolist())
            rows["seq_lengths"].append(np.diff(starts, append=size).tolist())
        return rows


def sft_dataset(view: View) -> Any:
    """Wrap a `Packed`, `Padded` or `Chunks` view, or a mixture of them, for TRL. Rows are read when they are asked for.

    The dataset follows the view's epoch, which the trainer sets.

    A row has `input_ids` and `labels` with no padding, and the `seq_lengths` of its documents, from which TRL makes the
    position ids that keep them apart. Give `SFTConfig(dataset_kwargs={"skip_prepare_dataset": True})`.
    """
    import datasets

    if not isinstance(view, View):
        raise OptionError(f"sft_dataset takes a view, such as Packed(store, seq_len); got a {type(view).__name__}.")
    # The table holds only row numbers. Trainers drop each column that the model has no use for, hence its name.
    return datasets.Dataset.from_dict({"input_ids": np.arange(len(view))}).with_transform(_Rows(view))
