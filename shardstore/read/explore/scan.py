"""Go through a split once, a block of whole documents at a time, on all cores.

Threads do the work, since hashing, NumPy and the native code release the GIL. Only a few blocks are in memory at once.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from shardstore.ranges import runs_of_equal
from shardstore.read.files.protocol import Pending
from shardstore.read.split import SplitReader
from shardstore.workers.limits import usable_cores
from shardstore.workers.progress import Bar

T = TypeVar("T")
BLOCK_TOKENS = 1 << 20  # about; a longer document is a block of its own
_DOCUMENTS_AT_ONCE = 1 << 16
_LEAST_AHEAD = 16  # blocks, which keeps a bucket busy


@dataclass
class Block:
    reader: SplitReader
    first_document: int
    first_token: int
    sequence_offsets: np.ndarray  # each document's first sequence, and then their number
    sequence_edges: np.ndarray  # each sequence's first token, counted from the block's, and then the block's length
    pending: Sequence[Pending] = ()  # These hold fetched bytes in memory.

    @property
    def span(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([self.first_token]), np.array([self.first_token + self.sequence_edges[-1]])

    @property
    def document_edges(self) -> np.ndarray:
        return self.sequence_edges[self.sequence_offsets]

    def ids(self) -> np.ndarray:
        return self.reader.stream.slice(self.first_token, self.first_token + int(self.sequence_edges[-1]))

    def documents_of(self, sequences: np.ndarray) -> np.ndarray:
        """Return the number in the split of the document that holds each of the block's sequences."""
        return self.first_document + self.sequence_offsets.searchsorted(sequences, "right") - 1


def blocks_of(reader: SplitReader, documents: range) -> Iterator[Block]:
    boundaries = reader.boundaries
    for first in documents[::_DOCUMENTS_AT_ONCE]:
        sequences = boundaries.document_firsts(first, min(first + _DOCUMENTS_AT_ONCE, documents.stop))
        edges = boundaries.sequence_edges(int(sequences[0]), int(sequences[-1]))
        sequences = sequences - sequences[0]
        for start, stop in runs_of_equal(edges[sequences[:-1]] // BLOCK_TOKENS):
            block_edges = edges[sequences[start] : sequences[stop] + 1]
            sequence_offsets = sequences[start : stop + 1] - sequences[start]
            yield Block(reader, first + start, int(block_edges[0]), sequence_offsets, block_edges - block_edges[0])


def scan(
    reader: SplitReader, work: Callable[[Block], T], label: str, progress: bool, threads: int | None = None
) -> Iterator[T]:
    """Call `work` on each block of the split, and yield the results in order."""
    stream, cores = reader.stream, threads or usable_cores()
    bar = Bar(label, stream.length * stream.dtype.itemsize, progress)
    pool = ThreadPoolExecutor(cores, "shardstore-scan")
    running: deque[tuple[Block, Future[T]]] = deque()

    def oldest_result() -> T:
        block, future = running.popleft()
        result = future.result()
        bar.show(int(block.span[1][0]) * stream.dtype.itemsize)
        return result

    try:
        for block in blocks_of(reader, range(reader.documents)):
            block.pending = stream.prefetch(*block.span)
            running.append((block, pool.submit(work, block)))
            if len(running) >= max(2 * cores, _LEAST_AHEAD):
                yield oldest_result()
        while running:
            yield oldest_result()
    finally:
        pool.shutdown(cancel_futures=True)
        bar.close()
