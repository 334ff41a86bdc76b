"""Whatever happens to one file of a store, each reader gives the right data or an error, and `verify` finds it."""

import errno
import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import DATA, build, contents, documents, real_texts, store_of, write

import shardstore as ss

TEXTS = real_texts(60, 200)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """It has masks, two splits, raw and compressed shards, a tokenizer's files, origins, and kept and added columns."""
    folder = tmp_path_factory.mktemp("every-feature")
    options = {"prompt_field": "q", "completion_field": "a", "keep": ["n"], "val": 0.3, "shard_size": 4000}
    tokenizer = DATA / "version-1/builds/tokenizer"
    for half, compress in enumerate(["none", "zstd"]):
        records = [{"q": text[:9], "a": text, "n": n} for n, text in enumerate(TEXTS) if n % 2 == half]
        build(
            write(folder / f"{half}.jsonl", records),
            folder / "store",
            tokenizer,
            append=True,
            compress=compress,
            **options,
        )
    for split in ("train", "val"):
        store = ss.open(folder / "store", split)
        store.add_column("score", np.arange(store.num_documents) / 4)
    return folder / "store"


def converted(store, output, **options):
    ss.convert(store, output, split=store.split, progress=False, **options)
    copy = ss.open(output, store.split)
    return documents(copy), copy.columns.to_table().to_pydict(), copy.origin(0)


def copied(store, output):
    ss.copy(store.path, output, progress=False)
    return contents(output)


READERS = {
    "documents": lambda store, _: documents(store),
    "batches": lambda store, _: [batch["targets"].tolist() for batch in ss.Loader(ss.Chunks(store, 32), 2, numpy=True)],
    "tokenizer": lambda store, _: (store.tokenizer.decode(store.documents[0]), store.token_bytes.tolist()),
    "origins": lambda store, _: [store.origin(number) for number in range(store.num_documents)],
    "columns": lambda store, _: store.columns.to_table().to_pydict(),
    "selection": lambda store, _: documents(store.select("score >= 1 and n > 3")),
    "shuffled selection": lambda store, output: converted(store.without([1]), output, shuffle=0),
    "copy": copied,
}


def read_all(path, fresh):
    results = {}
    for split in ("train", "val"):
        for name, read in READERS.items():
            try:
                results[split, name] = read(ss.open(path, split), fresh())
            except ss.StoreError:
                results[split, name] = ss.StoreError
    return results


@pytest.fixture(scope="module")
def expected(whole, tmp_path_factory):
    results = read_all(whole, lambda: tmp_path_factory.mktemp("expected"))
    assert ss.StoreError not in results.values()
    return results


def damage(path, how, at, other):
    data = path.read_bytes()
    at %= len(data)
    if how == "remove":
        path.unlink()
    elif how == "cut":
        path.write_bytes(data[:at])
    elif how == "flip":
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
    else:
        path.write_bytes(other.read_bytes())
        other.write_bytes(data)


def faults_in(path):
    try:
        return ss.verify(path)
    except ss.StoreError as error:
        return [str(error)]


@pytest.mark.slow
def test_any_one_file_removed_cut_flipped_or_swapped(whole, expected, fresh, exhaustive):
    names = sorted(contents(whole, without=["build.json"]))
    kinds = sorted({name.rpartition(".")[2] for name in names} - {"json"}) + [name for name in names if "json" in name]

    @settings(max_examples=3000 if exhaustive else 60)
    @given(st.sampled_from(kinds), st.sampled_from(["remove", "cut", "flip", "swap"]), st.integers(0, 10**6), st.data())
    def check(kind, how, at, data):
        store = shutil.copytree(whole, fresh() / "store")
        alike = [name for name in names if name.endswith(kind)]
        name = data.draw(st.sampled_from(alike))
        others = [other for other in (alike if len(alike) > 1 else names) if other != name]
        damage(store / name, how, at, store / data.draw(st.sampled_from(others)))
        if contents(store) != contents(whole):
            assert faults_in(store)
        for key, result in read_all(store, fresh).items():
            if key[1] == "copy" and result is not ss.StoreError:  # It carries an index with other spacing over.
                result = result | {name: expected[key][name] for name in ("index.json", "build.json")}
            assert result in (expected[key], ss.StoreError), key

    check()


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def remove(folder, pattern):
    for path in folder.rglob(pattern):
        path.unlink()


