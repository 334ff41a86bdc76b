"""`Bucket`: an output in object storage, which has no locks and no renames.

- A shard goes up as soon as it is whole, under its final name. Nothing refers to it yet.
- The plan and the receipts lie in the bucket too, so workers need no shared disk.
- One conditional write of index.json commits. It fails if that isn't what it was when this writer began.
- The rest of a commit is in a journal that is named for the new index. So it counts only if that index won.
"""

import contextlib
import dataclasses
import fnmatch
import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from shardstore.cache import cache_folder
from shardstore.errors import BuildError, ShardstoreError
from shardstore.format.index import BUILD, INDEX, METADATA_LIST, WORK, Shard, Split, parse_index
from shardstore.format.metadata import metadata_file_faults
from shardstore.format.serialize import checksum, json_bytes
from shardstore.format.stored import read_index
from shardstore.format.sums import SUMS
from shardstore.storage.disk import read_json
from shardstore.storage.remote import RemoteStorage, request_pool
from shardstore.storage.url import Url
from shardstore.write.folder import Folder
from shardstore.write.journal import Commit, Journal

# The names under which a build uploads a shard's files and the tokenizer's. A commit deletes those that it doesn't use.
_UPLOADED = re.compile(
    r"\w+/[\w-]+-[0-9a-f]{16}(-\d+)?\.(bin|bin\.zst|idx|mask|sums|[0-9a-f]{16}\.(origins|parquet))|[\w.-]+\.[0-9a-f]{16}"
)


@dataclasses.dataclass(frozen=True)
class Key:
    """A name in the bucket, with those methods of `Path` that a work folder needs."""

    storage: RemoteStorage
    name: str

    def __truediv__(self, name: str) -> "Key":
        return Key(self.storage, f"{self.name}/{name}")

    def __str__(self) -> str:
        return self.storage.locate(self.name)

    def exists(self) -> bool:
        return self.storage.exists(self.name)

    def read_bytes(self) -> bytes:
        return self.storage.read(self.name)

    def open(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(self.read_bytes()))

    def unlink(self, missing_ok: bool) -> None:
        self.storage.delete([self.name])

    def glob(self, pattern: str) -> list[str]:
        return fnmatch.filter([name.rpartition("/")[2] for name in self.storage.list(self.name)], pattern)


