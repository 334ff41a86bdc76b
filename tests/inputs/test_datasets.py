"""Hugging Face `datasets`, all local."""

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.helpers import build, real_texts, texts_of, write

import shardstore as ss

TEXTS = real_texts(30, 50)


def rows(texts=TEXTS):
    return datasets.Dataset.from_dict({"n": range(len(texts)), "text": texts, "meta": [{"kind": "k"}] * len(texts)})


def test_a_dataset_is_read_in_its_own_order(tmp_path):
    chosen = rows().shuffle(seed=1).select(range(20))
    build(chosen.with_format("torch"), tmp_path)
    assert texts_of(tmp_path) == list(chosen["text"])
    assert list(ss.read_documents(chosen, text_field="meta.kind")) == ["k"] * 20


def test_a_transform_is_applied():
    upper = rows(["a", "b"]).with_transform(lambda batch: {"text": [text.upper() for text in batch["text"]]})
    assert list(ss.read_documents(upper)) == ["A", "B"]


def test_a_streaming_dataset(tmp_path):
    build(rows().to_iterable_dataset(3), tmp_path, max_documents=7)
    assert texts_of(tmp_path) == TEXTS[:7]


@pytest.mark.parametrize("saved", [False, True])
def test_a_dict_gives_train_and_val(tmp_path, saved):
    splits = datasets.DatasetDict(train=rows(), validation=rows(["v"]), test=rows(["t"]))
    if saved:
        splits.save_to_disk(tmp_path / "saved")
    source = tmp_path / "saved" if saved else splits
    summary = build(source, tmp_path / "out")
    assert (texts_of(tmp_path / "out"), texts_of(tmp_path / "out", "val")) == (TEXTS, ["v"])
    assert "split test" in summary.passed_over[0]
    assert build(source, tmp_path / "out").repeated
    build(source, tmp_path / "test", dataset_split="test")
    assert texts_of(tmp_path / "test") == ["t"]
    with pytest.raises(ss.ShardstoreError, match="train, validation, test"):
        build(source, tmp_path / "none", dataset_split="dev")


def test_a_name_with_a_config_and_a_split(tmp_path, cli):
    card = "".join(
        f"- config_name: {name}\n  data_files:\n  - split: train\n    path: {name}.jsonl\n"
        "  - split: test\n    path: t.jsonl\n"
        for name in ("en", "de")
    )
    write(tmp_path / "repo/README.md", f"---\nconfigs:\n{card}---\n")
    for name in ("en", "de", "t"):
        write(tmp_path / f"repo/{name}.jsonl", [f"in {name}"])
    command = ["build", f"hf:{tmp_path}/repo", "-t", "bytes", "-o"]
    assert "--dataset-config" in cli(*command, tmp_path / "a", status=1).err
    cli(*command, tmp_path / "a", "--dataset-config", "de")
    cli(*command, tmp_path / "b", "--dataset-config", "de", "--dataset-split", "test")
    assert texts_of(tmp_path / "a") + texts_of(tmp_path / "b") == ["in de", "in t"]


def test_a_script_dataset_is_explained(tmp_path):
    write(tmp_path / "books/books.py", "raise SystemExit('it ran')")
    with pytest.raises(ss.ShardstoreError, match=r"no longer runs loading scripts.*hf:\w+/bookcorpus"):
        build(f"hf:{tmp_path}/books", tmp_path / "out")


def test_a_saved_dataset_below_a_folder_is_read_as_one(tmp_path):
    rows(["one", "two"]).save_to_disk(tmp_path / "wiki")
    datasets.load_from_disk(tmp_path / "wiki").map(lambda row: row | {"n": 0})  # leaves a cache file there
    write(tmp_path / "z.jsonl", ["three"])
    assert list(ss.read_documents(tmp_path)) == ["one", "two", "three"]


@pytest.mark.parametrize("options", [{}, {"text_field": "caption"}])
def test_a_streams_other_columns_are_not_decoded(tmp_path, options):
    features = datasets.Features(caption=datasets.Value("string"), image=datasets.Image())
    record = {"caption": "a cat", "image": {"bytes": b"no picture", "path": None}}
    pq.write_table(pa.Table.from_pylist([record], features.arrow_schema), tmp_path / "a.parquet")
    stream = datasets.IterableDataset.from_parquet(str(tmp_path / "a.parquet"))
    assert list(ss.read_documents(stream, **options)) == ["a cat"]
