"""`Muted`: the spans of a stream that take no loss, whatever its mask says."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Muted(NamedTuple):
    starts: np.ndarray  # ascending
    stops: np.ndarray

    def overlaps(self, starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[int, int, int]]:
        """For each muted part of these spans: which span it is in, and its start and stop within that.

        >>> list(Muted(np.array([5]), np.array([9])).overlaps(np.array([0, 7]), np.array([4, 12])))
        [(1, 0, 2)]
        """
        firsts, ends = self.stops.searchsorted(starts, "right"), self.starts.searchsorted(stops, "left")
        for span in np.flatnonzero(firsts < ends).tolist():
            start, stop = int(starts[span]), int(stops[span])
            for muted in range(firsts[span], ends[span]):
                low, high = max(int(self.starts[muted]), start), min(int(self.stops[muted]), stop)
                if low < high:
                    yield span, low - start, high - start
