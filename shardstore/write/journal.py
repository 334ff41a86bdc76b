"""Turn finished shards into a store at one stroke, even if the machine fails halfway.

A commit first writes all its steps to a journal. Each step can be done twice, so whoever next holds the folder
completes a commit that was cut off. Readers see the old store until step 2, and the new one from then on.

1. Move the new files from the work folder into the store. A file that replaces one of the same name, such as
   tokenizer.json, waits under NAME.CHECKSUM, where readers of the new index also look for it.
2. Replace build.json, and then index.json.
3. Give the waiting files their real names.
4. Delete the files that only the old index listed, and then the work folder.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from shardstore.format.index import BUILD, INDEX, METADATA_LIST, WORK, Index
from shardstore.format.metadata import metadata_list_bytes, waiting_list_name
from shardstore.storage.base import Storage


class Commit(NamedTuple):
    """What a folder is asked to publish."""

    new: Index
    index_bytes: bytes
    build_bytes: bytes
    moves: list[list[str]]  # of the new shards' files, from the work folder to the store
    has_new_files: bool  # whether the files that the index lists were staged, and aren't the old store's
    deletions: list[str]

    @property
    def metadata_list(self) -> bytes | None:
        """The bytes of shard-details.json, or None if no shard has metadata."""
        return metadata_list_bytes(self.new)

    @property
    def waiting_names(self) -> dict[str, str]:
        """A map from each new file beside the index to the name under which it waits until step 3."""
        names = {name: f"{name}.{digest}" for name, digest in self.new.files.items() if self.has_new_files}
        if any(shard.metadata for shard in self.new.shards()):
            names[METADATA_LIST] = waiting_list_name(self.index_bytes)
        return names


@dataclass
class Journal:
    """The moves, renames and deletions of one commit."""

    moves: list[list[str]]  # step 1: from the work folder to the store
    renames: list[list[str]]  # step 3: within the store
    deletions: list[str]  # step 4

    @classmethod
    def of(cls, commit: Commit) -> "Journal":
        waiting = commit.waiting_names.items()
        moves = commit.moves + [[name, draft] for name, draft in waiting]
        renames = [[draft, name] for name, draft in waiting]
        return cls(moves, renames, commit.deletions)

    def to_json(self) -> dict[str, Any]:
        return {"before": self.moves, "after": self.renames, "retire": self.deletions}

    @classmethod
    def from_json(cls, steps: dict[str, Any]) -> "Journal":
        return cls(steps["before"], steps["after"], steps["retire"])

    def publish(self, storage: Storage) -> None:
        """Move the new files into the store, and replace the index. These are steps 1 and 2."""
        if storage.exists(f"{WORK}/{INDEX}"):
            storage.move([(f"{WORK}/{source}", target) for source, target in self.moves])
            storage.move([(f"{WORK}/{name}", name) for name in (BUILD, INDEX)])

    def tidy(self, storage: Storage) -> None:
        """Rename the waiting files, and delete the old ones. These are steps 3 and 4, but for the work folder."""
        storage.move(self.renames)
        storage.delete(self.deletions)
