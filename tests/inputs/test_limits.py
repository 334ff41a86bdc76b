"""A record past a limit gets a quick refusal with its place, in bounded memory, and --on-error skip goes on."""

import bz2
import json
import lzma
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from support.helpers import COMMAND, build, documents_of, run_python, texts_of, write

import shardstore as ss
from shardstore.inputs import read, streams
from shardstore.inputs.formats import csv as csv_format
from shardstore.inputs.formats import json as json_format
from shardstore.inputs.formats import lines

# What stands before and after the text of line 3.
AROUND = {
    "jsonl": ('{"text": "a"}\n\n{"text": "', '"}\n{"text": "b"}\n'),
    "json": ('[\n{"text": "a"},\n{"text": "', '"},\n{"text": "b"}]'),
    "csv": ("text\na\n", "\nb\n"),
    "tsv": ('n\ttext\n1\ta\n2\t"', '"\n3\tb\n'),
    "txt": ("a\n\n", "\nb\n"),
}


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(read, "READ_BYTES", 100)
    monkeypatch.setattr(json_format, "LARGE_VALUE", 200)
    monkeypatch.setattr(csv_format, "LONG_CELL", 200)
    for module in (lines, json_format, csv_format):
        monkeypatch.setattr(module, "MAX_DOCUMENT", 1000)


@pytest.mark.parametrize("kind", AROUND)
@pytest.mark.usefixtures("small_limits")
def test_a_line_past_the_limit_is_refused_or_skipped(tmp_path, kind):
    before, after = AROUND[kind]
    options = {"split_on": "line"} if kind == "txt" else {}
    assert documents_of(write(tmp_path / f"a.{kind}", before + "x" * 800 + after), **options)[1] == "x" * 800
    path = write(tmp_path / f"a.{kind}", before + "x" * 5000 + after)
    with pytest.raises(ss.InputError, match="line 3: a document is larger than the limit"):
        documents_of(path, **options)
    with pytest.warns(ss.ShardstoreWarning, match="line 3"):
        assert documents_of(path, on_error="skip", **options) == ["a", "b"]


@pytest.mark.usefixtures("small_limits")
def test_a_quote_that_is_never_closed_stops_at_the_limit(tmp_path):
    rows = "text\n" + "a\n" * 5000
    assert len(documents_of(write(tmp_path / "a.csv", rows + '"' + "x\n" * 400 + '"\nb\n'))) == 5002
    with pytest.raises(ss.InputError, match="line 5002: a quote is never closed"):
        documents_of(write(tmp_path / "a.csv", rows + '"' + "x\n" * 5000))


@pytest.fixture(scope="module")
def huge_line():
    packer = zstandard.ZstdCompressor().compressobj()
    return b"".join(packer.compress(b"x" * 10**7) for _ in range(120)) + packer.flush()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["txt", "jsonl", "json", "csv"])
def test_the_real_limit_under_two_gigabytes(tmp_path, kind, huge_line):
    """The file has 50 KB, and a line of 1.2 GB."""
    before, after = (zstandard.compress(text.encode()) for text in AROUND[kind])
    path = write(tmp_path / f"a.{kind}.zst", before + huge_line + after)
    code = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
os.execv(sys.argv[1], sys.argv[1:])
"""
    flags = ["--split-on", "line", "--on-error", "skip"]
    printed = run_python(code, *COMMAND, "build", path, "-o", tmp_path / "out", "-t", "bytes", *flags)
    assert "line 3: a document is larger than the limit" in printed
    assert texts_of(tmp_path / "out") == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("pack", [zstandard.compress, bz2.compress, lzma.compress])
def test_decompressing_takes_small_steps(pack):
    data = pack(bytes(1 << (29 if pack is zstandard.compress else 23)))
    sizes = list(map(len, streams.decompress(iter([data]), streams.compression_of(data))))
    assert max(sizes) <= sum(sizes) // 4


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize("kind", ["jsonl", "json"])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        (f'{{"text": {nested(600)}}}', "more than 500 levels"),
        (f'{{"text": "x", "other": {nested(100_000)}}}', "more than 1,024 levels"),
    ],
    ids=["field", "record"],
)
def test_nesting_past_the_limit_is_refused_or_skipped(tmp_path, kind, record, message):
    records = ['{"text": "a"}', record, f'{{"text": "b", "other": {nested(1023)}}}']
    path = write(tmp_path / f"a.{kind}", "\n".join(records) if kind == "jsonl" else "[" + ",\n".join(records) + "]")
    with pytest.raises(ss.InputError, match=f"line 2: .*{message}"):
        documents_of(path)
    with pytest.warns(ss.ShardstoreWarning, match="line 2"):
        assert documents_of(path, on_error="skip") == ["a", "b"]


@pytest.mark.filterwarnings("ignore:Some conversations. last scored token is ordinary text")
def test_a_conversation_at_the_limit_builds(tmp_path):
    turns = [{"role": "user", "content": "a", "x": "deep"}, {"role": "bot", "content": "b"}]
    line = json.dumps({"messages": turns}).replace('"deep"', nested(498))
    roles = {"roles": {"user": {}, "bot": {"scored": ["text"]}}}
    before = sys.getrecursionlimit()
    build(write(tmp_path / "a.jsonl", line), tmp_path / "out", messages_field="messages", roles=roles, shuffle=0)
    sys.setrecursionlimit(before)
    assert texts_of(tmp_path / "out") == ["ab"]


@pytest.mark.parametrize("is_repeated", [False, True])
def test_parquet_is_decoded_by_bytes_and_not_by_rows(tmp_path, is_repeated):
    texts = [f"{0 if is_repeated else i} " + "some words here " * 16384 for i in range(256)]
    table = pa.table({"text": texts})
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=is_repeated, write_batch_size=1)
    code = """
import sys, pyarrow, shardstore as ss
print(sum(map(len, ss.read_documents(sys.argv[1]))), pyarrow.default_memory_pool().max_memory())
"""
    size, peak = map(int, run_python(code, tmp_path / "a.parquet").split())
    assert size == sum(map(len, texts))
    assert peak < size // 2
