"""The bytes on disk: as docs/format.md says, frozen, and refused when damaged."""

import json
import re
import shutil

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import DATA, ROOT, SCRIPTS, as_of_release_1, byte_ids, contents, documents, store_of, write

import shardstore as ss
from shardstore.format.idx import check_idx, idx_bytes, parse_idx
from shardstore.format.index import parse_index
from shardstore.format.serialize import checksum


@pytest.fixture
def small(tmp_path):
    return store_of(tmp_path / "small", SCRIPTS, shard_size=300).path


def edit_index(folder, change):
    index = json.loads((folder / "index.json").read_text())
    change(index)
    write(folder / "index.json", json.dumps(index))


def test_megatrons_test_vector():
    data = idx_bytes(np.dtype("<u2"), np.array([3, 1, 2]), np.array([1, 2]))
    idx = parse_idx(data, "x")
    assert (len(data), idx.offsets.tolist(), idx.firsts.tolist()) == (94, [0, 6, 8], [0, 1, 3])


@pytest.mark.hub
def test_shards_equal_megatrons_own_files(tmp_path):
    texts = ss.read_documents(DATA / "foreign/documents.jsonl")
    store_of(tmp_path, texts, "openai-community/gpt2")
    for extension in ("bin", "idx"):
        [path] = tmp_path.glob(f"train/*.{extension}")
        assert path.read_bytes() == (DATA / f"foreign/megatron_uint16.{extension}").read_bytes()


@pytest.mark.parametrize("name", ["text", "pairs", "sentences"])
def test_the_reader_in_the_docs_agrees(name):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/format.md").read_text(), re.DOTALL)
    exec(code, namespace := {})
    folder = DATA / "version-1" / name
    read = list(namespace["read_split"](folder, "train"))
    store = ss.open(folder)
    assert [ids.tolist() for sequences in read for ids, _ in [map(np.concatenate, zip(*sequences))]] == documents(store)
    total = 0
    for i, (first, (ids, scored)) in enumerate(pair for sequences in read for pair in enumerate(sequences)):
        value = xxhash.xxh3_64_intdigest(ids.tobytes(), int(first == 0))
        total += (value if scored.all() else xxhash.xxh3_64_intdigest(scored.tobytes(), value)) * 0x9E3779B97F4A7C15**i
    assert f"{total % 2**64:016x}" == store.fingerprint


def test_stores_and_states_of_version_1_open_whole():
    for name, expected in json.loads((DATA / "version-1/expected.json").read_text()).items():
        store = ss.open(DATA / "version-1" / name)
        assert ss.verify(store.path) == []
        assert [store.tokenizer.decode(ids) for ids in store.documents] == expected["texts"]
        assert (
            store.tokenizer.fingerprint
            == json.loads((store.path / "index.json").read_text())["tokenizer"]["fingerprint"]
        )
        views = {"Chunks": ss.Chunks(store, 8), "Packed": ss.Packed(store, 64 if name == "pairs" else 16)}
        views["Mixture"] = ss.Mixture({"a": ss.Chunks(store, 8), "b": ss.Chunks(store, 8, 3)}, [0.7, 0.3])
        if name == "sentences":
            views["MaskedLM"] = ss.MaskedLM(store, 16, "nsp")
        for kind, view in views.items():
            loader = ss.Loader(view, 2, epochs=None, tail="pad", numpy=True)
            loader.load_state_dict(expected[kind]["state"])
            assert {key: rows.tolist() for key, rows in next(iter(loader)).items()} == expected[kind]["next"]


def test_todays_writer_gives_the_bytes_of_version_1(tmp_path):
    frozen = ss.open(DATA / "version-1/text")
    store_of(tmp_path, [frozen.tokenizer.decode(ids[1:-1]) for ids in frozen.documents], shard_size=300, origins=False)
    today, then = contents(tmp_path, ["build.json"]), contents(frozen.path, ["build.json"])
    index = json.loads(today.pop("index.json"))
    assert as_of_release_1(index) == json.loads(then.pop("index.json"))
    assert {name: data for name, data in today.items() if not name.endswith(".sums")} == then


def test_the_fingerprint_ignores_shards_but_not_order_or_boundaries(tmp_path, store, unsharded):
    assert store.fingerprint == unsharded.fingerprint
    variants = [["ab", "c"], ["c", "ab"], ["a", "bc"]]
    stores = [store_of(tmp_path / str(i), texts, bos=False, eos=False) for i, texts in enumerate(variants)]
    assert len({one.fingerprint for one in stores}) == 3


