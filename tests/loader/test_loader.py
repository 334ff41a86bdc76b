"""Order, ranks and resume."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import documents, real_texts, run_python, store_of

import shardstore as ss
from shardstore import native
from shardstore.order import hash64, permute, permute_blocks, permute_with_numpy
from shardstore.read.files import mapped
from shardstore.read.rows import ANNOUNCE


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Row i of Chunks(counting, 1) is the id i + 3."""
    with ss.Writer(tmp_path_factory.mktemp("counting"), "bytes", bos=False, eos=False, shard_size=20) as writer:
        for start in range(3, 57, 6):
            writer.add_tokens(range(start, start + 6))
    return ss.Chunks(ss.open(writer.summary.path), 1)


def numbers(loader, steps=None):
    return [(batch["input_ids"][:, 0] - 3).tolist() for batch in itertools.islice(loader, steps)]


def test_golden_vectors():
    assert hash64(0, 1, 2).tolist() == [17650578182555822980]
    assert permute(np.arange(10), 10, hash64(0, 0)).tolist() == [5, 8, 3, 2, 1, 4, 7, 9, 0, 6]
    assert permute(np.array([0, 1, 10**12]), 10**13, hash64(7, 3)).tolist() == [
        4300566342102,
        6024608133436,
        5155795775692,
    ]
    assert permute_blocks(np.array([0, 1, 999_999]), 10**6, hash64(7, 3)).tolist() == [640335, 192733, 207331]


@given(
    st.integers(1, 3000) | st.sampled_from([65536, 70001, 140000]),
    st.integers(0, 2**64),
    st.sampled_from([permute, permute_blocks]),
)
def test_an_order_is_a_permutation(size, seed, order):
    assert np.array_equal(np.sort(order(np.arange(size), size, hash64(seed))), np.arange(size))


@given(st.lists(st.integers(1, 40) | st.integers(1, 2**63 - 1), min_size=1, max_size=9), st.integers(0, 2**32))
def test_the_native_permutation_is_numpys(sizes, seed):
    sizes = np.repeat(sizes, 20)
    positions, keys = np.random.default_rng(seed).integers(sizes), hash64(seed, np.arange(len(sizes)))
    assert permute(positions, sizes, keys).tolist() == permute_with_numpy(positions, sizes, keys).tolist()


