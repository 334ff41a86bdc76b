"""See that a view hears of each new epoch under other libraries' loaders."""

import functools
import os
import sys
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawValue
from typing import Any

from shardstore.callers import calling_frame

_NEVER_SET = -1


class SharedEpoch:
    """A view's epoch, kept in shared memory, because a DataLoader's persistent workers copy the view only once."""

    def __init__(self, epoch: int = _NEVER_SET, cell: Any = None, owner: int | None = None) -> None:
        self._cell = RawValue("q", epoch) if cell is None else cell
        self._owner = owner or os.getpid()

    def get(self) -> int:
        return max(self._cell.value, 0)

    @property
    def was_set(self) -> bool:
        return self._cell.value != _NEVER_SET

    def copy(self) -> "SharedEpoch":
        return SharedEpoch(self._cell.value)

    def set(self, epoch: int) -> None:
        if self._owner == os.getpid():
            self._cell.value = epoch
        else:  # This is another rank, and not a worker. Its epochs are its own.
            self._cell, self._owner = RawValue("q", epoch), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:  # Only a process that is being started can be handed the memory.
            return SharedEpoch, (self._cell.value,)
        return SharedEpoch, (0, self._cell, self._owner)


def _view_behind(dataset: Any) -> Any:
    """Return the view that a dataset is, or that `sft_dataset` made it from. Return None for any other dataset."""
    settings = getattr(dataset, "format", None)  # of a `datasets.Dataset`
    transform = settings.get("format_kwargs", {}).get("transform") if isinstance(settings, dict) else None
    view = getattr(transform, "original_view", dataset)
    return view if isinstance(getattr(view, "_epoch", None), SharedEpoch) else None


@functools.cache
def _wrap_set_epoch(loader_class: Any) -> None:
    original = loader_class.set_epoch

    @functools.wraps(original)
    def set_epoch(loader: Any, epoch: int) -> None:
        view = _view_behind(loader.dataset)
        if view is not None and calling_frame("transformers.trainer", "Trainer.evaluation_loop"):
            epoch = 0  # With persistent workers, each evaluation would count as an epoch, and see other rows.
        original(loader, epoch)
        if view is not None:
            view.set_epoch(epoch)

    loader_class.set_epoch = set_epoch


def have_accelerate_pass_epochs() -> None:
    """Make the data loader of `accelerate` and `Trainer` tell a view each epoch, if `accelerate` has been imported.

    On several processes, that loader tells only its sampler. Every epoch would then have the same masks, or the same
    rows of a mixture. It offers no hook, so its method is wrapped. For any dataset but a view, that changes nothing.
    """
    if loader_class := getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderShard", None):
        _wrap_set_epoch(loader_class)
