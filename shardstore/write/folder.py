"""The output folder while something is being written to it: its lock, and its work folder."""

import contextlib
import dataclasses
import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from shardstore.errors import BuildError
from shardstore.format.index import BUILD, INDEX, METADATA_LIST, WORK, Shard, Split
from shardstore.format.metadata import metadata_file_faults
from shardstore.format.serialize import json_bytes
from shardstore.format.stored import matches_checksums
from shardstore.format.sums import SUMS
from shardstore.storage.base import Storage
from shardstore.storage.disk import read_json, sync_folder, write_atomically
from shardstore.storage.local import LocalStorage
from shardstore.storage.lock import lock
from shardstore.storage.secrets import without_secrets
from shardstore.write.journal import Commit, Journal


class Folder:
    """An output on a file system. `Bucket`, in bucket.py, does the same for object storage.

    Until the commit, all that is written waits in the work folder:

        .shardstore-build/
            plan.json     what the build is to do
            shards/       finished shards
            receipts/     a note of each finished part, so that a later run can skip it
            scratch/      files that no later run needs
            commit.json   the journal of a commit that is under way
    """

    storage: Storage
    path: Any  # a Path, or a Url; and likewise the names in the work folder

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise BuildError(f"This output must be a folder, not a URL like {without_secrets(os.fspath(path))}.")
        self.storage = LocalStorage(path)
        self.path = self.storage.root
        self.work = self.path / WORK
        self.plan = self.work / "plan.json"
        self.journal = self.work / "commit.json"
        self.shards = self.work / "shards"
        self.receipts = self.work / "receipts"
        self.scratch = self.work / "scratch"

    @property
    def shard_storage(self) -> Storage:
        """The storage in which finished shards wait for the commit."""
        return LocalStorage(self.shards)

    def has_store(self) -> bool:
        return self.storage.exists(INDEX)

    def has_work(self) -> bool:
        """Return whether an unfinished build has something worth keeping."""
        return self.plan.exists() and any(self.receipts.glob("*-*.json"))

    def holds(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def write(self, path: Any, data: bytes, *, sync: bool = True) -> None:
        """Write a file of the work folder, all at once."""
        write_atomically(path, data, sync=sync)

    def staged(self, name: str, digest: str) -> Any:
        """Return the path at which a file that the index will list waits for the commit."""
        return self.work / name

    def share(self, file: Path) -> Any:
        """Make a scratch file readable on other machines, and return the path at which they find it."""
        return file

    def keep_shard(self, draft: Path, siblings: dict[str, bytes], shard: Shard, split: str) -> Shard:
        """Take a finished .bin and the shard's other files. Return the shard, with the path that it then has."""
        os.replace(draft, self.shards / shard.file("bin"))
        for extension, data in siblings.items():
            write_atomically(self.shards / shard.file(extension), data)
        return shard

    def are_intact(self, splits: Iterable[Split], itemsize: int, *, reads: bool) -> bool:
        """Return whether the shards have all their files, of the right sizes. `reads` also checks the checksums."""
        storage = self.shard_storage
        for shard in (shard for split in splits for shard in split.shards):
            for extension in (*shard.checksums, SUMS):
                if storage.size_fault(shard.file(extension), shard.size(extension, itemsize)):
                    return False
            if metadata_file_faults(storage, shard):
                return False
            if reads and not matches_checksums(storage, shard, itemsize):
                return False
        return True

    def final_shard(
        self, split: str, earlier: list[Shard], position: int, staged: Shard
    ) -> tuple[Shard, list[list[str]]]:
        """Return the shard under its final name, SPLIT/POSITION-HASH.bin, and the moves that put its files there."""
        name_end = staged.path.rpartition("-")[2]  # HASH.bin
        shard = dataclasses.replace(staged, path=f"{split}/{position:08d}-{name_end}")
        moves = [[f"shards/{source}", target] for source, target in zip(staged.files(), shard.files())]
        return shard, moves

    def commit(self, commit: Commit) -> None:
        """Write the commit's steps to the journal, and then carry them out."""
        for name, data in ((INDEX, commit.index_bytes), (BUILD, commit.build_bytes)):
            write_atomically(self.work / name, data)
        if (metadata_list := commit.metadata_list) is not None:
            write_atomically(self.work / METADATA_LIST, metadata_list)
        sync_folder(self.shards)
        write_atomically(self.journal, json_bytes(Journal.of(commit).to_json()))
        sync_folder(self.work)  # From here on, the commit will happen.
        self.recover()

    def recover(self) -> bool:
        """Carry out the journal. Return whether there was one."""
        steps = read_json(self.journal)
        if steps is None:
            return False
        journal = Journal.from_json(steps)
        journal.publish(self.storage)
        journal.tidy(self.storage)
        self.discard()
        return True

    def begin(self) -> None:
        """Make an empty work folder, in place of any that is there."""
        self.discard()
        for folder in (self.shards, self.receipts, self.scratch):
            folder.mkdir(parents=True)

    def discard(self) -> None:
        """Remove the work folder: the plan first and the journal last, so that a crash midway is harmless."""
        if self.work.exists():
            self.plan.unlink(missing_ok=True)
            for entry in self.work.iterdir():
                if entry.is_dir():
                    shutil.rmtree(entry, ignore_errors=True)
                elif entry != self.journal:
                    entry.unlink()
            self.journal.unlink(missing_ok=True)
            shutil.rmtree(self.work, ignore_errors=True)

    def abandon(self) -> None:
        """Discard the work of a writer that can't resume, unless it got as far as a commit."""
        if not self.plan.exists() and not self.journal.exists():
            self.discard()

    def remove_scratch(self) -> None:
        """Free the space that a killed build's half-written files take."""
        for path in [*self.scratch.iterdir(), *self.shards.glob("*.tmp")]:
            path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        """Hold the folder's lock. The ranks of a job array hold it together, as `shared`."""
        with contextlib.ExitStack() as held:
            with self.wrapping_os_errors():
                held.enter_context(lock(self.path, shared=shared))
            yield

    @contextlib.contextmanager
    def wrapping_os_errors(self) -> Iterator[None]:
        """Turn an `OSError` into a `BuildError` that names the output and the fix."""
        try:
            yield
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            fix = "Make room" if is_full else "Check that it is a folder or a bucket that you may write to"
            where = f" ({error.filename})" if error.filename else ""
            raise BuildError(
                f"Can't write to {self.path}: {error.strerror or error}{where}. {fix}, then run it again."
            ) from error
