"""Which of the data-parallel ranks this process is."""

import os
import sys

from shardstore.checks import check_int
from shardstore.errors import OptionError, warn


def process_group() -> tuple[int, int] | None:
    """Return the rank and the world size, if torch has a process group by now."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _from_torchrun() -> tuple[int, int]:
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fill in what the caller left out, from torch's process group or, before that is made, from torchrun."""
    group_rank, group_size = process_group() or _from_torchrun()
    if rank is None and world_size not in (None, 1, group_size):
        raise OptionError(f"With world_size={world_size}, also give this process's rank.")
    world_size = check_int("world_size", group_size if world_size is None else world_size)
    rank = check_int("rank", group_rank % world_size if rank is None else rank, 0)
    if rank >= world_size:
        raise OptionError(f"rank must be below world_size; got {rank} and {world_size}.")
    return rank, world_size


class Ranks:
    """A Loader's rank and world size.

    Lightning and srun start the processes first, and make the process group after the Loader was made. So a Loader that
    was told neither number awaits a group.
    """

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self.rank, self.world_size = rank_and_world_size(rank, world_size)
        self.awaits_group = rank is None and world_size is None and process_group() is None

    def follow_group(self) -> bool:
        """Take the numbers of the awaited group, if it has come. Return whether they changed."""
        if not self.awaits_group or (group := process_group()) is None:
            return False
        self.awaits_group = False
        has_changed = group != (self.rank, self.world_size)
        self.rank, self.world_size = group
        return has_changed

    def warn_of_missing_group(self) -> None:
        """Warn if a launcher started several processes, and each still takes itself for the only one."""
        has_fellows = any(os.environ.get(name, "1") not in ("", "1") for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
        if self.awaits_group and self.world_size == 1 and has_fellows:
            warn(
                "Several processes were started, but there is no process group, so each gets the same rows. Make the "
                "group first, or give rank and world_size. If they are separate runs, give world_size=1."
            )
