"""`when` must agree with `inspect` on every rank, at every step."""

import contextlib
import copy
import json
from collections import defaultdict
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import build, sparse_store, store_of, write

import shardstore as ss
from shardstore import lanes, order
from shardstore.views import packed, packing

pytestmark = pytest.mark.filterwarnings("ignore:These weights repeat", "ignore:A global batch of", "ignore:Cutting the")

VIEWS = {
    "chunks": lambda store: ss.Chunks(store, 16),
    "overlapping": lambda store: ss.Chunks(store, 16, 11, "pad"),
    "windows": lambda store: ss.Chunks(store, 16, window=48),
    "packed": lambda store: ss.Packed(store, 16),
    "with BOS": lambda store: ss.Packed(store, 16, "drop", start_with_bos=True),
    "padded": lambda store: ss.Padded(store, 16),
    "selected": lambda store: ss.Packed(store.select(np.arange(store.num_documents)[::-2]), 16),
}
KINDS = st.sampled_from(list(VIEWS))
SHUFFLES = st.sampled_from([True, False, "blocks", "lanes"])
TAILS = st.sampled_from(["drop", "pad"])
few = settings(max_examples=25)


def texts(numbers):
    return [f"{n:03}" + "x" * (n * n % 41) for n in numbers]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("small"), texts(range(24)), shard_size=300)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(lanes, "BLOCK_TOKENS", 3 * 16)
    monkeypatch.setattr(order, "BLOCK_ROWS", 3)
    monkeypatch.setattr(order, "WINDOW_ROWS", 9)
    for module in (packed, packing):
        monkeypatch.setattr(module, "PACKING_DOCUMENTS", 7)


def loaded(view, batch_size, state=None, **options):
    loader = ss.Loader(view, batch_size, **{"epochs": None, "numpy": True, "background": False} | options)
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def state_after(loader, steps):
    assert len(list(islice(loader, steps))) == steps
    return loader.state_dict()


def check(loader, steps, **until):
    """Compare with what `inspect` shows in these steps."""
    expected, other = defaultdict(list), copy.copy(loader)
    for step in steps:
        for rank in range(loader.world_size):
            other.rank = rank
            for row, documents in enumerate(other.inspect(step)[1]):
                for document in documents:
                    expected[document["source"], document["document"]].append((step, rank, row))
    assert expected
    for source, view in getattr(loader.view, "sources", {None: loader.view}).items():
        for document in range(view.backing_stores()[0].num_documents):
            places = loader.when(document, source=source, **until)
            assert [place["step"] for place in places] == sorted(place["step"] for place in places)
            assert (
                sorted((place["step"], place["rank"], place["row"]) for place in places) == expected[source, document]
            )


@few
@given(KINDS, SHUFFLES, TAILS, st.integers(2, 3), st.integers(0, 12), st.booleans())
def test_one_view_with_a_change_of_batch_size(small, kind, shuffle, tail, batch_size, steps, rotates):
    options = {"shuffle": shuffle, "tail": tail, "seed": 3, "rotate_ranks": rotates}
    state = state_after(loaded(VIEWS[kind](small), batch_size + 2, **options), steps)
    loader = loaded(VIEWS[kind](small), batch_size, state, rank=0, world_size=2, **options)
    check(loader, range(25), until=25)


@few
@given(KINDS, st.sampled_from([True, "lanes"]), TAILS, st.integers(0, 12), st.sampled_from([0, 0.37, 1, 5]))
def test_a_mixture_with_stages_and_new_weights(small, kind, shuffle, tail, steps, weight):
    sources = {"a": VIEWS[kind](small), "b": ss.Packed(small.select([3, 4]), 16), "c": ss.Chunks(small, 16)}
    options = {"shuffle": shuffle, "tail": tail, "rank": 0, "world_size": 2}
    before = ss.Mixture(sources, {0: [2, 1, 1], 13: [1, 0, 3]}, seed=5, rows=31)
    after = ss.Mixture(sources, {0: [weight, 1, 0.7], 90: [3, 0.1, 1]}, seed=5, rows=31)
    check(loaded(after, 3, state_after(loaded(before, 2, **options), steps), **options), range(30), until=30)


