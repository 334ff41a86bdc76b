"""Read a split's files in place, through memory maps, and check each block against its .sums when it is first used.

The native gather makes the same checks with the same bits, and leaves it to this file to report damage.
"""

import resource
from collections.abc import Iterable, Sequence

import numpy as np

from shardstore.errors import StoreError
from shardstore.format.foreign import TokenFile
from shardstore.format.sums import CHECKSUM_BLOCK_BYTES, SUM_SIZE, SUMS, block_count, block_sums, key_of
from shardstore.ranges import offsets_of
from shardstore.storage.base import Storage
from shardstore.storage.shard_files import Files

COLD_READS = 1024  # after which one goes unannounced, to see if that is still needed
_READS_BETWEEN_LOOKS = 8
_WHO = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)  # macOS counts only by process


class PageFaultMonitor:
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


EXTENSIONS = ("bin", "idx", "mask")  # in the order of their sums
SMALL_SUMS = 4096  # bytes of a .sums that is cheaper to hold than to map


def file_sizes(shards: list[TokenFile], id_size: int) -> dict[str, np.ndarray]:
    return {kind: np.array([shard.size(kind, id_size) for shard in shards], np.int64) for kind in EXTENSIONS}


def compare_blocks(path: str, data: bytes | memoryview, stored: bytes | memoryview, key: int, first: int) -> None:
    """`data` starts with the file's block number `first`, and `stored` is its part of the .sums."""
    sums = (block_sums(data) ^ np.uint32(key)).tobytes()
    if sums != stored:
        block = first + int(np.argmax(np.frombuffer(sums, np.uint32) != np.frombuffer(stored, np.uint32)))
        raise StoreError(
            f"{path} is damaged: its bytes from {block * CHECKSUM_BLOCK_BYTES:,} on don't match their checksum. "
            "Restore it, or build again. `shardstore verify` lists all bad files, and tells if the fault is in the "
            ".sums file."
        )


class Sums(Files):
    """The .sums files of a split. A shard that release 1 wrote has none."""

    def __init__(self, storage: Storage, shards: list[TokenFile], sizes: dict[str, np.ndarray], mapped: bool) -> None:
        ends = np.cumsum([-(-sizes[extension] // CHECKSUM_BLOCK_BYTES) for extension in EXTENSIONS], axis=0)
        self.first_sums = dict(zip(EXTENSIONS, [np.zeros(len(shards), np.int64), *ends]))  # by shard
        self.sizes = own_sizes = (SUM_SIZE * ends[-1]).tolist()
        super().__init__(storage, len(shards), lambda i: (shards[i].file(SUMS), own_sizes[i]), mapped=mapped)
        self._exists: dict[int, bool] = {}

    def exist(self, number: int) -> bool:
        if number not in self._exists:
            self._exists[number] = self.storage.exists(self.describe(number)[0])
        return self._exists[number]

    def view(self, number: int) -> memoryview:
        if self.views[number] is None and self.sizes[number] <= SMALL_SUMS:
            self.views[number] = memoryview(self.pread(number, 0, self.sizes[number]))
        return super().view(number)

    def hint(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> None:
        for number, start, stop in zip(numbers, starts, stops):
            if self.sizes[number] > SMALL_SUMS:
                super().hint([number], [start], [stop])
            elif self.views[number] is None:
                self.storage.prefetch(self.describe(number)[0], 0, self.sizes[number])


class CheckedFiles(Files):
    """One kind of a split's files. `checked` has a bit for each block, and a shard's bits start at its `first_bits`."""

    def __init__(
        self,
        storage: Storage,
        shards: list[TokenFile],
        extension: str,
        sizes: np.ndarray,
        sums: Sums | None,
        mapped: bool,
    ) -> None:
        size_list = sizes.tolist()
        super().__init__(storage, len(shards), lambda i: (shards[i].file(extension), size_list[i]), mapped=mapped)
        self.sums, self._sizes = sums, size_list
        first_bits = 8 * offsets_of(-(-sizes // (8 * CHECKSUM_BLOCK_BYTES)))
        self.checked = np.zeros(first_bits[-1] // 8 if sums else 0, np.uint8).data
        self.first_bits: list[int] = first_bits.tolist()
        # For each shard, as the native gather takes it: its first bit, its first sum, and the key of its sums.
        self.layout = np.zeros((len(shards), 3), np.int64)
        self.layout[:, 0] = np.where(sizes > 0, first_bits[:-1], -1)
        if sums and sizes.any():
            self.layout[:, 1] = sums.first_sums[extension]
            self.layout[:, 2] = [key_of((shard.checksums or {}).get(extension, "")) for shard in shards]

    def trust(self, numbers: Iterable[int]) -> None:
        """For shards that have no .sums."""
        for number in numbers:
            np.asarray(self.checked)[self.first_bits[number] // 8 : self.first_bits[number + 1] // 8] = 0xFF

    def _new_blocks(self, *ranges: Sequence[int]) -> list[tuple[int, int, int]]:
        """For each range that has an unchecked block: the shard, the first such block, and the end of its blocks."""
        if self.sums is None:
            return []
        checked, found = self.checked, []
        for number, start, stop in zip(*ranges):
            origin, stop_block = self.first_bits[number], block_count(stop)
            for bit in range(origin + start // CHECKSUM_BLOCK_BYTES, origin + stop_block):
                if checked[bit >> 3] >> (bit & 7) & 1:
                    continue
                if self.sums.exist(number):
                    found.append((number, bit - origin, stop_block))
                else:
                    self.trust([number])
                break
        return found

    def _check_blocks(self, number: int, first: int, stop: int) -> None:
        assert self.sums is not None
        first_bit, first_sum, key = self.layout[number].tolist()
        stored = self.sums.read(number, SUM_SIZE * (first_sum + first), SUM_SIZE * (stop - first))
        data = self.read(
            number,
            first * CHECKSUM_BLOCK_BYTES,
            min(stop * CHECKSUM_BLOCK_BYTES, self._sizes[number]) - first * CHECKSUM_BLOCK_BYTES,
        )
        compare_blocks(self.describe(number)[0], data, stored, key, first)
        for bit in range(first_bit + first, first_bit + stop):
            self.checked[bit >> 3] |= 1 << (bit & 7)

    def check(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> None:
        """Call it before reading these ranges."""
        for blocks in self._new_blocks(numbers, starts, stops):
            self._check_blocks(*blocks)

    def hint(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> None:
        super().hint(numbers, starts, stops)
        for number, first, stop in self._new_blocks(numbers, starts, stops):
            assert self.sums is not None
            first_sum = int(self.layout[number, 1])
            self.sums.hint([number], [SUM_SIZE * (first_sum + first)], [SUM_SIZE * (first_sum + stop)])
