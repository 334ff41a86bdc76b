"""The plan: all that a build is to do. It is kept in the work folder, for job arrays and for resuming.

Other people may read that folder, so the plan has its URLs without their passwords and signatures. `keep_addresses`
hands the whole URLs from `plan` to `run` through the user's own cache folder. They wait there, in a file that only the
user can read, until the plan is committed.
"""

import dataclasses
import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from shardstore import __version__
from shardstore.cache import cache_folder
from shardstore.errors import BuildError, warn
from shardstore.format.index import Framing, Index, TokenizerEntry
from shardstore.format.serialize import checksum, json_bytes
from shardstore.inputs.source import PassedOver
from shardstore.inputs.tally import Tally
from shardstore.pipeline.divide import Inputs, Task
from shardstore.pipeline.encoders import encoder_for
from shardstore.pipeline.job import Job
from shardstore.pipeline.options import BuildOptions
from shardstore.storage.disk import read_json
from shardstore.storage.secrets import without_secrets
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.engines.native import warn_if_not_compiled
from shardstore.write.folder import Folder
from shardstore.write.transaction import Transaction, describe_store


class Signature(NamedTuple):
    """Everything that decides a store's bytes. build.json keeps it flat, so that two can be compared key by key."""

    settings: dict[str, Any]  # such as "tokenizer fingerprint" and "--val"
    inputs: dict[str, list[Any]]  # by "train input 1" and so on: the path, the size, the version, the dataset's split

    def flat(self) -> dict[str, Any]:
        return self.settings | self.inputs

    @classmethod
    def from_flat(cls, flat: dict[str, Any]) -> "Signature":
        inputs = {key: value for key, value in flat.items() if key.startswith(("train input ", "val input "))}
        return cls({key: value for key, value in flat.items() if key not in inputs}, inputs)

    def may_equal(self, earlier: "Signature") -> bool:
        """Return whether the two are the same, but for versions that leave open whether an input has changed.

        Version 0.2.0 recorded none for the Hub's datasets or for Azure. And a new commit may change only a README.
        """
        if self.settings != earlier.settings or self.inputs.keys() != earlier.inputs.keys():
            return False
        for key, (path, size, version, split) in earlier.inputs.items():
            is_open = version is None or (path.startswith("hf:") and size is None)
            if self.inputs[key] != [path, size, self.inputs[key][2] if is_open else version, split]:
                return False
        return True

    def paths(self) -> set[str]:
        return {path for path, *_ in self.inputs.values()}

    def versioned_inputs(self) -> set[tuple[Any, ...]]:
        """Return the path, size, version and split of each input that has a version."""
        return {(path, size, version, split) for path, size, version, split in self.inputs.values() if version}


def _signature(inputs: Inputs, options: BuildOptions, index: Index) -> Signature:
    assert index.tokenizer is not None
    settings = {
        "tokenizer fingerprint": index.tokenizer.fingerprint,
        "tokenizer files": checksum(json_bytes(index.files)),
    }
    settings |= {f"--{name.replace('_', '-')}": value for name, value in options.affecting_bytes().items()}
    described = {
        f"{split} input {number}": [without_secrets(source.path), source.size, source.version, source.split]
        for split, sources in inputs.splits.items()
        for number, source in enumerate(sources, 1)
    }
    return Signature(settings, described)


