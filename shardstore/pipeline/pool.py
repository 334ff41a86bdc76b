"""Who runs a build's tasks: this process, local ones, a Dask cluster, or the caller's executor."""

import contextlib
import importlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

from shardstore.errors import BuildError, require
from shardstore.pipeline.divide import EXPANSION, Task
from shardstore.pipeline.options import BuildOptions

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


def _cores() -> int:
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
    for module in ("pipeline.task", "tokenizer.kinds.huggingface"):
        importlib.import_module(f"shardstore.{module}")


@contextlib.contextmanager
def _local_pool(workers: int) -> Iterator[Executor]:
    """Fresh interpreters that never import the caller's script, so notebooks and unguarded scripts work."""
    import loky

    pool = loky.ProcessPoolExecutor(workers, initializer=_become_worker, initargs=(os.getpid(),), env=_ONE_THREAD)
    try:
        pool.submit(int)  # starts them now
        yield pool
    finally:
        pool.shutdown(kill_workers=True)  # whatever they finished has its receipt


@contextlib.contextmanager
def _dask_pool(address: str) -> Iterator[tuple[Executor, int]]:
    """An executor on the cluster, and how many tasks it can run at once."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False, timeout=20)
    except (OSError, ValueError) as error:
        raise BuildError(f"Can't reach a Dask scheduler at {address}: {error}. Start one: `dask scheduler`.") from None
    with client:
        yield client.get_executor(pure=False), max(sum(client.nthreads().values()), 1)


class Workers(NamedTuple):
    executor: Executor
    size: int
    borrowed: bool = False


@contextlib.contextmanager
def workers_for(
    tasks: list[Task], task_size: int, options: BuildOptions, given: Executor | None = None
) -> Iterator[Workers]:
    if given is not None:
        yield Workers(given, options.workers or getattr(given, "_max_workers", None) or 64, borrowed=True)
    elif options.scheduler:
        with _dask_pool(options.scheduler) as (executor, threads):
            yield Workers(executor, max(threads, options.workers or 1))
    elif all(task.size is not None for task in tasks) and sum(task.size or 0 for task in tasks) < 1 << 20:
        yield Workers(Inline(), 1)
    else:
        useful = sum(1 + task.stream * 2 * EXPANSION * (task.size or 1 << 60) // task_size for task in tasks)
        count = min(options.workers or _cores(), useful)
        with _local_pool(count) as executor:
            yield Workers(executor, count)
