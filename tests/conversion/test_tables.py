"""Tables of token ids become stores with their loss masks, and no container is ever read as bare ids."""

import gzip
import io
import json
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather
from support.helpers import archive_of, build, documents, documents_of, jsonl, write

import shardstore as ss

IDS = [[70, 71, 72, 2], [80, 81, 2]]
LABELS = [[-100, -100, 72, 2], [-100, 81, 2]]
ROWS = [{"input_ids": ids, "labels": labels} for ids, labels in zip(IDS, LABELS)]


def labels_of(store):
    store = store if isinstance(store, ss.Store) else ss.open(store)
    view = ss.Padded(store, 40, fields=["labels", "attention_mask"])
    return [row["labels"][row["attention_mask"] > 0].tolist() for row in map(view.__getitem__, range(len(view)))]


def convert(source, output, **options):
    return ss.convert(source, output, **{"tokenizer": "bytes", "progress": False} | options)


def saved_as(kind, rows, folder):
    path, table = folder / f"rows.{kind}", pa.Table.from_pylist(rows)
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=3)
    elif kind == "arrow":
        feather.write_feather(table, path, chunksize=3)
    elif kind == "csv":  # as a spreadsheet saves it
        lines = [";".join(rows[0]), *(";".join(map(str, row.values())) for row in rows)]
        write(path, "\r\n".join(lines).encode("utf-8-sig"))
    elif kind == "jsonl.gz":
        write(path, gzip.compress(jsonl(rows).replace(b"\n", b"\r\n")))
    elif kind == "saved":
        datasets.DatasetDict(train=datasets.Dataset(table)).save_to_disk(path)
    elif kind == "object":
        return datasets.Dataset(table)
    else:
        write(path, rows)
    return path


@pytest.mark.parametrize("kind", ["jsonl", "jsonl.gz", "parquet", "arrow", "csv", "saved", "object"])
def test_a_table_converts_with_its_labels(tmp_path, kind):
    summary = convert(saved_as(kind, ROWS * 4, tmp_path), tmp_path / "out")
    assert (documents(ss.open(tmp_path / "out")), labels_of(tmp_path / "out")) == (IDS * 4, LABELS * 4)
    assert summary.counts == {}
    assert ss.verify(tmp_path / "out") == []


TOKEN = st.tuples(st.integers(3, 258), st.booleans())


@given(
    st.lists(st.tuples(st.lists(TOKEN, max_size=9), st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=8),
    st.sampled_from(["labels", "completion_mask", "assistant_masks", "loss_mask"]),
    st.sampled_from(["jsonl", "parquet"]),
)
def test_masks_are_kept_and_padding_is_not(fresh, drawn, name, kind):
    rows, expected = [], []
    for tokens, left, right in drawn:
        tokens = [(5, False), *tokens, (2, True)]
        padded = [(0, False)] * left + tokens + [(0, False)] * right
        mask = [(token if is_scored else -100) if name == "labels" else is_scored for token, is_scored in padded]
        attention = [0] * left + [1] * len(tokens) + [0] * right
        rows.append({"input_ids": [token for token, _ in padded], name: mask, "attention_mask": attention})
        expected.append([token if is_scored else -100 for token, is_scored in tokens])
    folder = fresh()
    summary = convert(saved_as(kind, rows, folder), folder / "out")
    assert labels_of(folder / "out") == expected
    assert sum(summary.counts.values()) == sum(left + right > 0 for _, left, right in drawn)


def test_markers_are_added_only_where_they_lack(tmp_path):
    rows = [{"input_ids": [1, 70, 2], "mask": [0, 1, 0]}, {"input_ids": [70, 71], "mask": [0, 1]}]
    convert(write(tmp_path / "a.jsonl", rows), tmp_path / "out", bos_id=1, eos_id=2)
    assert documents(ss.open(tmp_path / "out")) == [[1, 70, 2], [1, 70, 71, 2]]
    assert labels_of(tmp_path / "out") == [[-100, 70, -100], [-100, -100, 71, 2]]


def test_a_build_of_ids_has_the_options_of_any_build(tmp_path):
    rows = [{"tokens": [3 + n, 9], "wanted": [0, 1], "labels": "cat", "n": n} for n in range(60)]
    options = {"ids_field": "tokens", "mask_field": "wanted", "keep": "n", "where": "n < 50", "val": 0.3, "shuffle": 1}
    stores = []
    for kind in ("jsonl", "parquet"):
        build(saved_as(kind, rows, tmp_path), tmp_path / kind, compress="zstd", **options)
        stores.append([documents(ss.open(tmp_path / kind, split)) for split in ("train", "val")])
    assert stores[0] == stores[1]
    assert sorted(stores[0][0] + stores[0][1]) == [row["tokens"] for row in rows[:50]]
    assert documents_of(tmp_path / "rows.parquet", ids_field="tokens") == [row["tokens"] for row in rows]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input_ids": [70, 259]}, "run from 70 to 259"),
        ({"input_ids": [70, -100]}, "run from -100"),
        ({"input_ids": [70, 1.5]}, "list of whole numbers"),
        ({"input_ids": "[70 71 ... 2]"}, "list of whole numbers"),
        ({"input_ids": [70, 71, 2], "labels": [71, 2, -100]}, "shifted by one"),
        ({"input_ids": [70, 71], "labels": [80, 81]}, "differ from the ids"),
        ({"input_ids": [70, 71], "labels": [80]}, "2 ids, and 1 values in 'labels'"),
        ({"input_ids": [70, 71], "loss_mask": [0, 2]}, "only 0 and 1"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(ss.InputError, match=f"line 2: .*{message}"):
        convert(write(tmp_path / "a.jsonl", [ROWS[0], row]), tmp_path / "out")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"labels": [-100] * 4}, "no token to score"),
        ({"seq_lengths": [2, 2]}, "packed"),
        ({"labels": 1}, "single"),
        ({"labels": None}, "nothing in a field"),
    ],
)
def test_a_doubtful_row_is_counted(tmp_path, more, message):
    with pytest.warns(ss.ShardstoreWarning, match=message):
        summary = convert(write(tmp_path / "a.jsonl", [ROWS[0], ROWS[0] | more]), tmp_path / "out")
    assert (summary.documents, list(summary.counts.values())) == (2, [1])


