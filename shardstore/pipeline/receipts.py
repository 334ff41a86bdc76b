"""What finished work leaves in the work folder: a receipt for each part, and for a stream the number of its parts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from shardstore.format.index import Split
from shardstore.format.serialize import checksum, json_bytes
from shardstore.inputs.tally import Tally
from shardstore.pipeline.budget import Amount
from shardstore.pipeline.divide import Task
from shardstore.pipeline.job import Job
from shardstore.pipeline.options import BuildOptions
from shardstore.storage.disk import read_json
from shardstore.write.receipts import ReceiptFile

_REFERENCE_ENGINES = {"tokenizers", "tiktoken", "sentencepiece", "bytes"}


def suits_options(options: BuildOptions, error_policy: str, met_faults: bool, engines: Iterable[str]) -> bool:
    """Return whether earlier work is good for these options, given its engines and its handling of bad input."""
    if options.engine == "reference" and not _REFERENCE_ENGINES.issuperset(engines):
        return False
    return error_policy == options.error_policy or not met_faults


@dataclass
class Receipt:
    """The record of one finished part. It is written once the part's shards are on disk."""

    splits: dict[str, Split]
    tally: Tally
    characters: dict[str, int]  # how much text each engine encoded
    error_policy: str
    consumed: int  # how many stored bytes of the input were read
    line_count: int  # how many line breaks those had
    digest: str | None  # a hash of the records, where nothing else identifies them
    budget: Amount  # the budget that the part ran with
    is_filled: bool  # whether that budget ended the part

    @property
    def spent(self) -> Amount:
        splits = self.splits.values()
        return Amount(sum(split.documents for split in splits), sum(split.tokens for split in splits))

    def holds_under(self, budget: Amount) -> bool:
        """Return whether `budget` would give the same shards: it is the same, or neither budget is reached."""
        return budget == self.budget or (not self.is_filled and budget.minus(self.spent).has_room)

    def notes(self) -> dict[str, Any]:
        """Return all but the shards, as JSON values."""
        notes = {name: value for name, value in vars(self).items() if name != "splits"}
        return notes | {"tally": self.tally.to_json(), "budget": self.budget._asdict()}

    @classmethod
    def from_notes(cls, splits: dict[str, Split], notes: dict[str, Any]) -> "Receipt":
        notes["tally"] = Tally.from_json(notes["tally"])
        notes["budget"] = Amount(**notes["budget"])
        return cls(splits, **notes)


class Receipts:
    """The receipts of one task."""

    def __init__(self, job: Job, task: Task) -> None:
        self.job = job
        self.task = task
        self.folder = job.folder
        # A bucket has no lock, so a build with other settings may be leaving its receipts there too.
        identity = [job.index.files, job.index.framing, job.options.affecting_bytes(), task.key]
        self._name = checksum(json_bytes(identity))
        self._end_path = self.folder.receipts / f"{self._name}.json"

    def _file(self, part: int) -> ReceiptFile:
        return ReceiptFile(self.folder, self.job.index, f"{self._name}-{part}")

    def save(self, part: int, receipt: Receipt) -> None:
        self._file(part).save(receipt.splits, receipt.notes())

    def load(self, part: int, budget: Amount, *, reads_shards: bool) -> Receipt | None:
        """Return the part's receipt, if its shards are what a run with this budget would write."""
        saved = self._file(part).load()
        if saved is None:
            return None
        receipt = Receipt.from_notes(*saved)
        met_faults = bool(receipt.tally.places)
        if not suits_options(self.job.options, receipt.error_policy, met_faults, receipt.characters):
            return None
        if not receipt.holds_under(budget):
            return None
        return receipt if self._file(part).check_shards(receipt.splits, reads_shards=reads_shards) else None

    def forget_end(self) -> None:
        self._end_path.unlink(missing_ok=True)

    def mark_end(self, parts: int) -> None:
        """Record how many parts the task has, which shows only once it has been read to its end."""
        if self.task.mode != "whole":
            end = {"parts": parts, "error_policy": self.job.options.error_policy}
            self.folder.write(self._end_path, json_bytes(end), sync=False)

    def _count_parts(self) -> int | None:
        """Return how many parts the task has, or None if it must be read to find that out."""
        if self.task.mode == "whole":
            return 1
        end = read_json(self._end_path)
        if end is None:
            return None
        # One skipped record changes the order of all that a shuffle gives.
        is_reordered = self.task.mode == "shuffled" and end["error_policy"] != self.job.options.error_policy
        return None if is_reordered else end["parts"]

    def load_all(self, budget: Amount, *, reads_shards: bool) -> list[Receipt] | None:
        """Return the receipts of all the task's parts, or None if it has work left."""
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
