"""A downloaded dataset is read as its card says, and an option that has no effect gets a warning."""

import json
import shutil
import warnings

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.helpers import archive_of, build, documents_of, jsonl, texts_of, write

import shardstore as ss

FILES = {
    "data/a/0.jsonl": list("ab"),
    "data/b/0.jsonl": list("cd"),
    "held/0.jsonl": ["v"],
    "sample/small/0.jsonl": ["a"],
    "sample/large/train.jsonl": list("abc"),
    "sample/large/test.jsonl": ["t"],
}
CARD = """---
license: mit
configs:
- config_name: small
  data_files: sample/small/*
- config_name: default
  data_files:
  - split: train
    path: [data/a/*, data/b/**]
  - split: validation
    path: held/*.jsonl
- config_name: large
  data_dir: sample/large
---
# About
"""


def downloaded(folder, card=CARD, files=FILES):
    for name, texts in files.items():
        write(folder / name, texts)
    write(folder / "README.md", card)
    return folder


def read(*inputs, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Passed over")
        return documents_of(*inputs, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "split"), [(None, None), (None, "validation"), ("small", None), ("large", None), ("large", "test")]
)
def test_a_folder_gives_what_datasets_gives(tmp_path, config, split):
    folder = downloaded(tmp_path / "set")
    expected = list(datasets.load_dataset(str(folder), config, split=split or "train")["text"])
    assert read(folder, dataset_config=config, dataset_split=split) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_card_is_followed_however_it_was_saved(tmp_path, encoding, newline):
    build(downloaded(tmp_path / "set", CARD.replace("\n", newline).encode(encoding)), tmp_path / "out")
    assert (texts_of(tmp_path / "out"), texts_of(tmp_path / "out", "val")) == (list("abcd"), ["v"])


@pytest.mark.parametrize("where", ["below", "zip", "tar.gz", "url"])
def test_a_card_is_followed_wherever_the_dataset_is(tmp_path, where):
    source = downloaded(tmp_path / "all/set").parent
    if where == "url":
        source = f"file://{source}"
    elif where != "below":
        files = {f"set/{name}": jsonl(texts) for name, texts in FILES.items()} | {"set/README.md": CARD}
        source = write(tmp_path / f"set.{where}", archive_of(files, where))
    assert read(source) == list("abcd")
    assert read(source, dataset_config="small") == ["a"]


def test_a_part_of_a_dataset_needs_no_name(tmp_path):
    folder = downloaded(tmp_path / "set")
    assert read(folder, include="sample/large") == list("abc")
    shutil.rmtree(folder / "data")
    shutil.rmtree(folder / "held")
    with pytest.warns(ss.ShardstoreWarning) as caught:
        read(folder)
    assert "--dataset-config: small, large" in str(caught[0].message)
    shutil.rmtree(folder / "sample/large")
    assert read(folder) == ["a"]
    with pytest.raises(ss.InputError, match="has no files here for the configuration 'large'"):
        read(folder, dataset_config="large")


def test_wrong_names_and_broken_cards_are_refused(tmp_path):
    folder = downloaded(tmp_path / "set")
    with pytest.raises(ss.InputError, match=r"lists no configuration 'tiny'.*small, default, large"):
        read(folder, dataset_config="tiny")
    with pytest.raises(ss.InputError, match=r"has no split 'test'.*train, validation"):
        read(folder, dataset_split="test")
    write(folder / "README.md", "---\nconfigs:\n- data_files: a\n---\n")
    with pytest.raises(ss.InputError, match=r"README\.md can't be read .an entry lacks 'config_name'"):
        read(folder)


def test_a_file_that_no_configuration_has_is_named(tmp_path):
    with pytest.warns(ss.ShardstoreWarning, match=r"left out: mine\.jsonl"):
        build(downloaded(tmp_path / "set", files=FILES | {"mine.jsonl": ["m"]}), tmp_path / "out")


def test_repeating_a_build_that_ignored_the_card_does_nothing(tmp_path):
    files = {name: texts for name, texts in FILES.items() if name.endswith("0.jsonl")}
    folder = downloaded(tmp_path / "set", "", files)
    build(folder, tmp_path / "out")
    record = json.loads((tmp_path / "out/build.json").read_text())
    record["builds"][0]["versions"]["shardstore"] = "0.2.0"
    write(tmp_path / "out/build.json", json.dumps(record))
    write(folder / "README.md", CARD)
    with pytest.warns(ss.ShardstoreWarning, match=r"Version 0\.2\.0 .* read .*small/0\.jsonl"):
        assert build(folder, tmp_path / "out", append=True).repeated


