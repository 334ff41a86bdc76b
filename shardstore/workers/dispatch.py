"""`Dispatcher`: keep a pool busy, follow the calls' progress, and raise their errors."""

import os
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

from shardstore.errors import BuildError
from shardstore.workers.pool import Pool, free_core, take_core
from shardstore.workers.progress import Bar, Progress, read_progress

T = TypeVar("T")


def _run(function: Callable[..., T], arguments: tuple[Any, ...], progress_path: Path) -> tuple[T, int]:
    """Run one call in a worker. Return its result, and how many bytes of progress it made."""
    progress = Progress(progress_path)
    try:
        take_core()
        return function(*arguments, progress), progress.done
    finally:
        free_core()


@dataclass(eq=False)
class Call(Generic[T]):
    """A call that was submitted to the pool."""

    future: Future[tuple[T, int]]
    progress_path: Path
    may_fail: bool  # whether its error waits to be asked for


class Dispatcher:
    """Submits calls to a pool, and shows their progress on a bar.

    Use it in a `with` block. `scratch` is a folder that all workers can write to.
    """

    def __init__(self, pool: Pool, bar: Bar, scratch: Path) -> None:
        self.pool = pool
        self.bar = bar
        name = os.urandom(8).hex()  # other ranks may share the folder
        self._progress_paths = (scratch / f"{name}-{number}.progress" for number in count())
        self._running: list[Call[Any]] = []
        self._done = 0

    @property
    def most_running(self) -> int:
        """How many calls may be under way: two for each worker, so that it always has one waiting."""
        return 2 * self.pool.size

    def submit(self, function: Callable[..., T], *arguments: Any, may_fail: bool = False) -> Call[T]:
        """Have a worker run `function(*arguments, progress)`. This waits while the pool is full."""
        path = next(self._progress_paths)
        future = self.pool.executor.submit(_run, function, arguments, path)
        call = Call(future, path, may_fail)
        self._running.append(call)
        self._collect()
        self._wait_until(lambda: len(self._running) < self.most_running)
        return call

    def skip(self, size: int) -> None:
        """Count work that needed no call."""
        self._done += size

    def result(self, call: Call[T]) -> T:
        """Wait for the call, and return its result or raise its error."""
        self._wait_until(lambda: call not in self._running)
        return call.future.result()[0]

    def wait_for_all(self) -> None:
        """Wait for all calls but those that may fail, whose results nobody needs any more."""
        self._wait_until(lambda: all(call.may_fail for call in self._running))

    def _collect(self) -> None:
        """Count the calls that have ended. Raise the error of one that wasn't allowed to fail."""
        for call in [call for call in self._running if call.future.done()]:
            self._running.remove(call)
            if not (call.may_fail and call.future.exception()):
                self._done += call.future.result()[1]

    def _wait_until(self, is_reached: Callable[[], bool]) -> None:
        while not is_reached():
            finished, _ = wait([call.future for call in self._running], timeout=1, return_when=FIRST_COMPLETED)
            self._collect()
            partly_done = 0 if finished else sum(read_progress(call.progress_path) for call in self._running)
            self.bar.show(self._done + partly_done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.bar.show(self._done)
        self.bar.close()
        if self.pool.kind == "borrowed":  # it outlives us, and its calls must not write once the folder is unlocked
            wait([call.future for call in self._running if not call.future.cancel()])
        if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
            raise BuildError(
                "A worker died, perhaps for lack of memory. The finished work is kept: "
                "run the same command again, with fewer --workers if it recurs."
            ) from error