def first_shard(index):
    return index["splits"]["train"]["shards"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.update(format_version=2), "version 2.*Upgrade"),
        (lambda index: index.update(requires=["holograms"]), "holograms.*Upgrade"),
        (lambda index: index.update(dtype="float32"), "damaged"),
        (lambda index: index.pop("splits"), "lacks the key 'splits'"),
        (lambda index: first_shard(index).update(tokens=5), "claims"),
        (lambda index: first_shard(index).update(path="../x.bin"), "inside the store"),
        (lambda index: first_shard(index).update(path="/etc/x.bin"), "inside the store"),
        (lambda index: index["files"].update({"train/../../x": "0"}), "inside the store"),
    ],
)
def test_a_bad_index_is_refused(small, change, message):
    edit_index(small, change)
    with pytest.raises(ss.ShardstoreError, match=message):
        ss.open(small)


def test_unknown_keys_are_ignored(small):
    edit_index(small, lambda index: (index.update(later=1), first_shard(index).update(later=1)))
    assert documents(ss.open(small)) == list(map(byte_ids, SCRIPTS))


def test_verify_names_each_bad_file(small, cli):
    assert "is whole" in cli("verify", small).out
    bins = sorted(small.glob("train/*.bin"))
    write(bins[0], b"\xff\xff" + bins[0].read_bytes()[2:])
    write(bins[1], bins[1].read_bytes()[:-2])
    bins[2].with_suffix(".idx").unlink()
    write(small / "token_bytes.npy", "junk")
    lines = cli("verify", small, status=1).out.splitlines()
    expected = [
        "token_bytes.npy",
        f"{bins[0].name}.*checksum.*id 65535",
        f"{bins[1].name}.*should have",
        "idx is missing",
    ]
    assert len(lines) == 4
    assert all(map(re.search, expected, lines))
    with pytest.raises(ss.ShardstoreError, match=f"{bins[1].name} has .* bytes"):
        ss.open(small)


def test_verify_looks_inside_an_idx_whose_checksum_fits(small):
    path = sorted(small.glob("train/*.idx"))[0]
    data = bytearray(path.read_bytes())
    data[34] += 1
    write(path, bytes(data))
    index = parse_index((small / "index.json").read_bytes(), "")
    index.shards()[0].checksums["idx"] = checksum(bytes(data))
    write(small / "index.json", index.to_bytes())
    assert ["index.json" in fault or path.name in fault for fault in ss.verify(small)] == [True, True]
    with pytest.raises(ss.ShardstoreError, match="damaged"):
        ss.open(small, check=False).documents[0]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@settings(max_examples=300)
@given(
    data=st.data(), junk=st.sampled_from([None, -1, 0, 2**63, 1.5, True, "", "x", "../a.bin", [], [[]], {}, {"a": 1}])
)
def test_a_damaged_index_is_refused_or_harmless(small, fresh, data, junk):
    folder = shutil.copytree(small, fresh() / "copy")

    def damage(index):
        *above, last = data.draw(st.sampled_from(list(places(index))[1:]))
        for key in above:
            index = index[key]
        index.pop(last) if data.draw(st.booleans()) else index.__setitem__(last, junk)

    edit_index(folder, damage)
    try:
        ss.verify(folder)
        store = ss.open(folder)
        read, _, _ = documents(store), store.token_bytes, store.tokenizer
    except ss.ShardstoreError:
        return
    assert read == list(map(byte_ids, SCRIPTS))


@settings(max_examples=400)
@given(at=st.integers(0, 93), byte=st.integers(0, 255), size=st.sampled_from([94] * 5 + [0, 20, 34, 93, 95]))
def test_a_damaged_idx_is_refused_or_still_tiles_the_shard(at, byte, size):
    data = bytearray(idx_bytes(np.dtype("<u2"), np.array([3, 1, 2]), np.array([1, 2])) + b"\0")
    data[at] = byte
    try:
        check_idx(idx := parse_idx(bytes(data[:size]), "x"), 6, "x")
    except ss.ShardstoreError:
        return
    assert (idx.lengths.tolist(), idx.offsets.tolist(), idx.firsts[[0, -1]].tolist()) == ([3, 1, 2], [0, 6, 8], [0, 3])
