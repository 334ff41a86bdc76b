"""Quotas, passes and stages."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import GPT2, store_of

import shardstore as ss
from shardstore.views.quota import Quota

SIZES = {"a": 40, "b": 7, "c": 19}


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """Each row reads as its source's letter and its own number."""
    texts = {name: [f"{name}{i:02}" for i in range(size)] for name, size in SIZES.items()}
    return {name: ss.Padded(store_of(tmp_path_factory.mktemp(name), texts[name], bos=False), 3) for name in SIZES}


def rows(batches, steps=None):
    ids = np.concatenate([batch["input_ids"] for batch in itertools.islice(batches, steps)])
    return [bytes((row - 3).tolist()).decode() for row in ids]


def only(name, drawn):
    return [row for row in drawn if row[0] == name]


@settings(max_examples=150)
@given(st.just([0.001, 0.999]) | st.lists(st.floats(0.001, 1), min_size=1, max_size=12), st.sampled_from([0, 10**12]))
def test_quotas_hold_over_any_thousand_rows(weights, start):
    quota = Quota(dict(zip("abcdefghijkl", weights)))
    (sources, all_drawn), before = quota.deal(start + np.arange(3000), list("abcdefghijkl")), quota.counts(start)
    for number, (name, weight) in enumerate(zip("abcdefghijkl", weights)):
        where = np.flatnonzero(sources == number)
        drawn = all_drawn[where]
        totals = np.concatenate([[0], np.isin(np.arange(3000), where).cumsum()])
        assert np.abs(totals[1000:] - totals[:-1000] - 1000 * weight / sum(weights)).max() <= 2
        assert drawn.tolist() == list(range(before[name], before[name] + len(where)))


def test_each_source_runs_through_its_own_epochs_across_the_mixtures(views):
    mixture = ss.Mixture(views, {"a": 2, "b": 5, "c": 3})
    loader = ss.Loader(mixture, 20, epochs=None, numpy=True)  # 20 doesn't divide an epoch of 66
    drawn = rows(loader, 30)
    assert drawn == rows(mixture.take(range(66), epoch) for epoch in range(10))[:600]
    for name, size in SIZES.items():
        passes = np.reshape(only(name, drawn)[: 3 * size], (3, size)).tolist()
        assert all(sorted(one) == [f"{name}{i:02}" for i in range(size)] for one in passes)
        assert passes[0] != passes[1]
    assert loader.passes() == mixture.passes(600) == {"a": 120 / 40, "b": 300 / 7, "c": 180 / 19}
    assert [row[0]["source"] for row in loader.inspect(3)[1]] == [row[0] for row in drawn[60:80]]


def test_weights_change_by_stage_or_at_a_checkpoint_and_sources_go_on(views):
    def loader(weights, size=10):
        return ss.Loader(ss.Mixture(views, weights), size, epochs=None, numpy=True)

    staged = rows(loader({0: [1, 1, 0], 50: [1, 0, 4], 100: [0, 1, 0]}), 15)
    counts = [[len(only(name, staged[start : start + 50])) for name in "abc"] for start in (0, 50, 100)]
    assert counts == [[25, 25, 0], [10, 0, 40], [0, 50, 0]]
    steady = rows(loader([1, 1, 1]), 30)
    assert all(only(name, staged) == only(name, steady)[: len(only(name, staged))] for name in "abc")

    drawn, state = [], None
    for weights, size, steps in (([1, 1, 0], 10, 5), ([1, 0, 4], 7, 1), ([1, 0, 4], 43, 1), ([0, 1, 0], 5, 10)):
        running = loader(weights, size)
        if state:
            running.load_state_dict(json.loads(state))
        drawn += rows(running, steps)
        state = json.dumps(running.state_dict())
    assert drawn == staged
    assert rows([running.inspect(2)[0]]) == staged[20:30]


def test_a_source_may_join_at_a_checkpoint_but_not_leave_or_change(views):
    def loader(sources):
        return ss.Loader(ss.Mixture(sources, [1] * len(sources)), 6, epochs=None, numpy=True)

    two = loader({"a": views["a"], "b": views["b"]})
    drawn = rows(two, 3)
    three = loader(views)
    three.load_state_dict(two.state_dict())
    drawn += rows(three, 10)
    steady = rows(loader(views), 30)
    assert all(only(name, drawn) == only(name, steady)[: len(only(name, drawn))] for name in "abc")
    for other in ({"a": views["a"]}, {"a": views["a"], "b": views["c"]}):
        with pytest.raises(ss.ShardstoreError, match="b: data"):
            loader(other).load_state_dict(two.state_dict())


def test_a_seed_in_the_wrong_place_gets_a_warning(views):
    with pytest.warns(ss.ShardstoreWarning, match="seed does nothing"):
        ss.Loader(ss.Mixture(views, [1, 1, 1]), 2, seed=3, numpy=True)


@pytest.mark.hub
def test_unlike_sources_and_bad_weights_are_refused(tmp_path, views):
    for other, message in [
        (ss.Padded(store_of(tmp_path, ["x"], GPT2), 3), "tokenizer"),
        (ss.Padded(views["a"].store, 4), "seq_len"),
    ]:
        with pytest.raises(ss.ShardstoreError, match=f"same {message}: a has .*, z has"):
            ss.Mixture({"a": views["a"], "z": other}, [1, 1])
    for weights in (
        None,
        [1, 1],
        [0, 0, 0],
        [1, -1, 1],
        [1, 1, float("nan")],
        {"a": 1, "b": 1, "z": 1},
        {5: [1, 1, 1]},
    ):
        with pytest.raises(ss.ShardstoreError):
            ss.Mixture(views, weights)


def test_stages_survive_json_and_sources_may_have_numbers_for_names(store):
    sources = {name: ss.Chunks(store, 8) for name in ("0", "12")}
    stages = {0: [1, 0], 100: {"0": 0, "12": 1}, 20: [1, 1]}
    from_json = ss.Mixture(sources, json.loads(json.dumps(stages)))
    assert from_json.saved_stages() == ss.Mixture(sources, stages).saved_stages()
    assert ss.Mixture(sources, {"0": 3, "12": 1}).saved_stages() == [(0, {"0": 3, "12": 1})]
    with pytest.raises(ss.OptionError, match="Two stages"):
        ss.Mixture(sources, {0: [1, 0], "0": [0, 1]})


def test_sources_that_are_framed_differently_warn(store, tmp_path):
    without_bos = store_of(tmp_path, ["some more text"], bos=False)
    with pytest.warns(ss.ShardstoreWarning, match=r"a has the ids \[1\] before.*b has the ids \[\] before"):
        ss.Mixture({"a": ss.Chunks(store, 8), "b": ss.Chunks(without_bos, 8)}, [1, 1])
