"""What a stream asks of one kind of its files, whether they are mapped (mapped.py) or fetched (fetched.py)."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Ranges(NamedTuple):
    """Range i is the bytes from `starts[i]` to `stops[i]` of the file of shard `shards[i]`."""

    shards: Sequence[int]
    starts: Sequence[int]
    stops: Sequence[int]


class Pending(Protocol):
    """Bytes that are on their way. They stay in memory for at least as long as this is held."""

    def cancel(self) -> None:
        """Give up the bytes, so that a later read asks for them anew."""


class ShardFiles(Protocol):
    """One kind of a split's files. A read waits for its bytes, and raises `StoreError` if they are missing or bad."""

    def prefetch(self, ranges: Ranges) -> list[Pending]:
        """Start to get these ranges, and return at once. What the kernel fetches needs nothing to hold it."""

    def join(self, ranges: Ranges) -> bytes:
        """Return the bytes of all the ranges, one after another."""

    def lend(self, shard: int, start: int, size: int) -> np.ndarray:
        """Return some bytes for the caller to keep, read-only, and without a copy where that can be done."""


class IdxFiles(Protocol):
    """The .idx files of a split, each of which is checked whole before it is used."""

    def read_whole(self, shard: int) -> memoryview | bytes:
        """Check a file against its checksums, and return it."""

    def read(self, shard: int, start: int, size: int) -> memoryview | bytes:
        """Return some bytes of a file that `read_whole` has checked."""

    def is_at_hand(self, shard: int) -> bool:
        """Return whether reading much of the file costs no more than reading a little."""
