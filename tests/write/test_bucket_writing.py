"""Building into a bucket, and copying stores."""

import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard
from support.bucket import SECRET
from support.helpers import COMMAND, GPT2, build, contents, documents, real_texts, store_of, texts_of, write

import shardstore as ss
from shardstore.pipeline import divide
from shardstore.storage.address import storage_at

TEXTS = [f"{i} {text}" for i, text in enumerate(real_texts(3000))]


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.jsonl", TEXTS)


def stored(url):
    storage = storage_at(url)
    return {name: storage.read(name) for name in storage.list("")}


def has_only_its_own_files(url):
    index = json.loads(storage_at(url).read("index.json"))
    shards = [shard for split in index["splits"].values() for shard in split["shards"]]
    return len(stored(url)) == 3 + len(index["files"]) + 4 * len(shards) and ss.verify(url) == []


def test_build_append_overwrite_and_convert(bucket, source, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    url, options = bucket.new_url(), {"val": 0.1, "shard_size": "1MB", "storage_options": bucket.options}
    build(source, url, GPT2, engine="reference", workers=2, **options)  # on processes
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    build(source, tmp_path / "local", GPT2, **options)
    for split in ("train", "val"):
        assert ss.open(url, split).fingerprint == ss.open(tmp_path / "local", split).fingerprint
    assert has_only_its_own_files(url)
    assert not any(SECRET.encode() in data for data in stored(url).values())
    assert build(source, url, GPT2, **options).repeated
    with pytest.raises(ss.BuildError, match="already holds a store"):
        build(source, url)

    build(write(tmp_path / "a.jsonl", ["one"]), url, overwrite=True)
    build(write(tmp_path / "b.jsonl", ["two"]), url, append=True, compress="zstd")
    for _ in range(2):
        with ss.Writer(url, "bytes", append=True) as writer:
            writer.add_texts(["again"])
    assert texts_of(url) == ["one", "two", "again", "again"]
    assert has_only_its_own_files(url)
    other = ss.convert([url, url], bucket.new_url(), shuffle=0).path
    assert sorted(texts_of(other)) == sorted(texts_of(url) * 2)
    assert not list((tmp_path.parent).glob("**/scratch/*/*.tmp"))


def test_a_build_that_dies_at_any_write_resumes_to_the_same_bytes(bucket, tmp_path):
    source = write(tmp_path / "in.jsonl", TEXTS[:20])
    expected = stored(build(source, bucket.new_url()).path)
    for last in range(sum(method in ("PUT", "DELETE") for method, _, _ in bucket.log)):
        url, writes = bucket.new_url(), itertools.count()
        bucket.fault = lambda method, _, writes=writes, last=last: (
            403 if method in ("PUT", "DELETE") and next(writes) >= last else None
        )
        with pytest.raises(ss.ShardstoreError):
            build(source, url)
        bucket.reset()
        build(source, url)
        assert stored(url) == expected, last


def test_a_killed_build_keeps_its_finished_shards(bucket, source, tmp_path):
    inputs = [write(tmp_path / f"{i}.jsonl", [f"{i} {text}" for text in TEXTS] * 3) for i in range(3)]
    url, has_finished_a_part = bucket.new_url(), threading.Event()
    command = [*COMMAND, "build", *inputs, "-o", url, "-t", "bytes", "--workers", "1", "--shard-size", "2MB"]

    def watch(method, path):
        if (
            method == "PUT"
            and ".bin" in path
            and any("receipts/" in one for kind, one, _ in bucket.log if kind == "PUT")
        ):
            has_finished_a_part.set()
            return 500

    bucket.fault = watch
    with subprocess.Popen(command) as process:
        assert has_finished_a_part.wait(60)
        process.kill()
    bucket.reset()
    subprocess.run(command, check=True)
    store = ss.open(url)
    assert sum(method == "PUT" and ".bin" in path for method, path, _ in bucket.log) < len(store.reader.stream.shards)
    build(inputs, tmp_path / "local")
    assert store.fingerprint == ss.open(tmp_path / "local").fingerprint
    assert has_only_its_own_files(url)


@pytest.mark.parametrize("mode", ["new", "append", "overwrite"])
def test_of_two_racing_builds_one_wins_and_the_other_is_told(bucket, tmp_path, mode):
    url, at_the_commit, has_lost = bucket.new_url(), threading.Event(), threading.Event()
    if mode != "new":
        store_of(url, ["old"])

    def hold_the_first_commit(method, path):
        if method == "PUT" and path.endswith("index.json") and not at_the_commit.is_set():
            at_the_commit.set()
            has_lost.wait(30)

    def add(text, **more):
        return build(write(tmp_path / f"{text}.jsonl", [text]), url, **({} if mode == "new" else {mode: True}), **more)

    bucket.fault = hold_the_first_commit
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(add, "slow")
        assert at_the_commit.wait(30)
        add("quick", restart=True)
        has_lost.set()
        with pytest.raises(ss.BuildError, match="Another build committed"):
            slow.result()
    assert texts_of(url) == ["old"] * (mode == "append") + ["quick"]
    assert has_only_its_own_files(url)


def test_a_commit_whose_reply_is_lost_counts_once(bucket):
    url = bucket.new_url()
    for text in ("a", "b"):
        bucket.fail_at_first(["lose reply", 503])
        store_of(url, [text], append=True)
    assert texts_of(url) == ["a", "b"]


def test_plan_run_and_commit_with_no_shared_disk(bucket, source, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(divide, "SMALLEST_TASK", 1 << 19)
    url = bucket.new_url()
    steps = [
        ["plan", source, "-o", url, "-t", "bytes"],
        *(["run", url, "--rank", rank, "--world-size", 2] for rank in "01"),
    ]
    for machine, words in enumerate([*steps, ["commit", url]]):
        monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path / f"machine{machine}"))
        cli(*words)
    assert texts_of(url) == TEXTS
    assert has_only_its_own_files(url)


