"""A run over windows goes on under another `seq_len`, with no token repeated or skipped."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardstore as ss

WINDOW = 12


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Each id stands once."""
    made = {}
    for name, ids in {"a": range(3, 103), "b": range(110, 171)}.items():
        with ss.Writer(tmp_path_factory.mktemp(name), "bytes", bos=False, eos=False) as writer:
            writer.add_tokens(ids)
        made[name] = ss.open(writer.summary.path)
    return made


def loader_of(stores, is_mixed, seq_len, batch_size=1, **options):
    views = {name: ss.Chunks(store, seq_len, window=WINDOW) for name, store in stores.items()}
    view = ss.Mixture(views, [2, 1]) if is_mixed else views["a"]
    return ss.Loader(view, batch_size, **{"epochs": None, "numpy": True} | options)


def targets_of(loader, steps):
    rows = [batch["targets"].ravel() for batch in itertools.islice(loader, steps)]
    return [token for row in rows for token in row.tolist() if token >= 0]


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 3, 4, 6, 12]), st.integers(0, 20)), min_size=2, max_size=5),
    st.booleans(),
    st.sampled_from([True, False, "blocks"]),
)
def test_each_source_gives_the_same_tokens_in_the_same_order(stores, stretches, is_mixed, shuffle):
    options, state, seen = {} if is_mixed else {"shuffle": shuffle}, None, []
    for seq_len, steps in stretches:
        loader = loader_of(stores, is_mixed, seq_len, **options)
        if state:
            loader.load_state_dict(json.loads(state))
        seen += targets_of(loader, steps)
        state = json.dumps(loader.state_dict())
    unbroken = targets_of(loader_of(stores, is_mixed, WINDOW, **options), 200)
    for is_first in (True, False):
        ours, theirs = ([token for token in tokens if (token < 105) == is_first] for tokens in (seen, unbroken))
        assert ours == theirs[: len(ours)]


def test_the_rest_of_a_started_window_is_a_padded_row(stores):
    short, long = (loader_of(stores, False, seq_len, 2, epochs=1, tail="pad") for seq_len in (2, 12))
    seen = targets_of(short, 1)
    long.load_state_dict(short.state_dict())
    batch, _ = long.inspect(1)
    assert (batch["targets"] >= 0).sum(axis=1).tolist() == [8, 12]
    assert batch["input_ids"][0, 0] == seen[-1]
    assert sorted(seen + targets_of(long, None)) == list(range(4, 100))
    assert sorted(targets_of(long, None)) == list(range(4, 100))  # The next epoch is whole.
    long.seek(1)
    np.testing.assert_equal(next(iter(long)), batch)
    with pytest.raises(ss.ShardstoreError, match="another seq_len"):
        long.inspect(0)


def test_what_cannot_keep_the_windows_is_refused(stores):
    for options in ({"window": 10}, {"window": 12, "stride": 2}, {"window": 12, "tail": "pad"}, {"window": 400}):
        with pytest.raises(ss.OptionError):
            ss.Chunks(stores["a"], 4, **options)
    with pytest.raises(ss.StateError, match="window: saved 12, now 24"):
        ss.Loader(ss.Chunks(stores["a"], 4, window=24), 1).load_state_dict(loader_of(stores, False, 4).state_dict())
