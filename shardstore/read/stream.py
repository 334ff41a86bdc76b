"""The token stream: spans of it, gathered from whichever shards hold them.

A span is a range of the split's tokens. It is cut at the shards' edges into pieces, and each piece is a range of one
file's bytes. With uint16 shards of 10 and 6 tokens, `edges` is [0, 10, 16], and the span from 8 to 13 is two pieces:

    shard 0, tokens 8 to 10, bytes 16 to 20
    shard 1, tokens 10 to 13, bytes 0 to 6
"""

from bisect import bisect_right
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from shardstore.format.foreign import TokenFile
from shardstore.ranges import numbers_in, offsets_of
from shardstore.read.files.fetched import FetchedFiles, Fetcher
from shardstore.read.files.mapped import SMALL_SUMS, MappedFiles, PageFaultMonitor, Sums, file_sizes
from shardstore.read.files.protocol import Pending, Ranges, ShardFiles
from shardstore.storage.base import Storage
from shardstore.storage.remote import RemoteStorage
from shardstore.storage.shard_files import MOST_MAPPED


class NativeShards(NamedTuple):
    """A stream's files as the native gather takes them. Its twin is `Shards`, in native/c/shards.h."""

    edges: np.ndarray
    layouts: np.ndarray  # for each shard: its header's size, and then the `layout` of its ids and of its mask
    id_size: int
    id_files: list[memoryview | None]  # None until a file is mapped
    mask_files: list[memoryview | None]
    sums_files: list[memoryview | None]
    checked_ids: memoryview  # a bit for each block
    checked_masks: memoryview


