"""`build`, and its three stages for job arrays."""

import dataclasses
import os
import sys
from collections import Counter
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from shardstore import __version__
from shardstore.errors import BuildError, OptionError, differences, listing, warn, whole
from shardstore.format.files import checksum, json_bytes, read_json, write_atomically
from shardstore.format.fingerprint import join_splits
from shardstore.format.index import DTYPES, Framing, Index, Split, TokenizerEntry, check_sizes, read_history, read_index
from shardstore.sources.batch import Tally
from shardstore.sources.find import find
from shardstore.tokenizer.load import load_tokenizer
from shardstore.write import commit as store
from shardstore.write.budget import Budget
from shardstore.write.encode import Encoder, with_markers
from shardstore.write.folder import Folder
from shardstore.write.options import BuildOptions
from shardstore.write.plan import Task, make_tasks, signature, task_size
from shardstore.write.schedule import run_tasks
from shardstore.write.summary import Summary, totals
from shardstore.write.task import Job, Receipt, finished

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Plan:
    job: Job
    tasks: list[Task]
    index: Index  # with no splits yet
    signature: dict[str, Any]
    passed_over: list[str]
    splits: list[str]  # those that must not end up empty

    def save(self) -> None:
        raw = vars(self) | {"tasks": [task.to_json() for task in self.tasks], "version": __version__}
        write_atomically(self.job.folder.plan, json_bytes(raw))

    @classmethod
    def load(cls, folder: Folder) -> "Plan":
        raw = read_json(folder.plan)
        if raw is None:
            raise BuildError(f"{folder.path} holds no plan. Make one with `shardstore plan`.")
        if (version := raw.pop("version")) != __version__:
            raise BuildError(
                f"shardstore {version} made the plan, and this is {__version__}. Plan again with --restart."
            )
        kind, name, special_ids, files = raw["job"]["tokenizer"]
        tokenizer = kind, name, tuple(map(tuple, special_ids)), files
        options = BuildOptions(**raw["job"]["options"])
        job = Job(**raw["job"] | {"path": str(folder.path), "options": options, "tokenizer": tokenizer})
        parts = {
            "tokenizer": TokenizerEntry(**raw["index"]["tokenizer"]),
            "framing": Framing(**raw["index"]["framing"]),
        }
        tasks = [Task.from_json(task) for task in raw["tasks"]]
        return cls(**raw | {"job": job, "tasks": tasks, "index": Index(**raw["index"] | parts)})


def _draft(
    inputs: Any, val_input: Any, folder: Folder, source: Any, options: BuildOptions
) -> tuple[Plan, dict[str, bytes]]:
    """Work out the plan and the tokenizer's files, and write nothing."""
    if val_input is not None and options.val:
        raise OptionError("Give only one of --val and --val-input.")
    own_val = val_input is None and not (options.val or options.max_documents or options.max_tokens)
    found = find(inputs, options, folder.path, take_validation=own_val)
    splits = {"train": found.sources, "val": found.validation}
    if val_input is not None:
        held = find(val_input, options, folder.path)
        splits["val"] = held.sources
        found.passed_over += held.passed_over
        if both := {(s.path, s.split) for s in held.sources if s.kind != "object"} & {
            (s.path, s.split) for s in found.sources
        }:
            raise OptionError(f"Both the inputs and --val-input hold {listing([path for path, _ in both])}. Part them.")
    tokenizer, today = with_markers(load_tokenizer(source), options), datetime.now()
    encoder = Encoder(tokenizer, dataclasses.replace(options, engine="reference"), Tally(), today)  # fails early
    index, files = store.describe(tokenizer, encoder.prefix, encoder.suffix, options.sentences)
    identity = {"fingerprint": tokenizer.fingerprint, "files": checksum(json_bytes(index.files))}
    size = task_size(splits["train"] + splits["val"], options)
    described = tokenizer.kind, tokenizer.name, tuple(tokenizer.special_ids.items()), identity["files"]
    job = Job(str(folder.path), options, described, size, today.isoformat())
    wanted = ["train", "val"] if options.val or splits["val"] else ["train"]
    tasks = make_tasks(splits, options, size)
    return Plan(job, tasks, index, signature(splits, options, identity), found.passed_over, wanted), files


def _earlier(folder: Folder, matches: Any) -> Summary | None:
    """The summary of a build that the store has already."""
    for record in reversed(read_history(folder.path)):
        if matches(record):
            index = read_index(folder.path)
            check_sizes(folder.path, index.shards(), DTYPES[index.dtype].itemsize)
            return Summary(folder.path, **record["summary"], repeated=True)
    return None


