"""Turn finished shards into a store at one stroke, even if the machine fails halfway.

A commit first writes all its steps to a journal. Each step can be done twice, so whoever next holds the folder
completes a commit that was cut off. Readers see the old store until step 2, and the new one from then on.

1. Move the new files from the work folder into the store. A file that replaces one of the same name, such as
   tokenizer.json, waits under NAME.CHECKSUM, where readers of the new index also look for it.
2. Replace build.json, and then index.json.
3. Give the waiting files their real names.
4. Delete the files that only the old index listed, and then the work folder.
"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from shardstore.format.files import json_bytes, read_json, sync_folder, write_atomically
from shardstore.format.index import BUILD, INDEX
from shardstore.write.folder import Folder


@dataclass
class Journal:
    moves: list[list[str]]  # step 1: from the work folder to the store
    renames: list[list[str]]  # step 3: within the store
    deletions: list[str]  # step 4

    def save(self, folder: Folder) -> None:
        """From here on, the commit will happen."""
        sync_folder(folder.shards)
        steps = {"before": self.moves, "after": self.renames, "retire": self.deletions}
        write_atomically(folder.journal, json_bytes(steps))
        sync_folder(folder.work)

    @classmethod
    def load(cls, folder: Folder) -> "Journal | None":
        steps = read_json(folder.journal)
        return None if steps is None else cls(steps["before"], steps["after"], steps["retire"])


def _move(source: Path, target: Path) -> None:
    try:
        os.replace(source, target)
    except FileNotFoundError:
        if not target.exists():  # else it was moved before a crash
            raise


def _publish(folder: Folder, moves: list[list[str]]) -> None:
    parents = {(folder.path / target).parent for _, target in moves}
    for parent in parents:
        parent.mkdir(exist_ok=True)
    for source, target in moves:
        _move(folder.work / source, folder.path / target)
    for parent in parents:
        sync_folder(parent)
    _move(folder.work / BUILD, folder.path / BUILD)
    _move(folder.work / INDEX, folder.path / INDEX)
    sync_folder(folder.path)


def complete(folder: Folder) -> bool:
    """Carry out the journal. Return whether there was one."""
    journal = Journal.load(folder)
    if journal is None:
        return False
    if (folder.work / INDEX).exists():
        _publish(folder, journal.moves)
    for source, target in journal.renames:
        _move(folder.path / source, folder.path / target)
    for name in journal.deletions:
        (folder.path / name).unlink(missing_ok=True)
    for parent in {(folder.path / name).parent for name in journal.deletions}:
        with contextlib.suppress(OSError):
            parent.rmdir()  # only if it is empty
    folder.discard()
    return True
