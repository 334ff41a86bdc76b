"""One check for every trainer: train on two processes, validate, stop, and resume on one, over a staged mixture."""

import json
from importlib.util import find_spec

import pytest
from support.forked import run_ranks
from support.helpers import ROOT, write

import shardstore as ss

pytestmark = pytest.mark.slow

SCRIPTS = ROOT / "tests/integration/whole_runs"
IDS = {"a": range(3, 52), "b": range(100, 149), "val": range(200, 213)}
ROWS = 64  # in four epochs
MIXTURE = """
seq_len = 1
rows = 16
sources = { a = { path = "a", weight = 3 }, b = { path = "b", weight = 1 } }
stages = [{ from_tokens = 28, weights = { a = 1, b = 3 } }]
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole-runs")
    for name, ids in IDS.items():
        with ss.Writer(folder / name, "bytes", bos=False, eos=False) as writer:
            writer.add_tokens(ids)
    write(folder / "mix.toml", MIXTURE)
    return folder


def logged(folder, kind, world_size):
    """Return the rows of each step or validation, with those of all ranks joined."""
    by_rank = [(folder / f"{kind}-{world_size}-{rank}").read_text().splitlines() for rank in range(world_size)]
    return [[row for line in lines for row in json.loads(line)] for lines in zip(*by_rank, strict=True)]


@pytest.mark.parametrize(
    ("trainer", "variant", "last_step"),  # An epoch has four steps.
    [
        ("checkpoint", "", 6),
        ("lightning", "", 6),
        ("lightning", "reload", 6),
        ("fabric", "", 8),
        ("accelerate", "", 6),
        ("accelerate", "skip", 6),
        ("accelerate", "skip", 8),
        ("trainer", "", 6),
        ("trainer", "trl", 6),
        ("jax", "", 6),
        pytest.param(
            "torchtitan", "", 6, marks=pytest.mark.skipif(not find_spec("torchtitan"), reason="It isn't installed.")
        ),
    ],
)
def test_every_row_comes_once_and_every_validation_has_the_same(data, monkeypatch, trainer, variant, last_step):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")  # By this, Lightning knows that the processes are started.
    folder = data / f"{trainer}-{variant}-{last_step}"
    folder.mkdir()
    run_ranks(2, SCRIPTS / f"with_{trainer}.py", folder, last_step, variant)
    run_ranks(1, SCRIPTS / f"with_{trainer}.py", folder, -1, variant)

    mixture = ss.load_mixture(data / "mix.toml", fields=["input_ids", "labels" if trainer == "trainer" else "targets"])
    planned = [row for epoch in range(4) for row in mixture.take(range(16), epoch)["input_ids"].ravel().tolist()]
    assert len(set(planned)) == ROWS
    before, after = logged(folder, "train", 2), logged(folder, "train", 1)
    assert len(before) == last_step
    assert [row for step in before + after for row in step] == planned

    first, *others = map(sorted, logged(folder, "val", 2) + logged(folder, "val", 1))
    assert len(set(first)) == len(first) == (8 if trainer == "trainer" else 12)
    assert len(others) >= 2
    assert others == [first] * len(others)
