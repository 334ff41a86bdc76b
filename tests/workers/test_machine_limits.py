"""The number of workers follows SLURM's and the cgroups' limits."""

import os

import loky
import pytest
from support.helpers import write

from shardstore.workers import limits

GIB = 1 << 30
VERSION_1 = "5:memory:/slurm/job/step\n4:cpu,cpuacct:/slurm/job/step\n"


@pytest.mark.parametrize(
    ("own", "files", "variables", "workers"),
    [
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, {}, 128),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, {}, 3),
        ("0::/a/b\n", {"a/b/memory.max": 64 * GIB, "a/memory.max": 3 * GIB}, {}, 5),
        ("0::/a\n", {"a/memory.max": 1000}, {}, 1),
        (VERSION_1, {"cpu,cpuacct/slurm/cpu.cfs_quota_us": 400, "cpu,cpuacct/slurm/cpu.cfs_period_us": 100}, {}, 4),
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100}, {}, 128),
        (VERSION_1, {"memory/slurm/job/memory.limit_in_bytes": 6 * GIB}, {}, 10),
        ("", {}, {"SLURM_CPUS_PER_TASK": 8, "SLURM_CPUS_ON_NODE": 64}, 8),
        ("", {}, {"SLURM_CPUS_ON_NODE": 64, "SLURM_MEM_PER_NODE": 0}, 64),
        ("", {}, {"SLURM_MEM_PER_NODE": 4000}, 6),
        ("", {}, {"SLURM_CPUS_PER_TASK": 8, "SLURM_MEM_PER_CPU": 300}, 4),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, own, files, variables, workers):
    monkeypatch.setattr(loky, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 512, "SC_PAGE_SIZE": GIB}.get)
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUPS", write(tmp_path / "own", own))
    for name, value in files.items():
        write(tmp_path / name, f"{value}\n")
    assert limits.default_workers() == workers
