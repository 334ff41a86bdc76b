"""No one reader limits a build: large inputs are cut into stretches, and a budget runs its tasks side by side."""

import gzip
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import GPT2, build, contents, jsonl, real_texts, texts_of, write

import shardstore as ss
from shardstore.inputs import documents as all_documents
from shardstore.pipeline import worker_choice
from shardstore.texts import Texts

pytestmark = pytest.mark.slow

TEXTS = [f"{i} {text}" for i, text in enumerate(real_texts(1500, 60))]  # about 100 KB


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr("shardstore.pipeline.divide.SMALLEST_TASK", 5000)
    monkeypatch.setattr(worker_choice, "LARGEST_INLINE", 0)


@pytest.fixture
def readers(monkeypatch):
    """The threads that have read a source."""
    seen, honest = [], all_documents.read_batches
    monkeypatch.setattr(
        all_documents, "read_batches", lambda *given: seen.append(threading.current_thread()) or honest(*given)
    )
    return seen


def hub_dataset(folder, texts):
    for number, start in enumerate(range(0, len(texts), 100)):
        write(folder / f"train-{number:02}.jsonl", texts[start : start + 100])
    return f"hf:{folder}"


def saved_dataset(folder, texts):
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(folder)
    return folder


def parquet(path, texts):
    pq.write_table(pa.table({"text": texts}), path, row_group_size=50)
    return path


def archives(folder, texts):
    for start in range(0, len(texts), 50):
        write(folder / f"{start:04}.jsonl.gz", gzip.compress(jsonl(texts[start : start + 50])))
    return folder


INPUTS = {
    "jsonl": lambda path, texts: write(path, texts),
    "parquet": parquet,
    "archives": archives,
    "saved": saved_dataset,
    "hub": hub_dataset,
}


@pytest.mark.parametrize("budget", [{}, {"max_tokens": 70_000}, {"max_documents": 1111}], ids=str)
@pytest.mark.parametrize("kind", INPUTS)
def test_workers_do_the_reading_and_the_store_is_that_of_one_worker(tmp_path, small_tasks, readers, kind, budget):
    source = INPUTS[kind](tmp_path / "in", TEXTS)
    with ThreadPoolExecutor(3) as threads:
        build(source, tmp_path / "three", executor=threads, **budget)
    assert sum(thread is not threading.current_thread() for thread in readers) >= 6
    with ThreadPoolExecutor(1) as thread:
        build(source, tmp_path / "one", executor=thread, **budget)
    assert contents(tmp_path / "three") == contents(tmp_path / "one")
    totals = np.cumsum([len(text.encode()) + 2 for text in TEXTS])
    count = budget.get("max_documents") or totals.searchsorted(budget.get("max_tokens", np.inf), "right")
    assert texts_of(tmp_path / "three") == TEXTS[:count]


def test_a_budget_reads_little_beyond_its_end(tmp_path, small_tasks, readers):
    with ThreadPoolExecutor(8) as threads:
        build(write(tmp_path / "in.jsonl", TEXTS), tmp_path / "out", executor=threads, max_tokens=12_000)
    assert len(readers) <= 6  # of 20 tasks


@pytest.mark.parametrize("where", ["in memory", "on disk", "by name"])
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_dataset_is_shared_among_threads_or_processes(tmp_path, small_tasks, where, engine):
    if where == "by name":
        source, expected = hub_dataset(tmp_path / "in", TEXTS[:300]), TEXTS[:300]
    else:
        source = datasets.Dataset.from_dict({"text": TEXTS})
        if where == "on disk":
            source = datasets.load_from_disk(saved_dataset(tmp_path / "in", TEXTS)).shuffle(seed=0)
        expected = list(source["text"])
    assert build(source, tmp_path / "out", workers=2, engine=engine).splits["train"]["shards"] > 2
    assert texts_of(tmp_path / "out") == expected


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "saved"])
def test_a_bad_record_in_a_later_stretch_has_its_true_number(tmp_path, small_tasks, kind):
    texts = [*TEXTS[:1200], None, *TEXTS[1200:]]
    source = INPUTS[kind](tmp_path / "in", [{"text": text} for text in texts] if kind == "jsonl" else texts)
    with pytest.raises(ss.ShardstoreError, match=r"(line|row) 1201: the field holds null"):
        build(source, tmp_path / "out")
    with pytest.warns(ss.ShardstoreWarning, match=r"(line|row) 1201: "):
        build(source, tmp_path / "out", on_error="skip")
    assert texts_of(tmp_path / "out") == TEXTS


@given(faulty=st.integers(0, 99), most=st.integers(1, 110), size=st.integers(40, 900))
def test_only_a_fault_within_the_budget_counts(fresh, faulty, most, size):
    folder, texts = fresh(), [f"text {i}" for i in range(100)]
    source = write(folder / "in.jsonl", jsonl(texts[:faulty]) + b"{oops\n" + jsonl(texts[faulty:]))
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(3) as threads:
        patch.setattr("shardstore.pipeline.divide.SMALLEST_TASK", size)
        if faulty < most:
            with pytest.raises(ss.ShardstoreError, match=f"line {faulty + 1}:"):
                build(source, folder / "out", executor=threads, max_documents=most)
        else:
            build(source, folder / "out", executor=threads, max_documents=most)
            assert texts_of(folder / "out") == texts[:most]


def test_job_arrays_give_a_budget_to_the_first_rank(tmp_path, small_tasks, cli):
    source, val = write(tmp_path / "in.jsonl", TEXTS), write(tmp_path / "val.jsonl", ["held"])
    flags = ["-t", "bytes", "--max-documents", 900, "--val-input", val]
    assert "Planned 2 tasks" in cli("plan", source, "-o", tmp_path / "out", *flags).out
    cli("run", tmp_path / "out", "--rank", 1, "--world-size", 2)
    assert "1 of 2 tasks are missing: 0." in cli("commit", tmp_path / "out", status=1).err
    cli("run", tmp_path / "out", "--rank", 0, "--world-size", 2)
    cli("commit", tmp_path / "out")
    assert texts_of(tmp_path / "out") == TEXTS[:900]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_texts_reach_the_engine_without_becoming_strings(tmp_path, monkeypatch, kind):
    source = INPUTS[kind](tmp_path / "in", [" ", *TEXTS])
    monkeypatch.setattr(Texts, "__iter__", None)
    monkeypatch.setattr("shardstore.inputs.parse.parse._RecordParser", None)
    assert build(source, tmp_path / "out", GPT2, val=0.1).counts == {"blank documents": 1}


@pytest.mark.parametrize(
    ("options", "size_for_threads", "expected"),
    [
        ({"workers": 2}, 0, "2 workers (threads)"),
        ({"workers": 5}, 1 << 30, "4 workers (threads)"),
        ({"workers": 5}, 0, "5 workers (processes)"),
        ({"workers": 2, "sentences": True}, 1 << 30, "2 workers (processes)"),
    ],
)
def test_processes_take_over_where_threads_would_stall(
    tmp_path, small_tasks, monkeypatch, caplog, options, size_for_threads, expected
):
    monkeypatch.setattr(worker_choice, "LARGEST_FOR_FEW_THREADS", size_for_threads)
    with caplog.at_level(logging.INFO, "shardstore"):
        build(write(tmp_path / "in.jsonl", TEXTS), tmp_path / "out", GPT2, **options)
    assert expected in caplog.text
    assert list(json.loads((tmp_path / "out/build.json").read_text())["builds"][0]["summary"]["engines"]) == ["native"]
