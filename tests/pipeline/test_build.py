"""Builds: the same bytes under any workers; splits, shuffles and budgets; Writer; append and overwrite."""

import gzip
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import (
    GPT2,
    build,
    byte_ids,
    contents,
    documents,
    jsonl,
    real_texts,
    run_python,
    store_of,
    texts_of,
    write,
)

import shardstore as ss
from shardstore.tokenizer.engines.engine import Engine

TEXTS = real_texts(200, 60)
LARGE = [f"{i} {text}" for i, text in enumerate(real_texts(3000) * 3)]  # about 5 MB: several tasks at this shard size
SMALL_SHARDS = {"shard_size": "200KB"}


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.jsonl", TEXTS)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write(tmp_path_factory.mktemp("large") / "in.jsonl", LARGE)


@pytest.mark.slow
@pytest.mark.parametrize("compressed", [False, True])
def test_the_store_does_not_depend_on_who_builds_it(tmp_path, large, compressed):
    source = write(tmp_path / "in.gz", gzip.compress(large.read_bytes(), 1)) if compressed else large
    options = {"val": 0.05, **SMALL_SHARDS}
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as spawned:
        ways = [{"workers": 1}, {"workers": 3}, {"executor": threads}, {"executor": spawned}]
        ways.append({"workers": 3, "engine": "reference"})  # on processes of its own
        for number, way in enumerate(ways):
            build(source, tmp_path / str(number), **options, **way)
    assert all(contents(tmp_path / str(number)) == contents(tmp_path / "0") for number in range(1, 5))
    train, val = texts_of(tmp_path / "0"), set(texts_of(tmp_path / "0", "val"))
    assert train == [text for text in LARGE if text not in val]
    assert len(train) + len(val) == len(LARGE)
    assert max(path.stat().st_size for path in (tmp_path / "0").rglob("*.bin")) <= 200_000
    assert ss.verify(tmp_path / "0") == []


