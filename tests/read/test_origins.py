"""Each document's origin leads back to its own text, however the store was made."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import DATA, archive_of, build, contents, jsonl, real_texts, store_of, texts_of, write

import shardstore as ss
from shardstore.pipeline import divide


def origins_of(path, split="train"):
    store = ss.open(path, split)
    return [store.origin(i) for i in range(store.num_documents)]


def assert_lines_hold_the_texts(path):
    """Return how many documents all splits have."""
    count, lines = 0, {}
    for split in json.loads((path / "index.json").read_text())["splits"]:
        for text, origin in zip(texts_of(path, split), origins_of(path, split), strict=True):
            if origin["input"] not in lines:
                with open(origin["input"], "rb") as file:
                    lines[origin["input"]] = file.readlines()
            assert json.loads(lines[origin["input"]][origin["line"] - 1])["text"] == text
            count += 1
    return count


def with_gaps(texts):
    return b"".join(jsonl([text]) + (b"\n" + jsonl([" "])) * (i % 7 == 0) for i, text in enumerate(texts))


@pytest.mark.slow
@given(
    st.sampled_from([None, 0.3]),
    st.sampled_from([None, 5]),
    st.sampled_from([None, 9000]),
    st.sampled_from([None, 1]),
)
def test_origins_last_through_splits_shuffles_budgets_appends_and_convert(fresh, val, shuffle, max_tokens, reshuffle):
    folder, texts = fresh(), real_texts(200, 60)
    inputs = [write(folder / f"{i}.jsonl", with_gaps(texts[i * 70 : (i + 1) * 70])) for i in range(3)]
    options = {"val": val, "shuffle": shuffle, "shard_size": 6000}
    max_tokens = max_tokens and max_tokens // 2
    stored = build(inputs[:2], folder / "out", max_tokens=max_tokens, **options).documents
    stored += build(inputs[2], folder / "out", append=True, **options).documents
    assert assert_lines_hold_the_texts(folder / "out") == stored
    ss.convert(folder / "out", folder / "again", shuffle=reshuffle, shard_size=9000)
    assert assert_lines_hold_the_texts(folder / "again") == stored


def test_lines_count_from_the_start_of_a_file_that_workers_share(tmp_path, monkeypatch):
    monkeypatch.setattr(divide, "SMALLEST_TASK", 20_000)
    inputs = [write(tmp_path / f"{name}.jsonl", with_gaps(real_texts(600, 300))) for name in "ab"]
    assert build(inputs, tmp_path / "out", workers=2, val=0.2).splits["train"]["shards"] > 10
    assert assert_lines_hold_the_texts(tmp_path / "out") == 1200
    ss.convert(tmp_path / "out", tmp_path / "again")
    assert origins_of(tmp_path / "again") == origins_of(tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "data", "options", "lines"),
    [
        ("a.txt", "\none\n<|endoftext|>\n\ntwo\nmore<|endoftext|>three", {}, [2, 5, 6]),
        ("a.txt", "\r\none\r\nmore\r\n\r\n\r\ntwo", {"split_on": "paragraph"}, [2, 6]),
        ("a.txt", "one\n\ntwo", {"split_on": "line"}, [1, 3]),
        ("a.csv", 'id,text\n1,"one\nmore"\n2,two\n', {}, [2, 4]),
        ("a.json", '[\n{"text": "one"},\n\n{"text":\n"two"}]', {}, [2, 4]),
    ],
)
def test_a_line_is_where_the_document_starts(tmp_path, name, data, options, lines):
    build(write(tmp_path / name, data), tmp_path / "out", **options)
    assert origins_of(tmp_path / "out") == [{"input": str(tmp_path / name), "line": line} for line in lines]


@pytest.mark.parametrize("shuffle", [None, 1])
def test_tables_have_rows_and_archives_members(tmp_path, shuffle):
    pq.write_table(pa.table({"text": ["a", " ", "b"]}), tmp_path / "t.parquet", row_group_size=1)
    inner = archive_of({"c.jsonl": jsonl(["c"])}, "zip")
    archive = write(tmp_path / "x.tar.gz", archive_of({"d/e.jsonl": jsonl([" ", "e"]), "inner.zip": inner}, "tar.gz"))
    build([tmp_path / "t.parquet", archive], tmp_path / "out", shuffle=shuffle, include=["*.jsonl", "*.zip"])
    assert dict(zip(texts_of(tmp_path / "out"), origins_of(tmp_path / "out"))) == {
        "a": {"input": str(tmp_path / "t.parquet"), "row": 1},
        "b": {"input": str(tmp_path / "t.parquet"), "row": 3},
        "e": {"input": str(archive), "member": "d/e.jsonl", "line": 2},
        "c": {"input": str(archive), "member": "inner.zip/c.jsonl", "line": 1},
    }


def test_inspect_and_show_name_the_origin(tmp_path, cli):
    path = write(tmp_path / "a\x1b[2J.jsonl", jsonl([" ", "one", "two"]))
    build(path, tmp_path / "out")
    store = ss.open(tmp_path / "out")
    [[document]] = ss.Loader(ss.Padded(store.select([1]), 8), 1, numpy=True).inspect(0)[1]
    assert (document["document"], document["stored_document"]) == (0, 1)
    assert document["origin"] == store.origin(-1) == {"input": str(path), "line": 3}
    assert "a\\x1b[2J.jsonl, line 3" in cli("show", store.path, 1).err
    assert json.loads(cli("show", store.path, "--json").out)["origin"]["line"] == 2
    sample = json.loads(cli("show", store.path, "--sample", 5, "--seed", 3, "--json").out)
    assert [one["document"] for one in sample] == store.random_documents(5, seed=3).tolist()
    assert sorted(one["text"] for one in sample) == ["<bos>one<eos>", "<bos>two<eos>"]


def test_without_origins_it_is_none(tmp_path):
    assert ss.open(DATA / "version-1/text").origin(0) is None
    assert ss.open(DATA / "foreign/megatron_uint16").origin(0) is None
    with_them = store_of(tmp_path / "a", ["a"])
    assert with_them.origin(0) == {"input": "add_texts", "row": 1}
    assert store_of(tmp_path / "b", ["b"], origins=False).origin(0) is None
    ss.convert([tmp_path / "b", tmp_path / "a"], tmp_path / "both")
    assert origins_of(tmp_path / "both") == [None, with_them.origin(0)]
    store_of(tmp_path / "a", ["b"], origins=False, overwrite=True)
    assert contents(tmp_path / "a").keys() == contents(tmp_path / "b").keys()


@pytest.mark.parametrize("pattern", ["train/*.origins", "shard-details.json"])
def test_damage_is_an_error_and_training_goes_on(tmp_path, pattern):
    store_of(tmp_path, ["a", "b"])
    [file] = tmp_path.glob(pattern)
    file.write_bytes(file.read_bytes().replace(b'"lines_before": 0', b'"lines_before": 1')[:-1] + b" ")
    with pytest.raises(ss.StoreError, match=file.name):
        ss.open(tmp_path).origin(0)
    [fault] = ss.verify(tmp_path)
    assert file.name in fault
    assert texts_of(tmp_path) == ["a", "b"]
