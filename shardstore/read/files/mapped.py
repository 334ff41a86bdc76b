"""Read a split's files in place, through memory maps, and check each block against its .sums when it is first used.

The native gather makes the same checks with the same bits, and leaves it to this file to report damage.
"""

import resource
from collections.abc import Iterable

import numpy as np

from shardstore.errors import HOW_TO_MEND, StoreError
from shardstore.format.foreign import TokenFile
from shardstore.format.sums import CHECKSUM_BLOCK_BYTES, SUM_SIZE, SUMS, block_count, block_sums, key_of
from shardstore.format.unrecorded import warn_if_sums_are_lost
from shardstore.ranges import offsets_of
from shardstore.read.files.protocol import Pending, Ranges
from shardstore.storage.base import Storage
from shardstore.storage.shard_files import Files

EXTENSIONS = ("bin", "idx", "mask")  # in the order of their sums
SMALL_SUMS = 4096  # bytes of a .sums that is cheaper to hold than to map
COLD_READS = 1024  # after which one goes unannounced, to see if that is still needed
_READS_BETWEEN_LOOKS = 8
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)  # macOS counts only by process


class PageFaultMonitor:
    """Tells whether reads are going to the disk. That changes only the speed, never the ids.

    Telling the kernel of a span before reading it costs more than a warm read, and saves a hundred times that on a cold
    one. So spans are announced at first, and again for a while whenever a page had to be waited for.
    """

    def __init__(self, *, mapped: bool) -> None:
        self._reads = self._next_look = self._faults = 0
        self._cold_until = COLD_READS if mapped else float("inf")  # Without a map, no fault tells that reads are warm.

    def count_reads(self, count: int = 1) -> bool:
        """Count some reads that the calling thread is about to make, and return whether to announce them."""
        self._reads += count
        if self._reads >= self._next_look:
            self._next_look = self._reads + _READS_BETWEEN_LOOKS
            faults = resource.getrusage(_THIS_THREAD).ru_majflt
            if faults != self._faults:
                self._faults = faults
                self._cold_until = max(self._cold_until, self._reads + COLD_READS)
        return self._reads < self._cold_until


def file_sizes(shards: list[TokenFile], id_size: int) -> dict[str, np.ndarray]:
    """Return the size of each shard's file, by the kind of file."""
    return {kind: np.array([shard.size(kind, id_size) for shard in shards], np.int64) for kind in EXTENSIONS}


def compare_blocks(path: str, data: bytes | memoryview, stored: bytes | memoryview, key: int, first: int) -> None:
    """Raise if `data`, which starts with block number `first` of its file, doesn't match its `stored` sums."""
    sums = (block_sums(data) ^ np.uint32(key)).tobytes()
    if sums != stored:
        block = first + int(np.argmax(np.frombuffer(sums, np.uint32) != np.frombuffer(stored, np.uint32)))
        raise StoreError(
            f"{path} is damaged: its bytes from {block * CHECKSUM_BLOCK_BYTES:,} on don't match their checksum in the "
            f".sums file. {HOW_TO_MEND}"
        )


