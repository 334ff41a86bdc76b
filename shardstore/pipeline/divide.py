"""Divide the inputs into tasks. The division depends on the inputs and the options, never on the workers.

1. Choose a task size: the total size over `TASKS`, but no less than 16 MB of text and no more than about two shards.
2. Group consecutive small files into tasks of up to that size.
3. Cut a large input into slices where its format allows: JSONL by bytes, Parquet by row groups, and a dataset by rows
   or by files. Each slice is a task.
4. Stream whatever is still large. It is one task, which is cut into parts as it is read.

With a task size of 16 MB:

    a.jsonl      4 MB     task 0   whole      a.jsonl and b.jsonl
    b.jsonl      8 MB
    c.jsonl      36 MB    task 1   whole      the lines that start in its first 16 MB
                          task 2   whole      the rest of its lines
    d.jsonl.gz   80 MB    task 3   streamed   in parts of about 16 MB of text

A part is the unit that gets a receipt, and that a resumed build skips. Under --shuffle, all the training inputs make
one task, which is also cut into parts as it is read.
"""

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

from shardstore.errors import OptionError
from shardstore.format.serialize import checksum, json_bytes
from shardstore.inputs.find.names import looks_compressed
from shardstore.inputs.raw import READ_BYTES
from shardstore.inputs.slices import cut_into_slices
from shardstore.inputs.source import PassedOver, Source
from shardstore.pipeline.options import BuildOptions
from shardstore.pipeline.stores import find_with_stores
from shardstore.storage.secrets import without_secrets
from shardstore.wording import join_names

TASKS = 1024  # to aim for: enough to keep 200 workers busy to the end
SMALLEST_TASK = 16 * READ_BYTES  # Each task leaves a shard and a receipt, and waits for the disk several times.
SMALLEST_OTHER_TASK = 4 * READ_BYTES  # for chats and pairs, which take far longer, and under a budget
EXPANSION = 3  # about how many times larger a text is than its compressed file


@dataclass(frozen=True)
class Task:
    """A share of one split's inputs, which is read from start to end by one reader."""

    split: str
    sources: tuple[Source, ...]
    mode: Literal["whole", "streamed", "shuffled"]  # A whole task is one part. A shuffled one has all of its split.
    part_size: int  # in bytes of text, at first
    is_budgeted: bool
    number: int = 0  # for job arrays. Under a budget each task depends on the one before, so those share a number.
    key: str = ""  # names its receipts and shards. It stays the same while its sources do.

    @property
    def size(self) -> int | None:
        """How many stored bytes the task reads, or None if that isn't known."""
        sizes = [source.size_to_read for source in self.sources]
        return None if None in sizes else sum(filter(None, sizes))

    @property
    def is_unversioned(self) -> bool:
        """Whether a source lacks a version, so that only reading it can tell if it has changed."""
        return any(source.version is None for source in self.sources)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"sources": [source.to_json() for source in self.sources]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Task":
        fields["sources"] = tuple(map(Source.from_json, fields["sources"]))
        return cls(**fields)


class Inputs(NamedTuple):
    """The sources of each split, and the inputs that were passed over."""

    splits: dict[str, list[Source]]  # train and val
    passed_over: list[PassedOver]
    used_options: frozenset[str] = frozenset()  # see `Found`


def find_inputs(inputs: Any, val_input: Any, output: Path, options: BuildOptions) -> Inputs:
    """List the sources of the train and the val split.

    The val split comes from `val_input`. Without that, --val or a budget, it is the inputs' own validation split.
    """
    if val_input is not None and options.val:
        raise OptionError("Give only one of --val and --val-input.")
    takes_own_val = val_input is None and not (options.val or options.has_budget)
    train = find_with_stores(inputs, options, output, "beside" if takes_own_val else "leave")
    if val_input is None:
        return Inputs(
            {"train": train.sources, "val": train.validation}, train.passed_over, frozenset(train.used_options)
        )

    held_out = find_with_stores(val_input, options, output, "instead")
    val = held_out.sources
    trained = {(source.path, source.split) for source in train.sources if source.kind != "object"}
    if in_both := [without_secrets(source.path) for source in val if (source.path, source.split) in trained]:
        raise OptionError(f"Both the inputs and --val-input hold {join_names(in_both)}. Take it out of one.")
    read_paths = {source.path for source in train.sources + val if source.kind == "file"}
    passed_over = train.passed_over + held_out.passed_over
    passed_over = [item for item in passed_over if os.path.abspath(item.path) not in read_paths]
    return Inputs(
        {"train": train.sources, "val": val}, passed_over, frozenset(train.used_options | held_out.used_options)
    )


def text_size(source: Source) -> int:
    """Guess how many bytes of text the source holds. Return 0 if there is no way to tell."""
    return (source.size_to_read or 0) * (EXPANSION if looks_compressed(source.path) else 1)


