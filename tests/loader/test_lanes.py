"""`shuffle="lanes"`: an exact order, whose traffic is counted here on a store of a trillion tokens."""

import itertools
import json
import weakref
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import sparse_store

import shardstore as ss
from shardstore import lanes
from shardstore.format.sums import CHECKSUM_BLOCK_BYTES
from shardstore.lanes import Lanes
from shardstore.order import hash64
from shardstore.read import stream
from shardstore.read.files import fetched
from shardstore.storage.local import LocalStorage


def test_golden_vectors():
    order = Lanes(width=2, block_rows=3)
    rows = order.permute(np.arange(15), 15, hash64(0, 0))
    # The epoch is turned by 3 rows, so the stripes are 3 to 9, and 10 round to 1. Each has blocks of 3, 3 and 1.
    assert rows[0:14:2].tolist() == [14, 0, 13, 10, 12, 11, 1]
    assert rows[1:14:2].tolist() == [3, 5, 4, 6, 7, 8, 9]
    assert rows[14] == 2  # the row past both stripes

    # A source of 10 rows fills five slots of three steps. Rows 10 and up are those of its second epoch.
    slots, steps = np.divmod(np.arange(15), 3)
    indices, epochs = order.rows_of_source(slots, steps, 10, hash64(7))
    by_slot = (epochs * 10 + indices).reshape(5, 3)
    assert by_slot.tolist() == [[5, 4, 3], [8, 7, 6], [11, 9, 10], [1, 0, 2], [17, 15, 16]]

    assert Lanes.of(32, seq_len=1024) == Lanes(width=32, block_rows=360)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 2000), st.integers(0, 2**64))
def test_each_row_comes_once_an_epoch(width, block_rows, size, seed):
    order = Lanes(width, block_rows)
    assert sorted(order.permute(np.arange(size), size, hash64(seed)).tolist()) == list(range(size))
    slots = -(-3 * size // block_rows)
    drawn, steps = np.divmod(np.arange(slots * block_rows), block_rows)
    indices, epochs = order.rows_of_source(drawn, steps, size, hash64(seed))
    assert sorted((epochs * size + indices).tolist()) == list(range(slots * block_rows))


def rows_of(loader, steps):
    return [row.tobytes() for batch in itertools.islice(loader, steps) for row in batch["input_ids"]]


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_resume_is_exact_under_any_batch_and_warns_if_that_does_not_fit(store, monkeypatch, is_mixed):
    monkeypatch.setattr(lanes, "BLOCK_TOKENS", 5 * 8)
    view = ss.Mixture({"a": ss.Chunks(store, 8), "b": ss.Packed(store, 8)}, [3, 1]) if is_mixed else ss.Chunks(store, 8)

    def loader(batch_size, state=None, **options):
        made = ss.Loader(view, batch_size, shuffle="lanes", numpy=True, **options)
        if state:
            made.load_state_dict(json.loads(json.dumps(state)))
        return made

    unbroken, first = rows_of(loader(12), 40), loader(4, rank=1, world_size=3)
    rows_of(first, 7)
    assert rows_of(loader(6, first.state_dict()), 20) == unbroken[84:204]
    with pytest.warns(ss.ShardstoreWarning, match="fetches more than it uses"):
        assert rows_of(loader(7, first.state_dict()), 20) == unbroken[84:224]
    with pytest.raises(ss.StateError, match="lanes"):
        ss.Loader(view, 4).load_state_dict(first.state_dict())


def test_new_weights_wait_for_the_next_round_and_no_row_repeats(store, monkeypatch):
    monkeypatch.setattr(lanes, "BLOCK_TOKENS", 5 * 8)
    state, seen = None, []
    for weights, steps in (([3, 1], 7), ([1, 3], 11), ([0, 1], 12)):
        mixture = ss.Mixture({name: ss.Chunks(store, 8) for name in "ab"}, weights)
        loader = ss.Loader(mixture, 4, shuffle="lanes", numpy=True)
        if state:
            loader.load_state_dict(state)
        seen += loader.view.locate(np.arange(4 * loader.step, 4 * (loader.step + steps)), 0).tolist()
        rows_of(loader, steps)
        state, counts = loader.state_dict(), Counter(source for *_, source in seen)
        assert loader.passes() == {name: counts[i] / len(ss.Chunks(store, 8)) for i, name in enumerate("ab")}
    assert len(set(map(tuple, seen))) == len(seen)
    assert counts == {0: 2 * 15 + 2 * 5, 1: 2 * 5 + 2 * 15 + 2 * 20}


@pytest.mark.slow
@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("world_size", [1, 8, 512])
def test_a_rank_fetches_what_it_uses_in_few_requests_and_little_memory(tmp_path, monkeypatch, world_size, is_mixed):
    sizes, held, most_held = [], weakref.WeakKeyDictionary(), [0]
    start_extent = fetched.Fetcher.start

    def start(self, number, first, stop):
        sizes.extend([stop - first, 4 * (stop - first) // CHECKSUM_BLOCK_BYTES])  # the ids, and their checksums
        extent = start_extent(self, number, first, stop)
        held[extent] = stop - first
        most_held.append(sum(held.values()))
        return extent

    monkeypatch.setattr(fetched.Fetcher, "start", start)
    monkeypatch.setattr(stream, "RemoteStorage", LocalStorage)
    store = ss.open(sparse_store(tmp_path, 400, 2_500_000_000))
    view = ss.Chunks(store, 1024)
    if is_mixed:
        with pytest.warns(ss.ShardstoreWarning, match="Can't check .* tokenizer"):
            view = ss.Mixture(dict.fromkeys("abc", view), [6, 3, 1])
    loader = ss.Loader(view, 32, shuffle="lanes", rank=world_size // 2, world_size=world_size, numpy=True)
    assert sum(1 for _ in itertools.islice(loader, 900)) == 900  # to the middle of the third round
    tokens = 4 * 360 * 32 * 1024  # with the round that has been fetched ahead
    assert sum(sizes) / (2 * tokens) < 1.05
    assert (len(sizes) - 64) / tokens * 1e6 < 6  # but for the first step, which comes row by row
    assert max(most_held) < 50e6
