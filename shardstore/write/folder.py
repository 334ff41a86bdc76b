"""The output folder while something is being written to it: its lock, and its work folder."""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from shardstore.errors import BuildError, warn
from shardstore.format.index import INDEX, WORK

LOCK = ".shardstore-lock"


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise BuildError(f"The output must be a folder, not a URL like {path}. Build locally, then copy the store.")
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.work = self.path / WORK
        self.plan = self.work / "plan.json"
        self.journal = self.work / "commit.json"
        self.shards = self.work / "shards"
        self.receipts = self.work / "receipts"
        self.scratch = self.work / "scratch"

    def has_store(self) -> bool:
        return (self.path / INDEX).exists()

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

    def _acquire(self, shared: bool) -> int:
        while True:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                raise BuildError(f"Another build is writing to {self.path}. Wait for it to end, or stop it.") from None
            except OSError as error:
                warn(f"{self.path} can't be locked ({error.strerror}). Make sure that no other build writes to it.")
            with contextlib.suppress(FileNotFoundError):  # its last holder may have removed the file just now
                if os.path.samestat(os.fstat(descriptor), os.stat(self.path / LOCK)):
                    return descriptor
            os.close(descriptor)

    @contextlib.contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        """Hold the folder. The kernel lets go when the process dies, so a lock is never stale."""
        with self.wrapping_os_errors():
            created = not self.path.exists()
            descriptor = self._acquire(shared)
        try:
            yield
        finally:
            with open(descriptor, "rb"), contextlib.suppress(OSError):  # closing it lets go of the lock
                if not shared:
                    (self.path / LOCK).unlink()
                if created:
                    self.path.rmdir()  # succeeds only if a refused build left it empty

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