@pytest.mark.parametrize("flag", ["--progress", "--no-progress"])
def test_work_that_takes_a_while_shows_its_rate(tmp_path, large, cli, monkeypatch, flag):
    monkeypatch.setattr("shardstore.workers.progress.QUIET_IN_LOG", 0)
    assert ("B/s" in cli("build", large, "-o", tmp_path, "-t", "bytes", flag).err) == (flag == "--progress")


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_no_torch(tmp_path, large):
    code = f"""
import multiprocessing, os, sys
multiprocessing.set_start_method("spawn")
print("ran")
before = dict(os.environ)
import shardstore as ss
ss.build({str(large)!r}, {str(tmp_path / "out")!r}, {GPT2!r}, workers=2, shard_size="300KB")
ss.build({str(large)!r}, {str(tmp_path / "processes")!r}, "bytes", workers=2, shard_size="300KB", engine="reference")
assert "torch" not in sys.modules and dict(os.environ) == before
"""
    result = subprocess.run([sys.executable, write(tmp_path / "script.py", code)], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr
    assert texts_of(tmp_path / "out")[::50] == LARGE[::50]


@pytest.mark.slow
@given(
    texts=st.lists(st.text("ab\n", min_size=1, max_size=40).map("x{}".format), min_size=1, max_size=30),
    size=st.integers(9, 90),
)
def test_byte_ranges_take_each_line_once(fresh, texts, size):
    folder = fresh()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shardstore.pipeline.divide.SMALLEST_TASK", size)
        build(write(folder / "in.jsonl", texts), folder / "out")
    assert texts_of(folder / "out") == texts


def test_a_fault_in_a_later_range_has_its_true_line(tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl(LARGE[:7000]) + b"{oops\n" + jsonl(LARGE[7000:]))
    with pytest.raises(ss.ShardstoreError, match="line 7001"):
        build(source, tmp_path / "out", **SMALL_SHARDS)


def test_a_document_larger_than_a_shard_gets_its_own(tmp_path):
    store_of(tmp_path, ["a", "b" * 500, "c"], shard_size=100)
    assert [path.stat().st_size for path in sorted(tmp_path.glob("train/*.bin"))] == [6, 1004, 6]


def test_duplicates_never_straddle_the_splits(tmp_path):
    source = write(tmp_path / "in.jsonl", TEXTS * 2)
    for seed in (0, 1):
        build(source, tmp_path / str(seed), val=0.2, val_seed=seed)
    train, val = texts_of(tmp_path / "0"), texts_of(tmp_path / "0", "val")
    assert not set(train) & set(val)
    assert 50 < len(val) < 110
    assert val != texts_of(tmp_path / "1", "val")


def test_a_val_input_and_empty_splits(tmp_path, source):
    build(source, tmp_path / "a", val_input=write(tmp_path / "val.jsonl", ["held"]))
    assert texts_of(tmp_path / "a", "val") == ["held"]
    with pytest.raises(ss.ShardstoreError, match="Both the inputs and --val-input"):
        build(f"{tmp_path}/*.jsonl", tmp_path / "b", val_input=tmp_path / "val.jsonl")
    with pytest.raises(ss.ShardstoreError, match="val split would be empty"):
        build(source, tmp_path / "b", val=1e-9)
    with pytest.raises(ss.ShardstoreError, match=r"train split would be empty.*blank documents: 1"):
        build(write(tmp_path / "blank.jsonl", [" "]), tmp_path / "b")
    assert not (tmp_path / "b").exists()


def test_a_shuffle_mixes_all_files_and_read_documents_agrees(tmp_path):
    sources = [write(tmp_path / f"{i}.jsonl", TEXTS[i * 50 : i * 50 + 50]) for i in range(4)]
    build(sources, tmp_path / "out", shuffle=3)
    mixed = texts_of(tmp_path / "out")
    assert sorted(mixed) == sorted(TEXTS)
    assert {TEXTS.index(text) // 50 for text in mixed[:20]} == {0, 1, 2, 3}
    assert mixed == list(ss.read_documents(sources, shuffle=3)) != list(ss.read_documents(sources, shuffle=4))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [None, 5])
@pytest.mark.parametrize(
    "budget", [{"max_documents": 9}, {"max_documents": 6000}, {"max_tokens": 9000}, {"max_tokens": 3_500_000}]
)
def test_a_budget_takes_the_start_of_the_order(tmp_path, large, budget, shuffle):
    order = list(ss.read_documents(large, shuffle=shuffle))
    totals = np.cumsum([len(text.encode()) + 2 for text in order])
    expected = order[: budget.get("max_documents") or totals.searchsorted(budget["max_tokens"], "right")]
    with ThreadPoolExecutor(3) as threads:
        build(large, tmp_path, shuffle=shuffle, executor=threads, **budget, **SMALL_SHARDS)
    assert texts_of(tmp_path) == expected
    assert list(ss.read_documents(large, shuffle=shuffle, tokenizer="bytes", **budget)) == expected


def test_a_sample_does_not_tokenize_the_rest(tmp_path, large, monkeypatch):
    seen, honest = [], Engine.encode
    monkeypatch.setattr(Engine, "encode", lambda self, texts: seen.extend(texts) or honest(self, texts))
    with ThreadPoolExecutor(2) as threads:
        summary = build(large, tmp_path, shuffle=1, max_tokens=20_000, executor=threads)
    assert summary.documents <= len(seen) < len(LARGE) // 20


def test_a_fault_past_the_budget_troubles_nobody(tmp_path):
    source = write(tmp_path / "in.gz", gzip.compress(jsonl(LARGE[:5000]) + b"{oops\n" + jsonl(LARGE), 1)[:-9])
    build(source, tmp_path / "out", max_documents=5000, **SMALL_SHARDS)
    assert texts_of(tmp_path / "out") == LARGE[:5000]


def test_an_unfilled_budget_gets_a_warning(tmp_path, source):
    with pytest.warns(ss.ShardstoreWarning, match="only 200 documents"):
        build(source, tmp_path / "out", max_tokens=10**9)
    with pytest.warns(ss.ShardstoreWarning, match="only 200"):
        list(ss.read_documents(source, max_documents=201))


def test_repeating_does_nothing_and_a_change_is_refused(tmp_path, source):
    build(source, tmp_path / "out")
    stamps = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.*")}
    assert build(source, tmp_path / "out", workers=1).repeated
    assert stamps == {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.*")}
    with pytest.raises(ss.ShardstoreError, match=r"(?s)--append.*--overwrite.*--val: was None, now 0.1"):
        build(source, tmp_path / "out", val=0.1)


@pytest.mark.hub
def test_append_keeps_readers_on_their_snapshot(tmp_path, source):
    out, more = tmp_path / "out", write(tmp_path / "more.jsonl", ["more"])
    build(source, out, shard_size=999)
    reader = ss.open(out)
    build(more, out, append=True)
    assert build(more, out, append=True).repeated
    assert documents(pickle.loads(pickle.dumps(reader))) == documents(reader) == list(map(byte_ids, TEXTS))
    assert ss.open(out).fingerprint == store_of(tmp_path / "whole", [*TEXTS, "more"]).fingerprint
    for other in ({"tokenizer": GPT2}, {"bos": False}):
        with pytest.raises(ss.ShardstoreError, match=r"the store has .*, this build has"):
            build(more, out, append=True, **other)


@pytest.mark.hub
def test_overwrite_gives_a_reader_its_own_data_or_an_error(tmp_path, source):
    out = tmp_path / "out"
    build(source, out, GPT2, shard_size=999, val=0.1)
    mine = [write(out / name, "mine") for name in ("notes.txt", "train/mine.bin")]
    reader = ss.open(out)
    first = reader.tokens[:5].tolist()
    build(write(tmp_path / "new.jsonl", ["new"]), out, overwrite=True)
    assert reader.tokens[:5].tolist() == first
    for late in (lambda: reader.tokens[-5:], lambda: reader.token_bytes, lambda: reader.tokenizer):
        with pytest.raises(ss.ShardstoreError, match="open it again"):
            late()
    assert texts_of(out) == ["new"]
    assert [path.read_text() for path in mine] == ["mine"] * 2
    assert len(contents(out)) == 10


@pytest.mark.hub
@pytest.mark.parametrize("name", ["tokenizer.json", "index.json", "build.json"])
def test_someone_elses_file_is_never_replaced(tmp_path, source, name):
    write(tmp_path / "out" / name, '{"mine": 1}')
    with pytest.raises(ss.ShardstoreError, match=name):
        build(source, tmp_path / "out", GPT2, overwrite=True)
    assert contents(tmp_path / "out") == {name: b'{"mine": 1}'}


def test_writer_takes_texts_and_ids(tmp_path):
    with ss.Writer(tmp_path, "bytes", shard_size=12) as writer:
        writer.add_texts(iter(["a", " "]))
        writer.add_tokens([7, 8], mask=[0, 1])
        writer.add_tokens(np.array([9], np.uint8), split="val")
        for bad, mask in (([259], None), ([-1], None), ([1.5], None), ([[3]], None), ([3], [1, 1])):
            with pytest.raises(ss.ShardstoreError):
                writer.add_tokens(bad, mask)
    store = ss.open(tmp_path)
    assert documents(store) + documents(ss.open(tmp_path, "val")) == [[1, 100, 2], [1, 7, 8, 2], [1, 9, 2]]
    assert ss.Chunks(store, 6)[0]["targets"].tolist() == [100, 2, -100, -100, 8, 2]
    assert (store.num_bytes, writer.summary.counts) == (None, {"blank documents": 1})


def test_a_writer_that_fails_changes_nothing_and_holds_the_folder_meanwhile(tmp_path, source):
    out = tmp_path / "out"
    store_of(out, ["old"])
    before = contents(out)
    with pytest.raises(ZeroDivisionError), ss.Writer(out, "bytes", overwrite=True, shard_size=10) as writer:
        writer.add_texts(TEXTS)
        code = "import sys; from shardstore.cli.main import run; sys.stderr = sys.stdout; run(sys.argv[1:])"
        assert "Another build is writing" in run_python(code, "build", source, "-o", out, "-t", "bytes", "--overwrite")
        _ = 1 / 0
    assert contents(out) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard_sise": 1}, "Did you mean shard_size"),
        ({"shard_size": "big"}, "512MB"),
        ({"val": 1}, "share"),
        ({"shuffle": True}, "whole number"),
        ({"workers": 0}, "whole number"),
        ({"split_on": "word"}, "one of"),
        ({"prompt_field": "p"}, "together"),
        ({"append": True, "overwrite": True}, "only one"),
    ],
)
def test_bad_options(tmp_path, source, options, message):
    with pytest.raises(ss.ShardstoreError, match=message):
        build(source, tmp_path / "out", **options)


@pytest.mark.hub
def test_a_finished_build_is_not_passed_off_as_another_manner(tmp_path):
    source = write(tmp_path / "in.jsonl", b'{"text": "a"}\n{"text": "\xff"}')
    with pytest.warns(ss.ShardstoreWarning):
        build(source, tmp_path / "out", GPT2, on_error="skip")
    for manner in ({"replace_invalid": True}, {"on_error": "skip", "engine": "reference"}):
        with pytest.raises(ss.ShardstoreError, match="give --overwrite"):
            build(source, tmp_path / "out", GPT2, **manner)


def test_appending_an_input_again_gets_a_warning(tmp_path, source):
    build(source, tmp_path / "out")
    with pytest.warns(ss.ShardstoreWarning, match=r"twice: .*in\.jsonl"):
        build([source, write(tmp_path / "more.jsonl", ["more"])], tmp_path / "out", append=True)


def test_a_writer_keeps_what_a_failing_generator_gave(tmp_path):
    with ss.Writer(tmp_path, "bytes") as writer, pytest.raises(ZeroDivisionError):
        writer.add_texts(str(2 // n) for n in (1, 2, 0))
    assert texts_of(tmp_path) == ["2", "1"]
