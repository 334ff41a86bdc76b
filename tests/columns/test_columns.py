"""--keep, --where, `store.columns` and `add_column`."""

import json
import shutil

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.helpers import (
    DATA,
    SMOL,
    as_of_release_1,
    build,
    contents,
    real_texts,
    run_python,
    store_of,
    texts_of,
    write,
)

import shardstore as ss

RECORDS = [
    {"text": text, "id": f"{i:03}", "score": i % 5, "meta": {"language": "ab"[i % 2]}}
    for i, text in enumerate(real_texts(120, 40))
]
BY_TEXT = {record["text"]: record for record in RECORDS}


def rows_of(store):
    return store.columns.to_table().to_pylist()


def saved(folder, kind):
    if kind == "jsonl":
        return write(folder / "in.jsonl", RECORDS)
    if kind == "json":
        return write(folder / "in.json", json.dumps(RECORDS))
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(RECORDS), folder / "in.parquet", row_group_size=7)
        return folder / "in.parquet"
    if kind == "csv":
        flat = pd.json_normalize(RECORDS)
        return write(folder / "in.csv", flat.assign(id=flat["id"] + "x").to_csv(index=False))
    return iter(RECORDS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*row")
@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "csv", "generator"])
def test_columns_follow_their_documents_and_change_no_id(tmp_path, kind):
    options = {"val": 0.3, "shuffle": 1, "shard_size": 2000}
    build(saved(tmp_path, kind), tmp_path / "bare", **options)
    build(saved(tmp_path, kind), tmp_path / "out", keep=["id", "score", "meta.language"], **options)
    bare, out = (json.loads((tmp_path / name / "index.json").read_text()) for name in ("bare", "out"))
    assert as_of_release_1(bare) == as_of_release_1(out)
    assert ss.open(tmp_path / "bare").columns is None
    ss.convert(tmp_path / "out", tmp_path / "again", shuffle=2, shard_size=3000)
    for path, split in [(tmp_path / "out", "train"), (tmp_path / "out", "val"), (tmp_path / "again", "train")]:
        records = [BY_TEXT[text] for text in texts_of(path, split)]
        expected = [
            {"id": one["id"] + "x" * (kind == "csv"), "score": one["score"], "meta.language": one["meta"]["language"]}
            for one in records
        ]
        assert rows_of(ss.open(path, split)) == expected
        assert pd.read_parquet(sorted(path.glob(f"{split}/*.parquet"))).to_dict("records") == expected


def test_types_widen_across_shards_and_a_mix_becomes_text_with_a_warning(tmp_path):
    values = {"late": [None, None, 2], "score": [1, 2.5, 3], "mixed": [1, "b", True], "tags": [[], ["a"], None]}
    values["meta"] = [{"a": 1}, {}, None]
    records = [{"text": "text", **dict(zip(values, row))} for row in zip(*values.values())]
    for shard_size in (1, 1000):
        with pytest.warns(ss.ShardstoreWarning, match="kept as text in: mixed.$"):
            build(
                write(tmp_path / "in.jsonl", records),
                tmp_path / "out",
                keep=list(values),
                shard_size=shard_size,
                overwrite=True,
            )
        expected = values | {"mixed": ["1", "b", "true"], "meta": ['{"a": 1}', "{}", None]}
        assert ss.open(tmp_path / "out").columns.to_table().to_pydict() == expected
        assert len({pq.read_schema(file).to_string() for file in tmp_path.glob("out/train/*.parquet")}) == 1


def test_a_cell_is_a_number_only_if_nothing_is_lost(tmp_path):
    table = "text,zip,hash,score,good\na,007,12e4,0.5,TRUE\nb,010,13e4,,false\nc,011,14e4,3,true\n"
    build(write(tmp_path / "in.csv", table), tmp_path / "out", keep=["zip", "hash", "score", "good"])
    assert ss.open(tmp_path / "out").columns.to_table().to_pydict() == {
        "zip": ["007", "010", "011"],
        "hash": ["12e4", "13e4", "14e4"],
        "score": [0.5, None, 3.0],
        "good": [True, False, True],
    }