def largest_task(options: BuildOptions) -> int:
    """Return the most bytes of text that a task or a part should have: about two shards' worth."""
    return max(4 * options.shard_bytes, READ_BYTES)


class _Divider:
    """Makes the tasks of one split."""

    def __init__(self, split: str, options: BuildOptions, total_size: int, earlier: Sequence[Task]) -> None:
        self.split = split
        self.options = options
        self.total_size = total_size
        self.is_budgeted = split == "train" and options.has_budget
        self.tasks: list[Task] = []
        self.text_so_far = 0  # bytes of text in the tasks so far
        self.group: list[Source] = []  # small files that wait to become one task
        self.group_size = 0
        # The tasks of an unfinished build, by their first source. The slices of one input stand together.
        earlier_tasks = [task for task in earlier if task.split == split]
        runs = groupby(earlier_tasks, lambda task: task.sources[0].whole())
        self.earlier = {first_source: list(run) for first_source, run in runs}

    def task_size(self, further: int = 0) -> int:
        """Return the size, in bytes of text, of a task that starts `further` bytes past the tasks so far.

        A budget may end anywhere, so under one the tasks start small, and grow with the text before them.
        """
        size = (self.text_so_far + further) // (TASKS // 2) if self.is_budgeted else self.total_size // TASKS
        smallest = SMALLEST_TASK
        if self.is_budgeted or not self.options.is_text:
            smallest = min(smallest, SMALLEST_OTHER_TASK)
        return min(max(size, smallest), largest_task(self.options))

    def add_task(self, sources: Sequence[Source], mode: Any) -> None:
        self.tasks.append(Task(self.split, tuple(sources), mode, self.task_size(), self.is_budgeted))
        self.text_so_far += sum(map(text_size, sources))

    def close_group(self) -> None:
        if self.group:
            self.add_task(self.group, "whole")
        self.group = []
        self.group_size = 0

    def add_source(self, source: Source) -> None:
        """Add a small source to the group, or make a task for each slice of a large one."""
        size = text_size(source)
        is_small = source.size is not None and source.version is not None and size <= self.task_size()
        if not is_small or self.group_size + size > self.task_size():
            self.close_group()
        if is_small and source.dataset is None:
            self.group.append(source)
            self.group_size += size
            return
        self.close_group()
        for piece in cut_into_slices(source, self.options, self.task_size):
            may_be_large = piece.input_slice is None or piece.input_slice.unit in ("row groups", "shards")
            is_large = may_be_large and not is_small and not 0 < text_size(piece) <= self.task_size()
            self.add_task([piece], "streamed" if is_large else "whole")

    def reuse_earlier(self, sources: Sequence[Source], start: int) -> int:
        """Take an unfinished build's tasks for the sources at `start`. Return how many sources they cover."""
        run = self.earlier.pop(sources[start], [])
        covered = [source.whole() for source in run[0].sources] if run else []
        is_named_twice = len({task.sources[0] for task in run}) < len(run)
        current = sources[start : start + len(covered)]
        if not run or is_named_twice or covered != current:
            return 0
        self.close_group()
        for task in run:  # with today's sources, which may hold a dataset
            pairs = zip(current, task.sources)
            sliced = [dataclasses.replace(now, input_slice=then.input_slice) for now, then in pairs]
            self.tasks.append(dataclasses.replace(task, sources=tuple(sliced)))
            self.text_so_far += sum(map(text_size, sliced))
        return len(covered)

    def divide(self, sources: list[Source]) -> list[Task]:
        if self.split == "train" and self.options.shuffle is not None:
            self.add_task(sources, "shuffled")
            return self.tasks
        start = 0
        while start < len(sources):
            covered = self.reuse_earlier(sources, start)
            if not covered:
                self.add_source(sources[start])
            start += covered or 1
        self.close_group()
        return self.tasks


def _numbered(tasks: list[Task]) -> list[Task]:
    """Give each task its number in a job array, and the key that names its receipts."""
    numbered: list[Task] = []
    seen: Counter[str] = Counter()
    number = -1
    for task in tasks:
        if not (task.is_budgeted and numbered):
            number += 1
        content = checksum(json_bytes(dataclasses.replace(task, number=0, key="").to_json()))
        seen[content] += 1  # An input may be named twice.
        numbered.append(dataclasses.replace(task, number=number, key=f"{content}{seen[content]}"))
    return numbered


def divide(inputs: Inputs, options: BuildOptions, earlier: Sequence[Task] = ()) -> list[Task]:
    """Return the tasks of all splits, in order.

    `earlier` has the tasks of an unfinished build. Those whose sources are unchanged are kept as they were, so that
    their receipts still count.
    """
    total_size = sum(text_size(source) for sources in inputs.splits.values() for source in sources)
    tasks = []
    for split, sources in inputs.splits.items():
        tasks += _Divider(split, options, total_size, earlier).divide(sources)
    return _numbered(tasks)
