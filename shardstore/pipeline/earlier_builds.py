"""Recognize a build that an earlier version made from the same request, so that repeating it still does nothing.

Its signature may differ from today's. Version 0.1.0 took a folder's side files and held-out splits for training data,
and it read less of a tokenizer's configuration. Neither it nor version 0.2.0 followed a dataset's card.
"""

import os
from typing import Any

from shardstore.errors import warn
from shardstore.pipeline.plan import Plan, Signature
from shardstore.wording import join_names


def _has_same_settings(then: Signature, now: Signature, version: str) -> bool:
    if version != "0.1.0":
        return then.settings == now.settings
    ignored = {} if "--messages-field" in now.settings else {"tokenizer files": None}  # They hold the chat template.
    return then.settings | ignored == now.settings | ignored


def _inputs_of(signature: Signature, split: str) -> list[tuple[Any, ...]]:
    return [tuple(described) for key, described in signature.inputs.items() if key.startswith(split)]


def _now_held_back(then: Signature, plan: Plan) -> list[str] | None:
    """Return the files that were read then, and are now passed over or moved to val.

    Return None if the inputs differ in any other way.
    """
    skipped = [path if "://" in path else os.path.abspath(path) for path, _ in plan.passed_over]
    prefixes = tuple(f"{path}/" for path in skipped)
    named_val = {source.path for task in plan.tasks for source in task.sources if source.validation == "instead"}
    # Each entry is an input's path, size, version and split.
    moved = [entry for entry in _inputs_of(plan.signature, "val") if entry[0] not in named_val]
    moved = [entry for entry in moved if entry in _inputs_of(then, "train")]
    held_back = []
    for split in ("train", "val"):
        now = [entry for entry in _inputs_of(plan.signature, split) if split == "train" or entry not in moved]
        kept = set(now)
        earlier = _inputs_of(then, split)
        gone = [entry for entry in earlier if entry not in kept]
        if [entry for entry in earlier if entry in kept] != now:
            return None
        if not all(entry in moved or f"{entry[0]}/".startswith(prefixes) for entry in gone):
            return None
        held_back += [path for path, *_ in gone]
    return held_back


def same_request(history: list[dict[str, Any]], plan: Plan) -> dict[str, Any] | None:
    """Return the record of a build that an earlier version made from this request, or None.

    If there is one, warn of what today's build would do better.
    """
    for record in reversed(history):
        version = record.get("versions", {}).get("shardstore")
        if version not in ("0.1.0", "0.2.0") or "signature" not in record:
            continue
        then = Signature.from_flat(record["signature"])
        held_back = _now_held_back(then, plan) if _has_same_settings(then, plan.signature, version) else None
        if held_back or (held_back is not None and version == "0.1.0"):
            fault = f"read {join_names(held_back)} as data" if held_back else "read the tokenizer's files otherwise"
            warn(f"Version {version} made this build in {plan.job.path}, and {fault}. To mend that, give --overwrite.")
            return record
    return None
