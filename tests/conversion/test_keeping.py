"""A copy or a conversion loses no column, split or scored document without a word."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import build, contents, documents, store_of, write

import shardstore as ss
from shardstore.conversion import gather, shuffle, to_store
from shardstore.order import hash64, permute
from shardstore.read import metadata


def build_numbered(folder, count, **options):
    records = [{"text": f"{n}\n" * (1 + n % 3), "n": n} for n in range(count)]
    build(write(folder / "in.jsonl", records), folder / "store", **{"keep": ["n"], "shard_size": 100} | options)
    return ss.open(folder / "store")


@pytest.fixture
def numbered(tmp_path):
    return build_numbered(tmp_path, 30)


@pytest.mark.parametrize("name", ["score", "n"])
def test_a_copy_keeps_a_column_of_the_destination(numbered, tmp_path, name):
    ss.copy(numbered.path, tmp_path / "copy")
    ss.open(tmp_path / "copy").add_column(name, np.ones(30), overwrite=True)
    before = contents(tmp_path / "copy")
    with pytest.raises(ss.BuildError, match=f"values in the column '{name}'.*--overwrite"):
        ss.copy(numbered.path, tmp_path / "copy")
    assert contents(tmp_path / "copy") == before
    assert not ss.copy(numbered.path, tmp_path / "copy", overwrite=True).repeated
    assert contents(tmp_path / "copy") == contents(numbered.path)


def test_a_copy_brings_a_new_column_and_says_so(numbered, tmp_path):
    numbered.add_column("odd", [float("nan")] * 30)
    ss.copy(numbered.path, tmp_path / "copy")
    assert ss.copy(numbered.path, tmp_path / "copy").repeated
    numbered.add_column("score", range(30))
    assert not ss.copy(numbered.path, tmp_path / "copy").repeated
    assert contents(tmp_path / "copy") == contents(numbered.path)


@pytest.mark.parametrize("seed", [None, 0])
def test_a_selection_outlives_a_new_column(numbered, tmp_path, seed):
    selection = numbered.select("n < 5")
    assert selection.origin(0)["line"] == 1
    numbered.add_column("score", range(100, 130))
    ss.convert(selection, tmp_path / "out", shuffle=seed)
    assert sorted(ss.open(tmp_path / "out").columns.to_table()["score"].to_pylist()) == list(range(100, 105))


def test_converting_one_split_of_two_warns(tmp_path):
    train = build_numbered(tmp_path, 30, val=0.3).select([0, 1])
    with pytest.warns(ss.ShardstoreWarning, match="lacks the val split"):
        ss.convert(train, tmp_path / "warned")
    ss.convert(train, tmp_path / "meant", split="train")
    assert list(ss.convert([train, ss.open(train.path, "val")], tmp_path / "both").splits) == ["train", "val"]


def test_dedup_keeps_the_copy_that_is_not_muted(tmp_path):
    store = store_of(tmp_path / "store", ["same", "other", "same", "other", "same"]).mute([0, 1, 3])
    assert store.duplicates().tolist() == [0, 3, 4]
    ss.convert(store, tmp_path / "out", dedup=True)
    kept = ss.open(tmp_path / "out")
    assert documents(kept) == [documents(store)[number] for number in (1, 2)]
    assert (ss.Chunks(kept, kept.num_tokens, fields=["labels"])[0]["labels"] >= 0).tolist() == [False] * 7 + [True] * 6


def test_a_line_break_in_a_name_starts_no_line(tmp_path, cli):
    name = "score\nsecond line"
    source = write(tmp_path / "in\nsecond line.jsonl", [{"text": "words", name: 1, "note": name}, {"text": 7}])
    store = tmp_path / "store"
    results = [
        cli("build", source, "-o", store, "-t", "bytes", status=1),
        cli("build", source, "-o", store, "-t", "bytes", "--on-error", "skip", "--keep", name, "note"),
        cli("info", store),
        cli("show", store, 0),
        cli("stats", store, "--by", "absent", status=1),
        cli("convert", store, "-o", tmp_path / "out", "--where", "note > 3", status=1),
    ]
    for result in results:
        assert "\\nsecond line" in result.out + result.err
        assert "\nsecond line" not in result.out + result.err


def described(store):
    """Each document's ids, lines, loss mask, origin and columns."""
    reader = store.reader
    edges = reader.boundaries.document_edges(0, store.num_documents)
    masks = np.split(reader.takes_loss(edges[:1], edges[-1:]), edges[1:-1])
    lines = np.diff(reader.boundaries.document_firsts(0, store.num_documents)).tolist()
    columns = store.columns.to_table()["n"].to_pylist() if store.columns else [None] * store.num_documents
    origins = map(store.origin, range(store.num_documents))
    return list(zip(documents(store), lines, map(np.ndarray.tolist, masks), origins, columns))


@pytest.fixture(scope="module")
def unlike_stores(tmp_path_factory):
    options = [{}, {"compress": "zstd"}, {"keep": [], "origins": False}]
    return [build_numbered(tmp_path_factory.mktemp("unlike"), 20, sentences=True, **more) for more in options]


numbers = st.lists(st.integers(0, 19), min_size=1, max_size=8, unique=True)


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 2), st.none() | numbers, st.none() | numbers), min_size=1, max_size=3))
def test_a_shuffle_moves_each_document_with_all_that_belongs_to_it(unlike_stores, fresh, choices):
    sources = []
    for number, muted, chosen in choices:
        store = unlike_stores[number].mute(muted) if muted else unlike_stores[number]
        sources.append(store.select(chosen) if chosen else store)
    output = fresh()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(to_store, "SMALLEST_PART", 60)
        patch.setattr(shuffle, "_AT_ONCE", 5)
        patch.setattr(gather, "BATCH", 20)
        ss.convert(sources, output, shuffle=7, shard_size=200, workers=1, progress=False)
    before = [document for source in sources for document in described(source)]
    order = permute(np.arange(len(before)), len(before), hash64(7))
    assert described(ss.open(output)) == [before[number] for number in order]


def test_a_shuffle_reads_each_file_of_metadata_once(numbered, tmp_path, monkeypatch):
    names, honest = [], metadata.read_metadata_file
    monkeypatch.setattr(
        metadata, "read_metadata_file", lambda storage, name: names.append(name) or honest(storage, name)
    )
    monkeypatch.setattr(to_store, "SMALLEST_PART", 20)
    summary = ss.convert(numbered.path, tmp_path / "out", shuffle=0, shard_size=100, workers=1)
    assert summary.splits["train"]["shards"] > 3
    assert len(names) == len(set(names)) == 2 * len(numbered.reader.stream.shards)
