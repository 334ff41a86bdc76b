"""An argument does what it says, or the caller hears that it doesn't."""

import dataclasses
import json
import pydoc
import warnings

import pytest
from support.helpers import GPT2, build, store_of, texts_of, write

import shardstore as ss
from shardstore.inputs.options import ReadOptions
from shardstore.pipeline.keywords import BuildKeywords, ReadKeywords
from shardstore.pipeline.options import BuildOptions


def test_a_string_is_no_flag(tmp_path, store):
    source, out = write(tmp_path / "in.jsonl", ["new"]), tmp_path / "out"
    store_of(out, ["old"])
    calls = [
        lambda: build(source, out, overwrite="false"),
        lambda: build(source, out, bos="no", overwrite=True),
        lambda: ss.Writer(out, "bytes", overwrite="false"),
        lambda: ss.convert(store, out, overwrite="false"),
        lambda: ss.convert(store, tmp_path / "export", to="nanogpt", allow_loss="false"),
        lambda: ss.Chunks(store, 8, cross_documents="false"),
        lambda: ss.Loader(ss.Chunks(store, 8), 2, numpy="false"),
        lambda: ss.train_tokenizer(source, tmp_path / "t.json", 300, single_digits="false"),
    ]
    for call in calls:
        with pytest.raises(ss.ShardstoreError, match="must be True or False"):
            call()
    assert texts_of(out) == ["old"]
    build(source, out, overwrite=1)
    assert texts_of(out) == ["new"]


def test_an_ignored_option_gets_a_warning(tmp_path, store):
    source = write(tmp_path / "in.jsonl", ["one"])
    mixture = ss.Mixture({"only": ss.Chunks(store, 8)}, [1])
    calls = {
        "ignores overwrite, val, workers": lambda: ss.read_documents(source, val=0.5, overwrite=True, workers=2),
        '"blocks" does nothing': lambda: ss.Loader(mixture, 2, shuffle="blocks"),
        "dtype=int32 is ignored": lambda: ss.open(store.path, dtype="int32"),
        "eos_id are ignored": lambda: ss.open(store.path, eos_id=7),
    }
    for message, call in calls.items():
        with pytest.warns(ss.ShardstoreWarning, match=message):
            call()
    with warnings.catch_warnings(action="error"):
        ss.open(store.path, dtype="uint16", eos_id=2)


def test_a_url_is_not_taken_for_a_folder(store):
    with pytest.raises(ss.ShardstoreError, match="must be a folder, not a URL like memory://corpus"):
        ss.convert(store, "memory://corpus", to="nanogpt")


@pytest.mark.hub
def test_a_stores_tokenizer_is_checked_however_it_is_loaded(tmp_path):
    store_of(tmp_path, ["text"], GPT2)
    assert ss.load_tokenizer(tmp_path).encode("text") == [5239]
    path = tmp_path / "tokenizer.json"
    path.write_bytes(path.read_bytes() + b" ")
    for load in (ss.load_tokenizer, ss.CompositeTokenizer):
        with pytest.raises(ss.ShardstoreError, match="doesn't match its checksum"):
            load(tmp_path)


@pytest.mark.hub
def test_another_tools_index_is_not_taken_for_a_stores(tmp_path):
    write(tmp_path / "tokenizer.json", ss.load_tokenizer(GPT2).files()["tokenizer.json"])
    write(tmp_path / "index.json", '{"tokenizer": "gpt2"}')
    assert ss.load_tokenizer(tmp_path).encode("text") == [5239]


@pytest.mark.parametrize(("keywords", "options"), [(ReadKeywords, ReadOptions), (BuildKeywords, BuildOptions)])
def test_the_typed_keywords_are_the_options(keywords, options):
    assert set(keywords.__annotations__) == {field.name for field in dataclasses.fields(options)}


@pytest.mark.parametrize("name", ["build", "Writer", "read_documents", "compare", "train_tokenizer"])
def test_help_shows_the_keywords(name):
    assert "on_error: str = 'fail'" in pydoc.render_doc(getattr(ss, name))


@pytest.mark.parametrize("count", ["2000", "2k", "2K", "2e3", "2_000", "0.002M", "2000.0", "+2000", ".2e4"])
def test_every_flag_reads_a_count_alike(tmp_path, cli, count):
    path = write(tmp_path / "a.jsonl", ["12345678"] * 300)
    cli("build", path, "-o", tmp_path / "out", "-t", "bytes", "--max-tokens", count)
    assert ss.open(tmp_path / "out").num_tokens == 2000
    mixture = write(tmp_path / "mix.toml", "seq_len = 10\n[sources.a]\npath = 'out'\nweight = 1")
    assert json.loads(cli("mix", mixture, "--tokens", count, "--json").out)[0]["tokens"] == 2000


@pytest.mark.parametrize("count", ["1.5", "1MB", "many", "nan", "inf", "1e9999", ""])
def test_a_count_that_is_no_whole_number_is_refused_with_examples(cli, capsys, count):
    with pytest.raises(SystemExit):
        cli("build", "a", "-o", "b", "-t", "bytes", "--max-tokens", count)
    assert "--max-tokens: must be a whole number, such as 5000, 2e9 or 1.5B" in capsys.readouterr().err
