"""Inside real trainers, on two CPU processes: each row once, and a killed run resumes to the same batches."""

import json

import pytest
import torch
from support.forked import run_ranks, run_together
from support.helpers import ROOT, free_port
from torch.utils.data import DataLoader

import shardstore as ss

pytestmark = pytest.mark.slow

SCRIPTS = ROOT / "tests/integration/trainers"


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Row i of Chunks(counting, 1) is the id i + 3, and there are 48."""
    with ss.Writer(tmp_path_factory.mktemp("counting"), "bytes", bos=False, eos=False) as writer:
        writer.add_tokens(range(3, 52))
    return ss.open(writer.summary.path)


def logged(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_lightning(counting, tmp_path):
    for last_step in (4, 12, -1):  # killed within an epoch, and then at the end of one
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        [result] = run_together(SCRIPTS / "killed_under_lightning.py", [counting.path, tmp_path, last_step], [address])
        assert (result.status == 0) == (last_step < 0), result.err
    for rank in range(2):
        unbroken = ss.Loader(ss.Chunks(counting, 1), 4, epochs=3, rank=rank, world_size=2)
        assert logged(tmp_path / f"rank{rank}") == [batch["input_ids"][:, 0].tolist() for batch in unbroken]


def test_trainer(counting, tmp_path):
    run_ranks(2, SCRIPTS / "trainer_with_workers.py", counting.path, tmp_path)
    unbroken = [logged(tmp_path / f"unbroken{rank}") for rank in range(2)]
    assert sorted(token for steps in unbroken for step in steps for token in step) == list(range(3, 51))
    assert [logged(tmp_path / f"resumed{rank}") for rank in range(2)] == [steps[3:] for steps in unbroken]


def test_distributed_checkpoints(counting, tmp_path):
    assert run_ranks(2, SCRIPTS / "bare_checkpoints.py", counting.path, tmp_path).count("same batches") == 2


@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_set_epoch_reaches_persistent_workers(counting, start):
    view = ss.Mixture({"a": ss.Chunks(counting, 1)}, [1], rows=8)
    batches = DataLoader(view, 8, num_workers=1, persistent_workers=True, multiprocessing_context=start)
    for epoch in range(3):
        if epoch:
            view.set_epoch(epoch)
        assert [batch["targets"].tolist() for batch in batches] == [view.take(range(8), epoch)["targets"].tolist()]


def test_torchs_default_device_changes_nothing(counting):
    def read(device):
        torch.manual_seed(0)
        batch = next(iter(ss.Loader(ss.Chunks(counting, 4), 2, device=device)))
        return [*counting.get_batch(2, 4, device=device), *batch.values()]

    expected = read(None)
    with torch.device("meta"):  # It stands in for a GPU.
        assert all(map(torch.equal, read(None), expected))
        assert {tensor.device.type for tensor in read("meta")} == {"meta"}