def test_a_field_that_is_not_there_is_named(tmp_path):
    with pytest.warns(ss.ShardstoreWarning, match="no field 'scroe'"):
        build(saved(tmp_path, "jsonl"), tmp_path / "a", keep="scroe")
    with pytest.raises(ss.InputError, match="no field 'scroe'"):
        build(saved(tmp_path, "parquet"), tmp_path / "b", where="scroe > 1")
    with pytest.warns(ss.ShardstoreWarning, match="have no fields"):
        build(write(tmp_path / "a.txt", "a"), tmp_path / "c", keep="id", shuffle=0)
    with pytest.raises(ss.BuildError, match=r"lack a value for --where: 120.*no field 'scroe'"):
        build(saved(tmp_path, "jsonl"), tmp_path / "d", where="scroe > 1")


@pytest.mark.hub
def test_chats_and_pairs_keep_a_row_for_each_document(tmp_path):
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day."}]
    rows = [{"messages": turns, "prompt": "p\n", "chosen": "c", "rejected": "r", "id": i} for i in range(4)]
    sides = {"prompt_field": "prompt", "chosen_field": "chosen", "rejected_field": "rejected"}
    for name, options in {"chat": {"messages_field": "messages"}, "pairs": sides}.items():
        build(write(tmp_path / "in.jsonl", rows), tmp_path / name, SMOL, keep="id", where="id != 1", **options)
        assert rows_of(ss.open(tmp_path / name)) == [{"id": 0}, {"id": 2}, {"id": 3}]
        assert ss.open(tmp_path / name).origin(1)["line"] == 3


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv"])
def test_where_counts_what_it_leaves_out_and_comes_before_a_budget(tmp_path, cli, kind):
    expected = [record["text"] for record in RECORDS if record["score"] >= 3]
    printed = cli("build", saved(tmp_path, kind), "-o", tmp_path / "a", "-t", "bytes", "--where", "score >= 3").out
    assert "documents that fail --where: 72" in printed
    assert texts_of(tmp_path / "a") == expected == list(ss.read_documents(saved(tmp_path, kind), where="score >= 3"))
    build(saved(tmp_path, kind), tmp_path / "b", where="score >= 3", max_documents=5)
    assert texts_of(tmp_path / "b") == expected[:5]
    cli("build", saved(tmp_path, kind), "-o", tmp_path / "c", "-t", "bytes", "--keep", "id", "score")
    assert "fail --where: 72" in cli("convert", tmp_path / "c", "-o", tmp_path / "d", "--where", "score >= 3").out
    assert "score: 3" in cli("show", tmp_path / "d").err
    assert "score" not in printed.partition("read as:")[2].splitlines()[0]
    assert ss.open(tmp_path / "d").fingerprint == ss.open(tmp_path / "a").fingerprint


def test_where_names_the_record_whose_value_does_not_fit(tmp_path):
    path = write(tmp_path / "in.jsonl", [{"text": "a", "score": score} for score in (4, "5", None, "high", 1)])
    with pytest.raises(ss.InputError, match=r"line 4: .*'high'"):
        build(path, tmp_path / "out", where="score > 3")
    with pytest.warns(ss.ShardstoreWarning, match="line 4"):
        summary = build(path, tmp_path / "out", where="score > 3", on_error="skip")
    assert (summary.documents, sorted(summary.counts.values())) == (2, [1, 1, 1])


def test_a_column_is_added_to_a_finished_store(tmp_path):
    build(saved(tmp_path, "jsonl"), tmp_path / "out", keep="id", shard_size=2000)
    store, opened_before = ss.open(tmp_path / "out"), ss.open(tmp_path / "out")
    before, quality = contents(store.path), np.linspace(0, 1, 120, dtype=np.float32)
    assert len(rows_of(opened_before)) == 120
    store.add_column("quality", quality)
    store.add_column("label", ["good"] * 119 + [None])
    assert rows_of(opened_before)[-1] == {"id": "119", "quality": 1.0, "label": None}
    assert store.select("quality >= 0.5").num_documents == 60
    with pytest.raises(ss.OptionError, match="overwrite=True"):
        store.add_column("quality", quality)
    store.add_column("quality", torch.arange(120), overwrite=True)
    assert store.columns.to_table()["quality"].to_pylist() == list(range(120))
    after = contents(store.path)
    assert (len(after), after["index.json"], ss.verify(store.path)) == (len(before), before["index.json"], [])
    with pytest.raises(ss.OptionError, match="120 documents, but 'a' has 3 values"):
        store.add_column("a", [1, 2, 3])
    with pytest.raises(ss.OptionError, match="Only a whole store"):
        store.select([0]).add_column("a", [1])
    build(write(tmp_path / "more.jsonl", [{"text": "a", "id": "a"}]), store.path, keep="id", append=True)
    with pytest.raises(ss.StoreError, match="has changed"):
        store.add_column("a", quality)
    assert rows_of(ss.open(store.path))[-1] == {"id": "a", "quality": None, "label": None}


