"""Receipts: the notes that finished parts of a build or a conversion leave, so that a later run can skip them.

A receipt lists the shards that a part wrote, beside whatever else its writer wants to remember. It isn't synced to
disk, because a lost one only means that its part is done again.
"""

import dataclasses
import logging
from typing import Any

from shardstore.format.index import DTYPES, Index, MetadataFiles, Split, parse_split
from shardstore.format.serialize import json_bytes
from shardstore.storage.disk import read_json
from shardstore.write.folder import Folder

log = logging.getLogger(__name__)
Splits = dict[str, Split]


def _split_to_json(split: Split) -> dict[str, Any]:
    fields = dataclasses.asdict(split)
    for shard in fields["shards"]:
        shard["details"] = shard.pop("metadata")
    return fields


def _split_from_json(fields: dict[str, Any]) -> Split:
    split = parse_split(fields)
    for shard, entry in zip(split.shards, fields["shards"]):
        shard.metadata = MetadataFiles(**entry["details"]) if entry.get("details") else None
    return split


@dataclasses.dataclass(frozen=True)
class ReceiptFile:
    """The file that holds one part's receipt. `index` describes the store that is being written."""

    folder: Folder
    index: Index
    name: str

    @property
    def path(self) -> Any:
        return self.folder.receipts / f"{self.name}.json"

    def save(self, splits: Splits, notes: dict[str, Any]) -> None:
        fields = {"splits": {name: _split_to_json(split) for name, split in splits.items()}} | notes
        self.folder.write(self.path, json_bytes(fields), sync=False)

    def load(self) -> tuple[Splits, dict[str, Any]] | None:
        """Return what `save` was given, or None if the part has no receipt."""
        notes = read_json(self.path)
        if notes is None:
            return None
        splits = {name: _split_from_json(fields) for name, fields in notes.pop("splits").items()}
        return splits, notes

    def check_shards(self, splits: Splits, *, reads_shards: bool) -> bool:
        """Return whether the receipt's shards are intact. If they aren't, delete the receipt."""
        if self.folder.are_intact(splits.values(), DTYPES[self.index.dtype].itemsize, reads=reads_shards):
            return True
        log.warning("A finished shard in %s is missing or damaged, and is made again.", self.folder.path)
        self.path.unlink(missing_ok=True)
        return False
