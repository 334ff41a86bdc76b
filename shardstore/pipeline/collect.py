"""The end of a build: gather the receipts of a plan's tasks, and commit their shards."""

from collections import Counter
from typing import Any

from shardstore import __version__
from shardstore.errors import BuildError, listing, warn
from shardstore.format.fingerprint import join_splits
from shardstore.format.index import Split, read_index
from shardstore.inputs.batch import Tally
from shardstore.pipeline.budget import Budget
from shardstore.pipeline.plan import Plan, earlier_build
from shardstore.pipeline.task import Receipt, finished
from shardstore.write import commit as store
from shardstore.write.summary import Summary, totals


def _receipts(plan: Plan) -> list[Receipt]:
    by_task = {task.number: finished(plan.job, task) for task in plan.tasks}
    if missing := [str(number) for number, receipts in by_task.items() if receipts is None]:
        raise BuildError(
            f"{len(missing):,} of {len(plan.tasks):,} tasks are missing: {listing(missing, 100)}. "
            "Task T belongs to rank T mod the world size. Run those ranks again, or `shardstore run` with no rank."
        )
    return [receipt for receipts in by_task.values() for receipt in receipts or []]


def _check_filled(plan: Plan, splits: dict[str, Split], summary: Summary, filled: bool) -> None:
    folder, options = plan.job.folder, plan.job.options
    there = read_index(folder.path).splits if options.append and folder.has_store() else {}
    for name in plan.splits:
        if name not in splits and (name not in there or not splits):
            if options.val and splits:
                reason = f"--val {options.val} left it none of {summary.documents:,} documents. Choose another share"
            elif filled and name == "train":
                reason = "its first document is larger than --max-tokens. Raise that"
            else:
                causes = [f"{what}: {count:,}" for what, count in summary.counts.items()] + summary.places[:1]
                reason = f"its input has no documents{f' ({listing(causes)})' * bool(causes)}. Check the input"
            folder.discard()
            raise BuildError(f"The {name} split would be empty: {reason}.")


def _versions(kind: str) -> dict[str, str]:
    from importlib.metadata import version

    engines = ["tokenizers", *{kind} & {"tiktoken", "sentencepiece"}]
    return {"shardstore": __version__} | {name: version(name) for name in engines}


def collect(plan: Plan) -> Summary:
    folder, options = plan.job.folder, plan.job.options
    receipts, tally = _receipts(plan), Tally()
    engines: Counter[str] = Counter()
    for receipt in receipts:
        tally.add(receipt.tally)
        engines.update(receipt.characters)
    names = sorted({name for receipt in receipts for name in receipt.splits})
    splits = {
        name: join_splits(receipt.splits[name] for receipt in receipts if name in receipt.splits) for name in names
    }
    places = [f"{place}: {reason}" for place, reason in tally.places]
    summary = Summary(
        folder.path,
        totals(splits),
        dict(tally.counts),
        places,
        plan.passed_over,
        sorted(tally.read_as),
        dict(engines.most_common()),
    )
    filled = any(receipt.filled for receipt in receipts)
    _check_filled(plan, splits, summary, filled)
    content = {name: split.fingerprint for name, split in splits.items()}
    record: dict[str, Any] = {"signature": plan.signature, "content": content}
    # Standard input and streams can be told from those of an earlier build only now.
    if not options.overwrite and (earlier := earlier_build(folder, lambda other: record.items() <= other.items())):
        folder.discard()
        return earlier
    if folder.has_store() and not (options.append or options.overwrite):
        folder.discard()
        raise store.already_there(folder)
    record |= {
        "tokenizer": plan.job.tokenizer[1],
        "policy": options.policy,
        "versions": _versions(plan.job.tokenizer[0]),
    }
    record["summary"] = summary.to_json()
    store.commit(folder, plan.index, splits, record, append=options.append, overwrite=options.overwrite)
    Budget.of(options).warn_if_unfilled(summary.documents, summary.tokens, filled)
    if places:
        counts = ", ".join(f"{what}: {count:,}" for what, count in summary.counts.items())
        warn(f"Some input was skipped or changed ({counts}). The first place is {places[0]}")
    return summary
