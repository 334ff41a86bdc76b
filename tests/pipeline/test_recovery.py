"""After any interruption, the same command keeps the finished work and ends with the bytes of a clean run."""

import contextlib
import errno
import itertools
import json
import os
import random
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import zstandard
from support.helpers import COMMAND, GPT2, build, contents, jsonl, real_texts, texts_of, write

import shardstore as ss
from shardstore.write.shards import ShardWriter

pytestmark = pytest.mark.slow

TEXTS = [f"{i} {text}" for i, text in enumerate(real_texts(3000) * 12)]  # about 20 parts
FLAGS = ["-t", "bytes", "--shard-size", "250KB", "--val", "0.05", "--workers", "2", "--no-progress"]
OPTIONS = {"shard_size": "250KB", "val": 0.05}


def zstd(data):
    return zstandard.compress(data, 1)  # with a window too short to see that the text repeats


@pytest.fixture(scope="module", params=["in.jsonl", "in.jsonl.zst"])
def case(request, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("case"), jsonl(TEXTS)
    source = write(folder / request.param, zstd(data) if request.param.endswith("zst") else data)
    build(source, folder / "clean", **OPTIONS)
    return source, contents(folder / "clean")


def receipts(out):
    return list(out.glob(".shardstore-build/receipts/*-*.json"))


def shards_with_receipts(out):
    splits = [split for receipt in receipts(out) for split in json.loads(receipt.read_text())["splits"].values()]
    return [out / ".shardstore-build/shards" / shard["path"] for split in splits for shard in split["shards"]]


def finished_shards(out):
    """The inodes of the shards that have a receipt. A rename keeps them; writing again doesn't."""
    return {(status.st_ino, status.st_mtime_ns) for status in map(os.stat, shards_with_receipts(out))}


def committed_shards(out):
    return {(status.st_ino, status.st_mtime_ns) for status in map(os.stat, out.glob("*/*.bin"))}


def assert_kept(kept, out):
    assert kept
    assert kept <= committed_shards(out)


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    "blow",
    ["kill the parent", "kill all", "ctrl-c", "ctrl-c on processes", "kill a worker", "kill the parent of processes"],
)
def test_a_killed_build_resumes(tmp_path, case, blow, request):
    source, clean = case
    out, point = tmp_path / "out", random.Random(blow + source.name).randint(1, 8)
    command = [*COMMAND, "build", source, "-o", out, *FLAGS]
    if "worker" in blow or "processes" in blow:
        command += ["--engine", "reference"]  # which runs on processes, and not on threads
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits "ignore"
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=interruptible
    )
    request.addfinalizer(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
    while len(receipts(out)) < point:
        assert process.poll() is None
        time.sleep(0.001)
    os.killpg(process.pid, signal.SIGSTOP)  # so that it can't finish while the blow is readied
    children = psutil.Process(process.pid).children()
    with pytest.raises(ss.ShardstoreError, match="Another build"):
        build(source, out, **OPTIONS)
    if blow == "kill a worker":
        next(child for child in children if "LokyProcess" in " ".join(child.cmdline())).kill()
    elif blow.startswith("kill the parent"):
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT if "ctrl-c" in blow else signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGCONT)
    error = process.communicate(timeout=60)[1]  # the pipe closes only when no child is left
    assert process.returncode
    if "ctrl-c" in blow or blow == "kill a worker":
        assert "same command" in error
        assert "Traceback" not in error
    assert not [child for child in psutil.wait_procs(children, timeout=2)[1] if alive(child)]
    with pytest.raises(ss.ShardstoreError, match="unfinished build"):
        ss.open(out)
    kept = finished_shards(out)
    build(source, out, **OPTIONS)
    assert contents(out) == clean
    assert_kept(kept, out)


def interrupt(source, out, monkeypatch, **options):
    """Leave a build unfinished, as a full disk would."""
    honest, calls = ShardWriter._seal, itertools.count()

    def seal(self):
        if next(calls) > 40:
            raise OSError(errno.ENOSPC, "No space left on device")
        honest(self)

    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(ShardWriter, "_seal", seal)
        with pytest.raises(ss.ShardstoreError, match=r"No space left.*Make room"):
            build(source, out, executor=thread, **OPTIONS, **options)


def test_a_full_disk_resumes(tmp_path, case, monkeypatch):
    source, clean = case
    interrupt(source, tmp_path, monkeypatch)
    kept = finished_shards(tmp_path)
    build(source, tmp_path, **OPTIONS)
    assert contents(tmp_path) == clean
    assert_kept(kept, tmp_path)


@pytest.mark.parametrize("extension", ["bin", "idx", "*.origins"])
def test_a_finished_shard_that_was_damaged_is_made_again(tmp_path, case, monkeypatch, extension):
    source, clean = case
    interrupt(source, tmp_path, monkeypatch)
    shard = next(tmp_path.glob(f".shardstore-build/shards/{shards_with_receipts(tmp_path)[0].stem}.{extension}"))
    data = shard.read_bytes()
    shard.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    build(source, tmp_path, **OPTIONS)
    assert contents(tmp_path) == clean


def test_fixing_the_line_that_an_error_names_keeps_the_work_on_the_other_inputs(tmp_path):
    good, out = write(tmp_path / "a.jsonl", TEXTS[:15000]), tmp_path / "out"
    bad = write(tmp_path / "b.jsonl", jsonl(TEXTS[15000:22000]) + b"{oops\n")
    with ThreadPoolExecutor(1) as thread, pytest.raises(ss.ShardstoreError, match=r"b.jsonl, line 7001"):
        build([good, bad], out, executor=thread, **OPTIONS)
    finished = finished_shards(out)
    write(bad, [*TEXTS[15000:22000], "fixed"])
    for name in ("out", "clean"):
        build([good, bad], tmp_path / name, **OPTIONS)
    assert contents(out) == contents(tmp_path / "clean")
    kept = [path for path in out.glob("*/*.bin") if (path.stat().st_ino, path.stat().st_mtime_ns) in finished]
    assert sum(path.stat().st_size for path in kept) >= 2 * sum(len(text.encode()) for text in TEXTS[:15000])


