"""A run goes on after an append, or into a mixture, with no row repeated or skipped."""

import json
import pickle
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import build, write

import shardstore as ss

VIEWS = {"chunks": ss.Chunks, "packed": ss.Packed, "padded": ss.Padded}


class Corpus:
    """A store whose documents, and so its rows, all differ."""

    def __init__(self, path, documents, first=0):
        self.path, self.numbers = path, count(first)
        self.append(documents)

    def append(self, documents):
        with ss.Writer(self.path, "bytes", append=True) as writer:
            writer.add_texts(f"{n:03}" + "x" * (n % 7) for n in islice(self.numbers, documents))

    def view(self, kind="packed", **options):
        return VIEWS[kind](ss.open(self.path), 16, **options)


def loaded(view, state=None, batch_size=1, **options):
    loader = ss.Loader(view, batch_size, **{"epochs": None, "numpy": True} | options)
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def rows_of(loader, steps=None):
    return [tuple(row) for batch in islice(loader, steps) for row in batch["input_ids"].tolist()]


def all_rows(view):
    return sorted(map(tuple, view.take(range(len(view)))["input_ids"].tolist()))


def tokens_of(rows):
    return sorted(token for row in rows for token in row if token)


SHUFFLES = st.sampled_from([True, False, "blocks"])
KINDS = st.sampled_from(list(VIEWS))


@given(
    KINDS, st.sampled_from([True, False, "blocks", "lanes"]), st.integers(1, 11), st.integers(1, 9), st.integers(1, 3)
)
def test_next_epoch_leaves_this_one_as_it_was(fresh, kind, shuffle, stop, added, appends):
    corpus = Corpus(fresh(), 30)
    unbroken = rows_of(loaded(corpus.view(kind), shuffle=shuffle, epochs=1))
    loader = loaded(corpus.view(kind), shuffle=shuffle, epochs=1)
    rows = rows_of(loader, stop)
    for _ in range(appends):
        corpus.append(added)
        loader = loaded(corpus.view(kind), loader.state_dict(), shuffle=shuffle, epochs=1, appended="next_epoch")
        rows += rows_of(loader, 1)
    loader = loaded(corpus.view(kind), loader.state_dict(), shuffle=shuffle, epochs=1)
    assert rows + rows_of(loader) == unbroken
    assert [tuple(loader.inspect(step)[0]["input_ids"][0]) for step in range(len(unbroken))] == unbroken
    second_epoch = rows_of(loader)
    assert set(unbroken) <= set(second_epoch)
    assert tokens_of(second_epoch) == tokens_of(all_rows(corpus.view(kind)))


APPENDS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(1, 20), st.sampled_from(["now", "now", "next_epoch"])), max_size=4
)


@settings(max_examples=80)
@given(KINDS, SHUFFLES, APPENDS, st.booleans())
def test_every_row_comes_once_in_its_epoch(fresh, kind, shuffle, appends, is_mixed):
    corpus, other = Corpus(fresh(), 30), Corpus(fresh(), 20, first=500)

    def resumed(state=None, **options):
        view = corpus.view(kind)
        if is_mixed:
            view = ss.Mixture({"other": other.view(kind), "own": view}, [1, 2], source_ids=True)
        return loaded(view, state, shuffle=shuffle if not is_mixed else True, **options)

    def own_rows(loader, count):
        batches = (batch for batch in loader if not is_mixed or batch["source_ids"][0] == 1)
        return rows_of(batches, count)

    def source(loader):
        return loader.view.sources["own"] if is_mixed else loader.view

    def in_order(view):
        return list(map(tuple, view.take(range(len(view)))["input_ids"].tolist()))

    loader = resumed()
    expected, rows = in_order(source(loader)), own_rows(loader, 1)
    for steps, added, when in appends:
        rows += own_rows(loader, steps)
        before = in_order(source(loader))
        corpus.append(added)
        loader = resumed(loader.state_dict(), appended=when)
        after = in_order(source(loader))
        assert after[: len(before)] == before
        expected += after[len(before) :] if when == "now" else []
    loader = pickle.loads(pickle.dumps(resumed(loader.state_dict())))
    rows += own_rows(loader, len(expected) - len(rows))
    assert sorted(rows) == sorted(expected)
    assert sorted(own_rows(loader, len(source(loader)))) == all_rows(source(loader))
    assert tokens_of(all_rows(source(loader))) == tokens_of(all_rows(corpus.view(kind)))


