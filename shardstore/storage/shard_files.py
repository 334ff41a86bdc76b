"""Bytes from files that don't change: through one bounded cache of mappings for the process, or by pread.

A mapping is evicted by dropping the reference, never by closing it: an array that points into it keeps it alive.
"""

import mmap
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from shardstore.errors import StoreError
from shardstore.storage.base import Storage

MOST_MAPPED = 32768  # half of what Linux allows a process by default
_MAPPED: OrderedDict[tuple[int, int], "weakref.ref[Files]"] = OrderedDict()
_LOCK = threading.RLock()
os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)
_PAGE = mmap.PAGESIZE


def _forget(owner: int, views: list[memoryview | None]) -> None:
    with _LOCK:
        for shard, view in enumerate(views):
            if view is not None:
                _MAPPED.pop((owner, shard), None)


class Files:
    """One kind of file of a split, by shard number. `describe` gives a file's path and its exact size."""

    fix = "If the store was overwritten, open it again; otherwise restore the file."

    def __init__(
        self, storage: Storage, count: int, describe: Callable[[int], tuple[str, int]], *, mapped: bool
    ) -> None:
        self.storage, self.describe, self.mapped = storage, describe, mapped
        self.views: list[memoryview | None] = [None] * count
        weakref.finalize(self, _forget, id(self), self.views)

    def _gone(self, shard: int, error: Exception | None) -> StoreError:
        path, size = self.describe(shard)
        if fault := self.storage.size_fault(path, size):
            return StoreError(f"{fault}. {self.fix}")
        hint = ' If this file system refuses memory maps, open the store with io="pread".' if self.mapped else ""
        return StoreError(f"Can't read {path}: {error}.{hint}")

    def view(self, shard: int) -> memoryview:
        """Return the whole file, mapped."""
        view = self.views[shard]
        if view is not None:
            return view
        path, size = self.describe(shard)
        try:
            view = self.storage.map(path).data
        except (OSError, ValueError) as error:
            raise self._gone(shard, error) from None
        if len(view) != size:
            raise self._gone(shard, None)
        with _LOCK:
            self.views[shard] = view
            _MAPPED[id(self), shard] = weakref.ref(self)
            while len(_MAPPED) > MOST_MAPPED:
                (_, oldest), owner = _MAPPED.popitem(last=False)
                if (files := owner()) is not None:
                    files.views[oldest] = None
        return view

    def is_at_hand(self, shard: int) -> bool:
        return self.views[shard] is not None

    def _worth_mapping(self) -> bool:
        """Return whether to map another file. With too many shards, it would be evicted before its second use."""
        return self.mapped and (len(_MAPPED) < MOST_MAPPED or len(self.views) <= MOST_MAPPED // 4)

    def pread(self, shard: int, start: int, size: int) -> bytes:
        try:
            data = self.storage.read_range(self.describe(shard)[0], start, size)
        except OSError as error:
            raise self._gone(shard, error) from None
        if len(data) != size:
            raise self._gone(shard, None)
        return data

    def read(self, shard: int, start: int, size: int) -> memoryview | bytes:
        """Return some bytes, for use at once."""
        if self.views[shard] is not None or self._worth_mapping():
            return self.view(shard)[start : start + size]
        return self.pread(shard, start, size)

    def lend_unchecked(self, shard: int, start: int, size: int) -> np.ndarray:
        """Return some bytes for the caller to keep. They are no copy, unless mappings are off."""
        if not self.mapped:
            return np.frombuffer(self.pread(shard, start, size), np.uint8)
        return np.asarray(self.view(shard).obj)[start : start + size]  # slicing the memmap itself runs Python hooks

    def join_unchecked(self, shards: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> bytes:
        views = self.views
        try:
            return b"".join([views[n][start:stop] for n, start, stop in zip(shards, starts, stops)])  # type: ignore[index]
        except TypeError:  # one of them isn't mapped
            # Each piece is copied at once, or it would keep its mapping past an eviction.
            ranges = zip(shards, starts, stops)
            return b"".join([bytes(self.read(shard, start, stop - start)) for shard, start, stop in ranges])

    def announce(self, shard: int, start: int, stop: int) -> None:
        """Have the kernel fetch these bytes in the background, with no read-ahead around them."""
        if self.views[shard] is not None or self._worth_mapping():
            first = start - start % _PAGE
            self.view(shard).obj.base.madvise(mmap.MADV_WILLNEED, first, stop - first)  # type: ignore[attr-defined]
        else:
            self.storage.prefetch(self.describe(shard)[0], start, stop - start)