def test_a_store_of_release_1_takes_a_column(tmp_path):
    store = ss.open(shutil.copytree(DATA / "version-1/text", tmp_path / "old"))
    store.add_column("number", range(store.num_documents))
    assert store.select("number == 1").documents[0].tolist() == store.documents[1].tolist()
    assert store.origin(0) is None


def test_an_append_by_release_1_is_noticed(cli):
    """The frozen store was built with --keep, and then release 1 itself appended two documents."""
    store = ss.open(DATA / "release-2/appended-by-release-1")
    with pytest.warns(ss.ShardstoreWarning, match="2 documents .* version 0.1.0"):
        assert [row["score"] for row in rows_of(store)] == [0, 1, 2, None, None]
    with pytest.warns(ss.ShardstoreWarning, match="version 0.1.0"):
        assert store.select("score < 2").num_documents == 2
    assert (store.origin(2)["line"], store.origin(3), ss.verify(store.path)) == (3, None, [])
    assert "2 documents came without them" in cli("info", store.path).out


def test_a_lost_file_of_columns_is_an_error_and_never_nulls(tmp_path):
    build(saved(tmp_path, "jsonl"), tmp_path / "out", keep="score", shard_size=2000)
    lost = sorted(tmp_path.glob("out/train/*.parquet"))[1]
    lost.unlink()
    for read in (rows_of, lambda store: store.select("score > 1")):
        with pytest.raises(ss.StoreError, match=lost.name):
            read(ss.open(tmp_path / "out"))
    assert lost.name in ss.verify(tmp_path / "out")[0]


def test_a_flipped_bit_in_a_column_is_an_error(tmp_path):
    build(saved(tmp_path, "jsonl"), tmp_path / "out", keep="text")
    [file] = tmp_path.glob("out/train/*.parquet")
    data = bytearray(file.read_bytes())
    data[500] ^= 1
    file.write_bytes(data)
    with pytest.raises(ss.StoreError, match="checksum"):
        rows_of(ss.open(tmp_path / "out"))


@pytest.mark.slow
def test_a_program_that_looks_at_the_first_rows_ends_cleanly(tmp_path):
    build(saved(tmp_path, "jsonl"), tmp_path / "out", keep="score", shard_size=200)
    code = "import sys, shardstore; print(shardstore.open(sys.argv[1]).columns.head(2)['score'].to_pylist())"
    assert {run_python(code, tmp_path / "out") for _ in range(3)} == {"[0, 1]\n"}


def test_columns_and_origins_in_a_bucket(tmp_path, bucket):
    url = bucket.new_url()
    records = [record | {"score": 0.5} if i == 119 else record for i, record in enumerate(RECORDS)]
    build(write(tmp_path / "in.jsonl", records), url, keep="score", shard_size=4000, compress="zstd")
    store = ss.open(url)
    store.add_column("number", np.arange(120))
    expected = [{"score": record["score"], "number": i} for i, record in enumerate(records)]
    assert rows_of(store) == expected
    ss.copy(url, tmp_path / "copy", compress="none")
    ss.convert(url, other := bucket.new_url(), where="number >= 100")
    assert (rows_of(ss.open(tmp_path / "copy")), rows_of(ss.open(other))) == (expected, expected[100:])
    assert ss.open(other).origin(0) == ss.open(tmp_path / "copy").origin(100) == store.origin(100)
    assert store.origin(100)["line"] == 101
    assert ss.verify(url) == ss.verify(other) == ss.verify(tmp_path / "copy") == []
    assert sorted(store.reader.storage.list("")) == sorted(
        name.replace(".bin", ".bin.zst") for name in contents(tmp_path / "copy")
    )


