"""`FetchedFiles`: read files that can't be mapped, because they are in a bucket or compressed.

Whoever knows what it will read makes a `Plan`. That joins neighbouring ranges into extents, and starts to fetch them
in the order of their first use. Reads are served from the plans that someone holds, so dropping one frees memory.

    ranges     ==  ==    ==                    ==
    extents    ============                    ==
"""

import operator
import os
import weakref
from bisect import bisect_right
from collections.abc import Sequence
from itertools import compress

import numpy as np

from shardstore.format.sums import BLOCK
from shardstore.read.fetcher import Extent, Fetcher
from shardstore.storage.remote import LONGEST_READ
from shardstore.texts import offsets_of

GAP = 1 << 16  # bytes between two ranges that cost less than another request
_EXTENT = LONGEST_READ // 2  # bytes after which another extent begins, so that each is one request
_MOST_READ_AHEAD = 1 << 22


def _cancel(extents: list[Extent], process: int) -> None:
    if os.getpid() == process:
        for extent in extents:
            extent.cancel()


def _not_empty(numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> list[Sequence[int]]:
    is_kept = list(map(operator.lt, starts, stops))
    return [list(compress(column, is_kept)) for column in (numbers, starts, stops)]


def _first_ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Which of these sorted ranges begin an extent: those after a gap, and those that would make one too long."""
    is_after_gap = np.append(True, starts[1:] > stops[:-1] + GAP)
    stretch_starts = np.maximum.accumulate(np.where(is_after_gap, starts, 0))  # for each range, where its last gap ends
    parts = (starts - stretch_starts) // _EXTENT
    return np.flatnonzero(is_after_gap | (np.diff(parts, prepend=0) > 0))


class Plan:
    """The extents that cover some ranges. Making it starts their requests, and dropping it cancels those not yet sent.

    A *place* counts bytes through all the files, laid end to end with a gap between them. File n begins at the place
    `origins[n]`.
    """

    def __init__(
        self, fetcher: Fetcher, origins: np.ndarray, numbers: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> None:
        # Widen the ranges to whole blocks, since those have checksums. Then sort them by place.
        starts = origins[numbers] + starts // BLOCK * BLOCK
        stops = origins[numbers] + (stops + BLOCK - 1) // BLOCK * BLOCK
        order = np.argsort(starts, kind="stable")
        numbers, starts, stops = numbers[order], starts[order], np.maximum.accumulate(stops[order])

        firsts = _first_ranges(starts, stops)
        self.starts: list[int] = starts[firsts].tolist()  # of each extent
        self.stops: list[int] = np.maximum.reduceat(stops, firsts).tolist()

        first_uses = np.minimum.reduceat(order, firsts)
        extents = {}
        for i in np.argsort(first_uses).tolist():
            number = int(numbers[firsts[i]])
            origin = int(origins[number])
            stop = min(self.stops[i] - origin, fetcher.sizes[number])
            extents[i] = fetcher.start(number, self.starts[i] - origin, stop)
        self.extents = [extents[i] for i in range(len(firsts))]
        self.process: int | None = os.getpid()  # the one whose reads it serves
        self._cancel = weakref.finalize(self, _cancel, self.extents, self.process)

    def abandon(self) -> None:
        """Serve no more reads. An error's traceback may keep a plan alive long after its owner has dropped it."""
        self._cancel()
        self.process = None


class FetchedFiles:
    """One kind of a split's files. It offers what `CheckedFiles` does, and checks each extent as it arrives."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        sizes = np.array(fetcher.sizes, np.int64)
        self._origins = offsets_of((sizes // LONGEST_READ + 2) * LONGEST_READ)
        self._origin_list: list[int] = self._origins.tolist()
        self._plans: list[weakref.ref[Plan]] = []  # the newest first
        self._latest: Plan | None = None  # of a read that had none

    def plan(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> Plan | None:
        ranges = np.array([numbers, starts, stops], np.int64)
        ranges = ranges[:, ranges[1] < ranges[2]]
        if not ranges.size:
            return None
        plan = Plan(self.fetcher, self._origins, *ranges)
        self._plans = [weakref.ref(plan), *(older for older in self._plans if older() is not None)]
        return plan

    def _find(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> list[Extent] | None:
        """The extent of each range, or None if some range is in no plan. No range may be empty."""
        # An older plan has had longer to arrive, so it comes first. A fork has none of the threads that fetch.
        process, origins = os.getpid(), self._origin_list
        plans = [plan for reference in reversed(self._plans) if (plan := reference()) and plan.process == process]
        extents = []
        for number, start, stop in zip(numbers, starts, stops):
            origin = origins[number]
            for plan in plans:
                at = bisect_right(plan.starts, origin + start) - 1
                if at >= 0 and origin + stop <= plan.stops[at]:
                    extents.append(plan.extents[at])
                    break
            else:
                return None
        return extents

    def _extents(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> list[Extent]:
        """If a plan lacks any of these ranges, they are fetched now, all at once."""
        while (extents := self._find(numbers, starts, stops)) is None:
            self._latest = self.plan(numbers, starts, self._with_read_ahead(numbers, starts, stops))
        return extents

    def check(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> None:
        """Call it before reading these ranges one by one, so that their requests overlap."""
        self._extents(*_not_empty(numbers, starts, stops))

    def _with_read_ahead(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> Sequence[int]:
        """A reader that goes on where it was, as through `store.documents`, gets twice as much each time."""
        latest = self._latest
        if len(numbers) > 1 or latest is None or len(latest.starts) > 1:
            return stops
        if not latest.starts[0] <= self._origin_list[numbers[0]] + starts[0] <= latest.stops[0]:
            return stops
        more = min(2 * (latest.stops[0] - latest.starts[0]), _MOST_READ_AHEAD)
        return [min(stops[0] + more, self.fetcher.sizes[numbers[0]])]

    def hint(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> None:
        """Without a plan, nothing would hold the bytes."""

    def _parts(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> list[memoryview]:
        extents = self._extents(numbers, starts, stops)
        try:
            return [
                one.wait()[start - one.start : stop - one.start] for one, start, stop in zip(extents, starts, stops)
            ]
        except BaseException:
            if self._latest is not None:  # Another try must fetch them anew.
                self._latest.abandon()
            raise

    def read(self, number: int, start: int, size: int) -> memoryview | bytes:
        return self._parts([number], [start], [start + size])[0] if size else b""

    def lend(self, number: int, start: int, size: int) -> np.ndarray:
        return np.frombuffer(bytes(self.read(number, start, size)), np.uint8)

    def join(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> bytes:
        return b"".join(self._parts(*_not_empty(numbers, starts, stops)))
