"""The token stream: spans of it, gathered from whichever shards hold them.

A span is a range of the split's tokens. It is cut at the shards' edges into pieces, and each piece is a range of one
file's bytes. With uint16 shards of 10 and 6 tokens, `edges` is [0, 10, 16], and the span from 8 to 13 is two pieces:

    shard 0, tokens 8 to 10, bytes 16 to 20
    shard 1, tokens 10 to 13, bytes 0 to 6
"""

import contextlib
import time
from bisect import bisect_right
from typing import Any

import numpy as np

from shardstore.format.foreign import TokenFile
from shardstore.read.warmth import Warmth
from shardstore.storage.base import Storage
from shardstore.storage.shard_files import MOST_MAPPED, Files
from shardstore.texts import offsets_of


class Stream:
    def __init__(self, storage: Storage, shards: list[TokenFile], dtype: np.dtype, *, mapped: bool) -> None:
        self.storage, self.shards, self.dtype = storage, shards, dtype
        self.edges = offsets_of(np.array([shard.tokens for shard in shards], np.int64))
        self.edge_list: list[int] = self.edges.tolist()
        self.length = self.edge_list[-1]
        self.has_mask = any(shard.mask for shard in shards)
        width = dtype.itemsize
        # Token t of the stream is at byte t * width - origins[shard] of its file.
        self.origins = self.edges[:-1] * width - np.array([shard.header for shard in shards], np.int64)
        self.ends, self.origin_list = self.edge_list[1:], self.origins.tolist()
        self.ids = Files(
            storage, len(shards), lambda i: (shards[i].path, shards[i].header + shards[i].tokens * width), mapped=mapped
        )
        self.mappable = mapped and len(shards) <= MOST_MAPPED  # all the shards at once
        self.warmth = Warmth(mapped=self.mappable)

        def mask_file(number: int) -> tuple[str, int]:
            path, tokens = shards[number].mask or "", shards[number].tokens
            return path, (tokens + 7) // 8 if path.endswith(".mask") else tokens

        self.masks = Files(storage, len(shards), mask_file, mapped=mapped)

    def pieces(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cut spans at the shards' edges: (shard, start, stop) of each piece."""
        numbers = self.edges[1:-1].searchsorted(starts, "right")
        if (stops <= self.edges[1:][numbers]).all():
            return numbers, starts, stops
        counts = np.maximum(self.edges[1:-1].searchsorted(stops, "left") - numbers, 0) + 1
        span = np.repeat(np.arange(len(starts)), counts)
        numbers = numbers[span] + np.arange(len(span)) - offsets_of(counts)[span]
        return numbers, np.maximum(starts[span], self.edges[numbers]), np.minimum(stops[span], self.edges[numbers + 1])

    def _ranges(self, starts: np.ndarray, stops: np.ndarray) -> tuple[list[int], list[int], list[int]]:
        numbers, starts, stops = self.pieces(starts, stops)
        origins, width = self.origins[numbers], self.dtype.itemsize
        return numbers.tolist(), (starts * width - origins).tolist(), (stops * width - origins).tolist()

    def gather(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The ids of all the spans, joined, read-only."""
        ranges = self._ranges(starts, stops)
        began = time.perf_counter()
        if not self.warmth.is_warm:
            self.ids.hint(*ranges)
        data = self.ids.join(*ranges)
        return self._timed(data, len(starts), began)

    def _timed(self, data: bytes, spans: int, began: float) -> np.ndarray:
        self.warmth.record(time.perf_counter() - began, spans, len(data))
        return np.frombuffer(data, self.dtype)

    def windows(self, starts: list[int], length: int) -> np.ndarray:
        """`gather` for a few spans of one length, for which plain Python is quicker than NumPy's calls."""
        views: Any = self.ids.views
        if self.warmth.is_warm and self.mappable:
            began, ends, origins, width = time.perf_counter(), self.ends, self.origin_list, self.dtype.itemsize
            size, rows = length * width, []
            with contextlib.suppress(TypeError):  # a shard that isn't mapped
                for start in starts:
                    number = bisect_right(ends, start)
                    first = start * width - origins[number]
                    rows.append(views[number][first : first + size])
                if len(data := b"".join(rows)) == size * len(starts):  # else a row crosses into the next shard
                    return self._timed(data, len(starts), began)
        firsts = np.array(starts)
        return self.gather(firsts, firsts + length)

    def hint(self, starts: np.ndarray, stops: np.ndarray) -> None:
        self.ids.hint(*self._ranges(starts, stops))

    def scored(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """For the ids of all the spans, whether each takes loss."""
        parts = [np.zeros(0, np.uint8)]
        for number, start, stop in zip(*(column.tolist() for column in self.pieces(starts, stops))):
            path, size, start = self.shards[number].mask, stop - start, start - self.edge_list[number]
            if path is None:
                parts.append(np.ones(size, np.uint8))
            elif path.endswith(".mask"):
                data = self.masks.read(number, start // 8, (start % 8 + size + 7) // 8)
                parts.append(np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[start % 8 :][:size])
            else:
                parts.append(np.frombuffer(self.masks.read(number, start, size), np.uint8).clip(0, 1))
        return np.concatenate(parts).view(bool)

    def slice(self, start: int, stop: int) -> np.ndarray:
        """Read-only, and without a copy if it lies inside one shard."""
        if start >= stop:
            return np.frombuffer(b"", self.dtype)
        number, width = bisect_right(self.edge_list, start) - 1, self.dtype.itemsize
        if stop <= self.edge_list[number + 1]:
            data = self.ids.lend(number, start * width - self.origin_list[number], (stop - start) * width)
            return data.view(self.dtype)
        return np.frombuffer(self.ids.join(*self._ranges(np.array([start]), np.array([stop]))), self.dtype)