def test_commit_names_skipped_lines_without_the_inputs(tmp_path, cli):
    source, out = write(tmp_path / "in.jsonl", jsonl(TEXTS[:15000]) + b"{oops\n"), tmp_path / "out"
    cli("plan", source, "-o", out, "-t", "bytes", "--on-error", "skip")
    cli("run", out)
    source.unlink()
    result = cli("commit", out)
    assert "line 15001" in result.out + result.err


def test_a_write_that_the_kernel_refuses_is_explained(tmp_path, case):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [*COMMAND, "build", case[0], "-o", tmp_path, *FLAGS]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert (result.returncode, "Make room" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    build(case[0], tmp_path, **OPTIONS)
    assert contents(tmp_path) == case[1]


@pytest.mark.parametrize("options", [{"shuffle": 1}, {"max_tokens": 8_000_000}])
def test_shuffles_and_budgets_resume(tmp_path, monkeypatch, options):
    source = write(tmp_path / "in.jsonl", TEXTS[:15000])
    interrupt(source, tmp_path / "out", monkeypatch, **options)
    kept = finished_shards(tmp_path / "out")
    for name in ("out", "clean"):
        build(source, tmp_path / name, **OPTIONS, **options)
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")
    assert_kept(kept, tmp_path / "out")


def test_a_change_is_refused_on_resume_with_both_sides(tmp_path, monkeypatch):
    source, out = write(tmp_path / "in.jsonl", TEXTS[:9000]), tmp_path / "out"
    interrupt(source, out, monkeypatch)
    with pytest.raises(ss.ShardstoreError, match=r"--val: was 0.05, now 0.1"):
        build(source, out, **OPTIONS | {"val": 0.1})
    with pytest.raises(ss.ShardstoreError, match=r"tokenizer fingerprint: was '\w+', now '\w+'"):
        build(source, out, GPT2, **OPTIONS)
    size, other = source.stat().st_size, write(tmp_path / "other.jsonl", ["new"])
    with pytest.raises(ss.ShardstoreError, match=rf"train input 1: was .*{size}.*, now .*, 16, "):
        build(other, out, **OPTIONS)
    build(other, out, restart=True)
    assert texts_of(out) == ["new"]


@pytest.mark.parametrize("changed", [0, 14000])
def test_standard_input_keeps_only_the_parts_that_are_the_same(tmp_path, changed):
    command = [*COMMAND, "build", "-", "-o", tmp_path / "out", *FLAGS]
    assert subprocess.run(command, input=jsonl(TEXTS[:15000]) + b"{oops", capture_output=True).returncode == 1
    before = finished_shards(tmp_path / "out")
    fixed = jsonl([*TEXTS[:changed], "another", *TEXTS[changed + 1 : 15000]])
    subprocess.run(command, input=fixed, check=True)
    build(write(tmp_path / "in.jsonl", fixed), tmp_path / "clean", **OPTIONS)
    assert ss.open(tmp_path / "out").fingerprint == ss.open(tmp_path / "clean").fingerprint
    after = committed_shards(tmp_path / "out")
    assert before & after if changed else before - after


@pytest.mark.parametrize("fix", [{"on_error": "skip"}, {"replace_invalid": True}])
@pytest.mark.parametrize("pack", [bytes, zstd])
def test_switching_to_skip_or_replace_keeps_the_finished_work(tmp_path, fix, pack):
    source = write(tmp_path / "in.jsonl", pack(jsonl(TEXTS[:8000]) + b'{"text": "\xff!"}\n' + jsonl(TEXTS[:99])))
    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(ss.ShardstoreError, match="line 8001"):
            build(source, tmp_path / "out", executor=thread, **OPTIONS)
        kept = finished_shards(tmp_path / "out")
        for name in ("out", "clean"):
            with pytest.warns(ss.ShardstoreWarning, match="line 8001"):
                build(source, tmp_path / name, executor=thread, **OPTIONS, **fix)
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")
    assert_kept(kept, tmp_path / "out")


class Crash(BaseException):
    pass


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_crash_at_any_rename_or_removal_leaves_the_old_store_or_the_new(tmp_path, monkeypatch, mode):
    from support import vocabularies

    old, new = write(tmp_path / "old.jsonl", ["old"]), write(tmp_path / "new.jsonl", ["new", "newer"])
    first = ss.load_tokenizer(vocabularies.byte_level("</s>", size=300))
    second = first if mode == "append" else ss.load_tokenizer(vocabularies.byte_level("<pad>", "</s>", size=300))
    expected, results = ["old"] * (mode == "append") + ["new", "newer"], []
    for point in itertools.count():
        out, calls = tmp_path / str(point), itertools.count()
        build(old, out, first)

        def failing(honest, calls=calls, point=point):
            def call(*arguments, **options):
                if next(calls) >= point:
                    raise Crash
                return honest(*arguments, **options)

            return call

        with monkeypatch.context() as patch, contextlib.suppress(Crash):
            patch.setattr(os, "replace", failing(os.replace))
            patch.setattr(os, "unlink", failing(os.unlink))
            build(new, out, second, **{mode: True})
            break
        assert texts_of(out) in (["old"], expected)
        assert ss.verify(out) == []
        build(new, out, second, **{mode: True})
        results.append(contents(out))
    assert point > 10
    assert texts_of(out) == expected
    assert all(result == contents(out) for result in results)
