"""Hand a build's tasks to its workers. This runs in the parent process.

A worker usually reads its task for itself. Where it can't, or where one stream would leave the other workers idle, the
parent reads the task and hands out its parts. Under --max-tokens or --max-documents, `_BudgetRun` takes over.
"""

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


def run_tasks(job: Job, tasks: list[Task], worker_choice: WorkerChoice) -> None:
    """Run these tasks to their end. For a task that an earlier run finished, only the shards are checked."""
    worker_choice.start(job)
    job = dataclasses.replace(job, has_far_workers=worker_choice.pool.kind in ("dask", "borrowed"))
    sizes = [UNKNOWN_SIZE if task.size is None else task.size for task in tasks]
    total_size = sum(sizes)
    is_total_known = all(task.size is not None for task in tasks)
    bar = Bar("Tokenizing", total_size if is_total_known else None, job.options.progress)
    with Dispatcher(worker_choice.pool, bar, job.folder.scratch) as dispatcher:
        _BudgetRun(job, worker_choice, dispatcher).run([task for task in tasks if task.is_budgeted])
        for task, size in zip(tasks, sizes):
            if task.is_budgeted:
                continue
            if worker_choice.is_read_by_parent(task, size, total_size):
                _read_and_hand_out(job, task, dispatcher)
            else:
                dispatcher.submit(finish_task, job, worker_choice.for_worker(task), NO_LIMIT)
        dispatcher.wait_for_all()


def _read_and_hand_out(job: Job, task: Task, dispatcher: Dispatcher) -> None:
    """Read the task in this process, and give each of its parts to a worker."""
    if finished_already(job, task, NO_LIMIT) is not None:
        dispatcher.skip(task.size or 0)
        return
    receipts = Receipts(job, task)
    calls = []
    receipts.forget_end()
    for part in read_parts(job, task):
        spooled = spool(job, task, part)
        call = dispatcher.submit(finish_part, job, for_spooled_parts(task), spooled, NO_LIMIT)
        call.future.add_done_callback(lambda _, spooled=spooled: spooled.remove())  # type: ignore[misc]
        calls.append(call)
    if needs_digest(task):  # Until its worker is done, a part may still have the receipt of other data.
        for call in calls:
            dispatcher.result(call)
    receipts.mark_end(len(calls))


def _finish(job: Job, task: Task, part: SpooledPart | None, budget: Amount, progress: Progress) -> list[Receipt]:
    """Run an attempt in a worker: one spooled part, or else the whole task."""
    if part is None:
        return finish_task(job, task, budget, progress)
    return [finish_part(job, task, part, budget, progress)]


@dataclass
class _Attempt:
    """A task or a part that was started before its true share of the budget was known."""

    task: Task
    part: SpooledPart | None  # None for a task that its worker reads
    size: float  # in stored bytes
    budget: Amount
    call: Call[list[Receipt]]


def _holds_under(receipts: list[Receipt], budget: Amount) -> bool:
    """Return whether `budget` would give these same receipts, one after another."""
    for receipt in receipts:
        if not receipt.holds_under(budget):
            return False
        budget = budget.minus(receipt.spent)
    return True


