"""`CheckedFiles`: check each block of a shard's file against its .sums, the first time that it is used."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from shardstore.errors import StoreError
from shardstore.format.foreign import TokenFile
from shardstore.format.sums import BLOCK, LOW_BITS, SUM_SIZE, block_count, key_of
from shardstore.storage.base import Storage
from shardstore.storage.shard_files import MOST_MAPPED, Files
from shardstore.texts import offsets_of


def damaged(path: str, block: int) -> StoreError:
    return StoreError(
        f"{path} is damaged: its bytes from {block * BLOCK:,} on don't match their checksum. Restore it, or build "
        "again. `shardstore verify` lists all bad files, and tells if the fault is in the .sums file."
    )


class Sums:
    """The .sums files of a split. A shard that release 1 wrote has none."""

    def __init__(self, storage: Storage, shards: list[TokenFile], id_size: int, *, mapped: bool) -> None:
        self.storage, self.shards, self.id_size = storage, shards, id_size
        self.files = Files(storage, len(shards), self._describe, mapped=mapped and len(shards) <= MOST_MAPPED // 4)
        self._exists: dict[int, bool] = {}

    def _describe(self, number: int) -> tuple[str, int]:
        shard = self.shards[number]
        return shard.sums_path, SUM_SIZE * shard.first_sum(None, self.id_size)

    def exist(self, number: int) -> bool:
        if number not in self._exists:
            self._exists[number] = self.storage.exists(self.shards[number].sums_path)
        return self._exists[number]


class CheckedFiles(Files):
    """One kind of a split's files. `checked` has a bit for each block, and a shard's bits start at its `first_bits`."""

    def __init__(
        self, storage: Storage, shards: list[TokenFile], extension: str, id_size: int, sums: Sums | None, mapped: bool
    ) -> None:
        def describe(number: int) -> tuple[str, int]:
            return shards[number].file(extension), shards[number].size(extension, id_size)

        super().__init__(storage, len(shards), describe, mapped=mapped)
        self.extension, self.sums = extension, sums
        sizes = np.array([shard.size(extension, id_size) for shard in shards], np.int64)
        self.first_bits = 8 * offsets_of(-(-sizes // (8 * BLOCK)))
        self.checked = np.zeros(self.first_bits[-1] // 8 if sums else 0, np.uint8).data
        self._first_bits: list[int] = self.first_bits.tolist()
        self._sum_places: dict[int, tuple[int, int]] = {}

    def _sum_place(self, number: int) -> tuple[int, int]:
        """The byte of the .sums at which this file's start, and the key that they were XORed with."""
        if number not in self._sum_places:
            assert self.sums is not None
            shard = self.sums.shards[number]
            first = shard.first_sum(self.extension, self.sums.id_size)
            self._sum_places[number] = SUM_SIZE * first, key_of((shard.checksums or {})[self.extension])
        return self._sum_places[number]

    def _new_blocks(self, *ranges: Sequence[int]) -> list[tuple[int, int, int]]:
        """For each range that has an unchecked block: the shard, the first such block, and the end of its blocks."""
        if self.sums is None:
            return []
        checked, first_bits, found = self.checked, self._first_bits, []
        for number, start, stop in zip(*ranges):
            origin, stop_block = first_bits[number], block_count(stop)
            for bit in range(origin + start // BLOCK, origin + stop_block):
                if checked[bit >> 3] >> (bit & 7) & 1:
                    continue
                if self.sums.exist(number):
                    found.append((number, bit - origin, stop_block))
                else:
                    np.asarray(checked)[origin // 8 : first_bits[number + 1] // 8] = 0xFF
                break
        return found

    def _check_blocks(self, number: int, first: int, stop: int) -> None:
        assert self.sums is not None
        place, key = self._sum_place(number)
        sums = memoryview(self.sums.files.read(number, place + SUM_SIZE * first, SUM_SIZE * (stop - first))).cast("I")
        view = self.views[number]
        size = len(view) if view else self.describe(number)[1]
        data = memoryview(super().read(number, first * BLOCK, min(stop * BLOCK, size) - first * BLOCK))
        checked, bit, start = self.checked, self._first_bits[number] + first, 0
        for expected in sums:
            if xxh3_64_intdigest(data[start : start + BLOCK]) & LOW_BITS != expected ^ key:
                raise damaged(self.describe(number)[0], first + start // BLOCK)
            checked[bit >> 3] |= 1 << (bit & 7)
            bit, start = bit + 1, start + BLOCK

    def check(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> None:
        """Call it before reading these ranges."""
        for blocks in self._new_blocks(numbers, starts, stops):
            self._check_blocks(*blocks)

    def hint(self, numbers: Sequence[int], starts: Sequence[int], stops: Sequence[int]) -> None:
        super().hint(numbers, starts, stops)
        for number, first, stop in self._new_blocks(numbers, starts, stops):
            assert self.sums is not None
            place, _ = self._sum_place(number)
            self.sums.files.hint([number], [place + SUM_SIZE * first], [place + SUM_SIZE * stop])
