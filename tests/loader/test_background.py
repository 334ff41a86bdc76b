"""The background reader changes nothing but the waiting, and leaves nothing behind."""

import gc
import itertools
import os
import pickle
import shutil
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import DATA, real_texts, run_python, sparse_store, store_of

import shardstore as ss
from shardstore import nanochat
from shardstore.loader import background


def readers():
    return [thread for thread in threading.enumerate() if thread.name == "shardstore-reader"]


def wait_until(is_reached):
    deadline = time.monotonic() + 30
    while not is_reached():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def wait_until_full():
    """Wait until the only reader has filled its queue, which shows in that it no longer uses the processor."""
    [reader] = readers()
    clock, used = time.pthread_getcpuclockid(reader.ident), None
    while used != (used := time.clock_gettime_ns(clock)) or not reader.taken.empty():
        time.sleep(0.05)


@pytest.fixture(autouse=True)
def _no_earlier_readers():
    if readers():
        gc.collect()
    wait_until(lambda: not readers())


class Noting(ss.View):
    """Row i is [i]. It notes which threads read it, and stalls from row `stalls_at` on."""

    seq_len, fields, stalls_at = 1, ("input_ids",), 10**6

    def __init__(self):
        self.threads = set()

    def __len__(self):
        return 1000

    def read(self, indices, epochs):
        self.threads.add(threading.current_thread().name)
        while indices.max() >= self.stalls_at and threading.current_thread().name == "shardstore-reader":
            time.sleep(0.001)
        return {"input_ids": indices[:, None]}


class OptedIn(Noting):
    thread_safe = True


