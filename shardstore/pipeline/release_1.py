"""Know a build that release 1 made from the same request, so that repeating it still does nothing.

Its signature may differ from today's. It took a folder's side files and held-out splits for training data, and it read
less of a tokenizer's configuration.
"""

import os
from typing import Any

from shardstore.errors import warn
from shardstore.pipeline.plan import Plan, Signature
from shardstore.wording import join_names


def _has_same_settings(then: Signature, now: Signature) -> bool:
    ignored = {} if "--messages-field" in now.settings else {"tokenizer files": None}  # They hold the chat template.
    return then.settings | ignored == now.settings | ignored


def _inputs_of(signature: Signature, split: str) -> list[tuple[Any, ...]]:
    return [tuple(described) for key, described in signature.inputs.items() if key.startswith(split)]


def _now_held_back(then: Signature, plan: Plan) -> list[str] | None:
    """The files that were read then, and are now passed over or moved to val. None if the inputs differ otherwise."""
    skipped = [path if "://" in path else os.path.abspath(path) for path, _ in plan.passed_over]
    prefixes = tuple(f"{path}/" for path in skipped)
    named_val = {source.path for task in plan.tasks for source in task.sources if source.validation == "instead"}
    moved = [one for one in _inputs_of(plan.signature, "val") if one[0] not in named_val]
    moved = [one for one in moved if one in _inputs_of(then, "train")]
    held_back = []
    for split in ("train", "val"):
        now = [one for one in _inputs_of(plan.signature, split) if split == "train" or one not in moved]
        kept, earlier = set(now), _inputs_of(then, split)
        gone = [one for one in earlier if one not in kept]
        if [one for one in earlier if one in kept] != now:
            return None
        if not all(one in moved or f"{one[0]}/".startswith(prefixes) for one in gone):
            return None
        held_back += [path for path, *_ in gone]
    return held_back


def same_request(history: list[dict[str, Any]], plan: Plan) -> dict[str, Any] | None:
    """Its record, if there is one. A warning then says what today's build would do better."""
    for record in reversed(history):
        if record.get("versions", {}).get("shardstore") != "0.1.0" or "signature" not in record:
            continue
        then = Signature.from_flat(record["signature"])
        held_back = _now_held_back(then, plan) if _has_same_settings(then, plan.signature) else None
        if held_back is not None:
            fault = f"read {join_names(held_back)} as data" if held_back else "read the tokenizer's files otherwise"
            warn(f"Release 1 made this build in {plan.job.path}, and {fault}. To correct that, give --overwrite.")
            return record
    return None
