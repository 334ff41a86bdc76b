"""Warn when a trainer uses a Loader in a way that repeats or loses rows."""

import functools
import os
import sys
from typing import Any

from shardstore.callers import calling_frame
from shardstore.errors import warn
from shardstore.loader.ranks import Ranks


def warn_of_workers(ranks: Ranks) -> None:
    """Warn in a worker of a torch DataLoader, unless the worker has chosen a rank of its own."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    if worker is None:
        return
    if ranks.given_in_process != os.getpid() or ranks.world_size % worker.num_workers:
        warn(
            "A Loader is running in a DataLoader's worker. Every worker yields the same rows, and the Loader in the "
            "main process doesn't move. Use loader.as_dataloader(), which needs no workers."
        )


def warn_of_dividing_twice(ranks: Ranks) -> None:
    """Warn if accelerate divides a Loader's batches among the processes, through a dataset that wraps it."""
    dividers = ("IterableDatasetShard.__iter__", "DataLoaderDispatcher._fetch_batches")
    if ranks.world_size > 1 and any(calling_frame("accelerate.data_loader", divider) for divider in dividers):
        warn(
            "accelerate is dividing this rank's batches among the processes again, so most rows are lost. Prepare "
            "loader.as_dataloader(), and not a DataLoader of your own around the Loader."
        )


def warn_of_lightning(*, restart: bool, is_endless: bool) -> None:
    if restart:
        return
    if calling_frame(".loops.evaluation_loop") or calling_frame(".loops.prediction_loop"):
        warn(
            "Lightning is evaluating on a Loader that goes on from where its last loop stopped, so each evaluation "
            "sees other rows. Make that Loader with restart=True."
        )
    elif is_endless and calling_frame(".loops.fetchers", "_PrefetchDataFetcher.__iter__"):
        warn(
            "Lightning fetches one batch ahead from a Loader with epochs=None, so a resumed run would skip that "
            "batch. Leave the Loader at epochs=1, and set the Trainer's max_steps."
        )


@functools.cache
def _wrap_prepare(accelerator_class: Any, loader_class: type) -> None:
    original = accelerator_class.prepare

    @functools.wraps(original)
    def prepare(accelerator: Any, *objects: Any, **options: Any) -> Any:
        if any(isinstance(one, loader_class) for one in objects):
            warn("accelerate does nothing with a Loader, and save_state leaves it out. Prepare loader.as_dataloader().")
        return original(accelerator, *objects, **options)

    accelerator_class.prepare = prepare


def have_accelerate_warn_of(loader_class: type) -> None:
    """Make `Accelerator.prepare` warn of a bare Loader, if accelerate has been imported.

    It hands such an object back without touching it, so its method is wrapped. That changes nothing else.
    """
    if accelerator_class := getattr(sys.modules.get("accelerate.accelerator"), "Accelerator", None):
        _wrap_prepare(accelerator_class, loader_class)
