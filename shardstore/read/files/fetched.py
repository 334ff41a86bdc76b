"""Read files that can't be mapped, because they are in a bucket or compressed.

Whoever knows what it will read makes a `Prefetch`. That joins neighbouring ranges into *extents*, and has the `Fetcher`
get and check each one in the background, in the order of their first use:

    ranges     ==  ==    ==                    ==
    extents    ============                    ==

`FetchedFiles` serves reads from the prefetches that someone still holds, so dropping one frees its memory.
"""

import contextlib
import functools
import operator
import os
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import CancelledError
from itertools import compress

import numpy as np

from shardstore.errors import StoreError
from shardstore.format.foreign import TokenFile
from shardstore.format.seekable import Frames
from shardstore.format.sums import CHECKSUM_BLOCK_BYTES, SUM_SIZE, SUMS, block_count, key_of
from shardstore.ranges import offsets_of
from shardstore.read.files.mapped import Sums, compare_blocks
from shardstore.read.files.protocol import Pending, Ranges
from shardstore.storage.base import Storage
from shardstore.storage.remote import LONGEST_READ, request_pool

GAP = 1 << 16  # bytes between two ranges that cost less than another request
_EXTENT = LONGEST_READ // 2  # bytes after which another extent begins, so that each is one request
_MOST_READ_AHEAD = 1 << 22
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
            with contextlib.suppress(CancelledError):  # Another thread has dropped the prefetch.
                self._data = memoryview(request.result())
        return self._data

    def cancel(self) -> None:
        self._request.cancel()