def _prepare(plan: Plan, files: dict[str, bytes]) -> Plan | Summary:
    """Make the locked folder ready for the plan, keeping what an earlier run of it finished."""
    folder, options = plan.job.folder, plan.job.options
    completed = store.complete(folder)
    old = store.check_room(folder, plan.index, append=options.append, overwrite=options.overwrite)
    if old and (completed or not options.overwrite):
        earlier = _earlier(folder, lambda record: record.get("signature") == plan.signature)
        if earlier and not any(task.anonymous for task in plan.tasks):
            return earlier
        if not (earlier or options.append or options.overwrite):
            before = next(iter(read_history(folder.path)), {}).get("signature")
            changes = f" This build differs from it:\n{differences(before, plan.signature)}" if before else ""
            raise BuildError(f"{store.already_there(folder)}{changes}")
    if folder.has_work() and not options.restart:
        saved = read_json(folder.plan) or {}
        before = saved.get("signature", {}) | {"shardstore": saved.get("version")}
        now = plan.signature | {"shardstore": __version__}
        if before == now and not (options.overwrite and any(task.anonymous for task in plan.tasks)):
            folder.sweep()
            plan = dataclasses.replace(plan, job=dataclasses.replace(plan.job, today=saved["job"]["today"]))
            plan.save()
            return plan
        if not options.overwrite:
            raise BuildError(
                f"{folder.path} holds an unfinished build that differs from this one:\n{differences(before, now)}\n"
                "Run it as it was to finish it, or discard it with --restart."
            )
    folder.begin()
    store.stage(folder, files)
    plan.save()
    return plan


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


def _versions() -> dict[str, str]:
    from importlib.metadata import version

    engines = ["tokenizers", "fastokens", *(name for name in ("tiktoken", "sentencepiece") if name in sys.modules)]
    return {"shardstore": __version__} | {name: version(name) for name in engines}


def _commit(plan: Plan) -> Summary:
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
    if not options.overwrite and (earlier := _earlier(folder, lambda other: record.items() <= other.items())):
        folder.discard()
        return earlier
    record |= {"tokenizer": plan.job.tokenizer[1], "policy": options.policy, "versions": _versions()}
    record["summary"] = summary.to_json()
    store.commit(folder, plan.index, splits, record, append=options.append, overwrite=options.overwrite)
    Budget.of(options).warn_if_unfilled(summary.documents, summary.tokens, filled)
    if places:
        counts = ", ".join(f"{what}: {count:,}" for what, count in summary.counts.items())
        warn(f"Some input was skipped or changed ({counts}). The first place is {places[0]}")
    return summary


def build(
    inputs: Any,
    output: PathLike,
    tokenizer: Any,
    *,
    val_input: Any = None,
    executor: Executor | None = None,
    **options: Any,
) -> Summary:
    """Tokenize `inputs` into a store at `output`. Run it again after any interruption, and it goes on.

    `inputs` are paths, folders, globs, URLs, "hf:NAME", "-" or `datasets` objects. `tokenizer` is anything that
    `load_tokenizer` takes. The options are the flags of `shardstore build`, with underscores. `executor` is any
    `concurrent.futures` executor whose workers see the inputs and the output at the same paths.
    """
    folder = Folder(output)
    draft = _draft(inputs, val_input, folder, tokenizer, BuildOptions.of(options))
    with folder.locked(), folder.explaining():
        plan = _prepare(*draft)
        if isinstance(plan, Summary):
            return plan
        try:
            run_tasks(plan.job, plan.tasks, executor)
        except BaseException:
            if not folder.has_work():
                folder.discard()
            raise
        return _commit(plan)


def plan_build(inputs: Any, output: PathLike, tokenizer: Any, *, val_input: Any = None, **options: Any) -> int:
    """Write the plan, and return how many tasks it has: 0 if the store has this build already."""
    folder = Folder(output)
    draft = _draft(inputs, val_input, folder, tokenizer, BuildOptions.of(options))
    if any(source.local_only for task in draft[0].tasks for source in task.sources):
        raise OptionError("Other processes can't read standard input or a pipe. Save it to a file, or use `build`.")
    with folder.locked(), folder.explaining():
        plan = _prepare(*draft)
    return 0 if isinstance(plan, Summary) else len(plan.tasks)


def _is_committed(folder: Folder) -> bool:
    return folder.has_store() and not folder.plan.exists()


def run_plan(output: PathLike, rank: int = 0, world_size: int = 1, **manner: Any) -> int:
    """Finish the tasks of one rank, and return how many it has."""
    if whole("--rank", rank, 0) >= whole("--world-size", world_size):
        raise OptionError(f"--rank counts from 0, so it must be below --world-size {world_size}; got {rank}.")
    folder = Folder(output)
    if _is_committed(folder):
        return 0
    plan = Plan.load(folder)
    job = dataclasses.replace(plan.job, options=dataclasses.replace(plan.job.options, **manner))
    with folder.locked(shared=True), folder.explaining():
        run_tasks(job, plan.tasks[rank::world_size])
    return len(plan.tasks[rank::world_size])


def commit_plan(output: PathLike) -> Summary:
    folder = Folder(output)
    with folder.locked(), folder.explaining():
        store.complete(folder)
        earlier = _earlier(folder, lambda _: True) if _is_committed(folder) else None
        return earlier or _commit(Plan.load(folder))
