"""A shuffle under a budget is the start of the full shuffle, and needs scratch space only for itself."""

import datetime
import io
import itertools
import os
import tempfile
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.helpers import SMOL, build, jsonl, real_texts, texts_of, write

import shardstore as ss
from shardstore.inputs import shuffle

TEXTS = [f"{i} {text}" for i, text in enumerate(real_texts(3000) * 6)]  # 11 MB


def start_of_the_shuffle(source, tokens):
    order = list(ss.read_documents(source, shuffle=1))
    totals = itertools.accumulate(len(text.encode()) + 2 for text in order)
    return [text for text, total in zip(order, totals) if total <= tokens]


@pytest.fixture
def scratch_files(monkeypatch):
    """A descriptor of each temporary file, which keeps its final size readable."""
    descriptors, make_file = [], tempfile.TemporaryFile

    def watched(**options):
        file = make_file(**options)
        descriptors.append(os.dup(file.fileno()))
        return file

    monkeypatch.setattr(tempfile, "TemporaryFile", watched)
    yield descriptors
    for descriptor in descriptors:
        os.close(descriptor)


def test_scratch_space_follows_the_sample(tmp_path, scratch_files):
    source = write(tmp_path / "in.jsonl", TEXTS)
    build(source, tmp_path / "out", shuffle=1, max_tokens=20_000)
    largest = max(os.fstat(descriptor).st_size for descriptor in scratch_files)
    assert largest < source.stat().st_size / 5
    assert texts_of(tmp_path / "out") == start_of_the_shuffle(source, 20_000)


@pytest.fixture
def _poor_guess(monkeypatch):
    monkeypatch.setattr(shuffle, "BYTES_PER_TOKEN", 0)
    monkeypatch.setattr(shuffle, "SPARE_BYTES", 2000)


@pytest.mark.usefixtures("_poor_guess")
def test_a_guess_that_was_too_small_changes_no_sample(tmp_path):
    source = write(tmp_path / "in.jsonl", TEXTS[:2000])
    build(source, tmp_path / "out", shuffle=1, max_tokens=300_000)
    assert texts_of(tmp_path / "out") == start_of_the_shuffle(source, 300_000)


@pytest.mark.usefixtures("_poor_guess")
def test_an_input_that_cannot_be_read_again_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BufferedReader(io.BytesIO(jsonl(TEXTS[:2000])))))
    with pytest.raises(ss.ShardstoreError, match="can be read only once"):
        build("-", tmp_path / "out", shuffle=1, max_tokens=300_000)


@pytest.mark.hub
def test_turns_with_timestamps_are_shuffled(tmp_path):
    when = datetime.datetime(2020, 1, 1)
    rows = [[{"role": role, "content": f"{n}", "at": when} for role in ("user", "assistant")] for n in range(20)]
    pq.write_table(pa.table({"messages": rows}), tmp_path / "in.parquet")
    for name, seed in (("plain", None), ("shuffled", 0)):
        build(tmp_path / "in.parquet", tmp_path / name, SMOL, messages_field="messages", shuffle=seed)
    plain, shuffled = texts_of(tmp_path / "plain"), texts_of(tmp_path / "shuffled")
    assert shuffled != plain
    assert sorted(shuffled) == sorted(plain)