def test_each_refusal_names_the_way(tmp_path, store):
    table = write(tmp_path / "a.jsonl", ROWS)
    with pytest.raises(ss.InputError, match="--ids-field input_ids"):
        build(table, tmp_path / "out")
    with pytest.raises(ss.OptionError, match="as -t"):
        convert(table, tmp_path / "out", tokenizer=None)
    for sources, options in ((table, {"dedup": True}), (table, {"to": "megatron"}), ([table, store], {})):
        with pytest.raises(ss.OptionError, match="to a store first"):
            convert(sources, tmp_path / "out", **options)


def olmo_files(folder, parts=2):
    for part in range(parts):
        write(folder / f"token_ids_part_{part:04}.npy", np.concatenate(IDS).astype("uint32").tobytes())
        write(folder / f"labels_mask_part_{part:04}.npy", (np.concatenate(LABELS) >= 0).tobytes())
        write(folder / f"token_ids_part_{part:04}.csv.gz", gzip.compress(b"0,4\n4,7\n"))
    return folder


@pytest.mark.parametrize("name", ["", "*.npy", "token_ids_*.npy"])
def test_olmos_masks_are_used(tmp_path, name):
    source = olmo_files(tmp_path / "sft") / name
    assert labels_of(ss.open(source, dtype="uint32")) == LABELS * 2
    convert(source, tmp_path / "out", dtype="uint32")
    assert labels_of(tmp_path / "out") == LABELS * 2


def test_olmos_masks_must_fit(tmp_path):
    mask = olmo_files(tmp_path) / "labels_mask_part_0001.npy"
    with pytest.raises(ss.StoreError, match="is OLMo's loss mask"):
        ss.open(mask, dtype="uint8")
    write(mask, b"\1")
    with pytest.raises(ss.StoreError, match="for each of the 7 ids"):
        ss.open(tmp_path, dtype="uint32")
    mask.unlink()
    with pytest.raises(ss.StoreError, match=r"but not .*part_0001"):
        ss.open(tmp_path, dtype="uint32")


def written_by(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def arrow_stream(file):
    with pa.ipc.new_stream(file, TABLE.schema) as writer:
        writer.write_table(TABLE)


TABLE = pa.Table.from_pylist(ROWS)
BARE = np.arange(100, dtype="uint16")
CONTAINERS = [
    ("Parquet", written_by(lambda file: pq.write_table(TABLE, file))),
    ("Arrow", written_by(lambda file: feather.write_feather(TABLE, file))),
    ("Arrow", written_by(arrow_stream)),
    ("JSON", jsonl(ROWS)),
    ("gzip", gzip.compress(BARE.tobytes(), mtime=0)),
    ("zstd", zstandard.compress(BARE.tobytes())),
    ("zip", archive_of({"ids": BARE.tobytes()}, "zip")),
    ("tar", archive_of({"ids": BARE.tobytes()}, "tar")),
    ("pickle", pickle.dumps(BARE)),
    ("safetensors", (16).to_bytes(8, "little") + b'{"input_ids":{}}' + BARE.tobytes()),
    ("litdata", np.array([2, 16, 116, 216], "uint32").tobytes() + BARE.tobytes()),
]


@pytest.mark.parametrize(("name", "data"), CONTAINERS, ids=[name for name, _ in CONTAINERS])
def test_a_container_is_refused_by_name(tmp_path, name, data):
    with pytest.raises(ss.StoreError, match=rf"train\.bin is .*{name}"):
        ss.open(write(tmp_path / "train.bin", data), dtype="uint16")


@pytest.mark.parametrize(
    ("name", "index"), [("litdata", {"chunks": [], "config": {}}), ("MosaicML", {"shards": [], "version": 2})]
)
def test_another_tools_index_is_no_damaged_store(tmp_path, name, index):
    with pytest.raises(ss.StoreError, match=rf"index\.json is .*{name}"):
        ss.open(write(tmp_path / "index.json", json.dumps(index)).parent)


def test_an_added_eos_takes_the_mask_of_the_last_token(tmp_path):
    rows = [{"input_ids": [5, 6], "labels": [-100, -100]}, {"input_ids": [5, 6], "labels": [-100, 6]}]
    with pytest.warns(ss.ShardstoreWarning, match="no token to score"):
        convert(write(tmp_path / "rows.jsonl", rows), tmp_path / "out", eos_id=2)
    assert labels_of(tmp_path / "out") == [[-100, -100, -100], [-100, 6, 2]]
