"""Stores, loader states and pickles that release 2 wrote. They are frozen: never make them again."""

import itertools
import json
import pickle

import pytest
from helpers import DATA

import shardstore as ss
from shardstore import nanochat

FROZEN = DATA / "release-2"
STORES = ["text", "zstd", "preferences", "from-a-bucket"]


def opened(name):
    """The path leads to whichever folder the test is in, so that the frozen pickles can name it."""
    return ss.open(f"/proc/self/cwd/{name}")


def mixture(weights, seq_len=8, **options):
    return ss.Mixture({name: ss.Chunks(opened(name), seq_len, **options) for name in ("text", "zstd")}, weights)


LOADERS = {
    "lanes": lambda: (ss.Chunks(opened("zstd"), 8), "lanes"),
    "mixture in lanes": lambda: (mixture([3, 1]), "lanes"),
    "mixture with stages": lambda: (mixture({0: [3, 1], 4: [1, 1], 9: [0, 1]}), True),
    "window": lambda: (ss.Chunks(opened("text"), 16, window=32), True),
    "mixture with windows": lambda: (mixture([1, 1], 16, window=32), True),
    "preferences": lambda: (ss.Preferences(opened("preferences"), 24), True),
    "selection": lambda: (ss.Packed(opened("text").select("score >= 2").mute([0, 1]), 32), True),
}


@pytest.fixture
def expected(monkeypatch):
    monkeypatch.chdir(FROZEN)
    return json.loads((FROZEN / "expected.json").read_text())


def loader_of(name):
    view, shuffle = LOADERS[name]()
    return ss.Loader(view, 2, shuffle=shuffle, epochs=None, numpy=True)


def next_batches(loader):
    return [{field: rows.tolist() for field, rows in batch.items()} for batch in itertools.islice(loader, 3)]


def described(store):
    return {
        "fingerprint": store.fingerprint,
        "texts": [store.tokenizer.decode(ids) for ids in store.documents],
        "origins": [store.origin(i) for i in range(store.num_documents)],
        "columns": store.columns and store.columns.to_table().to_pydict(),
    }


def best_fit(state=None):
    make = nanochat.tokenizing_distributed_data_loader_with_state_bos_bestfit
    return make("text", 2, 16, "train", device="cpu", resume_state_dict=state)


@pytest.mark.parametrize("name", STORES)
def test_a_store_opens_whole(expected, name):
    assert ss.verify(name) == []
    assert described(opened(name)) == expected["stores"][name]


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_and_a_pickle_resume(expected, name):
    loader, frozen = loader_of(name), expected["loaders"][name]
    loader.load_state_dict(frozen["state"])
    assert next_batches(loader) == frozen["next"]
    assert next_batches(pickle.loads((FROZEN / f"pickles/{name}.pickle").read_bytes())) == frozen["next"]


def test_a_state_of_the_best_fit_loader_resumes(expected):
    inputs, _, _ = next(best_fit(expected["best fit"]["state"]))
    assert inputs.tolist() == expected["best fit"]["next"]
