"""A store in a folder of a local or a mounted file system."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from shardstore.errors import StoreError
from shardstore.storage.base import Storage
from shardstore.storage.disk import sync_folder, write_atomically
from shardstore.storage.mapping import map_file

_READ_BYTES = 1 << 22


def exists(path: str) -> bool:
    """Return whether there is such a file. `os.path.exists` would also say no to a failing disk or a lost mount."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise StoreError(f"Can't look for {path}: {error.strerror}.") from error
    return True


class LocalStorage(Storage):
    root: Path

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(root)))
        self._prefix = os.path.join(self.root, "")

    def locate(self, name: str) -> str:
        return name if name.startswith("/") else self._prefix + name

    def exists(self, name: str) -> bool:
        return exists(self.locate(name))

    def size(self, name: str) -> int:
        return os.stat(self.locate(name)).st_size

    def read(self, name: str) -> bytes:
        return Path(self.locate(name)).read_bytes()

    def read_range(self, name: str, start: int, size: int) -> bytes:
        descriptor = os.open(self.locate(name), os.O_RDONLY)
        try:
            data = os.pread(descriptor, size, start)
            while len(data) < size and (more := os.pread(descriptor, size - len(data), start + len(data))):
                data += more
        finally:
            os.close(descriptor)
        return data

    def read_blocks(self, name: str) -> Iterator[bytes]:
        with open(self.locate(name), "rb") as file:
            while block := file.read(_READ_BYTES):
                yield block

    def map(self, name: str) -> np.memmap:
        return map_file(self.locate(name))

    def prefetch(self, name: str, start: int, size: int) -> None:
        if not hasattr(os, "posix_fadvise"):  # macOS
            return
        with contextlib.suppress(OSError):  # the read itself will report it
            descriptor = os.open(self.locate(name), os.O_RDONLY)
            try:
                os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)

    def write(self, name: str, data: bytes) -> None:
        path = Path(self.locate(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)

    def put(self, file: Path, name: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(file, self.root / name)

    def move(self, moves: Sequence[Sequence[str]]) -> None:
        folders = {(self.root / target).parent for _, target in moves}
        for folder in folders:
            folder.mkdir(exist_ok=True)
        for source, target in moves:
            try:
                os.replace(self.root / source, self.root / target)
            except FileNotFoundError:
                if not self.exists(target):  # else it was moved before a crash
                    raise
        for folder in folders:
            sync_folder(folder)

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            (self.root / name).unlink(missing_ok=True)
        for folder in {(self.root / name).parent for name in names}:
            with contextlib.suppress(OSError):
                folder.rmdir()  # only if it is empty
