"""The end of a build: gather the receipts of a plan's tasks, and commit their shards."""

import importlib
from collections import Counter
from typing import Any

from shardstore.errors import BuildError, warn
from shardstore.format.fingerprint import join_by_name
from shardstore.format.index import Split
from shardstore.format.stored import read_history, read_index
from shardstore.inputs.tally import Tally
from shardstore.inputs.unused import warn_of_unused_options
from shardstore.pipeline.budget import NO_LIMIT, Amount, budget_of, warn_unfilled
from shardstore.pipeline.divide import Task
from shardstore.pipeline.plan import Plan, forget_addresses
from shardstore.pipeline.receipts import Receipt, Receipts
from shardstore.pipeline.resume import builds_that_may_equal, same_build
from shardstore.wording import join_names
from shardstore.write.summary import Summary, totals


def _receipts(plan: Plan, reads_shards: bool) -> list[tuple[Task, Receipt]]:
    """Return the receipts of all tasks in order, up to the end of the budget. Raise if a task is unfinished."""
    found: list[tuple[Task, Receipt]] = []
    missing: list[int] = []
    budget_left = budget_of(plan.job.options)
    is_budget_open = True
    for task in plan.tasks:
        if task.is_budgeted and not is_budget_open:
            continue
        budget = budget_left if task.is_budgeted else NO_LIMIT
        receipts = Receipts(plan.job, task).load_all(budget, reads_shards=reads_shards)
        if receipts is None:
            missing.append(task.number)
            is_budget_open = False
        for receipt in receipts or ():
            found.append((task, receipt))
            budget_left = budget_left.minus(receipt.spent)
            is_budget_open = is_budget_open and not receipt.is_filled
    if missing:
        raise BuildError(
            f"{len(missing):,} of {plan.task_count:,} tasks are missing: {join_names(list(map(str, missing)), 100)}. "
            "Task T belongs to rank T mod the world size. Run those ranks again, or `shardstore run` with no rank."
        )
    return found


def _count_lines_from_the_start(receipts: list[tuple[Task, Receipt]]) -> None:
    """Make the line numbers in the receipts count from the start of their files.

    A worker that read a range of bytes counted lines from the start of that range. So each range gets the number of
    lines in the ranges before it.
    """
    lines_so_far = 0
    for task, receipt in receipts:
        input_slice = task.sources[0].input_slice
        starts_mid_file = input_slice and input_slice.unit == "bytes" and input_slice.start
        lines_before = lines_so_far if starts_mid_file else 0
        lines_so_far = lines_before + receipt.line_count
        receipt.tally.places = [(place.after_lines(lines_before), reason) for place, reason in receipt.tally.places]
        for shard in (shard for split in receipt.splits.values() for shard in split.shards):
            if shard.metadata:
                shard.metadata.lines_before = lines_before


def _why_empty(name: str, plan: Plan, summary: Summary, is_filled: bool) -> str:
    options = plan.job.options
    if options.val and summary.splits:
        return f"--val {options.val} left it none of {summary.documents:,} documents. Choose another share"
    if is_filled and name == "train":
        return "its first document is larger than --max-tokens. Raise that"
    causes = [f"{cause}: {count:,}" for cause, count in summary.counts.items()] + summary.places[:1]
    listed = f" ({join_names(causes)})" if causes else ""
    return f"its input has no documents{listed}. Check the input"


def _check_not_empty(plan: Plan, splits: dict[str, Split], summary: Summary, is_filled: bool, hints: list[str]) -> None:
    """Discard the build's work and raise, if a split would end up with no documents."""
    folder = plan.job.folder
    appends = plan.job.options.append and folder.has_store() and splits
    stored = read_index(folder.storage).splits if appends else {}
    for name in plan.splits:
        if name not in splits and name not in stored:
            folder.discard()
            reason = f"The {name} split would be empty: {_why_empty(name, plan, summary, is_filled)}."
            raise BuildError(" ".join([reason, *hints]))


def _library_versions(plan: Plan) -> dict[str, str]:
    kind = plan.job.index.tokenizer.kind if plan.job.index.tokenizer else None
    libraries = ["tokenizers", kind] if kind in ("tiktoken", "sentencepiece") else ["tokenizers"]
    return {name: getattr(importlib.import_module(name), "__version__", "unknown") for name in libraries}


def collect(plan: Plan, *, reads_shards: bool = False) -> Summary:
    """Join the receipts of all tasks, commit their shards, and return the summary.

    `reads_shards` also checks the shards against their checksums. That is for shards from an earlier run.
    """
    folder = plan.job.folder
    options = plan.job.options
    transaction = plan.transaction()
    by_task = _receipts(plan, reads_shards)
    _count_lines_from_the_start(by_task)
    receipts = [receipt for _, receipt in by_task]
    tally = Tally()
    for receipt in receipts:
        tally.add(receipt.tally)
    splits = join_by_name(receipt.splits for receipt in receipts)
    engines = sum((Counter(receipt.characters) for receipt in receipts), Counter[str]())
    summary = Summary(
        folder.path,
        totals(splits),
        counts=dict(tally.counts),
        places=tally.described_places(),
        passed_over=[*map(str, plan.passed_over), *tally.passed_over],
        read_as=sorted(tally.read_as),
        engines=dict(engines.most_common()),
        markers=plan.markers,
    )
    is_filled = any(receipt.is_filled for receipt in receipts)
    _check_not_empty(plan, splits, summary, is_filled, tally.warnings[:1])

    content = {name: split.fingerprint for name, split in splits.items()}
    record: dict[str, Any] = {"signature": plan.signature.flat(), "content": content}
    history = [] if options.overwrite else read_history(folder.storage)
    earlier = same_build(builds_that_may_equal(history, plan), content=content)
    if earlier is not None:  # standard input or a stream, which turned out to be the same as before
        folder.discard()
        return transaction.summary_of(earlier)
    record |= {"tokenizer": plan.job.tokenizer_name, "policy": options.error_policy}
    if chat_format := plan.job.chat_format():
        record["chat_format"] = chat_format
    transaction.commit(splits, summary, record, _library_versions(plan))
    forget_addresses(folder)

    for message in tally.warnings:
        warn(message)
    warn_of_unused_options(options, tally, plan.used_options)
    if not is_filled:
        warn_unfilled(budget_of(options), Amount(summary.documents, summary.tokens))
    if summary.places:
        counts = ", ".join(f"{cause}: {count:,}" for cause, count in summary.counts.items())
        warn(f"Some input was skipped or changed ({counts}). The first place is {summary.places[0]}")
    return summary
