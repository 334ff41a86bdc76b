"""Compare a plan with what its folder holds. `decide` follows the table of situations in docs/building.md."""

import dataclasses
import logging
from typing import Any, NamedTuple

from shardstore import __version__
from shardstore.errors import BuildError, warn
from shardstore.format.stored import read_history
from shardstore.pipeline.divide import Inputs, divide
from shardstore.pipeline.earlier_builds import same_request
from shardstore.pipeline.plan import Plan, Signature
from shardstore.pipeline.receipts import suits_options
from shardstore.storage.disk import read_json
from shardstore.wording import differences, join_names
from shardstore.write.chat_format import common_chat_format, stored_chat_format
from shardstore.write.summary import Summary
from shardstore.write.transaction import already_there

log = logging.getLogger(__name__)
Record = dict[str, Any]  # one build's entry in build.json


class FolderState(NamedTuple):
    """What the output holds before the build starts."""

    has_store: bool
    has_just_committed: bool  # a commit that was cut off has been completed a moment ago
    history: list[Record]
    unfinished: dict[str, Any] | None  # the saved plan of a build that has some finished work


class AlreadyBuilt(NamedTuple):
    """The decision to do nothing, because the store has this build."""

    record: Record


class Resume:
    """The decision to keep the finished parts of an unfinished build."""


class StartAfresh:
    """The decision to begin with an empty work folder."""


def same_build(history: list[Record], **expected: Any) -> Record | None:
    """Return the latest record that has the `expected` values, or None."""
    return next((record for record in reversed(history) if expected.items() <= record.items()), None)


def builds_that_may_equal(history: list[Record], plan: Plan) -> list[Record]:
    """Return the records of the builds whose inputs may turn out to be the plan's, once those have been read."""
    return [record for record in history if plan.signature.may_equal(Signature.from_flat(record.get("signature", {})))]


def _check_same_handling(plan: Plan, record: Record) -> None:
    """Raise if the store's build used an engine, or a handling of bad input, that the plan rules out."""
    summary = record["summary"]
    if not suits_options(plan.job.options, record["policy"], bool(summary["places"]), summary["engines"]):
        raise BuildError(
            f"{plan.job.path} has this build, but it was made by {join_names(summary['engines'])}, and bad input was "
            f"handled as `{record['policy']}` ({summary['counts']}). To make it again as you now ask, give --overwrite."
        )


def _decide_about_store(state: FolderState, plan: Plan) -> AlreadyBuilt | None:
    """Return `AlreadyBuilt`, or None if the build may go ahead. Raise if another store is in its way."""
    options = plan.job.options
    if not state.has_store or (options.overwrite and not state.has_just_committed):
        return None
    record = same_build(state.history, signature=plan.signature.flat()) or same_request(state.history, plan)
    if record is not None:
        _check_same_handling(plan, record)
        # Whether a stream is the same shows only once it has been read, and `collect` looks again then.
        return None if any(task.is_unversioned for task in plan.tasks) else AlreadyBuilt(record)
    if options.append or options.overwrite or builds_that_may_equal(state.history, plan):
        return None
    first = state.history[0].get("signature") if state.history else None
    if not first:
        raise already_there(plan.job.folder)
    changes = differences(first, plan.signature.flat())
    raise BuildError(f"{already_there(plan.job.folder)} This build differs from it:", *changes)


def _decide_about_unfinished(saved: dict[str, Any] | None, plan: Plan) -> Resume | StartAfresh:
    """Decide whether to resume the `saved` plan. Raise if it is another build's, and must be kept."""
    options = plan.job.options
    if saved is None or options.restart:
        return StartAfresh()
    before = Signature.from_flat(saved.get("signature", {}))
    now = plan.signature
    # Inputs may have been fixed, added or removed. But if none is left, this is another corpus.
    if saved.get("version") == __version__ and before.settings == now.settings and before.paths() & now.paths():
        return Resume()
    if options.overwrite:
        return StartAfresh()
    saved_settings = before.flat() | {"shardstore": saved.get("version")}
    changes = differences(saved_settings, now.flat() | {"shardstore": __version__})
    raise BuildError(
        f"{plan.job.path} holds an unfinished build that differs from this one:",
        *changes,
        "Run it as it was to finish it, or discard it with --restart.",
    )


def decide(state: FolderState, plan: Plan) -> AlreadyBuilt | Resume | StartAfresh:
    """Return what to do about the plan, or raise `BuildError` to refuse it. This changes nothing."""
    return _decide_about_store(state, plan) or _decide_about_unfinished(state.unfinished, plan)


def _warn_of_repeated_inputs(history: list[Record], plan: Plan) -> None:
    if builds_that_may_equal(history, plan):
        return
    signatures = [Signature.from_flat(record.get("signature", {})) for record in history]
    stored = set().union(*(signature.versioned_inputs() for signature in signatures))
    if again := sorted(path for path, *_ in stored & plan.signature.versioned_inputs()):
        warn(f"The store has these inputs already, and will have them twice: {join_names(again)}.")


def prepare(plan: Plan, files: dict[str, bytes], inputs: Inputs) -> Plan | Summary:
    """Make the locked folder ready. Return the plan to run, or the summary of a build that the store has already."""
    folder = plan.job.folder
    transaction = plan.transaction()
    has_just_committed = transaction.recover() is not None
    transaction.check_room()
    unfinished = (read_json(folder.plan) or {}) if folder.has_work() else None
    state = FolderState(folder.has_store(), has_just_committed, read_history(folder.storage), unfinished)

    decision = decide(state, plan)
    if isinstance(decision, AlreadyBuilt):
        return transaction.summary_of(decision.record)
    if plan.job.options.append:
        formats = {str(folder.path): stored_chat_format(folder.storage), "this build": plan.job.chat_format()}
        common_chat_format(formats)  # It raises if they differ.
        _warn_of_repeated_inputs(state.history, plan)
    if isinstance(decision, Resume):
        log.info("Going on with the unfinished build in %s.", folder.path)
        folder.remove_scratch()
        earlier = Plan.load(folder)
        job = dataclasses.replace(plan.job, today=earlier.job.today)
        plan = dataclasses.replace(plan, job=job, tasks=divide(inputs, job.options, earlier.tasks))
    else:
        transaction.begin(files)
    plan.save()
    return plan
