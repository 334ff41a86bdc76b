"""The executors that a build makes for itself: local processes, or a Dask cluster."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any

from shardstore.errors import BuildError, require

# Processes do the parallel work, so each engine keeps to one thread.
_ONE_THREAD = dict.fromkeys(
    ["RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"
) | {"TOKENIZERS_PARALLELISM": "false"}


class Inline(Executor):
    """For work too small to be worth a process."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **options))
        except Exception as error:
            future.set_exception(error)
        return future


def cores() -> int:
    """Those that this process may use, by its affinity and its container's quota."""
    import loky

    return int(loky.cpu_count())


def _become_worker(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def local_pool(workers: int) -> Iterator[Executor]:
    """Fresh interpreters that never import the caller's script, so notebooks and unguarded scripts work."""
    import loky

    pool = loky.ProcessPoolExecutor(workers, initializer=_become_worker, initargs=(os.getpid(),), env=_ONE_THREAD)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)  # whatever they finished has its receipt


@contextlib.contextmanager
def dask_pool(address: str) -> Iterator[tuple[Executor, int]]:
    """An executor on the cluster, and how many tasks it can run at once."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False, timeout=20)
    except (OSError, ValueError) as error:
        raise BuildError(f"Can't reach a Dask scheduler at {address}: {error}. Start one: `dask scheduler`.") from None
    with client:
        yield client.get_executor(pure=False), max(sum(client.nthreads().values()), 1)
