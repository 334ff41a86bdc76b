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

from shardstore.format.index import BUILD, INDEX, WORK, Index
from shardstore.format.metadata import metadata_list_bytes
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
        return metadata_list_bytes(self.new)

    @property
    def waiting_names(self) -> dict[str, str]:
        return {name: f"{name}.{digest}" for name, digest in self.new.files.items() if self.has_new_files}


@dataclass
class Journal:
    moves: list[list[str]]  # step 1: from the work folder to the store
    renames: list[list[str]]  # step 3: within the store
    deletions: list[str]  # step 4

    @classmethod
    def of(cls, commit: Commit) -> "Journal":
        waiting = commit.waiting_names.items()
        return cls(
            commit.moves + list(map(list, waiting)), [[draft, name] for name, draft in waiting], commit.deletions
        )

    def to_json(self) -> dict[str, Any]:
        return {"before": self.moves, "after": self.renames, "retire": self.deletions}

    @classmethod
    def from_json(cls, steps: dict[str, Any]) -> "Journal":
        return cls(steps["before"], steps["after"], steps["retire"])

    def publish(self, storage: Storage) -> None:
        """Steps 1 and 2."""
        if storage.exists(f"{WORK}/{INDEX}"):
            storage.move([(f"{WORK}/{source}", target) for source, target in self.moves])
            storage.move([(f"{WORK}/{name}", name) for name in (BUILD, INDEX)])

    def tidy(self, storage: Storage) -> None:
        """Steps 3 and 4, but for the work folder."""
        storage.move(self.renames)
        storage.delete(self.deletions)
