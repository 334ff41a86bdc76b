"""Which of the data-parallel ranks this process is."""

import os
import sys

from shardstore.checks import check_int
from shardstore.errors import OptionError


def process_group() -> tuple[int, int] | None:
    """The rank and the world size, if torch has a process group by now."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _from_torchrun() -> tuple[int, int]:
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def has_fellow_processes() -> bool:
    """Whether srun or a launcher says that it started several. They may still be separate runs, as in a sweep."""
    return any(os.environ.get(name, "1") not in ("", "1") for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What the caller leaves out comes from torch's process group, or before that is made, from torchrun."""
    group_rank, group_size = process_group() or _from_torchrun()
    if rank is None and world_size not in (None, 1, group_size):
        raise OptionError(f"With world_size={world_size}, also give this process's rank.")
    world_size = check_int("world_size", group_size if world_size is None else world_size)
    rank = check_int("rank", group_rank % world_size if rank is None else rank, 0)
    if rank >= world_size:
        raise OptionError(f"rank must be below world_size; got {rank} and {world_size}.")
    return rank, world_size
