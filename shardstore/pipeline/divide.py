"""Divide the inputs into tasks. The division depends on the inputs and the options, never on the workers.

Small files are grouped, and a large JSONL file is divided by byte ranges. Any other large input is a stream: one task,
which is cut into parts as it is read. A part is the unit that is written, receipted and skipped on resume.
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardstore.errors import OptionError, listing
from shardstore.inputs.batch import BLOCK, Source
from shardstore.inputs.find import find, looks_compressed
from shardstore.inputs.read import is_plain_jsonl
from shardstore.inputs.remote import without_secrets
from shardstore.pipeline.options import BuildOptions

TASKS = 256  # to aim for: enough to keep a large machine busy to the end
SMALLEST_TASK = 8 * BLOCK
EXPANSION = 3  # of compressed text, about


@dataclass(frozen=True)
class Task:
    number: int
    split: str
    sources: tuple[Source, ...]
    stream: bool = False
    chosen: bool = False  # whether the shuffle and the budget apply

    @property
    def size(self) -> int | None:
        """In stored bytes, if known."""
        sizes = [source.size if source.stop is None else source.stop - source.start for source in self.sources]
        return None if None in sizes else sum(filter(None, sizes))

    @property
    def anonymous(self) -> bool:
        """Whether only reading it can tell if it has changed."""
        return any(source.stamp is None for source in self.sources)

    def to_json(self) -> list[Any]:
        sources = [
            [getattr(source, field.name) for field in dataclasses.fields(Source)[:-1]] for source in self.sources
        ]
        return [self.number, self.split, sources, self.stream, self.chosen]

    @classmethod
    def from_json(cls, value: list[Any]) -> "Task":
        return cls(value[0], value[1], tuple(Source(*source) for source in value[2]), value[3], value[4])


def _weight(source: Source) -> int:
    return (source.size or 0) * (EXPANSION if looks_compressed(source.path) else 1)


def largest_task(options: BuildOptions) -> int:
    """In bytes of text: about two shards' worth."""
    return max(4 * int(options.shard_size), BLOCK)


def _task_size(sources: list[Source], options: BuildOptions) -> int:
    return min(max(sum(map(_weight, sources)) // TASKS, SMALLEST_TASK), largest_task(options))


def _tasks(splits: dict[str, list[Source]], options: BuildOptions, size: int) -> list[Task]:
    tasks: list[Task] = []

    def add(split: str, sources: list[Source], **kind: bool) -> None:
        if sources:
            tasks.append(Task(len(tasks), split, tuple(sources), **kind))

    for split, sources in splits.items():
        if split == "train" and (options.shuffle is not None or options.max_documents or options.max_tokens):
            add(split, sources, stream=True, chosen=True)
            continue
        group: list[Source] = []
        weight = 0
        for source in sources:
            alone = source.size is None or source.stamp is None or source.local_only or _weight(source) > size
            if alone or weight + _weight(source) > size:
                add(split, group)
                group, weight = [], 0
            if not alone:
                group.append(source)
                weight += _weight(source)
            elif source.size and is_plain_jsonl(source, options):
                count = -(-source.size // size)
                bounds = [source.size * i // count for i in range(count + 1)]
                for start, stop in zip(bounds, bounds[1:]):
                    add(split, [dataclasses.replace(source, start=start, stop=stop)])
            else:
                add(split, [source], stream=True)
        add(split, group)
    return tasks


@dataclass(frozen=True)
class Division:
    splits: dict[str, list[Source]]
    passed_over: list[str]
    task_size: int
    tasks: list[Task]


def divide(inputs: Any, val_input: Any, output: Path, options: BuildOptions) -> Division:
    if val_input is not None and options.val:
        raise OptionError("Give only one of --val and --val-input.")
    own_val = val_input is None and not (options.val or options.max_documents or options.max_tokens)
    found = find(inputs, options, output, take_validation=own_val)
    splits = {"train": found.sources, "val": found.validation}
    if val_input is not None:
        held = find(val_input, options, output, take_validation=True)
        splits["val"] = held.validation or held.sources
        found.passed_over += [f"{source.path} (split {source.split})" for source in held.sources if held.validation]
        found.passed_over += held.passed_over
        trained = {(source.path, source.split) for source in found.sources if source.kind != "object"}
        if both := [source.path for source in splits["val"] if (source.path, source.split) in trained]:
            raise OptionError(f"Both the inputs and --val-input hold {listing(both)}. Take it out of one.")
    size = _task_size(splits["train"] + splits["val"], options)
    return Division(splits, found.passed_over, size, _tasks(splits, options, size))


def signature(splits: dict[str, list[Source]], options: BuildOptions, tokenizer: dict[str, Any]) -> dict[str, Any]:
    """Everything that decides the store's bytes, flat, so that two can be compared key by key."""
    inputs = {
        f"{split} input {number}": [without_secrets(source.path), source.size, source.stamp, source.split]
        for split, sources in splits.items()
        for number, source in enumerate(sources, 1)
    }
    flags = {f"--{name.replace('_', '-')}": value for name, value in options.deciding().items()}
    return {f"tokenizer {key}": value for key, value in tokenizer.items()} | flags | inputs
