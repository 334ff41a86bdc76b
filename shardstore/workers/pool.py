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
    """Wait for a free core, in a pool of our own threads. Anywhere else, do nothing.

    A call does this before each step of its work. It raises once the pool is closing, because a thread can't be killed.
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


class _Inline(Executor):
    """An executor that runs each call at once, in the caller's thread."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


def _become_worker_thread(closing: threading.Event, cores: threading.Semaphore) -> None:
    _this_thread.closing = closing
    _this_thread.cores = cores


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
    """An executor with its size and its kind.

    Call `borrow` or one of the `start` methods within a `with` block. Leaving that stops the workers that it started.
    """

    executor: Executor
    size: int  # how many calls it runs at once
    kind: Literal["threads", "processes", "dask", "borrowed"] | None = None

    def borrow(self, executor: Executor, size: int | None) -> None:
        """Use the caller's executor, which stays open afterwards."""
        self.executor = executor
        self.kind = "borrowed"
        self.size = size or getattr(executor, "_max_workers", None) or 64

    def start_inline(self) -> None:
        """Run the calls in this thread, for work that is too small to share."""
        self.executor = _Inline()
        self.size = 1
        self.kind = "threads"

    def start_threads(self, size: int) -> None:
        """Start twice as many threads as may work at once, since each also spends time waiting for the disk."""
        closing = threading.Event()
        cores = threading.Semaphore(size)
        executor = ThreadPoolExecutor(2 * size, "shardstore", _become_worker_thread, (closing, cores))
        self.executor = executor
        self.size = size
        self.kind = "threads"
        self.callback(executor.shutdown, cancel_futures=True)
        self.callback(closing.set)

    def start_processes(self, size: int, module: str, set_up: Callable[[], None]) -> None:
        """Start processes that each import `module` at once, and then call `set_up`.

        They never import the caller's script, so notebooks and scripts with no `__main__` guard work.
        """
        import loky

        executor = loky.ProcessPoolExecutor(
            size, initializer=_become_worker_process, initargs=(os.getpid(), module, set_up), env=_ONE_THREAD
        )
        self.executor = executor
        self.size = size
        self.kind = "processes"
        self.callback(executor.shutdown, kill_workers=True)
        executor.submit(int)  # starts them now

    def start_dask(self, address: str, least_size: int) -> None:
        distributed = require("distributed", "dask")
        try:
            client = self.enter_context(distributed.Client(address, set_as_default=False, timeout=20))
        except (OSError, ValueError) as error:
            message = f"Can't reach a Dask scheduler at {address}: {error}. Start one: `dask scheduler`."
            raise BuildError(message) from None
        self.executor = client.get_executor(pure=False)
        self.kind = "dask"
        self.size = max(sum(client.nthreads().values()), least_size)
