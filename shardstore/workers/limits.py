"""How many cores and how much memory this process may use, under SLURM, in a container, or on a bare machine."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
WORKER_BYTES = 600 << 20  # for a worker process: its cache, its batches, and at worst a whole reference tokenizer


def _numbers_in(path: Path) -> list[int]:
    """Return the numbers in a cgroup's file. There are none if the file is absent, or says "max" or -1 for no limit."""
    try:
        words = path.read_text().split()
    except OSError:
        return []
    return list(map(int, words)) if all(word.isdecimal() for word in words) else []


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's cgroup, and of each one around it, since all their limits hold.

    Version 2 lists it as "0::/slurm/job_7/step_0", and version 1 as "4:cpu,cpuacct:/slurm/job_7/step_0".
    """
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / folder for folder in (own, *own.parents))


def _from_slurm(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() and int(value) else None


def usable_cores() -> int:
    """Return the number of cores, by the process's affinity, its cgroups' quotas and its SLURM job."""
    import loky

    limits = [int(loky.cpu_count())]
    if granted := _from_slurm("SLURM_CPUS_PER_TASK") or _from_slurm("SLURM_CPUS_ON_NODE"):
        limits.append(granted)
    for folder in _cgroups("cpu"):
        version_1 = _numbers_in(folder / "cpu.cfs_quota_us") + _numbers_in(folder / "cpu.cfs_period_us")
        match _numbers_in(folder / "cpu.max") or version_1:
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return max(min(limits), 1)


def usable_memory() -> int:
    """Return the bytes of memory, by the machine's size, the process's cgroups and its SLURM job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if megabytes := _from_slurm("SLURM_MEM_PER_NODE"):
        limits.append(megabytes << 20)
    if megabytes := _from_slurm("SLURM_MEM_PER_CPU"):
        limits.append((megabytes << 20) * usable_cores())
    for folder in _cgroups("memory"):
        limits += _numbers_in(folder / "memory.max") + _numbers_in(folder / "memory.limit_in_bytes")
    return min(limits)


def default_workers() -> int:
    """Return one worker for each core, or fewer if the memory wouldn't hold them."""
    return max(min(usable_cores(), usable_memory() // WORKER_BYTES), 1)
