"""`Storage`: the place where one store's files are kept."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Storage(ABC):
    """A name is relative to `root`, as "train/00000000-1f.bin" is, or is what `locate` gave.

    A failure is an `OSError`. The caller knows what the file is for, and so it words the message.
    A bucket that stays out of reach is a `StoreError`.
    """

    root: Any  # a Path, or a Url

    @abstractmethod
    def locate(self, name: str) -> str:
        """The file's full address."""

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def read_range(self, name: str, start: int, size: int) -> bytes:
        """Fewer bytes come back only if the file ends first."""

    @abstractmethod
    def read_blocks(self, name: str) -> Iterator[bytes]:
        """The whole file, a few megabytes at a time."""

    @abstractmethod
    def map(self, name: str) -> np.memmap: ...

    @abstractmethod
    def prefetch(self, name: str, start: int, size: int) -> None:
        """Say that this range will be read soon. It never fails."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """A reader sees all of it or none."""

    @abstractmethod
    def put(self, file: Path, name: str) -> None:
        """Move a file from the local scratch folder into the store."""

    @abstractmethod
    def move(self, moves: Sequence[Sequence[str]]) -> None:
        """Rename each (source, target) in order, so that it outlasts a power cut. Doing it again is harmless."""

    @abstractmethod
    def delete(self, names: Collection[str]) -> None:
        """Delete the files that are still there, and any folder that this leaves empty."""

    def size_fault(self, name: str, expected: int) -> str | None:
        """What is wrong with a file that should have this size, if anything."""
        try:
            size = self.size(name)
        except FileNotFoundError:
            return f"{self.locate(name)} is missing"
        except OSError as error:
            return f"{self.locate(name)}: {error.strerror}"
        return None if size == expected else f"{self.locate(name)} has {size:,} bytes, and should have {expected:,}"