@dataclass(frozen=True)
class Plan:
    """A build's job and tasks, with what is needed to compare it with other builds and to sum it up."""

    job: Job
    tasks: list[Task]
    signature: Signature
    passed_over: list[PassedOver]
    splits: list[str]  # those that must not end up empty
    markers: str  # for the summary
    used_options: list[str]  # of those that choose files, the ones that had an effect

    @property
    def task_count(self) -> int:
        """The number of tasks in a job array, where all the tasks under a budget count as one."""
        return self.tasks[-1].number + 1

    def transaction(self) -> Transaction:
        options = self.job.options
        return Transaction(self.job.folder, self.job.index, append=options.append, overwrite=options.overwrite)

    def save(self) -> None:
        job = self.job
        fields = {
            "version": __version__,
            "job": {"options": job.options, "index": job.index, "tokenizer": job.tokenizer_name, "today": job.today},
            "tool_template": job.tool_template,
            "tasks": [task.to_json() for task in self.tasks],
            "signature": self.signature.flat(),
            "passed_over": list(map(str, self.passed_over)),
            "splits": self.splits,
            "markers": self.markers,
            "used_options": self.used_options,
        }
        job.folder.write(job.folder.plan, json_bytes(fields))

    @classmethod
    def load(cls, folder: Folder) -> "Plan":
        """Read the plan from the work folder. Raise if there is none, or if another version of shardstore made it."""
        fields = read_json(folder.plan)
        if fields is None or "tasks" not in fields:
            raise BuildError(f"{folder.path} holds no plan. Make one with `shardstore plan`.")
        if fields["version"] != __version__:
            made_by = f"shardstore {fields['version']} made the plan, and this is {__version__}"
            raise BuildError(f"{made_by}. Plan again with --restart.")
        saved = fields["job"]
        index = saved["index"]
        index |= {"tokenizer": TokenizerEntry(**index["tokenizer"]), "framing": Framing(**index["framing"])}
        options = BuildOptions(**saved["options"])
        job = Job(folder, options, Index(**index), saved["tokenizer"], saved["today"], fields["tool_template"])
        tasks = list(map(Task.from_json, fields["tasks"]))
        signature = Signature.from_flat(fields["signature"])
        passed_over = list(map(PassedOver, fields["passed_over"]))  # From here on, they are only printed.
        used_options = fields.get("used_options", [])
        return cls(job, tasks, signature, passed_over, fields["splits"], fields["markers"], used_options)


def draft_plan(
    inputs: Inputs, tasks: list[Task], folder: Folder, tokenizer: Tokenizer, options: BuildOptions
) -> tuple[Plan, dict[str, bytes]]:
    """Return the plan, and the files that the index lists, such as the tokenizer's. This writes nothing."""
    today = datetime.now()
    if options.engine == "auto" and not options.ids_field:
        warn_if_not_compiled(tokenizer)
    # Making an encoder shows whether the options suit the tokenizer. It needs no fast engine for that.
    encoder = encoder_for(tokenizer, dataclasses.replace(options, engine="reference"), Tally(), today)
    for message in encoder.warnings:
        warn(message)
    index, files = describe_store(tokenizer, encoder.framing, options.sentences)
    index.preferences = options.is_preferences
    job = Job(folder, options, index, tokenizer.name, today.isoformat(), tokenizer.tool_template, tokenizer)
    splits = ["train", "val"] if options.val or inputs.splits["val"] else ["train"]
    signature = _signature(inputs, options, index)
    plan = Plan(
        job, tasks, signature, inputs.passed_over, splits, encoder.describe_markers(), sorted(inputs.used_options)
    )
    return plan, files


def _addresses_path(folder: Folder) -> Path:
    return cache_folder() / "plans" / f"{checksum(os.fsencode(folder.path))}.json"


def _has_secret(task: Task) -> bool:
    return any(source.path != without_secrets(source.path) for source in task.sources)


def keep_addresses(folder: Folder, tasks: list[Task]) -> None:
    """Save the whole URLs of the tasks that have a password or a signature, in a private file."""
    addresses = {task.key: [source.path for source in task.sources] for task in tasks if _has_secret(task)}
    if addresses:
        path = _addresses_path(folder)
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(descriptor, "wb") as file:
            file.write(json_bytes(addresses))


def with_addresses(folder: Folder, tasks: list[Task]) -> list[Task]:
    """Give a loaded plan's tasks their whole URLs again."""
    path = _addresses_path(folder)
    addresses = read_json(path) or {}
    restored = []
    for task in tasks:
        if any(source.lacks_secret for source in task.sources):
            if task.key not in addresses:
                raise BuildError(
                    f"The password or the signature of {task.sources[0].path} is not in {path.parent}, where "
                    "`plan` leaves it. Set SHARDSTORE_CACHE to a private folder that all machines see, and plan again."
                )
            pairs = zip(task.sources, addresses[task.key])
            sources = tuple(dataclasses.replace(source, path=url) for source, url in pairs)
            task = dataclasses.replace(task, sources=sources)
        restored.append(task)
    return restored


def forget_addresses(folder: Folder) -> None:
    path = _addresses_path(folder)
    if path.exists():
        path.unlink()
