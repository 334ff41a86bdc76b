"""Which of the data-parallel ranks this process is."""

import os
import sys

from shardstore.checks import check_int
from shardstore.errors import OptionError


def _process_group() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:  # under torchrun, before the group is made
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What the caller leaves out comes from torch's process group."""
    group_rank, group_size = _process_group()
    if rank is None and world_size not in (None, 1, group_size):
        raise OptionError(f"With world_size={world_size}, also give this process's rank.")
    world_size = check_int("world_size", group_size if world_size is None else world_size)
    rank = check_int("rank", group_rank % world_size if rank is None else rank, 0)
    if rank >= world_size:
        raise OptionError(f"rank must be below world_size; got {rank} and {world_size}.")
    return rank, world_size
