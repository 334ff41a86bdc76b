"""Read a task, part by part. A part is used as it is read, or waits on disk for a worker."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash

from shardstore.inputs.documents import batches_in_order
from shardstore.inputs.raw import RawBatch
from shardstore.inputs.shuffle import shuffled_batches
from shardstore.pipeline.divide import TASKS, Task, largest_task
from shardstore.pipeline.job import Job
from shardstore.storage.disk import scratch_name


@dataclass
class OpenPart:
    """Its batches come straight from the reader, so take them all before asking for the next part."""

    number: int
    stream: Iterator[RawBatch]
    digest: None = None

    def batches(self) -> Iterator[RawBatch]:
        return self.stream


@dataclass
class SpooledPart:
    number: int
    path: Path
    digest: str | None = None  # of its records, if its task's sources don't tell whether they changed
    consumed: int = 0
    is_last_at_hand: bool = False  # see `RawBatch`

    def batches(self) -> Iterator[RawBatch]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


class _Cutter:
    def __init__(self, batches: Iterator[RawBatch], smallest: int, largest: int) -> None:
        self.batches, self.smallest, self.largest = batches, smallest, largest
        self.passed = 0  # bytes of text

    def part_from(self, batch: RawBatch | None) -> Iterator[RawBatch]:
        # Parts grow with a stream whose size wasn't known, so that a long one doesn't end as a million shards.
        end = self.passed + max(self.smallest, min(self.passed // (TASKS // 2), self.largest))
        while batch is not None:
            self.passed += batch.size
            yield batch
            if self.passed >= end or batch.is_last_at_hand:
                return
            batch = next(self.batches, None)


def read_parts(job: Job, task: Task) -> Iterator[OpenPart]:
    if task.mode == "shuffled":
        batches = shuffled_batches(task.sources, job.options, job.folder.scratch)
    else:
        batches = batches_in_order(task.sources, job.options)
    if task.mode == "whole":
        yield OpenPart(0, batches)
        return
    cutter = _Cutter(batches, task.part_size, largest_task(job.options))
    for number, first_batch in enumerate(batches):  # The cutter takes the others in between.
        yield OpenPart(number, cutter.part_from(first_batch))


def needs_digest(task: Task) -> bool:
    return task.is_unversioned or task.mode == "shuffled"


def spool(job: Job, task: Task, part: OpenPart) -> SpooledPart:
    spooled = SpooledPart(part.number, scratch_name(job.folder.scratch / "part"))
    hasher = xxhash.xxh3_64() if needs_digest(task) else None
    with spooled.path.open("wb") as file:
        for batch in part.batches():
            pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
            spooled.consumed += batch.consumed
            spooled.is_last_at_hand = batch.is_last_at_hand
            if hasher is not None:
                hasher.update(
                    repr((batch.first, batch.tally.counts, batch.is_validation)).encode(errors="backslashreplace")
                )
                for content in batch.content():
                    hasher.update(content)
    if job.has_far_workers:
        spooled.path = job.folder.share(spooled.path)
    spooled.digest = None if hasher is None else hasher.hexdigest()
    return spooled