class Bucket(Folder):
    storage: RemoteStorage

    def __init__(self, url: Url) -> None:
        if url.protocol in ("http", "https", "hf"):
            raise BuildError(
                f"Can't write to {url}: a store at such an address is read-only. Write it, then upload it."
            )
        self.storage = RemoteStorage(url)
        self.path = url
        self.work = Key(self.storage, WORK)
        self.plan = self.work / "plan.json"
        self.receipts = self.work / "receipts"
        self.journal = self.work / "commit.json"  # never written: `_journal_for` has the real one
        self._first_index: bytes | None = None
        self._has_committed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.path,)  # A worker has its own scratch folder.

    @cached_property
    def scratch(self) -> Path:
        """A folder on this machine. Its name is fixed, so that the next run clears what a killed one left."""
        folder = cache_folder() / "scratch" / checksum(self.path.encode())
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def shards(self) -> Path:
        return self.scratch

    @property
    def shard_storage(self) -> RemoteStorage:
        return self.storage

    def _read_index(self) -> bytes | None:
        try:
            return self.storage.read(INDEX)
        except FileNotFoundError:
            return None

    def _overtaken(self) -> BuildError:
        return BuildError(
            f"Another build committed to {self.path} while this one ran, so this one wrote nothing. "
            "To add this data too, run it again with --append."
        )

    @contextlib.contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        """Lock nothing, but remember the index, so that the commit can tell whether another writer came first.

        The winner of such a race removes the loser's work. So report the race, in place of whatever error it caused.
        """
        self._first_index = self._read_index()
        try:
            yield
        except (ShardstoreError, OSError) as error:
            if self._has_committed or self._read_index() == self._first_index:
                raise
            self.discard()
            raise self._overtaken() from error

    def holds(self, name: str) -> bool:
        return self.storage.exists(name)

    def write(self, path: Any, data: bytes, *, sync: bool = True) -> None:
        self.storage.write(path.name, data)

    def staged(self, name: str, digest: str) -> Any:
        return Key(self.storage, f"{name}.{digest}")

    def share(self, file: Path) -> Any:
        key = self.work / "scratch" / file.name
        self.storage.put(file, key.name)
        return key

    def begin(self) -> None:
        self.discard()
        trial = self.work / f"trial-{os.urandom(8).hex()}"
        self.storage.try_conditions(trial.name, replaces=self._first_index is not None)

    def discard(self) -> None:
        self.plan.unlink(missing_ok=True)
        self.storage.delete(self.storage.list(WORK))

    def abandon(self) -> None:
        if not self.plan.exists() and not self._has_committed:
            self.discard()

    def remove_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(parents=True, exist_ok=True)

    def keep_shard(self, draft: Path, siblings: dict[str, bytes], shard: Shard, split: str) -> Shard:
        shard = dataclasses.replace(shard, path=f"{split}/{shard.path}")
        self.storage.put(draft, shard.file("bin"))
        for extension, data in siblings.items():
            self.storage.write(shard.file(extension), data)
        return shard

    def are_intact(self, splits: Iterable[Split], itemsize: int, *, reads: bool) -> bool:
        """Return whether the shards have all their files. An upload arrives whole or not at all, so sizes tell."""
        shards = [shard for split in splits for shard in split.shards]
        if any(request_pool().map(lambda shard: metadata_file_faults(self.storage, shard), shards)):
            return False
        files = [
            (shard.file(extension), shard.size(extension, itemsize))
            for shard in shards
            for extension in (*shard.checksums, SUMS)
        ]
        return not any(request_pool().map(lambda file: self.storage.size_fault(*file), files))

    def final_shard(
        self, split: str, earlier: list[Shard], position: int, staged: Shard
    ) -> tuple[Shard, list[list[str]]]:
        """Return the shard, and no moves. It keeps its name, unless the very same data is appended again."""
        if all(shard.path != staged.path for shard in earlier):
            return staged, []
        shard = dataclasses.replace(staged, path=f"{staged.path.removesuffix('.bin')}-{position}.bin")
        for source, target in zip(staged.files(), shard.files()):
            self.storage.write(target, self.storage.read(source))
        return shard, []

    def _journal_for(self, index: bytes) -> Key:
        return self.work / f"commit-{checksum(index)}.json"

    def commit(self, commit: Commit) -> None:
        wanted = commit.new.paths() | set(commit.waiting_names.values())
        leftovers = [name for name in self.storage.list("") if _UPLOADED.fullmatch(name) and name not in wanted]
        journal = Journal.of(commit._replace(deletions=sorted({*commit.deletions, *leftovers})))
        steps = journal.to_json()
        steps["build"] = commit.build_bytes.decode()
        steps["details"] = ""  # Version 0.2.0 keeps shard-details.json here, and may be the one to finish this commit.
        if (metadata_list := commit.metadata_list) is not None:
            self.storage.write(commit.waiting_names[METADATA_LIST], metadata_list)
        self.write(self._journal_for(commit.index_bytes), json_bytes(steps))
        self._has_committed = True  # For all we can tell, if the request fails. Its journal must then stay.
        if self.storage.replace(INDEX, self._first_index, commit.index_bytes):
            self._finish(steps)
        elif not self._was_built_upon(commit):
            self._has_committed = False
            raise self._overtaken()

    def _was_built_upon(self, commit: Commit) -> bool:
        """Return whether the index has this commit's shards: the reply was lost, and another build appended since."""
        earlier = parse_index(self._first_index, INDEX).shards() if self._first_index else []
        added = {shard.path for shard in commit.new.shards()} - {shard.path for shard in earlier}
        return bool(added) and added <= {shard.path for shard in read_index(self.storage).shards()}

    def _finish(self, steps: dict[str, Any]) -> None:
        """Do the steps of a commit that follow the new index, and then remove the work folder."""
        if steps["details"]:
            self.storage.write(METADATA_LIST, steps["details"].encode())
        self.storage.write(BUILD, steps["build"].encode())
        Journal.from_json(steps).tidy(self.storage)
        self.plan.unlink(missing_ok=True)
        names = self.storage.list(WORK)
        self.storage.delete([name for name in names if "/commit-" not in name])  # A crash still leaves the journal.
        self.storage.delete([name for name in names if "/commit-" in name])

    def recover(self) -> bool:
        steps = None if self._first_index is None else read_json(self._journal_for(self._first_index))
        if steps is not None:
            self._finish(steps)
        return steps is not None


def folder_at(address: Any) -> Folder:
    """Return the output at an address from `address_of`: a `Bucket` for a URL, and otherwise a `Folder`."""
    return Bucket(address) if isinstance(address, Url) else Folder(address)
