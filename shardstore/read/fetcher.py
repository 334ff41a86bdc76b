"""`Fetcher`: get one range of a shard's file in the background, from a bucket or out of zstd frames, and check it."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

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


class Extent:
    """Whole blocks of one file, from the byte `start` on, which are on their way or here."""

    def __init__(self, start: int, fetch: Callable[[], bytes]) -> None:
        self.start, self._fetch = start, fetch
        self._request = request_pool().submit(fetch)
        self._data: memoryview | None = None

    def wait(self) -> memoryview:
        while self._data is None:
            request = self._request
            # A failure may be minutes old, from an outage that is over by now.
            if request.done() and (request.cancelled() or request.exception()):
                request = self._request = request_pool().submit(self._fetch)
            with contextlib.suppress(CancelledError):  # Another thread has dropped the plan.
                self._data = memoryview(request.result())
        return self._data

    def cancel(self) -> None:
        self._request.cancel()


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

    def _checked_data(self, number: int, start: int, stop: int) -> bytes:
        """Both requests take the same connection in turn, since opening another costs more than the wait.

        The checksums come first, so that their wait passes while the trainer is still busy with the round before.
        """
        has_sums = self.sums is not None and number not in self._has_no_sums
        stored = self._sums(number, start, stop) if has_sums else None
        data = self._data(number, start, stop)
        if stored is not None:
            shard = self.shards[number]
            key = key_of((shard.checksums or {}).get(self.extension, ""))
            compare_blocks(shard.file(self.extension), data, stored, key, start // BLOCK)
        return data

    def start(self, number: int, start: int, stop: int) -> Extent:
        """`start` and `stop` are at the edges of blocks, or at the file's end."""
        return Extent(start, functools.partial(self._checked_data, number, start, stop))
