"""The plan: what a build is to do, kept in the work folder, and checked against what is there already."""

import dataclasses
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from shardstore import __version__
from shardstore.errors import BuildError, differences, listing, warn
from shardstore.format.files import checksum, json_bytes, read_json, write_atomically
from shardstore.format.index import DTYPES, Framing, Index, TokenizerEntry, check_sizes, read_history, read_index
from shardstore.inputs.batch import Tally
from shardstore.pipeline.divide import Division, Task, signature
from shardstore.pipeline.encode import Encoder, with_markers
from shardstore.pipeline.options import BuildOptions
from shardstore.pipeline.task import Job, is_reusable
from shardstore.tokenizer.engines.native import warn_if_not_compiled
from shardstore.tokenizer.load import load_tokenizer
from shardstore.write import commit as store
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary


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


def draft_plan(division: Division, folder: Folder, source: Any, options: BuildOptions) -> tuple[Plan, dict[str, bytes]]:
    """Work out the plan and the tokenizer's files, and write nothing."""
    tokenizer, today = with_markers(load_tokenizer(source), options), datetime.now()
    if options.engine == "auto":
        warn_if_not_compiled(tokenizer)
    encoder = Encoder(tokenizer, dataclasses.replace(options, engine="reference"), Tally(), today)  # fails early
    if options.messages_field and options.roles is None and not encoder.layout.replies.markers:
        warn(f"The chat template of {tokenizer.name} puts no marker after a reply, so none teaches a model to stop.")
    index, files = store.describe(tokenizer, encoder.prefix, encoder.suffix, options.sentences)
    identity = {"fingerprint": tokenizer.fingerprint, "files": checksum(json_bytes(index.files))}
    described = tokenizer.kind, tokenizer.name, tuple(tokenizer.special_ids.items()), identity["files"]
    job = Job(str(folder.path), options, described, division.task_size, today.isoformat())
    wanted = ["train", "val"] if options.val or division.splits["val"] else ["train"]
    return Plan(
        job, division.tasks, index, signature(division.splits, options, identity), division.passed_over, wanted
    ), files


def earlier_build(folder: Folder, matches: Any) -> Summary | None:
    """The summary of a build that the store has already."""
    for record in reversed(read_history(folder.path)):
        if matches(record):
            index = read_index(folder.path)
            check_sizes(folder.path, index.shards(), DTYPES[index.dtype].itemsize)
            return Summary(folder.path, **record["summary"], repeated=True)
    return None


def _check_manner(folder: Folder, earlier: Summary, options: BuildOptions) -> None:
    policy = next(
        record["policy"] for record in reversed(read_history(folder.path)) if record["summary"] == earlier.to_json()
    )
    if not is_reusable(options, policy, bool(earlier.places), earlier.engines):
        raise BuildError(
            f"{folder.path} has this build, but it was made by {listing(earlier.engines)}, and bad input was handled "
            f"as `{policy}` ({earlier.counts}). To make it again as you now ask, give --overwrite."
        )


def _check_new(folder: Folder, plan: Plan) -> None:
    def inputs(signature: dict[str, Any]) -> set[tuple[Any, ...]]:
        return {tuple(value) for key, value in signature.items() if " input " in key and value[2] is not None}

    before = set().union(*(inputs(record.get("signature", {})) for record in read_history(folder.path)))
    if again := sorted(str(entry[0]) for entry in before & inputs(plan.signature)):
        warn(f"The store has these inputs already, and will have them twice: {listing(again)}.")


def prepare(plan: Plan, files: dict[str, bytes]) -> Plan | Summary:
    """Make the locked folder ready for the plan, keeping what an earlier run of it finished."""
    folder, options = plan.job.folder, plan.job.options
    completed = store.complete(folder)
    old = store.check_room(folder, plan.index, append=options.append, overwrite=options.overwrite)
    if old and (completed or not options.overwrite):
        earlier = earlier_build(folder, lambda record: record.get("signature") == plan.signature)
        if earlier:
            _check_manner(folder, earlier, options)
        elif options.append:
            _check_new(folder, plan)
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
