"""Stores, loader states, pickles and a checkpoint that release 3 wrote. They are frozen: never make them again.

Release 2 must read each of them as this one does, or refuse it with an error of its own.
"""

import itertools
import json
import pickle
import shutil
import subprocess

import pytest
from support.helpers import DATA, ROOT, build, run_python

import shardstore as ss

FROZEN = DATA / "release-3"
STORES = ["every-feature", "grown", "cleaned", "from-a-table", "from-a-store", "preferences", "lines"]
RELEASE_2 = "a9054dd"


class Doubled(ss.Transform):
    def transform(self, batch, indices, epochs):
        return {field: 2 * values for field, values in batch.items()}


def opened(name, split="train"):
    """The path leads to whichever folder the test is in, so that the frozen pickles can name it."""
    return ss.open(f"/proc/self/cwd/{name}", split)


def mixture(first="grown", **options):
    sources = {"a": ss.Packed(opened(first), 16), "b": ss.Chunks(opened("cleaned"), 16)}
    return ss.Mixture(sources, {0: [3, 1], 20: [1, 1]}, **options)


# Each has a view, and the Loader's options. The states of the first four are from before and after an append.
LOADERS = {
    "appended now": lambda: (ss.Packed(opened("grown"), 16), {"appended": "now"}),
    "appended for the next epoch": lambda: (ss.Chunks(opened("grown"), 16), {"appended": "next_epoch"}),
    "appended in a mixture": lambda: (mixture(), {"appended": "now"}),
    "moved into a mixture": lambda: (mixture(), {"appended": "now"}),
    "optimizer steps": lambda: (ss.Chunks(opened("cleaned"), 16), {}),
    "rotating ranks": lambda: (mixture("cleaned", source_ids=True), {"rotate_ranks": True, "rank": 1, "world_size": 2}),
    "scored tokens": lambda: (mixture("cleaned", weigh_by="scored_tokens"), {}),
    "with BOS": lambda: (ss.Packed(opened("cleaned"), 16, start_with_bos=True), {}),
    "infill": lambda: (ss.Infill(ss.Chunks(opened("from-a-store"), 32), 1.0), {}),
    "transform": lambda: (Doubled(ss.Chunks(opened("cleaned"), 16)), {}),
}


@pytest.fixture
def expected(monkeypatch):
    monkeypatch.chdir(FROZEN)
    return json.loads((FROZEN / "expected.json").read_text())


def loader_of(name):
    view, options = LOADERS[name]()
    return ss.Loader(view, 2, epochs=None, numpy=True, **options)


def next_batches(loader):
    return [{field: rows.tolist() for field, rows in batch.items()} for batch in itertools.islice(loader, 3)]


def described(store):
    """This runs under release 2 too."""
    view = ss.Preferences(store, 64) if "preferences" in str(store.path) else ss.Padded(store, 64, fields=["labels"])
    return {
        "fingerprint": store.fingerprint,
        "texts": [store.tokenizer.decode(ids) for ids in store.documents],
        "origins": [store.origin(i) for i in range(store.num_documents)],
        "columns": store.columns and store.columns.to_table().to_pydict(),
        "rows": {field: rows.tolist() for field, rows in view.take([0, -1]).items()},
    }


@pytest.mark.parametrize("name", STORES)
def test_a_store_opens_whole(expected, name):
    assert ss.verify(name) == []
    assert {split: described(opened(name, split)) for split in expected["stores"][name]} == expected["stores"][name]


@pytest.mark.filterwarnings("ignore:The steps before")
@pytest.mark.parametrize("name", LOADERS)
def test_a_state_and_a_pickle_resume(expected, name):
    loader, frozen = loader_of(name), expected["loaders"][name]
    loader.load_state_dict(frozen["state"])
    assert loader.when(2, source="a" if hasattr(loader.view, "sources") else None, until=40) == frozen["when"]
    assert next_batches(loader) == frozen["next"]
    if name != "transform":  # Its pickle would name this file.
        assert next_batches(pickle.loads((FROZEN / f"pickles/{name}.pickle").read_bytes())) == frozen["next"]


