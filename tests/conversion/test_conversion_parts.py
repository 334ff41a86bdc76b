"""A conversion gives the same store however it is divided, run or interrupted."""

import errno
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import contents, documents, real_texts, store_of

import shardstore as ss
from shardstore.conversion import to_store
from shardstore.write.shards import ShardWriter


def use_small_parts(monkeypatch, tokens):
    monkeypatch.setattr(to_store, "SMALLEST_PART", tokens)
    monkeypatch.setattr(to_store, "_EDGES_AT_ONCE", 3)


@pytest.mark.slow
@given(st.lists(st.lists(st.integers(1, 30), min_size=1, max_size=9), min_size=1, max_size=3), st.integers(2, 80))
def test_dividing_changes_no_byte(fresh, sizes, shard_size):
    sources = [store_of(fresh(), ["x" * size for size in one]).path for one in sizes]
    whole, divided = fresh(), fresh()
    ss.convert(sources, whole, shard_size=shard_size)
    with pytest.MonkeyPatch.context() as patch:
        use_small_parts(patch, 1)
        ss.convert(sources, divided, shard_size=shard_size, workers=1)
    assert contents(divided) == contents(whole)


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [None, 0])
@pytest.mark.parametrize("has_idx", [True, False])
def test_workers_change_no_byte(tmp_path, store, monkeypatch, shuffle, has_idx):
    np.asarray(store.tokens).tofile(tmp_path / "train.bin")
    source = store if has_idx else ss.open(tmp_path / "train.bin", tokenizer="bytes", eos_id=2)
    ss.convert(source, tmp_path / "whole", shuffle=shuffle)
    use_small_parts(monkeypatch, 1500)
    for workers in (1, 2):
        ss.convert(source, tmp_path / str(workers), shuffle=shuffle, shard_size=2000, workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert documents(ss.open(tmp_path / "2")) == documents(ss.open(tmp_path / "whole"))
    assert ss.verify(tmp_path / "2") == []


def interrupt(monkeypatch, *arguments, **options):
    honest, calls = ShardWriter._seal, itertools.count()

    def seal(self):
        if next(calls) >= 6:
            raise OSError(errno.ENOSPC, "No space left on device")
        honest(self)

    with monkeypatch.context() as patch, pytest.raises(ss.BuildError, match="No space left"):
        patch.setattr(ShardWriter, "_seal", seal)
        ss.convert(*arguments, **options)


def inodes(paths):
    return {(path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def test_an_interrupted_conversion_keeps_its_intact_shards(tmp_path, store, monkeypatch):
    use_small_parts(monkeypatch, 1)
    out, options = tmp_path / "out", {"shard_size": 2000, "workers": 1}
    interrupt(monkeypatch, store, out, **options)
    damaged, *intact = sorted(out.glob(".shardstore-build/shards/*.bin"))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    kept = inodes(intact)
    for folder in (out, tmp_path / "clean"):
        ss.convert(store, folder, **options)
    assert contents(out) == contents(tmp_path / "clean")
    assert len(kept & inodes(out.glob("train/*.bin"))) == 5


def test_another_request_keeps_nothing(tmp_path, store, monkeypatch):
    use_small_parts(monkeypatch, 1)
    other = store_of(tmp_path / "other", real_texts(300, 60)[::-1])
    interrupt(monkeypatch, store, tmp_path / "out", shard_size=2000, workers=1)
    ss.convert(other, tmp_path / "out", shard_size=2000, workers=1)
    assert documents(ss.open(tmp_path / "out")) == documents(other)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_conversion_shows_its_progress_unless_told_not_to(tmp_path, cli, monkeypatch, store, workers):
    use_small_parts(monkeypatch, store.num_tokens // 2)
    monkeypatch.setattr("shardstore.workers.progress.QUIET_IN_LOG", 0)
    words = ["convert", store.path, "-o", tmp_path, "--workers", workers, "--shard-size", 2000, "--overwrite"]
    assert "Converting: 100%" in cli(*words).err
    assert cli(*words, "--no-progress").err == ""


@pytest.mark.parametrize("to", ["nanogpt", "llmc", "megatron"])
def test_an_export_shows_its_progress_too(tmp_path, cli, monkeypatch, store, to):
    monkeypatch.setattr("shardstore.workers.progress.QUIET_IN_LOG", 0)
    assert "Exporting: 100%" in cli("convert", store.path, "-o", tmp_path, "--to", to).err


@pytest.mark.parametrize("has_sums", [False, True])
@pytest.mark.parametrize(
    "given_as",
    [str, ss.open, lambda path: ss.open(path).select([0]), lambda path: ss.open(path, check=False).select([0])],
    ids=["path", "store", "selection", "unchecked selection"],
)
def test_damage_never_reaches_a_copy_however_the_source_is_given(tmp_path, given_as, has_sums):
    source = store_of(tmp_path / "source", real_texts(20)).path
    [shard] = source.glob("train/*.bin")
    if not has_sums:
        shard.with_suffix(".sums").unlink()
    shard.write_bytes(b"\x05" + shard.read_bytes()[1:])
    with pytest.raises(ss.StoreError, match="checksum"):
        ss.convert(given_as(source), tmp_path / "copy")
    assert not (tmp_path / "copy/index.json").exists()