class _BudgetRun:
    """Runs tasks in parallel under a budget, and ends on the very document where a single worker would.

    How much of the budget is left for a task is known only when all the tasks before it are done. So:

    1. Start each task (or part of a stream) with what is known to be left, which may be too much. Run ahead only as far
       as the budget is expected to reach, going by the tokens per byte so far.
    2. Take the results in order. One that stayed within what is really left is right as it stands.
    3. The first that didn't is run again with exactly what is left. It fills the budget, and later results are dropped.

    With --max-tokens 100, and four tasks of 40 tokens that all start with a budget of 100:

        task   really left   outcome
        0      100           kept
        1      60            kept
        2      20            run again with a budget of 20
        3      nothing       dropped
    """

    def __init__(self, job: Job, worker_choice: WorkerChoice, dispatcher: Dispatcher) -> None:
        self.job = job
        self.worker_choice = worker_choice
        self.dispatcher = dispatcher
        self.attempts: deque[_Attempt] = deque()  # started and not yet taken, oldest first
        # These four count only the results that have been taken.
        self.budget_left = budget_of(job.options)
        self.spent = Amount()
        self.consumed = 0  # stored bytes of input
        self.is_filled = False

    def _expected_reach(self) -> float:
        """Estimate how many more stored bytes of input the budget will take."""
        budget, spent = self.budget_left, self.spent
        if not spent.has_room or not self.consumed:  # There is no result to go by yet.
            return min(budget.tokens, budget.documents * _SHORTEST_DOCUMENT) / EXPANSION
        return self.consumed * min(budget.documents / spent.documents, budget.tokens / spent.tokens)

    def _start(self, task: Task, part: SpooledPart | None, size: float) -> _Attempt:
        sent = self.worker_choice.for_worker(task) if part is None else for_spooled_parts(task)
        call = self.dispatcher.submit(_finish, self.job, sent, part, self.budget_left, may_fail=True)
        return _Attempt(task, part, size, self.budget_left, call)

    def _true_result(self, attempt: _Attempt) -> list[Receipt]:
        """Return the attempt's receipts under exactly the budget that is left. Run it again if need be."""
        try:
            receipts = self.dispatcher.result(attempt.call)
            if _holds_under(receipts, self.budget_left):
                return receipts
        except ShardstoreError:
            # With a larger budget, the attempt may have met a fault that lies past the true end.
            if attempt.budget == self.budget_left:
                raise
        retry = self._start(attempt.task, attempt.part, attempt.size)
        return self.dispatcher.result(retry.call)

    def _count(self, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            self.budget_left = self.budget_left.minus(receipt.spent)
            self.spent = self.spent.plus(receipt.spent)
            self.consumed += receipt.consumed
            self.is_filled = receipt.is_filled

    def _take_oldest(self) -> None:
        attempt = self.attempts.popleft()
        self._count(self._true_result(attempt))
        if attempt.part is not None:
            attempt.part.remove()
            if self.is_filled:
                Receipts(self.job, attempt.task).mark_end(attempt.part.number + 1)

    def _take_all(self) -> None:
        while self.attempts and not self.is_filled:
            self._take_oldest()

    def _make_room(self) -> None:
        """Take results until another attempt is likely to be needed."""
        while self.attempts and not self.is_filled:
            is_within_reach = sum(attempt.size for attempt in self.attempts) < self._expected_reach()
            if is_within_reach and len(self.attempts) < self.dispatcher.most_running:
                return
            self._take_oldest()

    def _read_and_hand_out(self, task: Task) -> None:
        """Read the task in this process, and start an attempt for each part until the budget is filled."""
        self._take_all()
        if self.is_filled:
            return
        if (done := finished_already(self.job, task, self.budget_left)) is not None:
            self._count(done)
            return
        receipts = Receipts(self.job, task)
        part_count = 0
        receipts.forget_end()
        for part in read_parts(self.job, task):
            spooled = spool(self.job, task, part)
            self.attempts.append(self._start(task, spooled, spooled.consumed))
            part_count += 1
            if spooled.is_last_at_hand:
                self._take_all()
            self._make_room()
            if self.is_filled:
                return
        self._take_all()
        if not self.is_filled:
            receipts.mark_end(part_count)

    def run(self, tasks: list[Task]) -> None:
        """Run the tasks in order, until the budget is filled or they are all done."""
        known_size = sum(task.size or 0 for task in tasks)
        unsized_count = sum(task.size is None for task in tasks)
        for started, task in enumerate(tasks):
            self._make_room()
            if self.is_filled:
                return
            finished = started - len(self.attempts)
            usual_size = self.consumed / finished if finished > 0 else UNKNOWN_SIZE
            size = usual_size if task.size is None else task.size
            total_size = min(known_size + unsized_count * usual_size, self.consumed + self._expected_reach())
            if self.worker_choice.is_read_by_parent(task, size, total_size):
                self._read_and_hand_out(task)
            else:
                self.attempts.append(self._start(task, None, size))
        self._take_all()
