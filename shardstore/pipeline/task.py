"""What a worker runs. It is the same under every executor.

1. `finish_task` takes a task part by part, from `read_parts`. A part is used as it is read, or it is spooled: written
   to a scratch file, where it waits for a worker.
2. `finish_part` skips a part that has a receipt from an earlier run. For any other, it calls `_write_part` and then
   leaves a receipt.
3. `_write_part` takes the part's records all the way to shards.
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

log = logging.getLogger(__name__)


@dataclass
class OpenPart:
    """A part whose batches come straight from the reader. Take them all before asking for the next part."""

    number: int
    stream: Iterator[RawBatch]
    digest: None = None

    def batches(self) -> Iterator[RawBatch]:
        return self.stream


@dataclass
class SpooledPart:
    """A part whose batches wait in a scratch file, so that any worker can take it."""

    number: int
    path: Path
    digest: str | None = None  # a hash of its records, if its task's sources don't tell whether they changed
    consumed: int = 0  # stored bytes of the input
    is_last_at_hand: bool = False  # see `RawBatch`

    def batches(self) -> Iterator[RawBatch]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def finish_task(job: Job, task: Task, budget: Amount, progress: Progress) -> list[Receipt]:
    """Read the task in this worker, and finish each of its parts until the budget is filled."""
    if (done := finished_already(job, task, budget)) is not None:
        progress.add(sum(receipt.consumed for receipt in done))
        return done
    Receipts(job, task).forget_end()
    done = []
    for part in read_parts(job, task):
        if needs_digest(task):
            spooled = spool(dataclasses.replace(job, has_far_workers=False), task, part)
            receipt = finish_part(job, task, spooled, budget, progress)
            spooled.remove()
        else:
            receipt = finish_part(job, task, part, budget, progress)
        done.append(receipt)
        if receipt.is_filled:
            break
        budget = budget.minus(receipt.spent)
    Receipts(job, task).mark_end(len(done))
    return done


def finished_already(job: Job, task: Task, budget: Amount) -> list[Receipt] | None:
    """Return the task's receipts if an earlier run finished it and its shards are intact. Otherwise return None."""
    return None if task.is_unversioned else Receipts(job, task).load_all(budget, reads_shards=True)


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


def _write_part(job: Job, task: Task, part: OpenPart | SpooledPart, budget: Amount, progress: Progress) -> Receipt:
    """Parse and encode the part's records, and write those that fit in the budget to shards."""
    options = job.options
    tokenizer, token_bytes = job.vocabulary()
    receipt = Receipt(
        splits={},
        tally=Tally(),
        characters={},
        error_policy=options.error_policy,
        consumed=0,
        line_count=0,
        digest=part.digest,
        budget=budget,
        is_filled=False,
    )
    encoder = encoder_for(tokenizer, options, receipt.tally, datetime.fromisoformat(job.today))
    split = task.split  # `encoded` keeps this at the split of its latest batch, since an archive may hold both splits.

    def encoded() -> Iterator[DocumentBatch]:
        nonlocal split
        for batch in part.batches():
            receipt.consumed += batch.consumed
            receipt.line_count += batch.line_count
            progress.add(batch.consumed)
            split = "val" if batch.is_validation else task.split
            for documents in parse(batch, options, receipt.tally):
                yield from encoder.encode(documents)

    limit = BudgetLimit(budget)
    label = f"{task.key}-{part.number}"
    form = ShardForm(options.shard_bytes, options.compress)
    hold_out = HoldOut(options.val, options.val_seed) if options.val else None
    with SplitWriter(job.folder, label, job.index, token_bytes, form, hold_out) as writer:
        with encoder.audited_at_end():
            for documents in limit.take(encoded()):
                writer.add(documents, split, Kept(options.origins, options.kept_columns))
        free_core()  # Sealing the last shard mostly waits for the disk.
        receipt.splits = writer.finish(is_shuffled=task.mode == "shuffled")
    receipt.characters = dict(encoder.characters)
    receipt.is_filled = limit.is_filled
    return receipt


def read_parts(job: Job, task: Task) -> Iterator[OpenPart]:
    """Yield the task's parts. Each reads its records only as they are asked for."""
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


class _Cutter:
    """Cuts a stream of batches into parts, of `smallest` to `largest` bytes of text."""

    def __init__(self, batches: Iterator[RawBatch], smallest: int, largest: int) -> None:
        self.batches = batches
        self.smallest = smallest
        self.largest = largest
        self.text_so_far = 0  # bytes of text

    def part_from(self, batch: RawBatch | None) -> Iterator[RawBatch]:
        """Yield `batch`, and then the stream's next batches until the part is full."""
        # Parts grow with a stream whose size wasn't known, so that a long one doesn't end as a million shards.
        grown_size = min(self.text_so_far // (TASKS // 2), self.largest)
        end = self.text_so_far + max(self.smallest, grown_size)
        while batch is not None:
            self.text_so_far += batch.size
            yield batch
            if self.text_so_far >= end or batch.is_last_at_hand:
                return
            batch = next(self.batches, None)


def needs_digest(task: Task) -> bool:
    """Return whether only a hash of a part's records can tell that its receipt is still good."""
    return task.is_unversioned or task.mode == "shuffled"


def spool(job: Job, task: Task, part: OpenPart) -> SpooledPart:
    """Write the part's batches to a scratch file, and hash them if the task needs that."""
    spooled = SpooledPart(part.number, scratch_name(job.folder.scratch / "part"))
    hasher = xxhash.xxh3_64() if needs_digest(task) else None
    with spooled.path.open("wb") as file:
        for batch in part.batches():
            pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
            spooled.consumed += batch.consumed
            spooled.is_last_at_hand = batch.is_last_at_hand
            if hasher is not None:
                header = repr((batch.first, batch.tally.counts, batch.is_validation))
                hasher.update(header.encode(errors="backslashreplace"))
                for content in batch.content():
                    hasher.update(content)
    if job.has_far_workers:
        spooled.path = job.folder.share(spooled.path)
    spooled.digest = None if hasher is None else hasher.hexdigest()
    return spooled
