"""What finished work leaves in the work folder: a receipt for each part, and for a stream the number of its parts."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardstore.format.index import DTYPES, Split, parse_receipt_split
from shardstore.format.serialize import checksum, json_bytes
from shardstore.inputs.tally import Tally
from shardstore.pipeline.budget import Amount
from shardstore.pipeline.divide import Task
from shardstore.pipeline.job import Job
from shardstore.pipeline.options import BuildOptions
from shardstore.storage.disk import read_json

log = logging.getLogger(__name__)
_REFERENCES = {"tokenizers", "tiktoken", "sentencepiece", "bytes"}


def suits_options(options: BuildOptions, error_policy: str, met_faults: bool, engines: Iterable[str]) -> bool:
    """Whether work that was done with another engine, or another handling of bad input, is good for these options."""
    if options.engine == "reference" and not _REFERENCES.issuperset(engines):
        return False
    return error_policy == options.error_policy or not met_faults


@dataclass
class Receipt:
    """One finished part. It is written once its shards are on disk."""

    splits: dict[str, Split]
    tally: Tally
    characters: dict[str, int]  # by engine
    error_policy: str
    consumed: int  # stored bytes of the input
    line_count: int  # line breaks in the input
    digest: str | None  # of the input, where nothing else identifies it
    budget: Amount  # that it ran with
    is_filled: bool  # whether that budget ended it

    @property
    def spent(self) -> Amount:
        splits = self.splits.values()
        return Amount(sum(split.documents for split in splits), sum(split.tokens for split in splits))

    def holds_under(self, budget: Amount) -> bool:
        """Whether this budget gives the same result: if it is the same one, or if neither of the two is reached."""
        return budget == self.budget or (not self.is_filled and budget.minus(self.spent).has_room)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"tally": self.tally.to_json(), "budget": self.budget._asdict()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Receipt":
        fields["splits"] = {name: parse_receipt_split(split) for name, split in fields["splits"].items()}
        fields["tally"] = Tally.from_json(fields["tally"])
        fields["budget"] = Amount(**fields["budget"])
        return cls(**fields)


class Receipts:
    """Those of one task. None is synced to disk, because a lost one only means that its part is done again."""

    def __init__(self, job: Job, task: Task) -> None:
        self.job, self.task, self.folder = job, task, job.folder
        # A bucket has no lock, so a build with other settings may be leaving its receipts there too.
        self._name = checksum(json_bytes([job.index.files, job.index.framing, job.options.affecting_bytes(), task.key]))
        self._end_path = self.folder.receipts / f"{self._name}.json"

    def _path(self, part: int) -> Path:
        return self.folder.receipts / f"{self._name}-{part}.json"

    def save(self, part: int, receipt: Receipt) -> None:
        self.folder.write(self._path(part), json_bytes(receipt.to_json()), sync=False)

    def load(self, part: int, budget: Amount, *, reads_shards: bool) -> Receipt | None:
        """The part's receipt, if its shards are what a run with this budget would write."""
        fields = read_json(self._path(part))
        if fields is None:
            return None
        receipt = Receipt.from_json(fields)
        met_faults = bool(receipt.tally.places)
        if not suits_options(self.job.options, receipt.error_policy, met_faults, receipt.characters):
            return None
        if not receipt.holds_under(budget):
            return None
        itemsize = DTYPES[self.job.index.dtype].itemsize
        if not self.folder.are_intact(receipt.splits.values(), itemsize, reads=reads_shards):
            log.warning("A finished shard of %s is missing or damaged.", self.task.sources[0].path)
            self._path(part).unlink(missing_ok=True)
            return None
        return receipt

    def forget_end(self) -> None:
        self._end_path.unlink(missing_ok=True)

    def mark_end(self, parts: int) -> None:
        if self.task.mode != "whole":
            end = {"parts": parts, "error_policy": self.job.options.error_policy}
            self.folder.write(self._end_path, json_bytes(end), sync=False)

    def _count_parts(self) -> int | None:
        if self.task.mode == "whole":
            return 1
        end = read_json(self._end_path)
        if end is None:
            return None
        # One skipped record changes the order of all that a shuffle gives.
        is_reordered = self.task.mode == "shuffled" and end["error_policy"] != self.job.options.error_policy
        return None if is_reordered else end["parts"]

    def load_all(self, budget: Amount, *, reads_shards: bool) -> list[Receipt] | None:
        """The receipts of all parts, or None if the task has work left."""
        count = self._count_parts()
        if count is None:
            return None
        receipts = []
        for part in range(count):
            receipt = self.load(part, budget, reads_shards=reads_shards)
            if receipt is None:
                return None
            receipts.append(receipt)
            budget = budget.minus(receipt.spent)
        return receipts