def test_lost_sums_are_an_error_until_they_are_made_anew(copy, whole):
    remove(copy, "*.sums")
    with pytest.raises(ss.StoreError, match=r"\.sums is missing.*--add-checksums"):
        documents(ss.open(copy))
    assert documents(ss.open(copy, check=False)) == documents(ss.open(whole))
    assert ss.verify(copy, add_checksums=True) == []
    assert contents(copy) == contents(whole)


def test_a_lost_list_is_an_error_until_it_is_given_up(copy, tmp_path):
    (copy / "shard-details.json").unlink()
    with pytest.raises(ss.StoreError, match=r"shard-details\.json is missing.*holds just \{\}"):
        ss.open(copy).origin(0)
    write(copy / "shard-details.json", "{}\n")
    ss.copy(copy, tmp_path / "again")
    ss.open(copy).add_column("new", range(ss.open(copy).num_documents))
    for path in (copy, tmp_path / "again"):
        assert (ss.verify(path), ss.open(path).origin(0)) == ([], None)


def test_a_column_is_recorded_in_a_store_that_had_no_list(tmp_path):
    store_of(tmp_path, ["a", "b"]).add_column("score", [1, 2])
    assert ss.verify(tmp_path) == []
    (tmp_path / "shard-details.json").unlink()
    assert "shard-details.json is missing" in ss.verify(tmp_path)[0]


@pytest.mark.parametrize("keeps_history", [True, False])
def test_a_store_of_release_2_only_warns(tmp_path, keeps_history):
    copy = shutil.copytree(DATA / "release-2/every-feature", tmp_path / "copy")
    expected = documents(ss.open(copy))
    remove(copy, "*.sums")
    remove(copy, "shard-details.json" if keeps_history else "[sb]*.json")
    with pytest.warns(ss.ShardstoreWarning, match=r"seems to have lost \.sums"):
        assert documents(ss.open(copy)) == expected
    with pytest.warns(ss.ShardstoreWarning, match="seems to have lost its shard-details"):
        assert ss.open(copy).origin(0) is None
    with pytest.warns(ss.ShardstoreWarning, match="seems to have lost") as warned:
        assert ss.verify(copy) == []
    assert len(warned) == 2


def test_the_record_is_outside_the_checksum_that_release_2_checks(copy):
    index = json.loads((copy / "index.json").read_text())
    for shard in (shard for split in index["splits"].values() for shard in split["shards"]):
        assert shard.pop("has") == ["columns", "origins", "sums"]
    write(copy / "index.json", json.dumps(index))
    assert ss.open(copy).origin(0)


@pytest.mark.parametrize("ending", [".sums", "shard-details.json", "build.json"])
def test_a_failing_disk_is_not_taken_for_a_missing_file(tmp_path, monkeypatch, ending):
    copy = shutil.copytree(DATA / "release-2/every-feature", tmp_path / "copy")

    def failing(honest):
        def call(path, *arguments, **options):
            if str(path).endswith(ending):
                raise OSError(errno.EIO, "Input/output error")
            return honest(path, *arguments, **options)

        return call

    monkeypatch.setattr(os, "stat", failing(os.stat))
    monkeypatch.setattr(type(copy), "read_bytes", failing(type(copy).read_bytes))
    with pytest.raises(ss.StoreError, match="Input/output error") as raised:
        documents(ss.open(copy))
        ss.copy(copy, tmp_path / "again")
    assert "damaged" not in str(raised.value)


def test_a_damaged_file_of_columns_in_the_cache_is_made_again(whole, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path))
    selection = ss.open(whole).select([3, 1])
    expected = selection.columns.to_table()
    [cached] = tmp_path.rglob("*.parquet")
    cached.write_bytes(cached.read_bytes()[:50])
    assert selection.columns.to_table() == expected


@pytest.mark.parametrize("ending", ["bin", "zst", "idx", "mask", "sums", "origins", "parquet", "npy", "details.json"])
def test_a_copy_with_overwrite_mends_any_file(whole, copy, ending):
    damage(sorted(copy.rglob(f"*{ending}"))[0], "flip", 45, None)
    assert not ss.copy(whole, copy, overwrite=True).repeated
    assert contents(copy) == contents(whole)
    assert ss.copy(whole, copy, overwrite=True).repeated


def test_a_repeated_build_says_how_to_mend_and_that_works(tmp_path):
    source = write(tmp_path / "in.jsonl", TEXTS)
    build(source, tmp_path / "store")
    damage(next(tmp_path.rglob("*.bin")), "flip", 45, None)
    assert "give --overwrite to mend it" in str(build(source, tmp_path / "store"))
    build(source, tmp_path / "store", overwrite=True)
    assert ss.verify(tmp_path / "store") == []
