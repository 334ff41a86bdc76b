"""`DaemonPool`: threads for requests, which don't keep a process from ending.

A `ThreadPoolExecutor` finishes all its work before the process ends. For a reader that is thousands of requests whose
bytes nobody wants, each with its retries.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


def _run(future: Future[T], call: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


class DaemonPool(Executor):
    def __init__(self, most_threads: int, name: str) -> None:
        self._name = name
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(most_threads)

    def _work(self) -> None:
        while True:
            _run(*self._queue.get())  # in one call, so that an idle thread holds no result
            self._idle.release()

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put((future, partial(function, *arguments, **keywords)))
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        return future