@pytest.fixture(scope="module")
def views(store, tmp_path_factory):
    compressed = store_of(tmp_path_factory.mktemp("zstd"), real_texts(100, 60), compress="zstd", shard_size=2000)
    fields = ("input_ids", "targets", "position_ids")
    packed = ss.Packed(store.mute([1, 5]), 64, fields=fields)
    return [
        ss.Chunks(store, 256, tail="pad"),
        packed,
        ss.Padded(compressed, 64),
        ss.Preferences(ss.open(DATA / "release-2/preferences"), 24),
        ss.MaskedLM(ss.open(DATA / "version-1/sentences"), 16),
        ss.Mixture({"a": packed, "b": ss.Chunks(compressed, 64, fields=fields)}, {0: [1, 1], 30: [1, 4]}, rows=90),
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*past the last whole step")  # A seek may go beyond the run.
@given(
    st.integers(0, 5),
    st.sampled_from([True, False, "lanes"]),
    st.lists(st.tuples(st.sampled_from(["take", "seek", "load", "pickle"]), st.integers(0, 120)), max_size=5),
)
def test_batches_and_states_are_the_same_with_and_without_it(views, number, shuffle, actions):
    def observe(**options):
        view = views[number]
        loader = ss.Loader(view, 2, shuffle=shuffle, epochs=2, tail="pad", rank=1, world_size=2, numpy=True, **options)
        start, seen = loader.state_dict(), []
        for action, count in [*actions, ("take", 30)]:
            if action == "take":
                seen += [(batch, loader.state_dict()) for batch in itertools.islice(loader, count)]
            elif action == "seek":
                loader.seek(count)
            elif action == "load":
                loader.load_state_dict(start)
            else:
                loader = pickle.loads(pickle.dumps(loader))
        for batch, state in seen[-3:]:
            np.testing.assert_equal(batch, loader.inspect(state["step"] - 1)[0])
        return seen

    np.testing.assert_equal(observe(), observe(background=False))


def test_every_built_in_view_and_nanochats_loaders_have_a_reader_unless_it_is_off(views, store):
    def has_reader(batches):
        wait_until(lambda: not readers())
        next(batches)
        return bool(readers())

    best_fit = nanochat.tokenizing_distributed_data_loader_bos_bestfit
    for is_on in (True, False):
        for view in views:
            assert has_reader(iter(ss.Loader(view, 1, epochs=None, background=is_on))) == is_on
        for make in (nanochat.data_loader, best_fit):
            assert has_reader(make(store, 2, 16, "train", device="cpu", background=is_on)) == is_on


def test_a_users_code_stays_on_the_callers_thread_unless_it_opts_in(store):
    class Subclass(ss.Chunks):
        def read(self, indices, epochs):
            noting.read(indices, epochs)
            return super().read(indices, epochs)

    class Wrapper(ss.Transform):
        def transform(self, batch, indices, epochs):
            return noting.read(indices, epochs)

    class OptedInWrapper(Wrapper):
        thread_safe = True

    noting, opted_in, chunks = Noting(), OptedIn(), ss.Chunks(store, 1, fields=["input_ids"])
    mixed = ss.Mixture({"a": noting, "b": chunks}, [1, 1])
    for view in (noting, Subclass(store, 8), Wrapper(chunks), mixed, OptedInWrapper(noting)):
        next(iter(ss.Loader(view, 4)))
    assert noting.threads == {threading.current_thread().name}
    next(iter(ss.Loader(OptedInWrapper(ss.Mixture({"a": opted_in, "b": chunks}, [1, 1])), 4)))
    assert opted_in.threads == {"shardstore-reader"}


@pytest.mark.slow
@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.parametrize("fault", ["flipped", "compressed", "missing"])
def test_a_fault_is_raised_at_its_own_step_and_the_run_goes_on_once_it_is_mended(tmp_path, fault, is_on):
    """Each document is a shard of 1,024 bytes and a row, so step 37 alone has the fault."""
    with ss.Writer(tmp_path, "bytes", shard_size=1024, compress="zstd" if fault == "compressed" else None) as writer:
        writer.add_texts(f"{number:0510}" for number in range(90))
    view = ss.Chunks(ss.open(tmp_path), 512, fields=["input_ids"])
    expected = ss.Chunks(ss.open(tmp_path), 512, fields=["input_ids"]).take(range(90))["input_ids"].tolist()
    [path] = tmp_path.glob("train/00000037-*.bin*")
    whole = shutil.move(path, tmp_path / "whole")
    if fault != "missing":
        path.write_bytes(whole.read_bytes()[:20] + b"\xff" + whole.read_bytes()[21:])

    loader, rows = ss.Loader(view, 1, shuffle=False, numpy=True, background=is_on), []
    for _ in range(2):
        with pytest.raises(ss.StoreError, match=path.name):
            for batch in loader:
                rows += batch["input_ids"].tolist()
        assert len(rows) == loader.step == 37
    with path.open("r+b" if path.exists() else "wb") as file:  # In place, since it may be mapped.
        file.write(whole.read_bytes())
    assert rows + [batch["input_ids"][0].tolist() for batch in loader] == expected


@pytest.mark.parametrize(("rows", "most_bytes"), [(32, 64e6), (500, 64e6), (1500, 64e6), (3000, 2.02 * 3000 * 16384)])
def test_it_holds_64_megabytes_or_two_batches_and_then_frees_them(tmp_path, rows, most_bytes):
    view = ss.Chunks(ss.open(sparse_store(tmp_path, 1, 1 << 28)), 1024)
    tracemalloc.start()
    try:
        loader = ss.Loader(view, rows, shuffle=False, numpy=True)
        for steps in (1, 12_000 // rows):
            assert sum(1 for _ in itertools.islice(loader, steps)) == steps
            wait_until_full()
            assert 2 * rows * 16384 <= tracemalloc.get_traced_memory()[0] <= most_bytes
        del loader
        wait_until(lambda: not readers() and tracemalloc.get_traced_memory()[0] < 1e6)
    finally:
        tracemalloc.stop()


def test_memory_is_used_again_only_once_all_its_batches_are_gone(store):
    view = ss.Chunks(store, 16)
    expected = view.take(range(len(view)))["targets"]
    for options in ({"numpy": True}, {}):
        kept, addresses = {}, set()
        for step, batch in enumerate(ss.Loader(view, 1, shuffle=False, **options)):
            addresses.add(np.asarray(batch["targets"]).ctypes.data)
            if step % 150 == 0:
                kept[step] = batch["targets"][0, 3:]
        assert len(addresses) < len(view) * 0.8
        assert all(part.tolist() == expected[step, 3:].tolist() for step, part in kept.items())


def test_a_reader_ends_with_its_run_and_when_the_loader_moves(store):
    loader = ss.Loader(ss.Chunks(store, 8), 2, numpy=True)
    for move in (lambda: loader.seek(9), lambda: loader.load_state_dict(loader.state_dict()), lambda: list(loader)):
        next(iter(loader))
        assert readers()
        move()
        wait_until(lambda: not readers())


def test_the_copy_to_a_device_is_made_on_the_callers_thread(store, monkeypatch):
    threads, to = set(), torch.Tensor.to

    def watched(tensor, *arguments, **options):
        threads.add(threading.current_thread())
        return to(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    batches = list(ss.Loader(ss.Chunks(store, 64), 4, device="meta"))
    assert {(tensor.device.type, *tensor.shape) for batch in batches for tensor in batch.values()} == {("meta", 4, 64)}
    assert threads == {threading.current_thread()}


def firsts(loader, steps=None):
    return [int(batch["input_ids"][0, 0]) for batch in itertools.islice(loader, steps)]


@pytest.fixture
def stalled():
    """A Loader that has handed out its first three blocks, and whose reader is stuck in the next ones."""
    view = OptedIn()
    view.stalls_at = 7
    loader = ss.Loader(view, 1, shuffle=False, numpy=True)
    assert firsts(loader, 7) == list(range(7))
    yield loader
    view.stalls_at = Noting.stalls_at


def test_ctrl_c_ends_a_stalled_wait_and_loses_no_batch(stalled):
    threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        next(iter(stalled))
    stalled.view.stalls_at = Noting.stalls_at
    assert firsts(stalled) == list(range(7, 1000))


def test_a_stalled_loader_can_be_pickled_and_moved(stalled):
    copy = pickle.loads(pickle.dumps(stalled))
    copy.view.stalls_at = Noting.stalls_at
    assert firsts(copy) == list(range(7, 1000))
    stalled.seek(1)
    assert firsts(stalled, 1) == [1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_goes_on_from_any_step_with_a_reader_of_its_own(stalled, store):
    def rest_in_a_fork(take_rest):
        read_end, write_end = os.pipe()
        if (child := os.fork()) == 0:
            try:
                signal.alarm(20)
                stalled.view.stalls_at = Noting.stalls_at
                os.write(write_end, pickle.dumps(take_rest()))
            finally:
                os._exit(0)
        os.close(write_end)
        os.waitpid(child, 0)
        with open(read_end, "rb") as pipe:
            return pickle.load(pipe)

    assert rest_in_a_fork(lambda: firsts(stalled)) == list(range(7, 1000))
    view = ss.Chunks(ss.open(store.path), 8, fields=["input_ids", "position_ids"])
    best_fit = nanochat.tokenizing_distributed_data_loader_bos_bestfit(store, 1, 8, "train", device="cpu")
    for rows in ((batch["input_ids"] for batch in ss.Loader(view, 1)), (inputs for inputs, _ in best_fit)):
        for _ in range(4):

            def take_some(rows=rows):
                return [row.tolist() for row in itertools.islice(rows, 37)]

            assert rest_in_a_fork(take_some) == take_some()


def test_interrupts_at_any_moment_leave_the_batches_in_step_with_the_state(store):
    code = """
import itertools, random, signal, sys
import shardstore as ss

view = ss.Chunks(ss.open(sys.argv[1]), 8)
loader, rows = ss.Loader(view, 1, shuffle=False, epochs=None, numpy=True), view.take(range(len(view)))["input_ids"]
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(500):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
        for batch in itertools.islice(loader, 50_000):  # It ends even if a finalizer swallows the interrupt.
            assert batch["input_ids"][0].tolist() == rows[(loader.step - 1) % len(rows)].tolist()
    except KeyboardInterrupt:
        pass
print(loader.step > 500)
"""
    assert run_python(code, store.path) == "True\n"


@pytest.mark.slow
def test_a_program_ends_cleanly_while_readers_work_and_one_is_stalled(store):
    code = """
import sys, threading
import shardstore as ss

class Stalling(ss.Chunks):
    thread_safe = True

    def read(self, indices, epochs):
        if len(indices) > 1:
            threading.Event().wait()
        return super().read(indices, epochs)

store = ss.open(sys.argv[1])
loaders = [ss.Loader(kind(store, 512), size, epochs=None) for kind, size in [(Stalling, 1), *[(ss.Chunks, 32)] * 8]]
print(len([next(iter(loader)) for loader in loaders]))
"""
    assert run_python(code, store.path) == "9\n"


def test_an_error_takes_its_blocks_place():
    def blocks():
        yield [1, 2]
        raise ValueError("the third")

    ready = background.Background(blocks(), len)
    assert next(ready) == [1, 2]
    with pytest.raises(ValueError, match="the third"):
        next(ready)
    assert list(ready) == list(ready) == []