class Sums(Files):
    """The .sums files of a split. A shard that version 0.1.0 wrote has none."""

    fix = (
        "If the store was overwritten, open it again. Otherwise, `shardstore verify --add-checksums` checks the shards "
        "and makes such files anew."
    )

    def __init__(self, storage: Storage, shards: list[TokenFile], sizes: dict[str, np.ndarray], mapped: bool) -> None:
        ends = np.cumsum([-(-sizes[extension] // CHECKSUM_BLOCK_BYTES) for extension in EXTENSIONS], axis=0)
        self.first_sums = dict(zip(EXTENSIONS, [np.zeros(len(shards), np.int64), *ends]))  # by shard
        self.sizes = sums_sizes = (SUM_SIZE * ends[-1]).tolist()
        super().__init__(storage, len(shards), lambda i: (shards[i].file(SUMS), sums_sizes[i]), mapped=mapped)
        self._is_recorded = [SUMS in shard.has for shard in shards]
        self._exists: dict[int, bool] = {}
        self._has_missed_one = False

    def exist(self, shard: int) -> bool:
        """Return whether the shard should be checked. If the index records its .sums, reading that will tell more."""
        if self._is_recorded[shard]:
            return True
        if shard not in self._exists:
            exists = self.storage.exists(self.describe(shard)[0])
            if not exists:
                self.note_missing(shard)
            self._exists[shard] = exists
        return self._exists[shard]

    def note_missing(self, shard: int) -> None:
        """Raise if the index records the shard's .sums. Otherwise warn, if it should have one."""
        if self._is_recorded[shard]:
            raise self.fault_of(shard, "is missing")
        if not self._has_missed_one:
            warn_if_sums_are_lost(self.storage)
            self._has_missed_one = True

    def fault_of(self, shard: int, fault: str) -> StoreError:
        return StoreError(f"{self.describe(shard)[0]} {fault}. {self.fix}")

    def view(self, shard: int) -> memoryview:
        if self.views[shard] is None and self.sizes[shard] <= SMALL_SUMS:
            self.views[shard] = memoryview(self.pread(shard, 0, self.sizes[shard]))
        return super().view(shard)

    def announce(self, shard: int, start: int, stop: int) -> None:
        if self.sizes[shard] > SMALL_SUMS:
            super().announce(shard, start, stop)
        elif self.views[shard] is None:
            self.storage.prefetch(self.describe(shard)[0], 0, self.sizes[shard])


class MappedFiles(Files):
    """One kind of a split's files. `checked` has a bit for each block, and a shard's bits start at its `first_bits`."""

    def __init__(
        self,
        storage: Storage,
        shards: list[TokenFile],
        extension: str,
        sizes: np.ndarray,
        sums: Sums | None,
        monitor: PageFaultMonitor,
        *,
        mapped: bool,
    ) -> None:
        size_list = sizes.tolist()
        super().__init__(storage, len(shards), lambda i: (shards[i].file(extension), size_list[i]), mapped=mapped)
        self.sums, self.monitor, self._sizes = sums, monitor, size_list
        first_bits = 8 * offsets_of(-(-sizes // (8 * CHECKSUM_BLOCK_BYTES)))
        self.checked = np.zeros(first_bits[-1] // 8 if sums else 0, np.uint8).data
        self.first_bits: list[int] = first_bits.tolist()
        # For each shard, as the native gather takes it: its first bit, its first sum, and the key of its sums.
        self.layout = np.zeros((len(shards), 3), np.int64)
        self.layout[:, 0] = np.where(sizes > 0, first_bits[:-1], -1)
        if sums and sizes.any():
            self.layout[:, 1] = sums.first_sums[extension]
            self.layout[:, 2] = [key_of((shard.checksums or {}).get(extension, "")) for shard in shards]

    def trust(self, shard: int) -> None:
        """Count all blocks of a shard that has no .sums as checked."""
        np.asarray(self.checked)[self.first_bits[shard] // 8 : self.first_bits[shard + 1] // 8] = 0xFF

    def _unchecked_blocks(self, ranges: Iterable[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
        """For each range that has an unchecked block, return its shard, the first such block, and its blocks' end."""
        if self.sums is None:
            return []
        checked, found = self.checked, []
        for shard, start, stop in ranges:
            first_bit, stop_block = self.first_bits[shard], block_count(stop)
            for bit in range(first_bit + start // CHECKSUM_BLOCK_BYTES, first_bit + stop_block):
                if checked[bit >> 3] >> (bit & 7) & 1:
                    continue
                if self.sums.exist(shard):
                    found.append((shard, bit - first_bit, stop_block))
                else:
                    self.trust(shard)
                break
        return found

    def _check_blocks(self, shard: int, first: int, stop: int) -> None:
        assert self.sums is not None
        first_bit, first_sum, key = self.layout[shard].tolist()
        stored = self.sums.read(shard, SUM_SIZE * (first_sum + first), SUM_SIZE * (stop - first))
        first_byte = first * CHECKSUM_BLOCK_BYTES
        stop_byte = min(stop * CHECKSUM_BLOCK_BYTES, self._sizes[shard])
        compare_blocks(
            self.describe(shard)[0], self.read(shard, first_byte, stop_byte - first_byte), stored, key, first
        )
        for bit in range(first_bit + first, first_bit + stop):
            # This may undo a bit that the gather sets at the same moment. That block is then only checked again.
            self.checked[bit >> 3] |= 1 << (bit & 7)

    def _check(self, ranges: Iterable[tuple[int, int, int]]) -> None:
        for blocks in self._unchecked_blocks(ranges):
            self._check_blocks(*blocks)

    def prefetch(self, ranges: Ranges) -> list[Pending]:
        if self.monitor.count_reads():
            for shard, start, stop in zip(*ranges):
                self.announce(shard, start, stop)
            for shard, first, stop in self._unchecked_blocks(zip(*ranges)):
                assert self.sums is not None
                first_sum = int(self.layout[shard, 1])
                self.sums.announce(shard, SUM_SIZE * (first_sum + first), SUM_SIZE * (first_sum + stop))
        return []

    def join(self, ranges: Ranges) -> bytes:
        self.prefetch(ranges)  # so that the waits overlap
        self._check(zip(*ranges))
        return self.join_unchecked(*ranges)

    def lend(self, shard: int, start: int, size: int) -> np.ndarray:
        self._check([(shard, start, start + size)])
        return self.lend_unchecked(shard, start, size)

    def read_whole(self, shard: int) -> memoryview | bytes:
        self._check([(shard, 0, self._sizes[shard])])
        return self.read(shard, 0, self._sizes[shard])
