"""Hand a build's tasks to its workers. This runs in the parent."""

import dataclasses

from shardstore.pipeline.budget import NO_LIMIT
from shardstore.pipeline.divide import Task
from shardstore.pipeline.job import Job
from shardstore.pipeline.parts import needs_digest, read_parts, spool
from shardstore.pipeline.receipts import Receipts
from shardstore.pipeline.staffing import UNKNOWN_SIZE, Staffing, for_spooled_parts
from shardstore.pipeline.task import finish_part, finish_task, finished_already
from shardstore.pipeline.within_budget import BudgetRun
from shardstore.workers.dispatch import Dispatcher
from shardstore.workers.progress import Bar


def _feed(job: Job, task: Task, dispatcher: Dispatcher) -> None:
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


def run_tasks(job: Job, tasks: list[Task], staffing: Staffing) -> None:
    """Finish these tasks. Of one that is finished already, only the shards are checked."""
    staffing.start(job)
    job = dataclasses.replace(job, has_far_workers=staffing.pool.kind in ("dask", "borrowed"))
    sizes = [UNKNOWN_SIZE if task.size is None else task.size for task in tasks]
    total_size = sum(sizes)
    is_total_known = all(task.size is not None for task in tasks)
    bar = Bar("Tokenizing", total_size if is_total_known else None, job.options.progress)
    with Dispatcher(staffing.pool, bar, job.folder.scratch) as dispatcher:
        BudgetRun(job, staffing, dispatcher).run([task for task in tasks if task.is_budgeted])
        for task, size in zip(tasks, sizes):
            if task.is_budgeted:
                continue
            if staffing.should_feed(task, size, total_size):
                _feed(job, task, dispatcher)
            else:
                dispatcher.submit(finish_task, job, staffing.for_worker(task), NO_LIMIT)
        dispatcher.wait_for_all()
