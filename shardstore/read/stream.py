"""The token stream: spans of it, gathered from whichever shards hold them.

A span is a range of the split's tokens. It is cut at the shards' edges into pieces, and each piece is a range of one
file's bytes. With uint16 shards of 10 and 6 tokens, `edges` is [0, 10, 16], and the span from 8 to 13 is two pieces:

    shard 0, tokens 8 to 10, bytes 16 to 20
    shard 1, tokens 10 to 13, bytes 0 to 6
"""

from bisect import bisect_right
from typing import Any

import numpy as np

from shardstore.format.foreign import TokenFile
from shardstore.ranges import numbers_in, offsets_of
from shardstore.read.files.fetched import FetchedFiles, Fetcher, Prefetch
from shardstore.read.files.mapped import SMALL_SUMS, CheckedFiles, PageFaultMonitor, Sums, file_sizes
from shardstore.storage.base import Storage
from shardstore.storage.remote import RemoteStorage
from shardstore.storage.shard_files import MOST_MAPPED

Ranges = tuple[list[int], list[int], list[int]]  # of each: the shard, and its first byte and its end in a file


def cut_at_edges(
    edges: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each piece: which span it is of, which edge it follows, its start and its stop.

    With edges [0, 10, 20], a span from 7 to 13 gives two pieces: 7 to 10 after edge 0, and 10 to 13 after edge 1.
    """
    firsts = edges[1:-1].searchsorted(starts, "right")
    counts = np.maximum(edges[1:-1].searchsorted(stops, "left") - firsts, 0) + 1
    spans = np.repeat(np.arange(len(starts)), counts)
    numbers = numbers_in(firsts, counts)
    return spans, numbers, np.maximum(starts[spans], edges[numbers]), np.minimum(stops[spans], edges[numbers + 1])


class Stream:
    def __init__(
        self, storage: Storage, shards: list[TokenFile], dtype: np.dtype, *, mapped: bool, check: bool
    ) -> None:
        self.storage, self.shards, self.dtype = storage, shards, dtype
        self.edges = offsets_of(np.array([shard.tokens for shard in shards], np.int64))
        self.edge_list: list[int] = self.edges.tolist()
        self.length = self.edge_list[-1]
        has_masks = np.array([shard.mask is not None for shard in shards])
        self.has_mask = bool(has_masks.any())
        width, headers = dtype.itemsize, np.array([shard.header for shard in shards], np.int64)
        # Token t of the stream is at byte t * width - origins[shard] of its file.
        self.origins = self.edges[:-1] * width - headers
        self.origin_list: list[int] = self.origins.tolist()
        self.sizes = sizes = file_sizes(shards, width)
        self.sums = sums = Sums(storage, shards, sizes, mapped) if check and shards[0].checksums else None
        self._has_masks = has_masks
        self._tokens_in_mask_byte = 1 if any(shard.mask and shard.mask.endswith(".loss") for shard in shards) else 8
        self.is_remote = isinstance(storage, RemoteStorage)
        self.is_fetched = self.is_remote or any(shard.zstd_size for shard in shards)  # and not read in place
        self.ids = self._files("bin", self.is_fetched, mapped)
        self.masks = self._files("mask", self.is_remote, mapped)

        maps = len(shards) + int(has_masks.sum()) + (sum(size > SMALL_SUMS for size in sums.sizes) if sums else 0)
        is_mapped = mapped and maps <= MOST_MAPPED and not self.is_fetched
        self.warmth = PageFaultMonitor(mapped=is_mapped)
        self.native_shards = None  # what the native gather takes, if it can read these shards in place
        if is_mapped and dtype.str in ("<u2", "<i4", "<u4", "<i8") and self._tokens_in_mask_byte == 8:
            ids, masks = self.ids, self.masks
            layouts = np.column_stack([headers, ids.layout, masks.layout])
            files = ids.views, masks.views, sums.views if sums else []
            self.native_shards = self.edges, layouts, width, files, (ids.checked, masks.checked)

    def _files(self, extension: str, is_fetched: bool, mapped: bool) -> Any:
        sizes = self.sizes[extension]
        if is_fetched:
            return FetchedFiles(Fetcher(self.storage, self.shards, extension, sizes.tolist(), self.sums))
        return CheckedFiles(self.storage, self.shards, extension, sizes, self.sums, mapped)

    def pieces(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cut spans at the shards' edges: (shard, start, stop) of each piece."""
        numbers = self.edges[1:-1].searchsorted(starts, "right")
        if (stops <= self.edges[1:][numbers]).all():
            return numbers, starts, stops
        return cut_at_edges(self.edges, starts, stops)[1:]

    def _id_ranges(self, starts: np.ndarray, stops: np.ndarray) -> Ranges:
        numbers, starts, stops = self.pieces(starts, stops)
        origins, width = self.origins[numbers], self.dtype.itemsize
        return numbers.tolist(), (starts * width - origins).tolist(), (stops * width - origins).tolist()

    def _mask_ranges(self, starts: np.ndarray, stops: np.ndarray) -> Ranges:
        """Of those pieces whose shard has a mask."""
        numbers, starts, stops = self.pieces(starts, stops)
        origins, step, kept = self.edges[numbers], self._tokens_in_mask_byte, self._has_masks[numbers]
        first_bytes, stop_bytes = (starts - origins) // step, -((origins - stops) // step)
        return numbers[kept].tolist(), first_bytes[kept].tolist(), stop_bytes[kept].tolist()

    def hint(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Say that these spans will be read soon."""
        if not self.is_fetched and self.warmth.is_cold():
            self.ids.hint(*self._id_ranges(starts, stops))
            if self.has_mask:
                self.masks.hint(*self._mask_ranges(starts, stops))

    def plan(self, starts: np.ndarray, stops: np.ndarray) -> list[Prefetch | None]:
        """Start to fetch these spans, if the shards aren't read in place. They stay for as long as the result does."""
        plans = [self.ids.plan(*self._id_ranges(starts, stops))] if self.is_fetched else []
        return [*plans, self.plan_masks(starts, stops)]

    def plan_masks(self, starts: np.ndarray, stops: np.ndarray) -> Prefetch | None:
        return self.masks.plan(*self._mask_ranges(starts, stops)) if self.is_remote and self.has_mask else None

    def map_shards(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Map the files that hold these spans, and ask for their .sums."""
        for number in set(self.pieces(starts, stops)[0].tolist()):
            if self.sums and self.ids.views[number] is None and self.sums.exist(number):
                self.sums.hint([number], [0], [1])
            self.ids.view(number)
            if self.shards[number].mask:
                self.masks.view(number)

    def load_sums(self, starts: np.ndarray, stops: np.ndarray) -> None:
        for number in set(self.pieces(starts, stops)[0].tolist()):
            if self.sums and self.sums.exist(number):
                self.sums.view(number)
            else:
                self.ids.trust([number])
                self.masks.trust([number])

    def gather(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The ids of all the spans, joined, read-only."""
        ranges = self._id_ranges(starts, stops)
        if self.warmth.is_cold():
            self.ids.hint(*ranges)
        self.ids.check(*ranges)
        return np.frombuffer(self.ids.join(*ranges), self.dtype)

    def scored(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """For the ids of all the spans, whether each takes loss."""
        self.masks.check(*self._mask_ranges(starts, stops))
        parts, step = [np.zeros(0, np.uint8)], self._tokens_in_mask_byte
        for number, start, stop in zip(*(column.tolist() for column in self.pieces(starts, stops))):
            size, start = stop - start, start - self.edge_list[number]
            if self.shards[number].mask is None:
                parts.append(np.ones(size, np.uint8))
                continue
            first_byte, stop_byte = start // step, -(-(start + size) // step)
            data = np.frombuffer(self.masks.read(number, first_byte, stop_byte - first_byte), np.uint8)
            parts.append(np.unpackbits(data, bitorder="little")[start % 8 :][:size] if step == 8 else data.clip(0, 1))
        return np.concatenate(parts).view(bool)

    def slice(self, start: int, stop: int) -> np.ndarray:
        """Read-only, and without a copy if it lies inside one shard."""
        if start >= stop:
            return np.frombuffer(b"", self.dtype)
        number, width = bisect_right(self.edge_list, start) - 1, self.dtype.itemsize
        if stop > self.edge_list[number + 1]:
            return self.gather(np.array([start]), np.array([stop]))
        first_byte, size = start * width - self.origin_list[number], (stop - start) * width
        self.ids.check([number], [first_byte], [first_byte + size])
        return self.ids.lend(number, first_byte, size).view(self.dtype)
