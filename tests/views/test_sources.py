"""A mixture says where each row came from, can be weighed by its scored tokens, and gives every rank its share."""

import json
from itertools import islice

import numpy as np
import pytest
from support.helpers import build, real_texts, write

import shardstore as ss


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    build(write(folder / "web.jsonl", real_texts(200, 60)), folder / "web", val=0.2)
    pairs = [{"q": "q" * (n % 30 + 1), "a": f"{n}", "n": n} for n in range(300)]
    build(
        write(folder / "chat.jsonl", pairs), folder / "chat", prompt_field="q", completion_field="a", val=0.2, keep="n"
    )
    return folder


def mixture_file(folder, top="", chat=""):
    text = f'seq_len = 40\n{top}\n[sources.web]\npath = "web"\nweight = 3\n'
    return write(folder / "mix.toml", text + f'[sources.chat]\npath = "chat"\nview = "padded"\nweight = 1\n{chat}')


@pytest.mark.parametrize("chat", ["", "mute = [0]"])
def test_source_ids_name_each_rows_source(folder, chat):
    mixture = ss.load_mixture(mixture_file(folder, chat=chat), source_ids=True)
    loader = ss.Loader(mixture, 7, tail="pad", numpy=True)
    for step, batch in enumerate(loader):
        inspected, documents = loader.inspect(step)
        expected = [list(mixture.sources).index(row[0]["source"]) if row else -1 for row in documents]
        assert batch["source_ids"].tolist() == inspected["source_ids"].tolist() == expected
    assert mixture.take([0, 1, 2, 3])["source_ids"].sum() == 1
    assert loader.state_dict()["of"] == ss.Loader(ss.load_mixture(folder / "mix.toml"), 7).state_dict()["of"]


@pytest.mark.parametrize("numpy", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_bits_per_byte_by_source_are_those_of_each_source_alone(folder, numpy):
    mixture = ss.load_mixture(mixture_file(folder), split="val", source_ids=True)
    table = ss.open(folder / "web").token_bytes
    meter = ss.BitsPerByte(table, mixture.sources)
    for batch in ss.Loader(mixture, 7, tail="pad", numpy=numpy):
        meter.update(batch["input_ids"].reshape(-1) % 5 / 2, batch["targets"], batch["source_ids"])
    expected = {}
    for name, view in mixture.sources.items():
        assert view.store.split == "val"
        rows, alone = view.take(range(len(view))), ss.BitsPerByte(table)
        alone.update(rows["input_ids"] % 5 / 2, rows["targets"])
        expected[name] = alone.compute()
    assert meter.compute_by_source() == pytest.approx(expected)
    with pytest.raises(ss.OptionError, match="source_ids"):
        meter.update(np.ones(3), np.ones(3))


def test_weights_can_be_shares_of_the_scored_tokens(folder, cli):
    path = mixture_file(folder, 'weigh_by = "scored_tokens"')
    batch = next(iter(ss.Loader(ss.load_mixture(path, source_ids=True), 400, numpy=True)))
    scored = np.bincount(batch["source_ids"], (batch["targets"] >= 0).sum(1))
    assert scored[1] / scored.sum() == pytest.approx(0.25, abs=0.01)
    _, chat = json.loads(cli("mix", path, "--tokens", "1M", "--json").out)
    assert chat["scored_share"] == pytest.approx(0.25, abs=0.001)
    assert chat["share"] > 0.7


def test_a_file_can_mute_documents(folder):
    def silent(chat, **options):
        view = ss.load_mixture(mixture_file(folder, chat=chat), **options).sources["chat"]
        return np.flatnonzero((view.take(range(len(view)))["targets"] < 0).all(1)).tolist()

    assert silent("mute = [1, 4]") == [1, 4]
    assert silent("mute = [1, 4]", split="val") == silent("mute = []") == []
    assert len(silent('mute = "n < 50"')) + len(silent('mute = "n < 50"', split="val")) == 50


@pytest.mark.parametrize("shuffle", [True, "lanes"])
def test_ranks_that_lock_onto_sources_are_named(folder, shuffle):
    mixture = ss.load_mixture(mixture_file(folder))
    with pytest.warns(ss.ShardstoreWarning, match="rotate_ranks=True"):
        next(iter(ss.Loader(mixture, 1, rank=3, world_size=8, shuffle=shuffle, numpy=True)))
    next(iter(ss.Loader(mixture, 4, rank=3, world_size=8, shuffle=shuffle, numpy=True)))


def test_rotating_gives_every_rank_its_share_of_the_same_global_batches(folder):
    mixture = ss.load_mixture(mixture_file(folder), source_ids=True)
    options = {"epochs": None, "numpy": True, "rotate_ranks": True}
    loaders = [ss.Loader(mixture, 1, rank=rank, world_size=8, **options) for rank in range(8)]
    by_rank = [list(islice(loader, 800)) for loader in loaders]
    for batches in by_rank:
        assert np.mean([batch["source_ids"] for batch in batches]) == pytest.approx(0.25, abs=0.05)
    for whole, *parts in zip(ss.Loader(mixture, 8, epochs=None, numpy=True), *by_rank):
        assert sorted(whole["input_ids"].tolist()) == sorted(part["input_ids"][0].tolist() for part in parts)
    assert (loaders[5].inspect(123)[0]["input_ids"] == by_rank[5][123]["input_ids"]).all()
