"""A selection reads like a store that was built from just those documents. Muting changes nothing but the loss."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import BERT, DATA, build, documents, real_texts, store_of, write

import shardstore as ss

pytestmark = pytest.mark.filterwarnings("ignore:Cutting the documents")
TEXTS = real_texts(40, 30)
ALL_FIELDS = ("input_ids", "targets", "labels", "attention_mask", "position_ids", "segment_ids")
CAUSAL = [
    partial(ss.Chunks, seq_len=8, tail="pad"),
    partial(ss.Chunks, seq_len=40, tail="pad", fields=ALL_FIELDS, cross_documents=False),
    partial(ss.Packed, seq_len=32, fields=ALL_FIELDS),
    partial(ss.Padded, seq_len=64, fields=ALL_FIELDS),
]
KINDS = {
    "text": ("bytes", {}, CAUSAL),
    "zstd": ("bytes", {"compress": "zstd"}, CAUSAL),
    "pairs": ("bytes", {"prompt_field": "a", "completion_field": "text"}, CAUSAL),
    "preferences": (
        "bytes",
        {"prompt_field": "a", "chosen_field": "text", "rejected_field": "b"},
        [partial(ss.Preferences, seq_len=160)],
    ),
    "lines": (BERT, {"sentences": True, "text_field": "b"}, [partial(ss.MaskedLM, seq_len=24, pairs="sop"), *CAUSAL]),
}
SOME = st.lists(st.integers(0, 39), min_size=2, max_size=40, unique=True)


def built(folder, kind, numbers):
    tokenizer, options, _ = KINDS[kind]
    records = [{"text": TEXTS[i], "a": f"{i}?", "b": f"one {i}\ntwo\nthree {i}", "number": i} for i in numbers]
    build(write(folder / "in.jsonl", records), folder / "out", tokenizer, shard_size=300, keep="number", **options)
    return ss.open(folder / "out")


@pytest.fixture(scope="module", params=KINDS)
def whole(request, tmp_path_factory):
    return request.param, built(tmp_path_factory.mktemp("whole"), request.param, range(40))


def all_rows(view):
    return {field: rows.tolist() for field, rows in view.take(np.arange(len(view))).items()}


def batches(view):
    loader = ss.Loader(view, 3, numpy=True, tail="pad")
    return [{field: rows.tolist() for field, rows in batch.items()} for batch in loader]


@pytest.mark.hub
@pytest.mark.parametrize("numbers", [[0, 1, 2, 7, 8, 20, 39], [30, 2, 3, 4, 1], list(range(40))])
def test_a_selection_equals_a_store_of_those_documents(whole, tmp_path, numbers):
    kind, store = whole
    selected, expected = pickle.loads(pickle.dumps(store.select(numbers))), built(tmp_path, kind, numbers)
    assert documents(selected) == documents(expected)
    assert selected.tokens[3:-2].tolist() == expected.tokens[3:-2].tolist()
    assert selected.columns.to_table()["number"].to_pylist() == numbers
    assert [selected.origin(i)["line"] - 1 for i in range(len(numbers))] == numbers
    for view_of in KINDS[kind][2]:
        assert all_rows(view_of(selected)) == all_rows(view_of(expected))
        assert batches(view_of(selected)) == batches(view_of(expected))
        mixtures = [ss.Mixture({"a": view_of(one), "b": view_of(store)}, [2, 1]) for one in (selected, expected)]
        assert batches(mixtures[0]) == batches(mixtures[1])
    if kind != "preferences":
        x, y = (one.get_batch(9, 20, generator=torch.Generator().manual_seed(0)) for one in (selected, expected))
        assert torch.equal(torch.stack(x), torch.stack(y))
    ss.convert(selected, tmp_path / "copy")
    assert ss.open(tmp_path / "copy").fingerprint == expected.fingerprint != selected.fingerprint


@given(SOME, st.data())
def test_selections_of_selections_by_any_means(store, numbers, data):
    first = store.select(numbers)
    is_kept = np.array(
        [True, *data.draw(st.lists(st.booleans(), min_size=len(numbers) - 1, max_size=len(numbers) - 1))]
    )
    kept = np.array(numbers)[is_kept].tolist()
    ways = [first.select(is_kept), first.without(np.flatnonzero(~is_kept)), first.select(torch.tensor(is_kept))]
    assert {one.fingerprint for one in ways} == {store.select(kept).fingerprint}
    assert documents(ways[0]) == [store.documents[i].tolist() for i in kept]
    stream = [token for ids in documents(ways[0]) for token in ids]
    assert ss.Chunks(ways[0], 1).take(np.arange(len(stream) - 1))["targets"].ravel().tolist() == stream[1:]


def owners_of(view):
    """For each row of a causal view, the document of each of its tokens, by a naive walk."""
    lengths = [len(ids) for ids in view.store.documents]
    owners, rows = np.repeat(np.arange(len(lengths)), lengths), [[] for _ in range(len(view))]
    [spans] = view.spans(view.locate(np.arange(len(view)), 0))
    for row, start, stop in zip(spans.rows, spans.starts, spans.stops):
        rows[row] += owners[start:stop].tolist()
    return np.array([row + [-1] * (view.seq_len + 1 - len(row)) for row in rows])


@pytest.mark.hub
@pytest.mark.parametrize("is_selected", [False, True])
def test_muting_takes_the_loss_off_those_documents_and_no_others(whole, is_selected):
    (kind, store), muted = whole, [0, 5, 6, 17]
    store = store.select("number != 3 and number != 9") if is_selected else store
    quiet = pickle.loads(pickle.dumps(store.mute(muted[:2]).mute(muted[2:])))
    for view_of in KINDS[kind][2]:
        view = view_of(store)
        expected = view.take(np.arange(len(view)))
        if view_of in CAUSAL:
            is_muted = np.isin(owners_of(view), muted)
            expected["targets"][is_muted[:, 1:]] = -100
            expected.get("labels", np.zeros(is_muted[:, 1:].shape))[is_muted[:, :-1]] = -100
        else:
            rows = muted if kind == "preferences" else [2 * document + pair for document in muted for pair in (0, 1)]
            for field in filter(lambda field: "label" in field, expected):
                expected[field][rows] = -100
        assert all_rows(view_of(quiet)) == {field: rows.tolist() for field, rows in expected.items()} != all_rows(view)


def test_a_running_job_goes_on_from_its_state_with_the_spike_muted(store):
    def loader(source):
        mixture = ss.Mixture({"a": ss.Packed(source, 64), "b": ss.Chunks(store, 64)}, [1, 1])
        return ss.Loader(mixture, 4, numpy=True)

    running = loader(store)
    list(itertools.islice(running, 5))
    state, (spike, rows) = running.state_dict(), running.inspect(5)
    blamed = [one["document"] for row in rows for one in row if one["source"] == "a"]
    resumed = loader(store.mute(blamed))
    resumed.load_state_dict(state)
    batch, is_of_a = next(iter(resumed)), np.array([row[0]["source"] == "a" for row in rows])
    assert np.array_equal(batch["input_ids"], spike["input_ids"])
    assert np.array_equal(batch["targets"], np.where(is_of_a[:, None], -100, spike["targets"]))
    with pytest.raises(ss.StateError):
        loader(store.without(blamed)).load_state_dict(state)


def test_converting_a_muted_store_writes_the_mask(tmp_path):
    muted = store_of(tmp_path / "a", ["ab", "cd"]).mute([1])
    ss.convert(muted, tmp_path / "b")
    assert all_rows(ss.Chunks(ss.open(tmp_path / "b"), 7))["targets"] == [[100, 101, 2, -100, -100, -100, -100]]
    with pytest.raises(ss.OptionError, match="loss mask"):
        ss.convert(muted, tmp_path / "c", to="nanogpt")


def test_a_selection_in_a_bucket_and_of_another_tools_files(store, bucket):
    ss.copy(store.path, url := bucket.new_url())
    chosen = [ss.Chunks(one.select("tokens > 50").mute([1]), 16) for one in (store, ss.open(url))]
    local, remote = ([batch["targets"].tolist() for batch in ss.Loader(view, 4, shuffle="lanes")] for view in chosen)
    assert local == remote
    foreign = ss.open(DATA / "foreign/megatron_multiseq_uint16")
    assert documents(foreign.select([2, 0])) == [documents(foreign)[i] for i in (2, 0)]


def test_a_mixture_file_takes_conditions(tmp_path):
    built(tmp_path, "text", range(40))
    sources = [
        f'[sources.{name}]\npath = "out"\nweight = 1\nwhere = "number {name_} 10"' for name, name_ in ("a<", "b>")
    ]
    mixture = ss.load_mixture(write(tmp_path / "mix.toml", "\n".join(sources)), 8)
    assert [view.store.num_documents for view in mixture.sources.values()] == [10, 29]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ([], "No document"),
        ([True, False], "each of the 300 documents"),
        ([0.5], "flat list"),
        ([[1], [1, 2]], "flat list"),
        (np.arange(300) % 2, "If they are a mask"),
        ([[0, 1]], "flat list"),
        ([True, None], "no nulls"),
        ([300], "from 0 to 299"),
        ("score > 1", "no column 'score'. It has: tokens, input"),
        ("input > 1", "doesn't fit the values"),
        ("tokens", "neither true nor false"),
    ],
)
def test_a_bad_choice_is_explained(store, choice, message):
    with pytest.raises(ss.ShardstoreError, match=message):
        store.select(choice)


def test_repeated_indices_are_kept_with_a_warning(store):
    with pytest.warns(ss.ShardstoreWarning, match="repeat"):
        assert documents(store.select([-1, 299])) == [documents(store)[-1]] * 2
    assert store.without([]) is store.mute([]) is store


def test_nanochats_loader_takes_a_selection(store):
    x, y = next(ss.nanochat.data_loader(store.select([0, 1]).mute([0]), 1, 500, device="cpu"))
    assert y[y >= 0].tolist() == store.documents[1].tolist()
    assert x[0, :5].tolist() == store.documents[0][:5].tolist()
