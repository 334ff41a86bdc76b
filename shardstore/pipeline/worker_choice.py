"""Choose a build's workers, and who reads each task.

Threads start at once and share one copy of the vocabulary, but only the native engine lets go of the GIL. So they take
the builds that are nearly all native, up to the number at which the rest of the work would make them queue for it.
"""

import dataclasses
import logging
from concurrent.futures import Executor
from functools import partial

from shardstore import native
from shardstore.inputs.find.names import format_by_name
from shardstore.inputs.formats.datasets import is_on_disk
from shardstore.inputs.source import Source
from shardstore.pipeline.divide import Task, text_size
from shardstore.pipeline.job import Job
from shardstore.pipeline.options import BuildOptions
from shardstore.storage.url import register_storage_options, storage_options_for_workers
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.engines.native import native_engine, warn_if_unsupported
from shardstore.tokenizer.kinds.composite import CompositeTokenizer
from shardstore.workers.limits import default_workers
from shardstore.workers.pool import Pool

log = logging.getLogger(__name__)

MOST_THREADS = 4  # Each holds the GIL for about a tenth of its time.
# These five are in bytes of text.
LARGEST_UNANNOUNCED = 1 << 20  # The reference takes under a second for this much, which is not worth a warning.
LARGEST_INLINE = 1 << 20  # A smaller build runs in the caller's own thread.
LARGEST_IN_PYTHON = 1 << 24  # Threads take this much of a format that Python must parse.
LARGEST_FOR_FEW_THREADS = 1 << 29  # Threads finish this much in about the time that more processes take to start.
UNKNOWN_SIZE = 1 << 40  # An input of unknown size counts as this large.
WORKERS_PER_READER = 4  # About this many native workers are as fast as one reader of a compressed file.


def _total_size(tasks: list[Task]) -> int:
    return sum(UNKNOWN_SIZE if task.size is None else sum(map(text_size, task.sources)) for task in tasks)


def load_engines(tokenizer: Tokenizer, tasks: list[Task], options: BuildOptions) -> None:
    """Load the native engine before the work starts, so that the workers find it compiled. Warn if it can't run."""
    if options.engine != "auto" or options.ids_field or _total_size(tasks) <= LARGEST_UNANNOUNCED:
        return
    sides = tokenizer.sides.values() if isinstance(tokenizer, CompositeTokenizer) else [tokenizer]
    for side in sides:
        warn_if_unsupported(side, parse=options.parses_special_text)


def _is_parsed_natively(source: Source, options: BuildOptions) -> bool:
    is_json_lines = format_by_name(source.path) == "jsonl"
    if is_json_lines or options.further_fields:
        return is_json_lines
    if source.input_slice or source.kind in ("saved", "object", "store"):
        return True
    return format_by_name(source.path) in ("parquet", "arrow")


class WorkerChoice:
    """Starts the pool in two steps, so that processes can start while the parent loads the tokenizer."""

    def __init__(self, pool: Pool, tasks: list[Task], options: BuildOptions) -> None:
        self.pool = pool
        self.tasks = tasks
        self.options = options
        self.size = _total_size(tasks)
        self.is_native = False

    def _useful_workers(self) -> int:
        """Return how many workers to start: no more than there will be parts for."""
        parts = len(self.tasks)
        for task in self.tasks:
            if task.mode != "whole":
                parts += 2 * _total_size([task]) // task.part_size
        return min(self.options.workers or default_workers(), parts)

    def _may_be_native(self) -> bool:
        options = self.options
        return native.IS_COMPILED and options.engine == "auto" and options.is_text and not options.sentences

    def _may_use_threads(self) -> bool:
        sources = [source for task in self.tasks for source in task.sources]
        if not self._may_be_native() or any(source.kind == "hub" or "://" in source.path for source in sources):
            return False  # A thread that waits for the network couldn't be stopped.
        is_parsed_natively = all(_is_parsed_natively(source, self.options) for source in sources)
        if self.size > LARGEST_IN_PYTHON and not is_parsed_natively:
            return False
        return self.size <= LARGEST_FOR_FEW_THREADS or self._useful_workers() <= MOST_THREADS

    def _start_processes(self) -> None:
        self.pool.start_processes(
            self._useful_workers(),
            "shardstore.pipeline.task",
            partial(register_storage_options, storage_options_for_workers()),
        )

    def start_early(self, executor: Executor | None = None) -> None:
        """Start the pool, unless the choice depends on the tokenizer."""
        if executor is not None:
            self.pool.borrow(executor, self.options.workers)
        elif self.options.scheduler:
            self.pool.start_dask(self.options.scheduler, self.options.workers or 1)
        elif self.size < LARGEST_INLINE:
            self.pool.start_inline()
        elif not self._may_use_threads():
            self._start_processes()

    def _try_engine(self, tokenizer: Tokenizer) -> None:
        """Find out whether the native engine runs the tokenizer, if any choice depends on that."""
        if self._may_be_native() and (self.pool.kind is None or any(task.mode == "streamed" for task in self.tasks)):
            parse = self.options.special_text == "parse"
            self.is_native = tokenizer.kind == "bytes" or native_engine(tokenizer, parse) is not None

    def start(self, job: Job) -> None:
        """Start the pool, if `start_early` left that open: threads for the native engine, or else processes."""
        self._try_engine(job.vocabulary().tokenizer)
        if self.pool.kind is None and self.is_native:
            self.pool.start_threads(min(self._useful_workers(), MOST_THREADS))
        elif self.pool.kind is None:
            self._start_processes()
        log.info("Running %d tasks on %d workers (%s).", len(self.tasks), self.pool.size, self.pool.kind)

    def _can_worker_read(self, source: Source) -> bool:
        if source.kind != "object":
            return not source.is_pipe
        if self.pool.kind == "threads":
            return source.version is not None  # else reading it runs the caller's own code
        return self.pool.kind == "processes" and is_on_disk(source)

    def is_read_by_parent(self, task: Task, size: float, total_size: float) -> bool:
        """Return whether the parent reads the task and hands out its parts. Either way gives the same bytes.

        It does so where no worker can read the task, and for a stream that would keep one worker busy while the others
        idle.
        """
        if task.mode == "shuffled" or not all(map(self._can_worker_read, task.sources)):
            return True
        workers_kept_busy = min(self.pool.size, WORKERS_PER_READER) if self.is_native else self.pool.size
        return task.mode == "streamed" and workers_kept_busy > 1 and 2 * size * workers_kept_busy > total_size

    def for_worker(self, task: Task) -> Task:
        """Return the task as it is sent. A worker that may be on another machine loads a dataset for itself."""
        return task if self.pool.kind in ("threads", "processes") else _without_datasets(task)


def _without_datasets(task: Task) -> Task:
    """Return the task without its datasets. A store stays, since it travels as its path."""
    sources = (
        source if source.kind == "store" else dataclasses.replace(source, dataset=None) for source in task.sources
    )
    return dataclasses.replace(task, sources=tuple(sources))


def for_spooled_parts(task: Task) -> Task:
    """Return the task with only its first source, to send with a spooled part.

    A worker that is handed a part reads no source, and a shuffled task may have a million.
    """
    return _without_datasets(dataclasses.replace(task, sources=task.sources[:1]))
