"""Hand a build's tasks to its workers. This runs in the parent. Start at `run_tasks`, at the end of this file."""

import dataclasses
from collections import deque
from dataclasses import dataclass

from shardstore.errors import ShardstoreError
from shardstore.pipeline.budget import NO_LIMIT, Amount, budget_of
from shardstore.pipeline.divide import EXPANSION, Task
from shardstore.pipeline.job import Job
from shardstore.pipeline.receipts import Receipt, Receipts
from shardstore.pipeline.task import (
    SpooledPart,
    finish_part,
    finish_task,
    finished_already,
    needs_digest,
    read_parts,
    spool,
)
from shardstore.pipeline.worker_choice import UNKNOWN_SIZE, WorkerChoice, for_spooled_parts
from shardstore.workers.dispatch import Call, Dispatcher
from shardstore.workers.progress import Bar, Progress

_SHORTEST_DOCUMENT = 20  # bytes, on average, for the guess before there is any result


def _finish(job: Job, task: Task, part: SpooledPart | None, budget: Amount, progress: Progress) -> list[Receipt]:
    if part is None:
        return finish_task(job, task, budget, progress)
    return [finish_part(job, task, part, budget, progress)]


@dataclass
class _Attempt:
    task: Task
    part: SpooledPart | None  # None for a task that its worker reads
    size: float  # in stored bytes
    budget: Amount
    call: Call[list[Receipt]]


def _holds_under(receipts: list[Receipt], budget: Amount) -> bool:
    for receipt in receipts:
        if not receipt.holds_under(budget):
            return False
        budget = budget.minus(receipt.spent)
    return True


class BudgetRun:
    def __init__(self, job: Job, worker_choice: WorkerChoice, dispatcher: Dispatcher) -> None:
        self.job, self.worker_choice, self.dispatcher = job, worker_choice, dispatcher
        self.ahead: deque[_Attempt] = deque()
        # These four count only the results that have been taken.
        self.left = budget_of(job.options)
        self.spent = Amount()
        self.consumed = 0
        self.is_filled = False

    def _expected_reach(self) -> float:
        """How many more stored bytes the budget will probably take."""
        if not self.spent.has_room or not self.consumed:
            return min(self.left.tokens, self.left.documents * _SHORTEST_DOCUMENT) / EXPANSION
        return self.consumed * min(self.left.documents / self.spent.documents, self.left.tokens / self.spent.tokens)

    def _start(self, task: Task, part: SpooledPart | None, size: float) -> _Attempt:
        sent = self.worker_choice.for_worker(task) if part is None else for_spooled_parts(task)
        call = self.dispatcher.submit(_finish, self.job, sent, part, self.left, may_fail=True)
        return _Attempt(task, part, size, self.left, call)

    def _true_result(self, attempt: _Attempt) -> list[Receipt]:
        """The attempt's receipts, as they are under exactly what is left."""
        try:
            receipts = self.dispatcher.result(attempt.call)
            if _holds_under(receipts, self.left):
                return receipts
        except ShardstoreError:
            if attempt.budget == self.left:  # With more than that, it may have met a fault past the budget's end.
                raise
        return self.dispatcher.result(self._start(attempt.task, attempt.part, attempt.size).call)

    def _count(self, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            self.left = self.left.minus(receipt.spent)
            self.spent = self.spent.plus(receipt.spent)
            self.consumed += receipt.consumed
            self.is_filled = receipt.is_filled

    def _take_oldest(self) -> None:
        attempt = self.ahead.popleft()
        self._count(self._true_result(attempt))
        if attempt.part is not None:
            attempt.part.remove()
            if self.is_filled:
                Receipts(self.job, attempt.task).mark_end(attempt.part.number + 1)

    def _take_all(self) -> None:
        while self.ahead and not self.is_filled:
            self._take_oldest()

    def _make_room(self) -> None:
        """Take results until another attempt is likely to be needed."""
        while self.ahead and not self.is_filled:
            is_within_reach = sum(attempt.size for attempt in self.ahead) < self._expected_reach()
            if is_within_reach and len(self.ahead) < self.dispatcher.most_running:
                return
            self._take_oldest()

    def _read_and_hand_out(self, task: Task) -> None:
        self._take_all()
        if self.is_filled:
            return
        if (done := finished_already(self.job, task, self.left)) is not None:
            self._count(done)
            return
        receipts, count = Receipts(self.job, task), 0
        receipts.forget_end()
        for part in read_parts(self.job, task):
            spooled = spool(self.job, task, part)
            self.ahead.append(self._start(task, spooled, spooled.consumed))
            count += 1
            if spooled.is_last_at_hand:
                self._take_all()
            self._make_room()
            if self.is_filled:
                return
        self._take_all()
        if not self.is_filled:
            receipts.mark_end(count)

    def run(self, tasks: list[Task]) -> None:
        known_size = sum(task.size or 0 for task in tasks)
        unsized = sum(task.size is None for task in tasks)
        for started, task in enumerate(tasks):
            self._make_room()
            if self.is_filled:
                return
            finished = started - len(self.ahead)
            usual_size = self.consumed / finished if finished > 0 else UNKNOWN_SIZE
            size = usual_size if task.size is None else task.size
            total_size = min(known_size + unsized * usual_size, self.consumed + self._expected_reach())
            if self.worker_choice.is_read_by_parent(task, size, total_size):
                self._read_and_hand_out(task)
            else:
                self.ahead.append(self._start(task, None, size))
        self._take_all()


def _read_and_hand_out(job: Job, task: Task, dispatcher: Dispatcher) -> None:
    """Read the task here, and give each part to a worker."""
    if finished_already(job, task, NO_LIMIT) is not None:
        dispatcher.skip(task.size or 0)
        return
    receipts, calls = Receipts(job, task), []
    receipts.forget_end()
    for part in read_parts(job, task):
        spooled = spool(job, task, part)
        calls.append(dispatcher.submit(finish_part, job, for_spooled_parts(task), spooled, NO_LIMIT))
        calls[-1].future.add_done_callback(lambda _, spooled=spooled: spooled.remove())  # type: ignore[misc]
    if needs_digest(task):  # Until its worker is done, a part may still have the receipt of other data.
        for call in calls:
            dispatcher.result(call)
    receipts.mark_end(len(calls))


def run_tasks(job: Job, tasks: list[Task], worker_choice: WorkerChoice) -> None:
    """Finish these tasks. Of one that is finished already, only the shards are checked."""
    worker_choice.start(job)
    job = dataclasses.replace(job, has_far_workers=worker_choice.pool.kind in ("dask", "borrowed"))
    sizes = [UNKNOWN_SIZE if task.size is None else task.size for task in tasks]
    total_size = sum(sizes)
    is_total_known = all(task.size is not None for task in tasks)
    bar = Bar("Tokenizing", total_size if is_total_known else None, job.options.progress)
    with Dispatcher(worker_choice.pool, bar, job.folder.scratch) as dispatcher:
        BudgetRun(job, worker_choice, dispatcher).run([task for task in tasks if task.is_budgeted])
        for task, size in zip(tasks, sizes):
            if task.is_budgeted:
                continue
            if worker_choice.is_read_by_parent(task, size, total_size):
                _read_and_hand_out(job, task, dispatcher)
            else:
                dispatcher.submit(finish_task, job, worker_choice.for_worker(task), NO_LIMIT)
        dispatcher.wait_for_all()