def test_new_rows_are_spread_alike_on_any_number_of_ranks(tmp_path):
    corpus = Corpus(tmp_path, 200)
    loader = loaded(corpus.view("padded"), batch_size=4)
    old = set(all_rows(loader.view))
    list(islice(loader.steps(20), 5))
    corpus.append(100)
    alone = loaded(corpus.view("padded"), loader.state_dict(), 4, appended="now", epochs=1)
    steps = list(alone.steps(20))
    assert [step.number for step in steps] == list(range(5, 15))
    assert [len(set(rows_of(step.batches)) - old) for step in steps] == [10] * 10
    ranks = [
        loaded(corpus.view("padded"), loader.state_dict(), 5, appended="now", rank=r, world_size=2) for r in (0, 1)
    ]
    for step, *parts in zip(steps, *(rank.steps(20) for rank in ranks)):
        assert set(rows_of(step.batches)) == {row for part in parts for row in rows_of(part.batches)}
    alone.seek(25)
    assert rows_of(alone, 5) == rows_of(steps[0].batches)
    with pytest.raises(ss.OptionError, match="grew at step 25"):
        alone.seek(24)


def test_a_selection_by_a_condition_grows_too(tmp_path):
    def append(first):
        records = [{"text": f"{n:03}", "odd": n % 2} for n in range(first, first + 20)]
        build(write(tmp_path / f"{first}.jsonl", records), tmp_path / "out", keep="odd", append=True, compress="zstd")
        return ss.Padded(ss.open(tmp_path / "out").select("odd == 1"), 8)

    loader = loaded(append(0))
    rows = rows_of(loader, 4)
    view = append(20)
    assert sorted(rows + rows_of(loaded(view, loader.state_dict(), appended="now", epochs=1))) == all_rows(view)


def test_what_cannot_go_on_is_refused(tmp_path):
    corpus = Corpus(tmp_path, 60)
    cases = [
        (lambda: corpus.view(), {}, 'appended="next_epoch"'),
        (lambda: corpus.view("chunks", tail="pad"), {"appended": "now"}, "only with Packed"),
        (lambda: corpus.view("chunks", window=32), {"appended": "next_epoch"}, "only with Packed"),
        (lambda: corpus.view(), {"appended": "now", "shuffle": "lanes"}, "can't join this epoch"),
        (lambda: ss.Mixture({"a": corpus.view()}, [1]), {"appended": "now", "shuffle": "lanes"}, "a new source"),
    ]
    states = [loaded(make(), **options).state_dict() for make, options, _ in cases]
    corpus.append(5)
    for (make, options, message), state in zip(cases, states):
        with pytest.raises(ss.StateError, match=message):
            loaded(make(), state, **options)
    with pytest.raises(ss.StateError, match="other data or another view"):
        loaded(ss.Packed(ss.open(tmp_path), 24), states[0], appended="now")
    ss.convert(ss.open(tmp_path).select(range(60)), tmp_path.parent / "old", progress=False)
    loaded(ss.Chunks(ss.open(tmp_path.parent / "old"), 16, tail="pad"), states[1])


