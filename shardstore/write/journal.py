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

from shardstore.format.index import BUILD, INDEX, WORK
from shardstore.format.serialize import json_bytes
from shardstore.storage.disk import read_json, sync_folder, write_atomically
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


def complete(folder: Folder) -> bool:
    """Carry out the journal. Return whether there was one."""
    journal = Journal.load(folder)
    if journal is None:
        return False
    storage = folder.storage
    if (folder.work / INDEX).exists():
        storage.move([(f"{WORK}/{source}", target) for source, target in journal.moves])
        storage.move([(f"{WORK}/{name}", name) for name in (BUILD, INDEX)])
    storage.move(journal.renames)
    storage.delete(journal.deletions)
    folder.discard()
    return True