def test_optimizer_steps_go_on_with_their_numbers(expected):
    loader = loader_of("optimizer steps")
    loader.load_state_dict(expected["loaders"]["optimizer steps"]["state"])
    assert next(loader.steps({0: 2, 64: 6})).number == 3


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_resumes(expected):
    import torch.distributed.checkpoint

    whole, bare = loader_of("appended in a mixture"), loader_of("appended now")
    parts = {"whole": whole.checkpointable(), "bare": bare}
    torch.distributed.checkpoint.load(parts, checkpoint_id="checkpoint")
    assert next_batches(whole) == expected["loaders"]["appended in a mixture"]["next"]
    assert next_batches(bare) == expected["loaders"]["appended now"]["next"]


@pytest.mark.filterwarnings("ignore:.*record the size of its text")
def test_repeating_a_build_does_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FROZEN, tmp_path / "frozen"))
    assert build(opened("cleaned"), "from-a-store", "/proc/self/cwd/code.json").repeated


@pytest.fixture(scope="module")
def release_2(tmp_path_factory):
    """A function that runs code under release 2, from the history. That has no C extension here, and needs none."""
    folder = tmp_path_factory.mktemp("release-2")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE_2, "shardstore"], capture_output=True)
    if archive.returncode:
        pytest.skip("This copy of the project has no git history.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def run(code, cwd):
        start = f"""
import json, sys
sys.path[:0] = [{str(folder)!r}, {str(ROOT / "tests")!r}, {str(ROOT / "tests/compatibility")!r}]
import shardstore as ss
assert ss.__version__ == "0.2.0"
ss.Transform = ss.View  # which this file names
from test_release_3 import *
"""
        return json.loads(run_python(start + code, cwd=cwd))

    return run


@pytest.mark.slow
def test_release_2_reads_the_stores_and_this_one_reads_its_append(expected, release_2, tmp_path):
    copy = shutil.copytree(FROZEN, tmp_path / "frozen")
    splits = {name: list(frozen) for name, frozen in expected["stores"].items()}
    code = f"""
assert not any(map(ss.verify, STORES))
splits = {splits}
print(json.dumps({{name: {{split: described(opened(name, split)) for split in splits[name]}} for name in splits}}))
ss.build(iter(["appended by release 2"]), "grown", "bytes", append=True)
"""
    assert release_2(code, copy) == expected["stores"]
    assert ss.verify(copy / "grown") == []
    assert described(ss.open(copy / "grown"))["texts"][:-1] == expected["stores"]["grown"]["train"]["texts"]


@pytest.mark.slow
def test_release_2_resumes_a_state_exactly_or_refuses_it(expected, release_2):
    code = """
views = dict.fromkeys(["optimizer steps", "with BOS", "transform"], "cleaned")
views |= dict.fromkeys(["appended for the next epoch"], "grown")
loaders = {name: ss.Chunks(opened(store), 16) for name, store in views.items()}
loaders |= {"appended now": ss.Packed(opened("grown"), 16), "with BOS": ss.Packed(opened("cleaned"), 16)}
loaders |= dict.fromkeys(["appended in a mixture", "moved into a mixture"], mixture())
results = {}
for name, view in loaders.items():
    loader = ss.Loader(view, 2, epochs=None, numpy=True)
    try:
        loader.load_state_dict(json.load(open("expected.json"))["loaders"][name]["state"])
        results[name] = next_batches(loader)
    except ss.StateError:
        results[name] = "refused"
print(json.dumps(results))
"""
    results = release_2(code, FROZEN)
    assert results.pop("optimizer steps") == expected["loaders"]["optimizer steps"]["next"]
    assert list(results.values()) == ["refused"] * 6
