"""Loaders that lose no token: for pretraining, and for `chat_sft`."""

from collections.abc import Iterator
from typing import Any, Self

from shardstore.checks import check_int
from shardstore.errors import OptionError, StateError
from shardstore.loader import Loader
from shardstore.read.open import open as open_store
from shardstore.read.store import Store
from shardstore.views.base import View
from shardstore.views.chunks import Chunks
from shardstore.views.packed import Packed


def split_of(store: Any, split: str) -> Store:
    """Return a split of the store at a path, or of an open store such as a selection."""
    if not isinstance(store, Store):
        return open_store(store, split)
    return store if store.split == split else open_store(store.path, split)


def data_loader_with_state(
    store: Any,
    B: int,
    T: int,
    split: str = "train",
    *,
    device: Any = "cuda",
    resume_state_dict: dict[str, Any] | None = None,
    seed: int = 0,
    background: bool = True,
) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """Yield (inputs, targets, state) for ever. Ignored targets are -1. Resuming from a state gives the next batch.

    Text is read as `Chunks`, so every token is a target once an epoch; chat and pairs are `Packed`. The val split isn't
    shuffled. In the state, `pq_idx` is the step, `rg_idx` the row within the epoch, and `epoch` counts from 1.
    """
    opened = split_of(store, split)
    view: View
    if opened.reader.stream.has_mask:
        view = Packed(opened, T, ignore_index=-1)
    else:
        view = Chunks(opened, T, tail="pad", ignore_index=-1)
    loader = Loader(
        view, B, shuffle=split == "train", seed=seed, epochs=None, tail="pad", device=device, background=background
    )
    if resume_state_dict is not None:
        if "shardstore" not in resume_state_dict:
            raise StateError("This state is from nanochat's own loader, whose place a store can't tell. Pass None.")
        loader.load_state_dict(resume_state_dict["shardstore"])

    def batches() -> Iterator[tuple[Any, Any, dict[str, Any]]]:
        for batch in loader:
            state = loader.state_dict()
            shown = {"pq_idx": state["step"], "rg_idx": state["position"], "epoch": state["epoch"] + 1}
            yield batch["input_ids"], batch["targets"], shown | {"shardstore": state}

    return batches()


def data_loader(
    store: Any,
    B: int,
    T: int,
    split: str = "train",
    *,
    device: Any = "cuda",
    resume_state_dict: dict[str, Any] | None = None,
    seed: int = 0,
    background: bool = True,
) -> Iterator[tuple[Any, Any]]:
    """Yield (inputs, targets) for ever, as `data_loader_with_state` does, but with no state."""
    batches = data_loader_with_state(
        store, B, T, split, device=device, resume_state_dict=resume_state_dict, seed=seed, background=background
    )
    return ((inputs, targets) for inputs, targets, _ in batches)


class ChatLoader:
    """Packed conversations for `chat_sft`, as (inputs, targets). Ignored targets are -1.

    A run is one pass over the split, or `num_batches` batches if that is fewer. The script fetches a batch ahead of the
    one that it trains on. So `progress` counts the batches before the latest, and `last_step` turns true once those are
    the whole run. Batches go on after that, since the script's last step may need more.
    """

    def __init__(
        self,
        store: Any,
        B: int,
        T: int,
        split: str = "train",
        *,
        device: Any = "cuda",
        num_batches: int = -1,
        seed: int = 0,
        background: bool = True,
    ) -> None:
        opened = split_of(store, split)
        if not opened.reader.stream.has_mask:
            raise OptionError(f"{opened.path} holds no conversations. Build it with --messages-field and --roles.")
        view = Packed(opened, T, "truncate", ignore_index=-1)
        # A rank whose batch was all padding would have a loss of NaN.
        tail = "drop" if split == "train" else "pad"
        self._loader = Loader(
            view, B, shuffle=split == "train", seed=seed, tail=tail, device=device, background=background
        )
        self.num_batches = len(self._loader)
        if num_batches >= 0:
            self.num_batches = min(check_int("num_batches", num_batches), self.num_batches)
        self._loader.epochs = None
        self._batches = iter(self._loader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, Any]:
        batch = next(self._batches)
        return batch["input_ids"], batch["targets"]

    @property
    def progress(self) -> float:
        """The share of the run that has been trained on, from 0 to 1. It is the same on all ranks."""
        return min(max(self._loader.step - 1, 0) / self.num_batches, 1.0)

    @property
    def last_step(self) -> bool:
        """Whether the run's batches have all been trained on."""
        return self._loader.step > self.num_batches