def test_dask_with_no_shared_disk(bucket, source, tmp_path):
    from distributed import LocalCluster

    quiet = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, env={"SHARDSTORE_CACHE": str(tmp_path / "far")}, **quiet
    ) as cluster:
        url = build(source, bucket.new_url(), shuffle=1, scheduler=cluster.scheduler_address).path
    assert any(method == "GET" and "/scratch/" in path for method, path, _ in bucket.log)  # the parent's parts
    build(source, tmp_path / "local", shuffle=1)
    assert ss.open(url).fingerprint == ss.open(tmp_path / "local").fingerprint
    assert has_only_its_own_files(url)


def test_a_copy_comes_back_the_same_resumes_and_is_checked(bucket, tmp_path):
    local, url = store_of(tmp_path / "local", TEXTS[:500], GPT2, shard_size=50_000, val=0.1).path, bucket.new_url()
    bucket.fault = lambda method, path: 403 if method == "PUT" and "00000003" in path else None
    with pytest.raises(ss.StoreError):
        ss.copy(local, url, compress="zstd", workers=1)
    bucket.reset()
    ss.copy(local, url, compress="zstd")
    assert not any(method == "PUT" and "train/00000001" in path for method, path, _ in bucket.log)
    assert ss.copy(local, url, compress="zstd").repeated
    ss.copy(url, tmp_path / "back", compress="none")
    assert contents(tmp_path / "back") == contents(local)

    path = sorted(local.glob("train/*.bin"))[1]
    write(path, bytes(path.stat().st_size))
    with pytest.raises(ss.StoreError, match=f"{path.name} doesn't match"):
        ss.copy(local, tmp_path / "bad")
    assert not (tmp_path / "bad/index.json").exists()
    with pytest.raises(ss.BuildError, match="already holds a store"):
        ss.copy(store_of(tmp_path / "other", ["x"]).path, url)


def test_compressed_shards_are_seekable_frames_of_the_raw_ones(source, tmp_path):
    raw, packed = (
        ss.open(build(source, tmp_path / form, compress=form, shard_size="1MB").path) for form in ("none", "zstd")
    )
    assert (packed.fingerprint, documents(packed)) == (raw.fingerprint, documents(raw))
    assert json.loads((packed.path / "index.json").read_text())["requires"] == ["zstd"]  # which release 1 refuses
    for path in raw.path.glob("train/*.bin"):
        with zstandard.open(packed.path / f"train/{path.name}.zst") as file:
            assert file.read() == path.read_bytes()
    for number, at in enumerate((5000, -20)):
        path = sorted(packed.path.glob("train/*.zst"))[number]
        data = bytearray(path.read_bytes())
        data[at] ^= 1
        write(path, bytes(data))
        with pytest.raises(ss.StoreError, match=f"{path.name} is damaged"):
            ss.open(packed.path, check=False).tokens[raw.reader.stream.edge_list[number]]
    assert len(ss.verify(packed.path)) == 2
