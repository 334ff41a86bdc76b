"""The task body, which is the same under every executor: read, encode, write shards, and then a receipt."""

import os
import pickle
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from shardstore.errors import BuildError
from shardstore.format.files import json_bytes, read_json, scratch_name, write_atomically
from shardstore.format.index import TOKEN_BYTES, Split, parse_split
from shardstore.inputs.batch import Batch, Source, Tally
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.read import read_batches
from shardstore.inputs.records import parse
from shardstore.inputs.shuffle import shuffled
from shardstore.pipeline.budget import Budget, Spender
from shardstore.pipeline.divide import Task, largest_task
from shardstore.pipeline.encode import Encoder
from shardstore.pipeline.options import BuildOptions
from shardstore.pipeline.sink import Sink
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.load import restore
from shardstore.write.folder import Folder

_ACCELERATORS = {"native", "fastokens", "word cache"}
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Job:
    """What all tasks of a build share. It is small: the tokenizer waits in the work folder."""

    path: str
    options: BuildOptions
    tokenizer: tuple[str, str, tuple[tuple[str, int], ...], str]  # kind, name, special ids, checksum of its files
    task_size: int
    today: str

    @property
    def folder(self) -> Folder:
        return Folder(self.path)


@dataclass
class Receipt:
    """One finished part. It is written after its shards are on disk."""

    splits: dict[str, Split]
    tally: Tally
    characters: dict[str, int]  # by engine
    policy: str
    consumed: int
    digest: str | None  # of the raw input, where nothing else identifies it
    budget: Budget
    filled: bool

    @property
    def spent(self) -> tuple[int, int]:
        return sum(split.documents for split in self.splits.values()), sum(s.tokens for s in self.splits.values())


def is_reusable(options: BuildOptions, policy: str, met_faults: bool, engines: Iterable[str]) -> bool:
    """Whether work that was done in another manner is what these options would give."""
    distrusted = options.engine == "reference" and _ACCELERATORS.intersection(engines)
    return not distrusted and (policy == options.policy or not met_faults)


def _receipt_path(folder: Folder, task: Task, part: int) -> Path:
    return folder.receipts / f"{task.number}-{part}.json"


def read_receipt(job: Job, task: Task, part: int) -> Receipt | None:
    """The part's receipt, if its shards are what a run with the job's options would write."""
    folder, options = job.folder, job.options
    raw = read_json(_receipt_path(folder, task, part))
    if raw is None:
        return None
    splits = {name: parse_split(split) for name, split in raw["splits"].items()}
    receipt = Receipt(
        **raw | {"splits": splits, "tally": Tally.from_json(raw["tally"]), "budget": Budget(*raw["budget"])}
    )
    if not is_reusable(options, receipt.policy, bool(receipt.tally.places), receipt.characters):
        return None
    files = [
        shard.file(extension) for split in splits.values() for shard in split.shards for extension in shard.checksums
    ]
    return receipt if all(os.path.exists(folder.shards / file) for file in files) else None


def mark_end(job: Job, task: Task, parts: int) -> None:
    write_atomically(job.folder.receipts / f"{task.number}.json", json_bytes([parts, job.options.policy]), sync=False)


def finished(job: Job, task: Task) -> list[Receipt] | None:
    """The receipts of all the task's parts, or None if it has work left."""
    parts, policy = read_json(job.folder.receipts / f"{task.number}.json") or (None, None) if task.stream else (1, None)
    if parts is None or (task.chosen and policy != job.options.policy):
        return None
    receipts = [receipt for part in range(parts) if (receipt := read_receipt(job, task, part))]
    return receipts if len(receipts) == parts else None


def chosen_batches(
    sources: Iterable[Source], options: ReadOptions, scratch: Path | None, extra: tuple[str, ...] = ()
) -> Iterator[Batch]:
    """The sources' batches, shuffled if the options say so."""
    batches = chain.from_iterable(read_batches(source, options, extra) for source in sources)
    if options.shuffle is None:
        return batches
    # A document has a token or more, so either budget bounds the sample, unless a template may still refuse some.
    # The margin is for the rare document that turns out to have none.
    keep = (
        None if options.messages_field else min(filter(None, [options.max_documents, options.max_tokens]), default=None)
    )
    return shuffled(batches, options, keep and keep + 100, scratch)


