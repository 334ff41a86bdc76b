"""What a worker runs. It is the same under every executor."""

import dataclasses
import logging
from collections.abc import Iterator
from datetime import datetime

from shardstore.inputs.parse import parse
from shardstore.inputs.tally import Tally
from shardstore.pipeline.budget import Amount, BudgetLimit
from shardstore.pipeline.divide import Task
from shardstore.pipeline.encoders import encoder_for
from shardstore.pipeline.job import Job
from shardstore.pipeline.parts import OpenPart, SpooledPart, needs_digest, read_parts, spool
from shardstore.pipeline.receipts import Receipt, Receipts
from shardstore.records.documents import DocumentBatch
from shardstore.workers.pool import free_core
from shardstore.workers.progress import Progress
from shardstore.write.shards import ShardForm
from shardstore.write.splits import HoldOut, Kept, SplitWriter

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
