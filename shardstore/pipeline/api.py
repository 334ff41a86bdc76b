"""`build`, which makes a store in one call, and the same work in three stages for job arrays.

A job array, such as Slurm's, calls `Build.plan` once, then `run_plan` on each rank, and then `commit_plan` once.
"""

import dataclasses
import os
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, Unpack

from shardstore.checks import check_int
from shardstore.errors import OptionError
from shardstore.format.stored import read_history
from shardstore.pipeline.collect import collect
from shardstore.pipeline.divide import divide, find_inputs
from shardstore.pipeline.encoders import with_markers
from shardstore.pipeline.keywords import BuildKeywords, shows_keywords
from shardstore.pipeline.options import BuildOptions
from shardstore.pipeline.peek import with_chat_noticed
from shardstore.pipeline.plan import Plan, draft_plan, keep_addresses, with_addresses
from shardstore.pipeline.resume import prepare
from shardstore.pipeline.schedule import run_tasks
from shardstore.pipeline.stores import can_be_opened_again, opened_again
from shardstore.pipeline.worker_choice import WorkerChoice, load_engines
from shardstore.storage.url import address_of
from shardstore.tokenizer.kinds.composite import CompositeTokenizer
from shardstore.tokenizer.load import load_tokenizer
from shardstore.workers.pool import Pool
from shardstore.write.bucket import folder_at
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary
from shardstore.write.transaction import summary_of

PathLike = str | os.PathLike[str]


class Build:
    """One request to build a store.

    The constructor checks the options, finds the inputs and divides them into tasks.
    """

    def __init__(
        self,
        inputs: Any,
        output: PathLike,
        tokenizer: Any,
        val_input: Any = None,
        completion_tokenizer: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.folder = folder_at(address_of(output, storage_options))
        self.options = BuildOptions.of(options)
        self.tokenizer = tokenizer
        if completion_tokenizer is not None:
            self.tokenizer = CompositeTokenizer(tokenizer, completion_tokenizer)
        self.inputs = find_inputs(inputs, val_input, self.folder.path, self.options)
        self.options = with_chat_noticed(self.options, self.inputs.splits["train"])
        if "keep" not in options:  # A store's columns go with its text.
            stores = [
                source.dataset
                for sources in self.inputs.splits.values()
                for source in sources
                if source.kind == "store"
            ]
            self.options = dataclasses.replace(
                self.options, keep=tuple(name for store in stores for name in store.column_names)
            )
        self.tasks = divide(self.inputs, self.options)

    def _prepare(self) -> Plan | Summary:
        """Load the tokenizer, and return the plan to run. If the store has this build, return its summary."""
        self.tokenizer = with_markers(load_tokenizer(self.tokenizer), self.options)
        with ThreadPoolExecutor(1) as thread:  # Much of loading the engine needs no GIL, so it can go on meanwhile.
            loading = thread.submit(load_engines, self.tokenizer, self.tasks, self.options)
            plan, files = draft_plan(self.inputs, self.tasks, self.folder, self.tokenizer, self.options)
            loading.result()
        return prepare(plan, files, self.inputs)

    def run(self, executor: Executor | None = None) -> Summary:
        """Plan the build, run its tasks, and commit their shards. The output is locked all the while."""
        folder = self.folder
        plan = None
        with folder.locked(), folder.wrapping_os_errors():
            try:
                with Pool() as pool:
                    worker_choice = WorkerChoice(pool, self.tasks, self.options)
                    worker_choice.start_early(executor)
                    plan = self._prepare()
                    if isinstance(plan, Summary):  # The store has this build already.
                        return plan
                    run_tasks(plan.job, plan.tasks, worker_choice)
            except BaseException:
                if plan is not None and not folder.has_work():  # nothing to resume, so leave nothing behind
                    folder.discard()
                raise
            return collect(plan)

    def plan(self) -> int:
        """Save the plan for a job array, and return how many tasks it has: 0 if the store has this build already."""
        if any(source.is_pipe or source.kind == "object" for task in self.tasks for source in task.sources):
            raise OptionError("Other processes can't read standard input or a pipe. Save it to a file, or use `build`.")
        if not all(can_be_opened_again(source) for task in self.tasks for source in task.sources):
            raise OptionError("Other processes can't read a selection. Convert it to a store, or use --where.")
        with self.folder.locked(), self.folder.wrapping_os_errors():
            plan = self._prepare()
            if isinstance(plan, Summary):
                return 0
            keep_addresses(self.folder, plan.tasks)
        return plan.task_count


@shows_keywords(BuildKeywords)
def build(
    inputs: Any,
    output: PathLike,
    tokenizer: Any,
    *,
    val_input: Any = None,
    completion_tokenizer: Any = None,
    executor: Executor | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Unpack[BuildKeywords],
) -> Summary:
    """Tokenize `inputs` into a store at `output`. If the build is interrupted, call this again to resume it.

    `inputs` are paths, folders, globs, URLs, "hf:NAME", "-", `datasets` objects or stores; or a generator of documents.
    `tokenizer` is anything that `load_tokenizer` takes. The options are the flags of `shardstore build`, with
    underscores. `executor` is any `concurrent.futures` executor whose workers see the inputs and the output at the
    same paths. `output` may be a URL, whose client gets the `storage_options`.
    """
    request = Build(inputs, output, tokenizer, val_input, completion_tokenizer, storage_options, **options)
    return request.run(executor)


def _is_committed(folder: Folder) -> bool:
    return folder.has_store() and not folder.plan.exists()


def run_plan(output: PathLike, rank: int = 0, world_size: int = 1, **run_options: Any) -> int:
    """Run one rank's share of the saved plan, and return how many tasks that is."""
    if check_int("--rank", rank, 0) >= check_int("--world-size", world_size):
        raise OptionError(f"--rank counts from 0, so it must be below --world-size {world_size}; got {rank}.")
    folder = folder_at(address_of(output))
    if _is_committed(folder):
        return 0
    plan = Plan.load(folder)
    options = dataclasses.replace(plan.job.options, **run_options)
    job = dataclasses.replace(plan.job, options=options)
    tasks = with_addresses(folder, [task for task in plan.tasks if task.number % world_size == rank])
    tasks = [dataclasses.replace(task, sources=tuple(map(opened_again, task.sources))) for task in tasks]
    with folder.locked(shared=True), folder.wrapping_os_errors(), Pool() as pool:
        worker_choice = WorkerChoice(pool, tasks, job.options)
        worker_choice.start_early()
        run_tasks(job, tasks, worker_choice)
    return len({task.number for task in tasks})


def commit_plan(output: PathLike) -> Summary:
    """Commit the shards that the ranks wrote. If that has been done already, return the earlier summary."""
    folder = folder_at(address_of(output))
    with folder.locked(), folder.wrapping_os_errors():
        folder.recover()
        history = read_history(folder.storage) if _is_committed(folder) else []
        if history:
            return summary_of(folder, history[-1])
        return collect(Plan.load(folder), reads_shards=True)