def test_a_corpus_sorted_by_topic_is_well_mixed():
    size = 100_000
    order = permute(np.arange(size), size, hash64(0, 0))
    counts = np.array([np.bincount(batch, minlength=10) for batch in (order * 10 // size).reshape(-1, 100)])
    assert 0.93 < counts.var() / 9 < 1.07  # as a binomial's
    for other in (np.arange(size), np.roll(order, 1), permute(np.arange(size), size, hash64(0, 1))):
        assert abs(np.corrcoef(order, other)[0, 1]) < 0.015
    assert len(set(permute_blocks(np.arange(65536), 10**7, hash64(0)) // 256)) == 256


@given(st.integers(1, 5), st.integers(1, 4), st.sampled_from([True, False, "blocks"]), st.sampled_from(["drop", "pad"]))
def test_ranks_share_one_order_and_take_equal_steps(counting, size, world, shuffle, tail):
    options = {"shuffle": shuffle, "tail": tail, "epochs": 2, "numpy": True}
    epochs = numbers(ss.Loader(counting, 53, **options))
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(53))
    assert (epochs[0] != epochs[1]) == bool(shuffle)
    loaders = [ss.Loader(counting, size, rank=rank, world_size=world, **options) for rank in range(world)]
    steps = [numbers(loader) for loader in loaders]
    assert {len(taken) for taken in steps} == {len(loaders[0])}
    assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
    spare = 53 % (size * world)
    expected = [order[: 53 - spare] if tail == "drop" else order + [-3] * (-spare % (size * world)) for order in epochs]
    assert np.stack(steps, 1).ravel().tolist() == expected[0] + expected[1]


def test_padded_steps_score_every_token_once(store):
    view = ss.Chunks(store, 100, tail="pad", fields=["targets", "attention_mask"])
    batches = [
        batch for rank in range(3) for batch in ss.Loader(view, 7, tail="pad", rank=rank, world_size=3, numpy=True)
    ]
    targets = np.concatenate([batch["targets"].ravel() for batch in batches])
    assert np.array_equal(np.sort(targets[targets >= 0]), np.sort(store.tokens[1:]))


@pytest.mark.slow
@settings(max_examples=20)
@given(st.integers(1, 12), st.sampled_from(["drop", "pad"]))
def test_a_resume_at_any_step_equals_the_unbroken_run(counting, size, tail):
    def make():
        return ss.Loader(counting, size, epochs=3, tail=tail, numpy=True)

    unbroken, running = numbers(make()), make()
    states = [running.state_dict(), *(running.state_dict() for _ in running)]
    for step, state in enumerate(states):
        resumed, sought = make(), make()
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert numbers(resumed) == unbroken[step:]
        sought.seek(step)
        assert sought.state_dict() == state
        if step < len(unbroken):
            assert numbers([running.inspect(step)[0]]) == [unbroken[step]]


def test_a_resume_under_another_world_and_batch_size(counting):
    order = numbers(ss.Loader(counting, 53, numpy=True))[0]
    first = ss.Loader(counting, 3, rank=1, world_size=2, numpy=True)
    numbers(first, 3)
    second = ss.Loader(counting, 5, numpy=True)
    second.load_state_dict(first.state_dict())
    assert np.ravel(numbers(second)).tolist() == order[18:]
    assert numbers(second.inspect(step)[0] for step in (2, 3)) == [order[12:18], order[18:23]]


def test_a_resume_in_a_new_process_without_torch_and_on_other_shards(store, unsharded):
    loader = ss.Loader(ss.Chunks(store, 9, stride=1), 4, seed=5, numpy=True)
    numbers(loader, 777)
    code = """
import json, sys
sys.modules["torch"] = None
import shardstore as ss
from shardstore.read.files import mapped
loader = ss.Loader(ss.Chunks(ss.open(sys.argv[1]), 9, stride=1), 4, seed=5, numpy=True)
loader.load_state_dict(json.loads(sys.argv[2]))
print(next(iter(loader))["targets"].tolist())
try:
    ss.Loader(loader.view, 4)
except ss.ShardstoreError as error:
    assert "`torch` extra" in str(error) and "numpy=True" in str(error)
else:
    sys.exit("no error")
"""
    printed = run_python(code, unsharded.path, json.dumps(loader.state_dict()))
    assert json.loads(printed) == next(iter(loader))["targets"].tolist()


def test_iterating_again_goes_on(counting):
    loader = ss.Loader(counting, 10, numpy=True)
    assert numbers(loader, 2) + numbers(loader) + numbers(loader) == numbers(
        ss.Loader(counting, 10, epochs=None, numpy=True), 10
    )


def test_a_state_of_another_run_is_refused(tmp_path, store):
    state = ss.Loader(ss.Chunks(store, 8), 2, numpy=True).state_dict()
    other = store_of(tmp_path, real_texts(300, 60)[::-1])
    for view, seed, message in [
        (ss.Chunks(other, 8), 0, "data: saved"),
        (ss.Chunks(store, 9), 0, "seq_len: saved 8, now 9"),
        (ss.Packed(store, 8), 0, "view: saved 'Chunks', now 'Packed'"),
        (ss.Chunks(store, 8), 1, "seed: saved 0, now 1"),
    ]:
        with pytest.raises(ss.ShardstoreError, match=message):
            ss.Loader(view, 2, seed=seed, numpy=True).load_state_dict(state)
    for junk in ({}, None, state | {"position": -1}, state | {"version": 3}):
        with pytest.raises(ss.ShardstoreError):
            ss.Loader(ss.Chunks(store, 8), 2, numpy=True).load_state_dict(junk)


@pytest.mark.parametrize("kind", [ss.Chunks, ss.Packed])
def test_inspect_names_the_documents_of_each_row(store, kind):
    loader, stored = ss.Loader(kind(store, 150, fields=["input_ids", "segment_ids"]), 6, numpy=True), documents(store)
    batch, found = loader.inspect(4)
    assert loader.step == 0
    for ids, segments, row in zip(batch["input_ids"], batch["segment_ids"], found):
        assert len(row) == segments.max()
        for number, document in enumerate(row, 1):
            assert ids[segments == number].tobytes() in np.array(stored[document["document"]]).tobytes()


def test_a_batch_is_never_overwritten_and_may_be_changed(store):
    view = ss.Chunks(store, 16)
    expected = [batch["targets"].tolist() for batch in ss.Loader(view, 4)]
    kept = [(batch["input_ids"].zero_(), batch["targets"])[1] for batch in ss.Loader(view, 4)]
    assert [targets.tolist() for targets in kept] == expected


def test_coming_reads_are_announced_while_pages_come_from_the_disk(store, monkeypatch):
    announced, faults = [], SimpleNamespace(ru_majflt=0)
    gather = native.extension.gather

    def watched(readers, first_row, stop_row, outputs, shape, steps, missing):
        if steps & ANNOUNCE:
            announced.extend(readers[0].runs.starts[first_row:stop_row].tolist())
        return gather(readers, first_row, stop_row, outputs, shape, steps, missing)

    monkeypatch.setattr(native.extension, "gather", watched)
    monkeypatch.setattr(mapped, "COLD_READS", 50)
    monkeypatch.setattr(mapped.resource, "getrusage", lambda who: faults)
    batches = iter(ss.Loader(ss.Chunks(ss.open(store.path), 8), 2, shuffle=False, numpy=True, background=False))
    numbers(batches, 2)
    assert set(announced) == set(range(0, 7 * 16, 8))  # these two steps, the rest of their block, and the next block
    for has_faulted in (False, True):
        numbers(batches, 100)
        announced.clear()
        faults.ru_majflt += has_faulted
        numbers(batches, 40)
        assert bool(announced) == has_faulted


def test_a_loop_that_takes_exactly_a_run_gets_the_next_one_whole(counting):
    for take in (len, lambda loader: 5):
        loader = ss.Loader(counting, 10, numpy=True)
        taken = [numbers(loader, take(loader)) for _ in range(4)]
        assert sum(taken, []) == numbers(ss.Loader(counting, 10, epochs=4, numpy=True))  # noqa: RUF017
    loader = ss.Loader(counting, 10, numpy=True)
    assert len(list(iter(lambda: next(iter(loader), None), None))) == 5  # One at a time, it still ends.


def test_a_state_past_the_end_says_so(counting):
    endless = ss.Loader(counting, 10, epochs=None, numpy=True)
    for steps, batch_size in ((10, 10), (4, 20)):
        endless.seek(steps)
        loader = ss.Loader(counting, batch_size, numpy=True)
        loader.load_state_dict(endless.state_dict())
        with pytest.warns(ss.ShardstoreWarning, match="yields nothing"):
            assert numbers(loader) == []
    with pytest.raises(ss.StateError, match="has only 53"):
        loader.load_state_dict(endless.state_dict() | {"position": 54})


def test_processes_with_no_group_are_told_that_they_get_the_same_rows(counting, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.warns(ss.ShardstoreWarning, match="same rows"):
        numbers(ss.Loader(counting, 1, numpy=True))
    assert len(numbers(ss.Loader(counting, 1, world_size=1, numpy=True))) == 53


def test_torchruns_variables_give_the_rank(counting, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert numbers(ss.Loader(counting, 1, shuffle=False, numpy=True), 2) == [[2], [6]]
    with pytest.raises(ss.ShardstoreError, match="53 rows, and a step takes 80"):
        ss.Loader(counting, 20)
