"""The output folder while something is being written to it: its lock, and its work folder."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator

from shardstore.errors import BuildError
from shardstore.format.index import INDEX, WORK
from shardstore.storage.local import LocalStorage
from shardstore.storage.lock import lock


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise BuildError(f"The output must be a folder, not a URL like {path}. Build locally, then copy the store.")
        self.storage = LocalStorage(path)
        self.path = self.storage.root
        self.work = self.path / WORK
        self.plan = self.work / "plan.json"
        self.journal = self.work / "commit.json"
        self.shards = self.work / "shards"
        self.receipts = self.work / "receipts"
        self.scratch = self.work / "scratch"

    def has_store(self) -> bool:
        return self.storage.exists(INDEX)

    def has_work(self) -> bool:
        """Whether an unfinished build has something worth keeping."""
        return self.plan.exists() and any(self.receipts.glob("*-*.json"))

    def begin(self) -> None:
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
        with contextlib.ExitStack() as held:
            with self.wrapping_os_errors():
                held.enter_context(lock(self.path, shared=shared))
            yield

    @contextlib.contextmanager
    def wrapping_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            fix = "Make room" if full else "Check that it is a folder that you may write to"
            where = f" ({error.filename})" if error.filename else ""
            raise BuildError(
                f"Can't write to {self.path}: {error.strerror or error}{where}. {fix}, then run it again."
            ) from error
