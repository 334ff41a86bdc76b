"""`build`, and its three stages for job arrays."""

import dataclasses
import os
from concurrent.futures import Executor
from typing import Any

from shardstore.errors import OptionError, whole
from shardstore.pipeline.collect import collect
from shardstore.pipeline.divide import divide
from shardstore.pipeline.options import BuildOptions
from shardstore.pipeline.plan import Plan, draft_plan, earlier_build, prepare
from shardstore.pipeline.pool import workers_for
from shardstore.pipeline.schedule import run_tasks
from shardstore.write import commit as store
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary

PathLike = str | os.PathLike[str]


def build(
    inputs: Any,
    output: PathLike,
    tokenizer: Any,
    *,
    val_input: Any = None,
    executor: Executor | None = None,
    **options: Any,
) -> Summary:
    """Tokenize `inputs` into a store at `output`. Run it again after any interruption, and it goes on.

    `inputs` are paths, folders, globs, URLs, "hf:NAME", "-" or `datasets` objects. `tokenizer` is anything that
    `load_tokenizer` takes. The options are the flags of `shardstore build`, with underscores. `executor` is any
    `concurrent.futures` executor whose workers see the inputs and the output at the same paths.
    """
    folder, chosen = Folder(output), BuildOptions.of(options)
    division = divide(inputs, val_input, folder.path, chosen)
    plan = None
    with folder.locked(), folder.explaining():
        try:
            with workers_for(division.tasks, division.task_size, chosen, executor) as workers:
                plan = prepare(*draft_plan(division, folder, tokenizer, chosen))  # while the workers start
                if isinstance(plan, Summary):
                    return plan
                run_tasks(plan.job, plan.tasks, workers)
        except BaseException:
            if plan is not None and not folder.has_work():  # nothing to resume, so leave nothing behind
                folder.discard()
            raise
        return collect(plan)


def plan_build(inputs: Any, output: PathLike, tokenizer: Any, *, val_input: Any = None, **options: Any) -> int:
    """Write the plan, and return how many tasks it has: 0 if the store has this build already."""
    folder, chosen = Folder(output), BuildOptions.of(options)
    division = divide(inputs, val_input, folder.path, chosen)
    if any(source.local_only for task in division.tasks for source in task.sources):
        raise OptionError("Other processes can't read standard input or a pipe. Save it to a file, or use `build`.")
    with folder.locked(), folder.explaining():
        plan = prepare(*draft_plan(division, folder, tokenizer, chosen))
    return 0 if isinstance(plan, Summary) else len(plan.tasks)


def _is_committed(folder: Folder) -> bool:
    return folder.has_store() and not folder.plan.exists()


def run_plan(output: PathLike, rank: int = 0, world_size: int = 1, **manner: Any) -> int:
    """Finish the tasks of one rank, and return how many it has."""
    if whole("--rank", rank, 0) >= whole("--world-size", world_size):
        raise OptionError(f"--rank counts from 0, so it must be below --world-size {world_size}; got {rank}.")
    folder = Folder(output)
    if _is_committed(folder):
        return 0
    plan = Plan.load(folder)
    job = dataclasses.replace(plan.job, options=dataclasses.replace(plan.job.options, **manner))
    tasks = plan.tasks[rank::world_size]
    with folder.locked(shared=True), folder.explaining(), workers_for(tasks, job.task_size, job.options) as workers:
        run_tasks(job, tasks, workers)
    return len(tasks)


def commit_plan(output: PathLike) -> Summary:
    folder = Folder(output)
    with folder.locked(), folder.explaining():
        store.complete(folder)
        earlier = earlier_build(folder, lambda _: True) if _is_committed(folder) else None
        return earlier or collect(Plan.load(folder))