@given(KINDS, st.integers(0, 14), st.booleans())
def test_an_anneal_finishes_the_epoch_in_the_old_order(fresh, kind, steps, grows):
    corpus, best = Corpus(fresh(), 30), Corpus(fresh(), 9, first=500)
    plain = loaded(corpus.view(kind), batch_size=4, seed=5)
    rows_of(plain, steps)
    state = plain.state_dict()
    rest = rows_of(loaded(corpus.view(kind), state, seed=5), len(plain.view) - state["position"])
    if grows and state["position"]:
        corpus.append(7)

    def mixture():
        stages = {0: [0, 1], state["rows"] + 3: [1, 1]}
        return ss.Mixture({"best": best.view(kind), "web": corpus.view(kind)}, stages, source_ids=True)

    anneal = loaded(mixture(), state, appended="next_epoch")
    batches = list(islice(anneal, 7))
    anneal = loaded(mixture(), anneal.state_dict())
    batches += islice(anneal, 150)
    sources = [batch["source_ids"][0] for batch in batches]
    assert (sources[:3], sum(sources[3:13])) == ([1] * 3, 5)
    web = rows_of(batch for batch, source in zip(batches, sources) if source == 1)
    assert web[: len(rest)] == rest
    source = anneal.view.sources["web"]
    assert sorted(web[len(rest) :][: len(source)]) == all_rows(source)
    assert anneal.step == steps + 157


def test_an_anneal_needs_one_matching_source(tmp_path):
    corpus = Corpus(tmp_path, 30)
    state = loaded(corpus.view()).state_dict()
    for sources, message in [
        ({"a": corpus.view(), "b": corpus.view()}, "a, b all do"),
        ({"a": corpus.view("padded")}, "none"),
    ]:
        with pytest.raises(ss.StateError, match=message):
            loaded(ss.Mixture(sources, np.ones(len(sources))), state)
    with pytest.raises(ss.StateError, match="shuffle=True"):
        loaded(ss.Mixture({"a": corpus.view()}, [1]), loaded(corpus.view(), shuffle=False).state_dict())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("wrap", [lambda loader: loader, ss.Loader.checkpointable], ids=["bare", "checkpointable"])
def test_a_distributed_checkpoint_keeps_appends_and_steps(tmp_path, wrap):
    import torch.distributed.checkpoint as dcp

    corpus = Corpus(tmp_path / "store", 60)
    loader = loaded(corpus.view())
    for number in range(2):
        next(loader.steps(4))
        dcp.save({"loader": wrap(loader)}, checkpoint_id=tmp_path / str(number))
        corpus.append(10)
        expected, loader = (
            loaded(corpus.view(), loader.state_dict(), appended="now"),
            loaded(corpus.view(), appended="now"),
        )
        dcp.load({"loader": wrap(loader)}, checkpoint_id=tmp_path / str(number))
        assert loader.state_dict() == expected.state_dict()
    assert next(loader.steps(4)).number == 2


def test_a_mixture_does_not_seek_back_over_an_append(tmp_path):
    corpus = Corpus(tmp_path, 20)
    first = loaded(ss.Mixture({"a": corpus.view("padded")}, [1]))
    rows_of(first, 12)
    corpus.append(5)
    second = loaded(ss.Mixture({"a": corpus.view("padded")}, [1]), first.state_dict(), appended="next_epoch")
    rows = rows_of(second, 3)
    with pytest.raises(ss.OptionError, match="a grew after that step"):
        second.seek(10)
    second.seek(12)
    assert rows_of(second, 3) == rows


def test_a_mixture_refuses_a_source_that_has_gained_a_setting(tmp_path):
    store = ss.open(Corpus(tmp_path, 30).path)
    state = loaded(ss.Mixture({"a": ss.Packed(store, 64)}, [1])).state_dict()
    with pytest.raises(ss.StateError, match="start_with_bos"):
        loaded(ss.Mixture({"a": ss.Packed(store, 64, start_with_bos=True)}, [1]), state)


def test_inspect_finds_a_rotated_lanes_batch_from_before_an_append(tmp_path):
    corpus = Corpus(tmp_path, 40)
    options = {"shuffle": "lanes", "rotate_ranks": True, "rank": 0, "world_size": 4}
    first = loaded(corpus.view("padded"), **options)
    served = rows_of(first, 4)
    corpus.append(8)
    second = loaded(corpus.view("padded"), first.state_dict(), appended="next_epoch", **options)
    assert [tuple(second.inspect(step)[0]["input_ids"][0].tolist()) for step in range(4)] == served
