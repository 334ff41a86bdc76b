"""`Warmth`: a guess, from how long reads take, at whether a split is in the page cache.

Telling the kernel of a span before reading it costs about as much as a warm read, and saves a hundred times that on a
cold one. So spans are announced until several gathers in a row have been as quick as memory, and again after one that
wasn't. The guess changes only the speed, never the ids.
"""

QUICK_GATHERS = 8  # in a row
# What a warm gather takes at most, in seconds.
_PER_BYTE = 1e-9
_PER_MAPPED_SPAN = 8e-6
_PER_UNMAPPED_SPAN = 40e-6  # The announcement and the read each open and close the file.
_SPARE_SPANS = 4


class Warmth:
    def __init__(self, *, mapped: bool) -> None:
        self.is_warm = False
        self._quick_gathers = 0
        self._per_span = _PER_MAPPED_SPAN if mapped else _PER_UNMAPPED_SPAN

    def record(self, seconds: float, spans: int, size: int) -> None:
        """Take note of a gather of `size` bytes."""
        is_quick = seconds <= self._per_span * (spans + _SPARE_SPANS) + _PER_BYTE * size
        self._quick_gathers = self._quick_gathers + 1 if is_quick else 0
        self.is_warm = self._quick_gathers >= QUICK_GATHERS
