"""Stores, loader states and pickles that release 2 wrote. They are frozen: never make them again."""

import itertools
import json
import pickle

import pytest
from support.helpers import DATA
from xxhash import xxh3_64_hexdigest

import shardstore as ss
from shardstore import nanochat

FROZEN = DATA / "release-2"
STORES = ["text", "zstd", "preferences", "from-a-bucket"]
MORE = json.loads((FROZEN / "expected-more.json").read_text())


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


@pytest.mark.parametrize("name", MORE["stores"])
def test_a_store_with_every_feature_opens_whole(expected, name):
    """`every-feature` has masks, two splits, a shuffle, an append, raw and zstd shards, origins in an archive and in
    Parquet, and kept and added columns. `converted-lines` has what can't go with those: lines, and a conversion.
    """
    assert ss.verify(name) == []
    for split, frozen in MORE["stores"][name].items():
        store = ss.open(name, split)
        labels = ss.Padded(store, 96, fields=["labels"]).take(range(store.num_documents))["labels"]
        assert described(store) | {"labels": labels.tolist()} == frozen


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_a_staged_mixture_resumes(expected):
    import torch.distributed.checkpoint

    loader = loader_of("mixture with stages")
    torch.distributed.checkpoint.load({"loader": loader}, checkpoint_id="checkpoint")
    assert loader.state_dict() == MORE["checkpoint"]["state"]
    assert next_batches(loader) == MORE["checkpoint"]["next"]


@pytest.mark.parametrize("name", MORE["loaders"])
def test_a_pickled_loader_gives_the_same_next_two_loops(expected, name):
    loader, frozen = pickle.loads((FROZEN / f"pickles/{name}.pickle").read_bytes()), MORE["loaders"][name]
    assert loader.state_dict() == frozen["state"]
    loops = [[batch["input_ids"].tolist() for batch in loader] for _ in range(2)]
    assert list(map(len, loops)) == frozen["steps"]
    assert xxh3_64_hexdigest(json.dumps(loops).encode()) == frozen["hash"]


def test_the_pickled_rows_of_an_sft_dataset_load(expected):
    read_rows = pickle.loads((FROZEN / "pickles/sft rows.pickle").read_bytes())
    assert read_rows({"input_ids": [0]}) == MORE["sft rows"]