def parts(job: Job, task: Task) -> Iterator[Iterator[Batch]]:
    """The task's batches, by part. Read each part to its end before asking for the next."""
    if task.chosen:
        batches = chosen_batches(task.sources, job.options, job.folder.scratch)
    else:
        batches = chain.from_iterable(read_batches(source, job.options) for source in task.sources)
    if not task.stream:
        yield batches
        return
    total = 0

    def part(first: Batch) -> Iterator[Batch]:
        nonlocal total
        # Parts grow with a stream whose size wasn't known, so that a long one doesn't end as a million shards.
        end = total + max(job.task_size, min(total // 128, largest_task(job.options)))
        for batch in chain([first], batches):
            total += batch.size
            yield batch
            if total >= end:
                return

    for first in batches:
        yield part(first)


def spool(job: Job, batches: Iterable[Batch], digested: bool) -> tuple[Path, str | None]:
    """Put a part in a scratch file for a worker of this very run, so that it waits on disk and not in memory."""
    path, hasher = scratch_name(job.folder.scratch / "part"), xxhash.xxh3_64()
    with path.open("wb") as file:
        for batch in batches:
            pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
            if digested:
                data = batch.data
                hasher.update(data if isinstance(data, bytes) else repr(data).encode(errors="backslashreplace"))
    return path, hasher.hexdigest() if digested else None


def _unspool(path: Path) -> Iterator[Batch]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


@lru_cache(maxsize=1)
def _load(work: Path, tokenizer: Any) -> tuple[Tokenizer, np.ndarray]:
    kind, name, special_ids, _ = tokenizer
    loaded = restore(kind, dict(special_ids), lambda file: (work / file).read_bytes(), name)
    return loaded, np.load(work / TOKEN_BYTES, allow_pickle=False)


def progress_path(folder: Folder, task: Task, part: int | None) -> Path:
    return folder.scratch / f"{task.number}-{part}.progress"


class _Progress:
    """Tells the parent how far a long task has come, through a file, which also works across machines."""

    def __init__(self, path: Path) -> None:
        self.path, self.consumed, self.told = path, 0, time.monotonic()

    def counted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.consumed += batch.consumed
            yield batch
            if time.monotonic() > self.told + 1:
                write_atomically(self.path, b"%d" % self.consumed, sync=False)
                self.told = time.monotonic()


def _write_part(
    job: Job, task: Task, part: int, batches: Iterable[Batch], progress: _Progress, budget: Budget, digest: str | None
) -> Receipt:
    folder, options, tally, start = job.folder, job.options, Tally(), progress.consumed
    if not folder.plan.exists():
        raise BuildError(f"A worker can't see {folder.plan}. All workers need the output at the same path.")
    with _LOADING:
        tokenizer, table = _load(folder.work, job.tokenizer)
        encoder = Encoder(tokenizer, options, tally, datetime.fromisoformat(job.today))
    spender = Spender(encoder, budget)
    label, framing = f"{task.number}-{part}", encoder.prefix + encoder.suffix
    with Sink(folder.shards, label, encoder.dtype, table, framing, options) as sink:
        runs = (records for batch in progress.counted(batches) for records in parse(batch, options, tally))
        for encoded in spender.spend(runs):
            sink.add(encoded, task.split)
        splits = sink.finish(shuffled=task.chosen and options.shuffle is not None)
    consumed = progress.consumed - start
    receipt = Receipt(splits, tally, encoder.characters, options.policy, consumed, digest, budget, spender.filled)
    raw = vars(receipt) | {"tally": tally.to_json(), "budget": list(budget)}
    write_atomically(_receipt_path(folder, task, part), json_bytes(raw), sync=False)  # a lost one is only done again
    return receipt


def run_spooled(job: Job, task: Task, part: int, path: Path, budget: Budget, digest: str | None) -> Receipt:
    """Write one part of a stream that another process is reading."""
    progress = _Progress(progress_path(job.folder, task, part))
    return _write_part(job, task, part, _unspool(path), progress, budget, digest)


def run_task(job: Job, task: Task) -> int:
    """Read a task here, and write the parts that have no receipt. Return the stored bytes that it read."""
    progress, count = _Progress(progress_path(job.folder, task, None)), 0
    for count, batches in enumerate(parts(job, task), 1):
        if read_receipt(job, task, count - 1):
            for _ in progress.counted(batches):
                pass
        else:
            _write_part(job, task, count - 1, batches, progress, Budget(), None)
    if task.stream:
        mark_end(job, task, count)
    return progress.consumed
