"""`Storage`: the place where one store's files are kept."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Storage(ABC):
    """The files of one store, on a disk or in a bucket.

    A file's name is relative to `root`, as "train/00000000-1f.bin" is, or else it is an address that `locate` gave.

    A failure raises `OSError`, and the caller words the message, since it knows what the file is for. A bucket that
    stays out of reach raises `StoreError`, and so does `exists` if it can't tell.
    """

    root: Any  # a Path, or a Url

    @abstractmethod
    def locate(self, name: str) -> str:
        """Return the file's full path or URL."""

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def read_range(self, name: str, start: int, size: int) -> bytes:
        """Return `size` bytes from the offset `start`, or fewer if the file ends first."""

    @abstractmethod
    def read_blocks(self, name: str) -> Iterator[bytes]:
        """Yield the whole file, a few megabytes at a time."""

    @abstractmethod
    def map(self, name: str) -> np.memmap: ...

    @abstractmethod
    def prefetch(self, name: str, start: int, size: int) -> None:
        """Hint that this range will be read soon. This never raises."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Write the file atomically, so that a reader sees all of `data` or none of it."""

    @abstractmethod
    def put(self, file: Path, name: str) -> None:
        """Move a file from the local scratch folder into the store."""

    @abstractmethod
    def move(self, moves: Sequence[Sequence[str]]) -> None:
        """Rename each (source, target) in order. The renames outlast a power cut, and repeating them is harmless."""

    @abstractmethod
    def delete(self, names: Collection[str]) -> None:
        """Delete the files that are still there, and any folder that this leaves empty."""

    def size_fault(self, name: str, expected: int) -> str | None:
        """Return a message if the file can't be found or doesn't have the `expected` size, and otherwise None."""
        try:
            size = self.size(name)
        except FileNotFoundError:
            return f"{self.locate(name)} is missing"
        except OSError as error:
            return f"{self.locate(name)}: {error.strerror}"
        return None if size == expected else f"{self.locate(name)} has {size:,} bytes, and should have {expected:,}"