def cut_at_edges(
    edges: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Cut spans into pieces. Return each piece's span, the edge that it follows, its start and its stop.

    With edges [0, 10, 20], a span from 7 to 13 gives two pieces: 7 to 10 after edge 0, and 10 to 13 after edge 1.
    """
    firsts = edges[1:-1].searchsorted(starts, "right")
    counts = np.maximum(edges[1:-1].searchsorted(stops, "left") - firsts, 0) + 1
    spans = np.repeat(np.arange(len(starts)), counts)
    numbers = numbers_in(firsts, counts)
    return spans, numbers, np.maximum(starts[spans], edges[numbers]), np.minimum(stops[spans], edges[numbers + 1])


class Stream:
    """The tokens of a split's shards, laid end to end, and their loss mask."""

    def __init__(
        self, storage: Storage, shards: list[TokenFile], dtype: np.dtype, *, mapped: bool, check: bool
    ) -> None:
        self.storage, self.shards, self.dtype, self._mapped = storage, shards, dtype, mapped
        self.edges = offsets_of(np.array([shard.tokens for shard in shards], np.int64))
        self.edge_list: list[int] = self.edges.tolist()
        self.length = self.edge_list[-1]
        headers = np.array([shard.header for shard in shards], np.int64)
        # Token t of the stream is at byte t * itemsize - origins[shard] of its file.
        self.origins = self.edges[:-1] * dtype.itemsize - headers
        self.origin_list: list[int] = self.origins.tolist()

        self._has_masks = np.array([shard.mask is not None for shard in shards])
        self.has_mask = bool(self._has_masks.any())
        self._tokens_in_mask_byte = 8 if all((shard.mask or ".mask").endswith(".mask") for shard in shards) else 1
        self.sizes = file_sizes(shards, dtype.itemsize)
        self.sums = Sums(storage, shards, self.sizes, mapped) if check and shards[0].checksums else None

        self.is_remote = isinstance(storage, RemoteStorage)
        self.is_fetched = self.is_remote or any(shard.zstd_size for shard in shards)  # and not read in place
        is_all_mapped = mapped and not self.is_fetched and self._count_maps() <= MOST_MAPPED
        self.monitor = PageFaultMonitor(mapped=is_all_mapped)
        self.ids: ShardFiles = self._fetched_files("bin") if self.is_fetched else self.mapped_files("bin")
        self.masks: ShardFiles = self._fetched_files("mask") if self.is_remote else self.mapped_files("mask")

        self.native_shards = None  # It is set if the native gather can read these shards in place.
        if is_all_mapped and dtype.str in ("<u2", "<i4", "<u4", "<i8") and self._tokens_in_mask_byte == 8:
            ids, masks = self._in_place()
            layouts = np.column_stack([headers, ids.layout, masks.layout])
            files = ids.views, masks.views, self.sums.views if self.sums else []
            self.native_shards = NativeShards(self.edges, layouts, dtype.itemsize, *files, ids.checked, masks.checked)

    def _count_maps(self) -> int:
        large_sums = sum(size > SMALL_SUMS for size in self.sums.sizes) if self.sums else 0
        return len(self.shards) + int(self._has_masks.sum()) + large_sums

    def mapped_files(self, extension: str) -> MappedFiles:
        sizes = self.sizes[extension]
        return MappedFiles(self.storage, self.shards, extension, sizes, self.sums, self.monitor, mapped=self._mapped)

    def _fetched_files(self, extension: str) -> FetchedFiles:
        return FetchedFiles(Fetcher(self.storage, self.shards, extension, self.sizes[extension].tolist(), self.sums))

    def _in_place(self) -> tuple[MappedFiles, MappedFiles]:
        assert isinstance(self.ids, MappedFiles) and isinstance(self.masks, MappedFiles)
        return self.ids, self.masks

    def open_shards(self, numbers: Collection[int]) -> None:
        """Put these shards' ids, masks and sums at hand for the native gather."""
        ids, masks = self._in_place()
        sums = self.sums
        with_sums = {number for number in numbers if sums and sums.exist(number)}
        for number in with_sums:  # They can be on their way while the other files are mapped.
            assert sums is not None
            sums.announce(number, 0, 1)
        for number in numbers:
            ids.view(number)
            if self.shards[number].mask:
                masks.view(number)
        for number in numbers:
            if sums and number in with_sums:
                sums.view(number)
            else:
                ids.trust(number)
                masks.trust(number)

    def pieces(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cut spans at the shards' edges. Return each piece's shard, its start and its stop."""
        numbers = self.edges[1:-1].searchsorted(starts, "right")
        if (stops <= self.edges[1:][numbers]).all():
            return numbers, starts, stops
        return cut_at_edges(self.edges, starts, stops)[1:]

    def _id_ranges(self, starts: np.ndarray, stops: np.ndarray) -> Ranges:
        numbers, starts, stops = self.pieces(starts, stops)
        origins, width = self.origins[numbers], self.dtype.itemsize
        return Ranges(numbers.tolist(), (starts * width - origins).tolist(), (stops * width - origins).tolist())

    def _mask_ranges(self, starts: np.ndarray, stops: np.ndarray) -> Ranges:
        """Return the bytes of the masks that cover these spans. A shard with no mask gives no range."""
        numbers, starts, stops = self.pieces(starts, stops)
        origins, step, kept = self.edges[numbers], self._tokens_in_mask_byte, self._has_masks[numbers]
        first_bytes, stop_bytes = (starts - origins) // step, -((origins - stops) // step)
        return Ranges(numbers[kept].tolist(), first_bytes[kept].tolist(), stop_bytes[kept].tolist())

    def prefetch(self, starts: np.ndarray, stops: np.ndarray) -> list[Pending]:
        """Start to get the ids and the mask of these spans. Hold the result until they have been read."""
        return self.ids.prefetch(self._id_ranges(starts, stops)) + self.prefetch_mask(starts, stops)

    def prefetch_mask(self, starts: np.ndarray, stops: np.ndarray) -> list[Pending]:
        return self.masks.prefetch(self._mask_ranges(starts, stops)) if self.has_mask else []

    def gather(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return the ids of all the spans, joined and read-only."""
        return np.frombuffer(self.ids.join(self._id_ranges(starts, stops)), self.dtype)

    def scored(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return one flag for each token of the spans: whether the stored mask lets it take loss."""
        if not self.has_mask:
            return np.ones((stops - starts).sum(), bool)
        step = self._tokens_in_mask_byte
        data = np.frombuffer(self.masks.join(self._mask_ranges(starts, stops)), np.uint8)
        flags = np.unpackbits(data, bitorder="little") if step == 8 else data.clip(0, 1)
        parts, flags_before = [flags[:0]], 0
        for number, start, stop in zip(*(column.tolist() for column in self.pieces(starts, stops))):
            size = stop - start
            if self.shards[number].mask is None:
                parts.append(np.ones(size, np.uint8))
                continue
            # A piece's flags came as whole bytes, so there may be some to spare at either end.
            spare = (start - self.edge_list[number]) % step
            parts.append(flags[flags_before + spare :][:size])
            flags_before += -(-(spare + size) // step) * step
        return np.concatenate(parts).view(bool)

    def slice(self, start: int, stop: int) -> np.ndarray:
        """Return the ids of one span, read-only. They are no copy if they lie inside one mapped shard."""
        if start >= stop:
            return np.frombuffer(b"", self.dtype)
        number, width = bisect_right(self.edge_list, start) - 1, self.dtype.itemsize
        if stop > self.edge_list[number + 1]:
            return self.gather(np.array([start]), np.array([stop]))
        first_byte = start * width - self.origin_list[number]
        return self.ids.lend(number, first_byte, (stop - start) * width).view(self.dtype)
