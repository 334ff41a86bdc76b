"""Which of the data-parallel ranks this process is."""

import os
import sys
from typing import Any

from shardstore.checks import check_int
from shardstore.errors import OptionError, warn

# The usual names of a DeviceMesh's dimensions.
_DIVIDING_ROWS = ("dp", "dp_replicate", "dp_shard", "replicate", "shard", "data", "batch")
_SHARING_ROWS = ("tp", "cp", "pp", "sp", "tensor", "context", "pipeline")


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


def _place_in_mesh(mesh: Any) -> tuple[int, int]:
    """Return the rank and the size along a mesh's data-parallel dimensions.

    In a mesh of dp_replicate=2, dp_shard=3 and tp=8, the process at (1, 2, 5) is rank 1 * 3 + 2 of 6.
    """
    names = mesh.mesh_dim_names or (None,) * mesh.ndim
    dividing = [dimension for dimension, name in enumerate(names) if name not in _SHARING_ROWS]
    is_clear = mesh.ndim == 1 or all(names[dimension] in _DIVIDING_ROWS for dimension in dividing)
    if not dividing or not is_clear:
        raise OptionError(f"Can't tell which of the mesh's dimensions {names} are data-parallel. Give mesh[\"NAME\"].")
    rank, size = 0, 1
    for dimension in dividing:
        rank = rank * mesh.size(dimension) + mesh.get_local_rank(dimension)
        size *= mesh.size(dimension)
    return rank, size


def place_in(group: Any) -> tuple[int, int]:
    """Return this process's data-parallel rank and their number, from a DeviceMesh or a process group."""
    if hasattr(group, "mesh_dim_names"):
        return _place_in_mesh(group)
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not isinstance(group, distributed.ProcessGroup):
        raise OptionError(f"group takes a DeviceMesh, or a process group that this process is in; got {group!r}.")
    return group.rank(), group.size()


def _has_fellows() -> bool:
    """Return whether a launcher or JAX says that this process is one of several."""
    jax = sys.modules.get("jax")
    if jax is not None and jax.distributed.is_initialized() and jax.process_count() > 1:
        return True
    return any(os.environ.get(name, "1") not in ("", "1") for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))


class Ranks:
    """A Loader's rank and world size.

    Lightning and srun start the processes first, and make the process group after the Loader was made. So a Loader that
    was told neither number awaits a group.
    """

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self.rank, self.world_size = rank_and_world_size(rank, world_size)
        self.awaits_group = rank is None and world_size is None and process_group() is None
        self.given_in_process = None if rank is None else os.getpid()  # The user chose the rank there.

    def in_awaited_group(self) -> "Ranks | None":
        """Return the numbers in the awaited group, if it has come."""
        return Ranks(None, None) if self.awaits_group and process_group() is not None else None

    def warn_of_missing_group(self) -> None:
        """Warn if a launcher started several processes, and each still takes itself for the only one."""
        if self.awaits_group and self.world_size == 1 and _has_fellows():
            warn(
                "Several processes were started, but there is no process group, so each gets the same rows. Make the "
                "group first, or give rank and world_size. If they are separate runs, give world_size=1."
            )