def test_webdatasets_json_files_are_left_out(tmp_path):
    files = {}
    for number in range(3):
        files |= {f"{number:04}.txt": f"text {number}", f"{number:04}.json": json.dumps({"url": "u", "text": "t"})}
    tar = write(tmp_path / "shard.tar", archive_of(files, "tar"))
    with pytest.warns(ss.ShardstoreWarning, match="WebDataset"):
        summary = build(tar, tmp_path / "out")
    assert texts_of(tmp_path / "out") == ["text 0", "text 1", "text 2"]
    assert len(summary.passed_over) == 3
    assert read(tar, include="*.json") == ["t"] * 3


@pytest.mark.parametrize(
    ("name", "options", "flag"),
    [
        ("a.jsonl", {"dataset_config": "en"}, "--dataset-config"),
        ("", {"dataset_config": "en"}, "--dataset-config"),
        ("", {"dataset_split": "test"}, "--dataset-split"),
        ("", {"exclude": "drafts"}, "--exclude"),
        ("a.jsonl", {"include": "*.py"}, "--include"),
        ("a.jsonl", {"delimiter": ";"}, "--delimiter"),
        ("a.jsonl", {"header": False}, "--no-header"),
        ("a.jsonl", {"quoting": False}, "--no-quoting"),
        ("a.jsonl", {"split_on": "line"}, "--split-on"),
        ("a.jsonl", {"verbatim": True}, "--verbatim"),
        ("a.jsonl", {"val_seed": 3}, "--val-seed"),
        ("a.csv", {"multiline_cells": True}, "--multiline-cells"),
        ("a.txt", {"text_field": "body"}, "--text-field"),
        ("a.txt", {"records_field": "data"}, "--records-field"),
        ("a.txt", {"split_on": "line", "separator": "---"}, "--separator"),
        ("a.parquet", {"encoding": "cp1252"}, "--encoding"),
        ("a.parquet", {"format": "csv"}, "--format"),
    ],
)
def test_an_option_with_no_effect_is_named(tmp_path, name, options, flag):
    write(tmp_path / "in/a.jsonl", ["one"])
    write(tmp_path / "in/a.csv", "id,text\n1,one\n")
    write(tmp_path / "in/a.txt", "one two three four five six seven eight nine ten")
    pq.write_table(pa.table({"text": ["one"]}), tmp_path / "in/a.parquet")
    with pytest.warns(ss.ShardstoreWarning, match=f"^{flag} had no effect"):
        build(tmp_path / "in" / name, tmp_path / "out", **options)


def test_a_job_array_knows_which_options_had_an_effect(tmp_path, cli):
    folder = downloaded(tmp_path / "set")
    cli("plan", folder, "-o", tmp_path / "out", "-t", "bytes", "--dataset-config", "small")
    cli("run", tmp_path / "out")
    assert "no effect" not in cli("commit", tmp_path / "out").err


@pytest.mark.parametrize(
    ("configs", "train", "val"),
    [
        ({"default": {"sft": "a", "test": "b", "validation": "c"}}, "a", "c"),
        ({"en": {"train": "a", "test": "b"}, "de": {"train": "c", "test": "d"}}, "ac", ""),
        ({"default": {"train": "a", "training": "b", "validation": "c", "dev": "d"}}, "a", "c"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no default")
def test_what_a_card_holds_out_is_never_trained_on(tmp_path, configs, train, val):
    listed = [
        {
            "config_name": name,
            "data_files": [{"split": split, "path": f"{file}.jsonl"} for split, file in files.items()],
        }
        for name, files in configs.items()
    ]
    files = {f"{file}.jsonl": [file] for splits in configs.values() for file in splits.values()}
    summary = build(downloaded(tmp_path / "in", f"---\nconfigs: {json.dumps(listed)}\n---\n", files), tmp_path / "out")
    assert texts_of(tmp_path / "out") == list(train)
    assert not val or texts_of(tmp_path / "out", "val") == list(val)
    assert "b.jsonl" in " ".join(summary.passed_over)
