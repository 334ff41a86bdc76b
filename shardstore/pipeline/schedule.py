"""Hand tasks to an executor, and show one progress bar.

A stream is read either by the worker that gets it, or here, with its parts spooled out to all workers. The second is
for a stream that would keep one worker busy while the others idle. Both write the same bytes.
"""

import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from pathlib import Path
from typing import Any

from tqdm import tqdm

from shardstore.errors import BuildError
from shardstore.format.files import read_json
from shardstore.pipeline.budget import Budget
from shardstore.pipeline.divide import Task
from shardstore.pipeline.pool import Workers
from shardstore.pipeline.task import (
    Job,
    Receipt,
    finished,
    mark_end,
    parts,
    progress_path,
    read_receipt,
    run_spooled,
    run_task,
    spool,
)


class _Scheduler:
    def __init__(self, job: Job, executor: Executor, workers: int, bar: Any) -> None:
        self.job, self.executor, self.workers, self.bar = job, executor, workers, bar
        self.pending: dict[Future[Any], tuple[Path, Callable[[Future[Any]], int]]] = {}
        self.done = bar.n

    def settle(self, until: Callable[[], bool]) -> None:
        while not until():
            ready, _ = wait(self.pending, timeout=1, return_when=FIRST_COMPLETED)
            for future in [future for future in self.pending if future in ready]:
                self.done += self.pending.pop(future)[1](future)
            running = 0 if ready else sum(read_json(path) or 0 for path, _ in self.pending.values())
            self.bar.update(max(self.done + running - self.bar.n, 0))

    def submit(self, progress: Path, then: Callable[[Future[Any]], int], *call: Any) -> Future[Any]:
        """`then` is called here with the finished future, and returns the stored bytes that it accounts for."""
        future = self.executor.submit(*call)
        self.pending[future] = progress, then
        self.settle(lambda: len(self.pending) < 2 * self.workers)
        return future

    def _spooled(self, task: Task) -> Iterator[tuple[int, Receipt | None, Path | None, str | None]]:
        """Each part's number, its receipt if it is finished, and its spool and digest if those are needed."""
        job = self.job
        for part, batches in enumerate(parts(job, task)):
            receipt = read_receipt(job, task, part)
            if receipt and not (task.anonymous or task.chosen):
                deque(batches, 0)
                yield part, receipt, None, None
                continue
            path, digest = spool(job, batches, task.anonymous or task.chosen)
            if receipt and receipt.digest != digest:
                if not task.chosen or receipt.policy == job.options.policy:
                    raise BuildError(
                        f"{task.sources[0].path} has changed since the unfinished build: part {part} had the checksum "
                        f"{receipt.digest}, and now has {digest}. Give the same data, or start again with --restart."
                    )
                receipt = None  # skipping or replacing changed the shuffle
            yield part, receipt, path, digest

    def _submit_part(self, task: Task, part: int, then: Callable[[Future[Any]], int], *arguments: Any) -> Future[Any]:
        bare = dataclasses.replace(task, sources=())
        progress = progress_path(self.job.folder, task, part)
        return self.submit(progress, then, run_spooled, self.job, bare, part, *arguments)

    def feed(self, task: Task) -> None:
        part = -1
        for part, receipt, path, digest in self._spooled(task):

            def then(future: Future[Receipt], path: Any = path) -> int:
                path.unlink()
                return future.result().consumed

            if receipt is None:
                self._submit_part(task, part, then, path, Budget(), digest)
            else:
                self.done += receipt.consumed
                if path:
                    path.unlink()
        mark_end(self.job, task, part + 1)

    def feed_within_budget(self, task: Task) -> None:
        """Parts run ahead on the guess that they fit. They are judged in order, and the one at the edge runs again."""
        left, usual, count, filled = Budget.of(self.job.options), None, 0, False
        ahead: deque[tuple[int, Any, Any, str | None]] = deque()

        def attempt(part: int, path: Path | None, digest: str | None) -> Future[Any]:
            return self._submit_part(task, part, lambda _: 0, path, left, digest)

        def outcome(future: Future[Receipt]) -> Future[Receipt]:
            self.settle(lambda: future not in self.pending)
            return future

        def judge() -> None:
            nonlocal left, usual, count, filled
            part, guess, path, digest = ahead.popleft()
            if isinstance(guess, Future):  # a fault may lie past the budget's end, unless this was no guess
                guess = outcome(guess).result() if part == 0 or not outcome(guess).exception() else None
            if not guess or (guess.budget != left and (guess.filled or min(left.less(*guess.spent)) <= 0)):
                guess = outcome(attempt(part, path, digest)).result()
            path.unlink()
            left, usual, count, filled = left.less(*guess.spent), guess.spent, part + 1, guess.filled
            self.done += guess.consumed

        def has_room() -> bool:
            guessed = usual and left.less(usual[0] * len(ahead), usual[1] * len(ahead))
            return bool(guessed and min(guessed) > 0 and len(ahead) < 2 * self.workers)

        for part, receipt, path, digest in self._spooled(task):
            ahead.append((part, receipt or attempt(part, path, digest), path, digest))
            while ahead and not filled and not has_room():
                judge()
            if filled:
                break
        while ahead and not filled:
            judge()
        mark_end(self.job, task, count)

    def run(self, tasks: list[Task]) -> None:
        options = self.job.options
        total = sum(task.size or 0 for task in tasks)
        for task in tasks:
            if task.chosen and Budget.of(options) != Budget():
                self.feed_within_budget(task)
            elif task.stream and (
                task.chosen
                or task.anonymous
                or task.sources[0].local_only
                or (self.workers > 1 and (task.size or 0) * 2 * self.workers > total)
            ):
                self.feed(task)
            else:
                sources = tuple(dataclasses.replace(source, dataset=None) for source in task.sources)
                progress = progress_path(self.job.folder, task, None)
                self.submit(progress, Future.result, run_task, self.job, dataclasses.replace(task, sources=sources))
        self.settle(lambda: not self.pending)


def run_tasks(job: Job, tasks: list[Task], workers: Workers) -> None:
    """Finish these tasks. Those that are finished already cost nothing, unless only reading them can tell."""
    left = [task for task in tasks if task.anonymous or finished(job, task) is None]
    sizes = [task.size for task in tasks]
    total = None if None in sizes else sum(filter(None, sizes))
    bar = tqdm(
        desc="Tokenizing",
        total=total,
        initial=total - sum(task.size or 0 for task in left) if total else 0,
        unit="B",
        unit_scale=True,
        smoothing=0.05,
        miniters=1,
        mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30,
        disable=not job.options.progress,
    )
    with bar:
        scheduler = _Scheduler(job, workers.executor, workers.size, bar)
        try:
            scheduler.run(left)
        except Exception as error:
            if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":
                raise
            raise BuildError(
                "A worker died, perhaps for lack of memory. The finished work is kept: "
                "run the same command again, with fewer --workers if it recurs."
            ) from error
        finally:
            if workers.borrowed:  # the executor outlives this build, and must not write once the lock is gone
                wait([future for future in scheduler.pending if not future.cancel()])
        if total and not (job.options.max_documents or job.options.max_tokens):
            bar.update(total - bar.n)