class Fetcher:
    """Gets ranges of one kind of file, from a bucket or out of zstd frames, and checks them."""

    def __init__(
        self, storage: Storage, shards: list[TokenFile], extension: str, sizes: list[int], sums: Sums | None
    ) -> None:
        self.storage, self.shards, self.extension, self.sizes, self.sums = storage, shards, extension, sizes, sums
        self._has_no_sums: set[int] = set()
        self._frames = functools.lru_cache(_KEPT)(self._read_frames)
        self._whole_sums = functools.lru_cache(_KEPT)(self._read_whole_sums)
        self._locks: dict[tuple[int, int, str], threading.Lock] = {}

    def _lock(self, number: int, purpose: str) -> threading.Lock:
        """Return the lock that keeps threads from all fetching one table. A fork gets new ones, which no one holds."""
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
        assert self.sums is not None
        return self._read_sums(number, 0, self.sums.sizes[number])

    def _read_sums(self, number: int, start: int, size: int) -> bytes:
        assert self.sums is not None
        stored = self.storage.read_range(self.shards[number].file(SUMS), start, size)
        if len(stored) != size:
            raise self.sums.fault_of(number, "is cut short")
        return stored

    def _sums(self, number: int, start: int, stop: int) -> bytes | None:
        assert self.sums is not None
        first_sum = int(self.sums.first_sums[self.extension][number])
        first, size = SUM_SIZE * (first_sum + start // CHECKSUM_BLOCK_BYTES), SUM_SIZE * block_count(stop - start)
        try:
            if self.sums.sizes[number] > _WHOLE_SUMS:
                return self._read_sums(number, first, size)
            with self._lock(number, "sums"):
                return self._whole_sums(number)[first : first + size]
        except FileNotFoundError:
            self.sums.note_missing(number)
            self._has_no_sums.add(number)
            return None
        except OSError as error:
            raise StoreError(f"Can't read {self.shards[number].file(SUMS)}: {error.strerror}.") from error

    def _checked_data(self, number: int, start: int, stop: int) -> bytes:
        """Fetch and check a range. Both requests share a connection, since another costs more than the wait.

        The checksums come first, so that their wait passes while the trainer is still busy with the round before.
        """
        has_sums = self.sums is not None and number not in self._has_no_sums
        stored = self._sums(number, start, stop) if has_sums else None
        data = self._data(number, start, stop)
        if stored is not None:
            shard = self.shards[number]
            key = key_of((shard.checksums or {}).get(self.extension, ""))
            compare_blocks(shard.file(self.extension), data, stored, key, start // CHECKSUM_BLOCK_BYTES)
        return data

    def start(self, number: int, start: int, stop: int) -> Extent:
        """Start to fetch a range whose ends are at the edges of blocks, or at the file's end."""
        return Extent(start, functools.partial(self._checked_data, number, start, stop))


def _cancel(extents: list[Extent], process: int) -> None:
    if os.getpid() == process:
        for extent in extents:
            extent.cancel()


def _not_empty(ranges: Ranges) -> Ranges:
    is_kept = list(map(operator.lt, ranges.starts, ranges.stops))
    return Ranges(*(list(compress(column, is_kept)) for column in ranges))


def _first_ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Find the sorted ranges that begin an extent: those after a gap, and those that would make one too long."""
    is_after_gap = np.append(True, starts[1:] > stops[:-1] + GAP)
    gap_ends = np.maximum.accumulate(np.where(is_after_gap, starts, 0))  # for each range, where its last gap ends
    parts = (starts - gap_ends) // _EXTENT
    return np.flatnonzero(is_after_gap | (np.diff(parts, prepend=0) > 0))


class Prefetch:
    """The extents that cover some ranges. Making it starts their requests, and dropping it cancels those not yet sent.

    A *place* counts bytes through all the files, laid end to end with a gap between them. File n begins at the place
    `origins[n]`.
    """

    def __init__(
        self, fetcher: Fetcher, origins: np.ndarray, shards: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> None:
        # Widen the ranges to whole blocks, since those have checksums. Then sort them by place.
        starts = origins[shards] + starts // CHECKSUM_BLOCK_BYTES * CHECKSUM_BLOCK_BYTES
        stops = origins[shards] + (stops + CHECKSUM_BLOCK_BYTES - 1) // CHECKSUM_BLOCK_BYTES * CHECKSUM_BLOCK_BYTES
        order = np.argsort(starts, kind="stable")
        shards, starts, stops = shards[order], starts[order], np.maximum.accumulate(stops[order])

        firsts = _first_ranges(starts, stops)
        self.starts: list[int] = starts[firsts].tolist()  # of each extent
        self.stops: list[int] = np.maximum.reduceat(stops, firsts).tolist()

        first_uses = np.minimum.reduceat(order, firsts)
        extents = {}
        for i in np.argsort(first_uses).tolist():
            number = int(shards[firsts[i]])
            origin = int(origins[number])
            stop = min(self.stops[i] - origin, fetcher.sizes[number])
            extents[i] = fetcher.start(number, self.starts[i] - origin, stop)
        self.extents = [extents[i] for i in range(len(firsts))]
        self.process: int | None = os.getpid()  # the one whose reads it serves
        self._cancel = weakref.finalize(self, _cancel, self.extents, self.process)

    def cancel(self) -> None:
        """Serve no more reads. An error's traceback may keep a prefetch alive long after its owner has dropped it."""
        self._cancel()
        self.process = None


class FetchedFiles:
    """One kind of a split's files, as `ShardFiles` describes them."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        sizes = np.array(fetcher.sizes, np.int64)
        self._origins = offsets_of((sizes // LONGEST_READ + 2) * LONGEST_READ)
        self._origin_list: list[int] = self._origins.tolist()
        self._prefetches: list[weakref.ref[Prefetch]] = []  # the oldest first
        self._latest: Prefetch | None = None  # made by a read that found none

    def _start(self, ranges: Ranges) -> Prefetch:
        prefetch = Prefetch(self.fetcher, self._origins, *np.array(ranges, np.int64))
        # The list changes only by single calls, so that no thread's prefetch is lost to another's.
        self._prefetches.append(weakref.ref(prefetch, self._prefetches.remove))
        return prefetch

    def prefetch(self, ranges: Ranges) -> list[Pending]:
        ranges = _not_empty(ranges)
        return [self._start(ranges)] if ranges.shards else []

    def _find(self, ranges: Ranges) -> list[Extent] | None:
        """Return the extent of each range, or None if some range is in no prefetch. No range may be empty."""
        # An older prefetch has had longer to arrive, so it comes first. A fork has none of the threads that fetch.
        process = os.getpid()
        alive = [reference() for reference in self._prefetches.copy()]
        prefetches = [prefetch for prefetch in alive if prefetch and prefetch.process == process]
        extents = []
        for shard, start, stop in zip(*ranges):
            origin = self._origin_list[shard]
            for prefetch in prefetches:
                at = bisect_right(prefetch.starts, origin + start) - 1
                if at >= 0 and origin + stop <= prefetch.stops[at]:
                    extents.append(prefetch.extents[at])
                    break
            else:
                return None
        return extents

    def _with_read_ahead(self, ranges: Ranges) -> Ranges:
        """Lengthen the range of a reader that goes on where it was, as through `store.documents`, twofold each time."""
        latest = self._latest
        if len(ranges.shards) > 1 or latest is None or len(latest.starts) > 1:
            return ranges
        [shard], [start], [stop] = ranges
        if not latest.starts[0] <= self._origin_list[shard] + start <= latest.stops[0]:
            return ranges
        more = min(2 * (latest.stops[0] - latest.starts[0]), _MOST_READ_AHEAD)
        return ranges._replace(stops=[min(stop + more, self.fetcher.sizes[shard])])

    def _parts(self, ranges: Ranges) -> list[memoryview]:
        """Wait for each range. If the prefetches lack any of them, they are all fetched now, side by side."""
        ranges = _not_empty(ranges)
        while (extents := self._find(ranges)) is None:
            self._latest = _held = self._start(self._with_read_ahead(ranges))  # Another thread may replace `_latest`.
        try:
            pieces = zip(extents, ranges.starts, ranges.stops)
            return [extent.wait()[start - extent.start : stop - extent.start] for extent, start, stop in pieces]
        except BaseException:
            if self._latest is not None:  # Another try must fetch them anew.
                self._latest.cancel()
            raise

    def join(self, ranges: Ranges) -> bytes:
        return b"".join(self._parts(ranges))

    def lend(self, shard: int, start: int, size: int) -> np.ndarray:
        return np.frombuffer(self.join(Ranges([shard], [start], [start + size])), np.uint8)
