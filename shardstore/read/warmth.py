"""`Warmth`: whether reads are going to the disk.

Telling the kernel of a span before reading it costs more than a warm read, and saves a hundred times that on a cold
one. So spans are announced at first, and again for a while whenever a page had to be waited for. That changes only the
speed, never the ids.
"""

import resource

COLD_READS = 1024  # after which one goes unannounced, to see if that is still needed
_READS_BETWEEN_LOOKS = 8
_WHO = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)  # macOS counts only by process


class Warmth:
    def __init__(self, *, mapped: bool) -> None:
        """Reads without a map cause no page faults, so nothing tells that they are warm."""
        self._reads = 0
        self._cold_until = COLD_READS if mapped else float("inf")
        self._faults = 0

    def is_cold(self) -> bool:
        """Call it once for each read."""
        self._reads += 1
        if self._reads % _READS_BETWEEN_LOOKS == 0:
            faults = resource.getrusage(_WHO).ru_majflt
            if faults != self._faults:
                self._faults = faults
                self._cold_until = max(self._cold_until, self._reads + COLD_READS)
        return self._reads < self._cold_until
