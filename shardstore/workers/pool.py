"""Who runs the calls: this thread, other threads, local processes, a Dask cluster, or the caller's executor."""

import contextlib
import gc
import importlib
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from typing import Any, Literal

from shardstore.checks import require
from shardstore.errors import BuildError

# The processes do the parallel work, so the libraries in each keep to one thread.
_ONE_THREAD = {
    "RAYON_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


class _Thread(threading.local):
    """What a thread knows of the pool that it works for, if that is one of ours."""

    closing: threading.Event | None = None
    cores: threading.Semaphore | None = None
    has_core = False


_this_thread = _Thread()


def take_core() -> None:
    """A call does this before each step of its work. In a pool of our own threads it waits for a free core, and it
    raises once the pool is closing, because a thread can't be killed. Anywhere else it does nothing.
    """
    if _this_thread.cores is not None and not _this_thread.has_core:
        _this_thread.cores.acquire()
        _this_thread.has_core = True
    if _this_thread.closing is not None and _this_thread.closing.is_set():
        raise CancelledError


def free_core() -> None:
    """Let another call work, while this one waits for the disk."""
    if _this_thread.cores is not None and _this_thread.has_core:
        _this_thread.has_core = False
        _this_thread.cores.release()


def usable_cores() -> int:
    """By this process's affinity and its container's quota."""
    import loky

    return int(loky.cpu_count())


class _Inline(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


def _become_worker_thread(closing: threading.Event, cores: threading.Semaphore) -> None:
    _this_thread.closing, _this_thread.cores = closing, cores


def _become_worker_process(parent: int, module: str, set_up: Callable[[], None]) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=end_with_parent, daemon=True).start()
    gc.set_threshold(200_000)  # By default, each 700 new objects would start a search for garbage.
    importlib.import_module(module)
    set_up()


class Pool(contextlib.ExitStack):
    """Call one of the `start` methods within a `with` block. Leaving it stops the workers that it started."""

    executor: Executor
    size: int  # how many calls it runs at once
    kind: Literal["threads", "processes", "dask", "borrowed"] | None = None

    def borrow(self, executor: Executor, size: int | None) -> None:
        self.executor, self.kind = executor, "borrowed"
        self.size = size or getattr(executor, "_max_workers", None) or 64

    def start_inline(self) -> None:
        """For work that is too small to share."""
        self.executor, self.size, self.kind = _Inline(), 1, "threads"

    def start_threads(self, size: int) -> None:
        """There are twice as many threads as may work at once, since each also spends time waiting for the disk."""
        closing, cores = threading.Event(), threading.Semaphore(size)
        executor = ThreadPoolExecutor(2 * size, "shardstore", _become_worker_thread, (closing, cores))
        self.executor, self.size, self.kind = executor, size, "threads"
        self.callback(executor.shutdown, cancel_futures=True)
        self.callback(closing.set)

    def start_processes(self, size: int, module: str, set_up: Callable[[], None]) -> None:
        """Each imports `module` at once, but never the caller's script, so notebooks and unguarded scripts work."""
        import loky

        executor = loky.ProcessPoolExecutor(
            size, initializer=_become_worker_process, initargs=(os.getpid(), module, set_up), env=_ONE_THREAD
        )
        self.executor, self.size, self.kind = executor, size, "processes"
        self.callback(executor.shutdown, kill_workers=True)
        executor.submit(int)  # starts them now

    def start_dask(self, address: str, least_size: int) -> None:
        distributed = require("distributed", "dask")
        try:
            client = self.enter_context(distributed.Client(address, set_as_default=False, timeout=20))
        except (OSError, ValueError) as error:
            message = f"Can't reach a Dask scheduler at {address}: {error}. Start one: `dask scheduler`."
            raise BuildError(message) from None
        self.executor, self.kind = client.get_executor(pure=False), "dask"
        self.size = max(sum(client.nthreads().values()), least_size)
