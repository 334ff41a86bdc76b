"""Damage is an error that names the file, and never a wrong batch."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import DATA, as_of_release_1, contents, documents, write

import shardstore as ss


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Three shards, with several blocks in each of their files."""
    random = np.random.default_rng(0)
    with ss.Writer(tmp_path_factory.mktemp("whole"), "bytes", shard_size=70_000) as writer:
        for size in random.integers(20, 200, 900):
            writer.add_tokens(random.integers(3, 259, size), mask=np.arange(size) > 3)
    return writer.summary.path


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def flip(path, at=0):
    data = bytearray(path.read_bytes())
    data[at % len(data)] ^= 1
    write(path, bytes(data))


def epoch_of(store):
    return [batch["targets"].tobytes() for batch in ss.Loader(ss.Packed(store, 256), 32, tail="pad", numpy=True)]


@settings(max_examples=60)
@given(st.sampled_from(["bin", "idx", "mask", "sums"]), st.integers(0, 2), st.integers(0, 10**6), st.booleans())
def test_any_flipped_bit_is_caught(whole, fresh, extension, shard, at, maps):
    folder = shutil.copytree(whole, fresh() / "copy")
    path = sorted(folder.glob(f"train/*.{extension}"))[shard]
    flip(path, at)
    store = ss.open(folder, io="mmap" if maps else "pread")
    with pytest.raises(ss.StoreError, match=path.name.removesuffix("sums")):
        epoch_of(store), documents(store)
    assert [path.name in fault for fault in ss.verify(folder)] == [True]


def test_every_way_in_checks_and_only_the_blocks_that_it_uses(copy):
    path = sorted(copy.glob("train/*.bin"))[0]
    flip(path, 5000)
    store = pickle.loads(pickle.dumps(ss.open(copy)))
    assert len(store.tokens[:2048]) + len(store.tokens[4096:]) == store.num_tokens - 2048
    reads = [
        lambda: store.tokens[2048],
        lambda: store.tokens[:],
        lambda: documents(store),
        lambda: store.get_batch(1, store.num_tokens - 1, generator=torch.Generator()),
        lambda: ss.Chunks(store, 2048)[0],  # for its last target
        lambda: ss.convert(store.select(range(store.num_documents)), copy.parent / "converted"),
    ]
    for read in reads * 2:
        with pytest.raises(ss.StoreError, match=f"{path.name} is damaged: its bytes from 4,096"):
            read()
    assert len(pickle.loads(pickle.dumps(ss.open(copy, check=False))).tokens[:]) == store.num_tokens


def test_a_preallocated_copy_that_is_all_zeros_is_caught(copy):
    for path in [*copy.glob("train/*.bin"), *copy.glob("train/*.sums")]:
        write(path, bytes(path.stat().st_size))
    with pytest.raises(ss.StoreError, match="damaged"):
        ss.open(copy).tokens[0]


def test_the_sums_are_as_the_manual_says(whole):
    shard = json.loads((whole / "index.json").read_text())["splits"]["train"]["shards"][1]
    path, expected = whole / shard["path"], []
    for extension in ("bin", "idx", "mask"):
        data, key = path.with_suffix(f".{extension}").read_bytes(), int(shard["checksums"][extension], 16)
        expected += [(xxhash.xxh64_intdigest(data[i : i + 4096]) ^ key) % 2**32 for i in range(0, len(data), 4096)]
    assert np.fromfile(path.with_suffix(".sums"), "<u4").tolist() == expected


def test_verify_adds_the_sums_to_an_older_store_and_mends_them(tmp_path, copy, whole, cli):
    old = shutil.copytree(DATA / "version-1/pairs", tmp_path / "old")
    before, expected = contents(old), documents(ss.open(old))
    assert "--add-checksums" in cli("verify", old).err
    assert cli("verify", old, "--add-checksums").err == ""
    assert before.items() < contents(old).items()
    assert documents(ss.open(old)) == expected
    flip(next(old.glob("train/*.bin")))
    with pytest.raises(ss.StoreError, match="damaged"):
        documents(ss.open(old))

    first, second, _ = sorted(copy.glob("train/*.sums"))
    flip(first)
    second.unlink()
    flip(second.with_suffix(".bin"))
    assert len(ss.verify(copy, add_checksums=True)) == 1
    assert first.read_bytes() == (whole / "train" / first.name).read_bytes()
    assert not second.exists()  # They would vouch for damaged ids.


def shards_of(index):
    return index["splits"]["train"]["shards"]


CHANGES = {
    "reordered": lambda index: shards_of(index).reverse(),
    "no mask": lambda index: shards_of(index)[1]["checksums"].pop("mask"),
    "framing": lambda index: index["framing"].update(suffix=[3]),
    "special id": lambda index: index["tokenizer"]["special_ids"].update(pad=1),
}


@pytest.mark.parametrize(
    ("change", "is_old"), [*((name, False) for name in CHANGES), ("reordered", True), ("no mask", True)]
)
def test_a_changed_index_is_refused(copy, change, is_old):
    index = json.loads((copy / "index.json").read_text())
    if is_old:
        del index["checksum"]
    write(copy / "index.json", json.dumps(index, sort_keys=True))
    assert ss.open(copy).num_documents == 900
    CHANGES[change](index)
    write(copy / "index.json", json.dumps(index))
    with pytest.raises(ss.StoreError, match=r"index\.json is damaged"):
        ss.open(copy)


def test_shards_that_release_1_appended_are_read_unchecked(copy, whole):
    index = json.loads((copy / "index.json").read_text())
    write(copy / "index.json", json.dumps(as_of_release_1(index)))
    first, _, last = sorted(copy.glob("train/*.sums"))
    last.unlink()
    assert epoch_of(ss.open(copy)) == epoch_of(ss.open(whole))
    flip(first.with_suffix(".bin"))
    with pytest.raises(ss.StoreError, match="damaged"):
        epoch_of(ss.open(copy))


def test_a_copy_without_its_index_is_not_taken_for_megatrons_files(copy):
    (copy / "index.json").unlink()
    for folder in (copy, copy / "train"):
        with pytest.raises(ss.StoreError, match=r"but not its index\.json"):
            ss.open(folder)
    assert ss.open(copy / "train/*.bin").num_documents == 900


def test_a_damaged_packing_plan_is_made_again(whole, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path))
    expected = epoch_of(ss.open(whole))
    for path in list(tmp_path.glob("packing/*/*")):
        flip(path, 8)
        assert epoch_of(ss.open(whole)) == expected
