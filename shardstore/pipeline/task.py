"""What a worker runs. It is the same under every executor.

A task is read part by part. A part is used as it is read, or is spooled to disk to wait for a worker. `_write_part`
takes a part's records all the way to shards, and `finish_part` leaves its receipt.
"""

import dataclasses
import logging
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import xxhash

from shardstore.inputs.documents import batches_in_order
from shardstore.inputs.parse.parse import parse
from shardstore.inputs.raw import RawBatch
from shardstore.inputs.shuffle import shuffled_batches
from shardstore.inputs.tally import Tally
from shardstore.pipeline.budget import Amount, BudgetLimit
from shardstore.pipeline.divide import TASKS, Task, largest_task
from shardstore.pipeline.encoders import encoder_for
from shardstore.pipeline.job import Job
from shardstore.pipeline.receipts import Receipt, Receipts
from shardstore.records.documents import DocumentBatch
from shardstore.storage.disk import scratch_name
from shardstore.workers.pool import free_core
from shardstore.workers.progress import Progress
from shardstore.write.shards import ShardForm
from shardstore.write.splits import HoldOut, Kept, SplitWriter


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


log = logging.getLogger(__name__)


def _write_part(job: Job, task: Task, part: OpenPart | SpooledPart, budget: Amount, progress: Progress) -> Receipt:
    """A document's whole way: a raw batch is parsed, encoded, held to the budget, and written."""
    options, (tokenizer, token_bytes) = job.options, job.vocabulary()
    receipt = Receipt({}, Tally(), {}, options.error_policy, 0, 0, part.digest, budget, is_filled=False)
    encoder = encoder_for(tokenizer, options, receipt.tally, datetime.fromisoformat(job.today))

    split = task.split  # of the batch that is on its way; an archive may have both

    def encoded() -> Iterator[DocumentBatch]:
        nonlocal split
        for batch in part.batches():
            receipt.consumed += batch.consumed
            receipt.line_count += batch.line_count
            progress.add(batch.consumed)
            split = "val" if batch.is_validation else task.split
            for documents in parse(batch, options, receipt.tally):
                yield from encoder.encode(documents)

    limit, label = BudgetLimit(budget), f"{task.key}-{part.number}"
    form = ShardForm(options.shard_bytes, options.compress)
    hold_out = HoldOut(options.val, options.val_seed) if options.val else None
    with SplitWriter(job.folder, label, job.index, token_bytes, form, hold_out) as writer:
        for documents in limit.take(encoded()):
            writer.add(documents, split, Kept(options.origins, options.kept_columns))
        free_core()
        receipt.splits = writer.finish(is_shuffled=task.mode == "shuffled")
    receipt.characters = dict(encoder.characters)
    receipt.is_filled = limit.is_filled
    return receipt


def finish_part(job: Job, task: Task, part: OpenPart | SpooledPart, budget: Amount, progress: Progress) -> Receipt:
    """Write the part, unless an earlier run did so and its shards are still intact."""
    receipts = Receipts(job, task)
    receipt = receipts.load(part.number, budget, reads_shards=True)
    if receipt is not None and receipt.digest == part.digest:
        if isinstance(part, OpenPart) and not receipt.is_filled:
            for _ in part.batches():  # the next part starts where this one ends
                progress.add(0)
        progress.add(receipt.consumed)
        return receipt
    receipt = _write_part(job, task, part, budget, progress)
    receipts.save(part.number, receipt)
    log.debug("Task %d, part %d: wrote %d documents, %d tokens.", task.number, part.number, *receipt.spent)
    return receipt


def finished_already(job: Job, task: Task, budget: Amount) -> list[Receipt] | None:
    return None if task.is_unversioned else Receipts(job, task).load_all(budget, reads_shards=True)


def finish_task(job: Job, task: Task, budget: Amount, progress: Progress) -> list[Receipt]:
    """Read the task here, and finish each of its parts until the budget is filled."""
    if (done := finished_already(job, task, budget)) is not None:
        progress.add(sum(receipt.consumed for receipt in done))
        return done
    Receipts(job, task).forget_end()
    done = []
    for part in read_parts(job, task):
        if needs_digest(task):
            spooled = spool(dataclasses.replace(job, has_far_workers=False), task, part)
            done.append(finish_part(job, task, spooled, budget, progress))
            spooled.remove()
        else:
            done.append(finish_part(job, task, part, budget, progress))
        if done[-1].is_filled:
            break
        budget = budget.minus(done[-1].spent)
    Receipts(job, task).mark_end(len(done))
    return done
