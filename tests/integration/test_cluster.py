"""Job arrays and Dask write the local build's bytes."""

import json
import os
import signal
import subprocess
import time

import pytest
import zstandard
from support.helpers import COMMAND, build, contents, jsonl, real_texts, write

import shardstore as ss

pytestmark = pytest.mark.slow

TEXTS = [f"{i} {text}" for i, text in enumerate(real_texts(3000) * 6)]
LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
FLAGS = ["-t", "bytes", "--shard-size", "250KB", "--val", "0.05"]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("case")
    write(folder / "in/a.jsonl", TEXTS)
    write(folder / "in/b.jsonl.zst", zstandard.compress(jsonl(TEXTS[::-2])))
    build(folder / "in", folder / "local", shard_size="250KB", val=0.05)
    return folder / "in", contents(folder / "local")


def test_plan_run_and_commit(tmp_path, cli, case):
    source, local = case
    assert "Planned" in cli("plan", source, "-o", tmp_path, *FLAGS).out
    ranks = [subprocess.Popen([*COMMAND, "run", tmp_path, "--rank", rank, "--world-size", "3"]) for rank in "002"]
    assert [process.wait() for process in ranks] == [0, 0, 0]
    assert "tasks are missing: 1, 4, 7" in cli("commit", tmp_path, status=1).err
    assert "below --world-size" in cli("run", tmp_path, "--rank", 3, "--world-size", 3, status=1).err
    cli("run", tmp_path, "--rank", 1, "--world-size", 3)
    cli("commit", tmp_path)
    assert contents(tmp_path) == local
    cli("run", tmp_path, "--rank", 1, "--world-size", 3)  # a straggler
    assert "nothing was done" in cli("commit", tmp_path).out
    assert contents(tmp_path) == local


def test_near_duplicates_on_dask_and_on_processes(case, cli):
    from distributed import LocalCluster
    from loky import ProcessPoolExecutor

    store = ss.open(case[0].parent / "local")
    expected = store.near_duplicates().tolist()
    with ProcessPoolExecutor(2) as executor:
        assert store.near_duplicates(executor=executor).tolist() == expected != []
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **LOOPBACK) as cluster:
        printed = cli("near-duplicates", store.path, "--scheduler", cluster.scheduler_address, "--json").out
    assert json.loads(printed)["copies"] == expected


def test_dask_with_a_worker_killed_midway(tmp_path, case):
    from distributed import Client, LocalCluster

    source, local = case
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        process = subprocess.Popen(
            [*COMMAND, "build", source, "-o", tmp_path, *FLAGS, "--scheduler", cluster.scheduler_address]
        )
        while len(list(tmp_path.glob(".shardstore-build/receipts/*-*.json"))) < 2:
            assert process.poll() is None
            time.sleep(0.001)
        os.kill(victim, signal.SIGKILL)
        assert not (tmp_path / "index.json").exists()
        assert process.wait(120) == 0
    assert contents(tmp_path) == local