def test_ids_that_look_like_numbers_keep_their_spelling(tmp_path):
    path = write(tmp_path / "in.csv", "text,id\na,2101.00010\nb,2101.12345\nc,1234\n")
    with pytest.warns(ss.ShardstoreWarning, match="kept as text"):
        build(path, tmp_path / "out", keep="id")
    assert [row["id"] for row in rows_of(ss.open(tmp_path / "out"))] == ["2101.00010", "2101.12345", "1234"]
    assert list(ss.read_documents(path, where="id in ('01234', '2101.00010')")) == ["a"]


def test_a_verdict_does_not_depend_on_the_neighbours(tmp_path):
    path = write(tmp_path / "in.jsonl", [{"text": "a", "v": ["newsletter"]}, {"text": "b", "v": "news"}])
    assert list(ss.read_documents(path, where="'news' in v")) == ["b"]


@pytest.mark.parametrize("shuffle", [None, 3])
def test_arrows_types_are_kept(tmp_path, shuffle):
    table = pa.table(
        {
            "score": pa.array([0.1, 0.7, None], pa.float32()),
            "hash": [b"\xff\x00", b"\xfe", None],
            "id": pa.array([2**63 + 1, 1, 2], pa.uint64()),
            "time": pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
        }
    )
    pq.write_table(table.append_column("text", [list("abc")]), tmp_path / "in.parquet")
    build(tmp_path / "in.parquet", tmp_path / "out", keep=table.column_names, shuffle=shuffle, shard_size=1)
    store = ss.open(tmp_path / "out")
    assert store.columns.to_table().sort_by("time").equals(table)
    assert store.select("score >= 0.7").num_documents == 1
    assert list(ss.read_documents(tmp_path / "in.parquet", where="score >= 0.7")) == ["b"]


def test_a_streamed_dataset_has_its_fields(tmp_path):
    stream = datasets.Dataset.from_list(RECORDS[:5]).to_iterable_dataset()
    build(stream, tmp_path, keep=["id", "meta.language"], where="score >= 3")
    assert rows_of(ss.open(tmp_path)) == [{"id": "003", "meta.language": "b"}, {"id": "004", "meta.language": "a"}]


@pytest.mark.filterwarnings("ignore:Values of several kinds")
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(1, 0.5, [1.0, 0.5]), (None, 2, [None, 2]), (1, "a", ["1", "a"]), (2**53 + 1, 0.5, [str(2**53 + 1), "0.5"])],
)
def test_an_append_gives_the_earlier_files_the_wider_type_and_rounds_nothing(tmp_path, first, second, expected):
    for name, value in {"a": first, "b": second}.items():
        build(write(tmp_path / f"{name}.jsonl", [{"text": name, "v": value}]), tmp_path / "out", keep="v", append=True)
    tables = map(pq.read_table, sorted(tmp_path.glob("out/train/*.parquet")))
    assert pa.concat_tables(tables)["v"].to_pylist() == expected
    assert (ss.open(tmp_path / "out").columns.to_table()["v"].to_pylist(), ss.verify(tmp_path / "out")) == (
        expected,
        [],
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series(["a", np.nan], dtype=object), ["a", None]),
        (pd.Series(["a", pd.NA], dtype="category"), ["a", None]),
        ([np.float64(0.5), 0], [0.5, 0]),
        ([np.True_, False], [True, False]),
        (list(torch.ones(2)), [1, 1]),
        (torch.ones(2, dtype=torch.bfloat16), [1, 1]),
        (pa.array(["a", "b"], pa.string_view()), ["a", "b"]),
    ],
)
def test_add_column_takes_values_as_people_have_them(tmp_path, values, expected):
    store = store_of(tmp_path, ["a", "b"])
    store.add_column("v", values)
    assert [row["v"] for row in rows_of(store.select([0, 1]))] == expected
    with pytest.raises(ss.OptionError, match="of one kind"):
        store.add_column("mixed", [1, "a"])


def test_an_open_store_tells_that_it_was_overwritten(tmp_path):
    store = store_of(tmp_path, ["a"])
    store_of(tmp_path, ["b"], overwrite=True)
    with pytest.raises(ss.StoreError, match="overwritten"):
        store.origin(0)
