"""`Fetcher`: get one range of a shard's file in the background, from a bucket or out of zstd frames, and check it."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import NamedTuple

from shardstore.errors import StoreError
from shardstore.format.foreign import TokenFile
from shardstore.format.seekable import Frames
from shardstore.format.sums import BLOCK, SUM_SIZE, SUMS, block_count, key_of
from shardstore.read.checked import Sums, compare_blocks
from shardstore.storage.base import Storage
from shardstore.storage.remote import request_pool

_WHOLE_SUMS = 1 << 14  # bytes of a .sums that is fetched whole, once
_KEPT = 256  # of those, and of the tables of frames


def read_exactly(storage: Storage, path: str, start: int, size: int) -> bytes:
    fix = "If the store was overwritten, open it again; otherwise restore the file."
    try:
        data = storage.read_range(path, start, size)
    except FileNotFoundError:
        raise StoreError(f"{path} is missing. {fix}") from None
    except OSError as error:
        raise StoreError(f"Can't read {path}: {error}. {fix}") from None
    if len(data) != size:
        raise StoreError(f"{path} is cut short. {fix}")
    return data


class Requests(NamedTuple):
    data: Future[bytes]
    sums: Future[bytes | None] | None

    def have_failed(self) -> bool:
        return any(one is not None and one.done() and (one.cancelled() or one.exception()) for one in self)


class Extent:
    """Whole blocks of one file, which are on their way or here. `send` starts the requests for them."""

    def __init__(self, path: str, start: int, key: int, send: Callable[[], Requests]) -> None:
        self.path, self.start, self._key, self._send = path, start, key, send
        self._requests = send()
        self._checked: memoryview | None = None

    def wait(self) -> memoryview:
        while self._checked is None:
            if self._requests.have_failed():  # That may be minutes ago, in an outage that is over by now.
                self._requests = self._send()
            with contextlib.suppress(CancelledError):  # Another thread has abandoned the plan.
                self._checked = self._check(self._requests)
        return self._checked

    def _check(self, requests: Requests) -> memoryview:
        data = requests.data.result()
        if requests.sums is not None and (stored := requests.sums.result()) is not None:
            compare_blocks(self.path, data, stored, self._key, self.start // BLOCK)
        return memoryview(data)

    def cancel(self) -> None:
        for request in self._requests:
            if request is not None:
                request.cancel()


class Fetcher:
    def __init__(
        self, storage: Storage, shards: list[TokenFile], extension: str, sizes: list[int], sums: Sums | None
    ) -> None:
        self.storage, self.shards, self.extension, self.sizes, self.sums = storage, shards, extension, sizes, sums
        self._has_no_sums: set[int] = set()
        self._frames = functools.lru_cache(_KEPT)(self._read_frames)
        self._whole_sums = functools.lru_cache(_KEPT)(self._read_whole_sums)
        self._locks: dict[tuple[int, int, str], threading.Lock] = {}

    def _lock(self, number: int, purpose: str) -> threading.Lock:
        """So that many threads don't all fetch the same table. A fork may have caught one locked."""
        return self._locks.setdefault((os.getpid(), number % _KEPT, purpose), threading.Lock())

    def _read_frames(self, number: int) -> Frames:
        shard = self.shards[number]
        read = functools.partial(read_exactly, self.storage, shard.path)
        return Frames(shard.path, read, shard.zstd_size or 0, self.sizes[number])

    def _data(self, number: int, start: int, stop: int) -> bytes:
        shard = self.shards[number]
        if self.extension != "bin" or shard.zstd_size is None:
            return read_exactly(self.storage, shard.file(self.extension), start, stop - start)
        with self._lock(number, "frames"):
            frames = self._frames(number)
        return frames.read(start, stop)

    def _read_whole_sums(self, number: int) -> bytes:
        return self.storage.read(self.shards[number].file(SUMS))

    def _sums(self, number: int, start: int, stop: int) -> bytes | None:
        assert self.sums is not None
        path, first_sum = self.shards[number].file(SUMS), int(self.sums.first_sums[self.extension][number])
        first, size = SUM_SIZE * (first_sum + start // BLOCK), SUM_SIZE * block_count(stop - start)
        try:
            if self.sums.sizes[number] > _WHOLE_SUMS:
                stored = self.storage.read_range(path, first, size)
            else:
                with self._lock(number, "sums"):
                    stored = self._whole_sums(number)[first : first + size]
        except FileNotFoundError:  # Release 1 wrote this shard.
            self._has_no_sums.add(number)
            return None
        if len(stored) != size:
            raise StoreError(f"{path} is cut short. `shardstore verify --add-checksums` makes it anew.")
        return stored

    def _send(self, number: int, start: int, stop: int) -> Requests:
        data = request_pool().submit(self._data, number, start, stop)
        if self.sums is None or number in self._has_no_sums:
            return Requests(data, None)
        return Requests(data, request_pool().submit(self._sums, number, start, stop))

    def start(self, number: int, start: int, stop: int) -> Extent:
        """`start` and `stop` are at the edges of blocks, or at the file's end."""
        shard = self.shards[number]
        key = key_of((shard.checksums or {}).get(self.extension, ""))
        return Extent(shard.file(self.extension), start, key, functools.partial(self._send, number, start, stop))