@few
@given(
    st.sampled_from(["chunks", "packed", "padded"]),
    st.lists(st.sampled_from(["now", "next_epoch"]), min_size=1, max_size=2),
    st.integers(0, 9),
    st.integers(0, 2),
)
def test_after_appends_and_a_move_into_a_mixture(small, fresh, kind, appends, steps, first_mixed):
    path, numbers = fresh(), count()

    def grown(number):
        with ss.Writer(path, "bytes", append=True) as writer:
            writer.add_texts(texts(islice(numbers, 4 if number else 12)))
        view = VIEWS[kind](ss.open(path))
        return ss.Mixture({"a": view, "b": ss.Chunks(small, 16)}, [3, 1]) if number >= first_mixed else view

    loader = loaded(grown(0), 2)
    for number, appended in enumerate(appends, 1):
        loader = loaded(grown(number), 2, state_after(loader, steps), appended=appended)
    first_known = loader._history[0][0].step
    with pytest.warns(ss.ShardstoreWarning, match="leaves them out") if first_known else contextlib.nullcontext():
        check(loader, range(first_known, 45), until=45)


def test_after_a_change_of_seq_len(small):
    state = state_after(loaded(ss.Chunks(small, 8, window=64), 1), 7)
    with pytest.warns(ss.ShardstoreWarning, match="The steps before 7 had another seq_len"):
        loader = loaded(ss.Chunks(small, 64, window=64), 1, state)
        check(loader, range(7, 25), until=25)
        assert loader.when(-9, until=25) == loader.when(15, until=25) != []


def test_it_looks_to_the_end_of_the_run(small):
    loader = loaded(ss.Packed(small, 16), 5, epochs=3)
    check(loader, range(len(loader)))
    state_after(loader, 9)
    check(loader, range(len(loader)))
    list(loader)
    check(loader, range(len(loader)))
    next(iter(loader))
    check(loader, range(2 * len(loader)))


@pytest.mark.parametrize("tail", ["drop", "pad"])
def test_optimizer_steps(small, tail):
    loader = loaded(ss.Packed(small, 16), 2, epochs=2, tail=tail)
    steps = loader.steps({0: 4, 200: 10})
    foretold = {document: loader.when(document) for document in range(24)}
    taken = list(steps)
    check(loader, range(loader.step))
    numbers = [step.number for step in taken for _ in step.batches]
    for document, places in foretold.items():
        assert places == loader.when(document)
        assert [place["optimizer_step"] for place in places] == [numbers[place["step"]] for place in places]


def test_pairs_and_preferences(tmp_path):
    rows = [{"prompt": "p" * (n * 5 % 23 + 1), "chosen": f"c{n}" * (n % 9 + 1), "rejected": "r"} for n in range(20)]
    path = write(tmp_path / "in.jsonl", rows)
    build(path, tmp_path / "sft", prompt_field="prompt", completion_field="chosen")
    build(path, tmp_path / "dpo", prompt_field="prompt", chosen_field="chosen", rejected_field="rejected")
    for view in (ss.Packed(ss.open(tmp_path / "sft"), 12), ss.Preferences(ss.open(tmp_path / "dpo"), 24, "drop")):
        loader = loaded(view, 3, epochs=2)
        check(loader, range(len(loader)))


@pytest.mark.parametrize("shuffle", [True, "blocks", "lanes"])
@pytest.mark.filterwarnings("ignore:Can't check that")
def test_a_billion_rows(tmp_path, shuffle, monkeypatch):
    monkeypatch.undo()
    view = ss.Chunks(ss.open(sparse_store(tmp_path, 1000, 1 << 30, first_document=1500)), 1024)
    mixture = ss.Mixture({"a": view, "b": view}, [0.731, 0.269])
    for rows, source in [(view, None), (mixture, "a")]:
        loader = loaded(
            rows, 4, shuffle=shuffle if rows is view or shuffle == "lanes" else True, epochs=1, rank=0, world_size=64
        )
        places = loader.when(1000, source=source)
        assert len(view) > 10**9 and len(places) >= 2
        for place in places:
            loader.rank = place["rank"]
            assert 1000 in [found["document"] for found in loader.inspect(place["step"])[1][place["row"]]]


def test_refusals(small):
    view = ss.Packed(small, 16)
    mixed = loaded(ss.Mixture({"a": view, "b": view}, [1, 1]), 2, epochs=1)
    for call, message in [
        (lambda: loaded(view, 2).when(0), "never ends"),
        (lambda: loaded(view, 2).when(0, until=10**12), "at most 100,000 passes"),
        (lambda: loaded(view, 2).when(0, source="a", until=5), "reads no Mixture"),
        (lambda: loaded(view, 2).when([0, 1], until=5), "by its number"),
        (lambda: loaded(view, 2).when(24, until=5), "no document 24"),
        (lambda: mixed.when(0), "source= one of a, b"),
    ]:
        with pytest.raises(ss.ShardstoreError, match=message):
            call()
