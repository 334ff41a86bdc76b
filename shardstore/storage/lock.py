"""Keep two writers out of one folder. The kernel lets go when a process dies, so a lock is never stale."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from shardstore.errors import BuildError, warn

LOCK = ".shardstore-lock"


def _acquire(folder: Path, shared: bool) -> int:
    """Lock the folder's lock file, and return its descriptor. Raise if another writer holds it."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise BuildError(f"Another build is writing to {folder}. Wait for it to end, or stop it.") from None
        except OSError as error:
            warn(f"{folder} can't be locked ({error.strerror}). Make sure that no other build writes to it.")
        with contextlib.suppress(FileNotFoundError):  # its last holder may have removed the file just now
            if os.path.samestat(os.fstat(descriptor), os.stat(folder / LOCK)):
                return descriptor
        os.close(descriptor)


@contextlib.contextmanager
def lock(folder: Path, *, shared: bool) -> Iterator[None]:
    """Make the folder if need be, and lock it. Several may hold a `shared` lock at once, as the ranks of a plan do."""
    created = not folder.exists()
    descriptor = _acquire(folder, shared)
    try:
        yield
    finally:
        with open(descriptor, "rb"), contextlib.suppress(OSError):  # closing it lets go of the lock
            if not shared:
                (folder / LOCK).unlink()
            if created:
                folder.rmdir()  # succeeds only if a refused build left it empty
