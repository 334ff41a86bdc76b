"""`FetchedIdx`: the .idx files of a store in a bucket.

Only the lengths are fetched, which are a fifth of a file. The rest follows from them, unless documents are kept line
by line, and the file's checksum proves the result.
"""

import os
import threading
from collections import OrderedDict
from concurrent.futures import Future

import numpy as np

from shardstore.errors import HOW_TO_MEND, StoreError
from shardstore.format.idx import HEADER, idx_bytes
from shardstore.format.serialize import checksum
from shardstore.read.files.fetched import read_exactly
from shardstore.read.stream import Stream
from shardstore.storage.remote import request_pool

MOST_HELD = 1 << 29  # bytes
_AHEAD = 16  # shards, for a reader that goes through them in order


class FetchedIdx:
    def __init__(self, stream: Stream, has_lines: bool) -> None:
        self.stream, self.has_lines = stream, has_lines
        self._sizes: list[int] = stream.sizes["idx"].tolist()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._held: OrderedDict[int, Future[bytes]] = OrderedDict()
        self._lock = threading.Lock()
        self._process = os.getpid()

    def _fetch(self, number: int) -> bytes:
        storage, shard = self.stream.storage, self.stream.shards[number]
        path, sequences, documents = shard.file("idx"), shard.sequences or 0, shard.documents or 0
        lengths = np.frombuffer(read_exactly(storage, path, HEADER.size, 4 * sequences), "<i4")
        counts = np.full(documents, sequences // documents)
        if self.has_lines:
            firsts = read_exactly(storage, path, HEADER.size + 12 * sequences, 8 * (documents + 1))
            counts = np.diff(np.frombuffer(firsts, "<i8"))
        data = idx_bytes(self.stream.dtype, lengths, counts)
        if checksum(data) != (shard.checksums or {})["idx"]:
            raise StoreError(f"{path} is damaged: it doesn't match its checksum. {HOW_TO_MEND}")
        return data

    def _start(self, number: int) -> None:
        """Ask for a file, and for the next ones if they are read in order. Drop the oldest files to make room."""
        goes_in_order = number - 1 in self._held and number - 2 in self._held
        for coming in range(number, min(number + (_AHEAD if goes_in_order else 1), len(self._sizes))):
            if coming not in self._held:
                self._held[coming] = request_pool().submit(self._fetch, coming)
        held = sum(self._sizes[other] for other in self._held)
        while held > MOST_HELD and next(iter(self._held)) != number:
            held -= self._sizes[self._held.popitem(last=False)[0]]

    def read_whole(self, number: int) -> memoryview:
        if self._process != os.getpid():  # A fork has none of the threads that fetch.
            self._start_afresh()
        with self._lock:
            if number not in self._held:
                self._start(number)
            self._held.move_to_end(number)
            request = self._held[number]
        try:
            return memoryview(request.result())
        except BaseException:
            with self._lock:
                self._held.pop(number, None)
            raise

    def read(self, number: int, start: int, size: int) -> memoryview:
        return self.read_whole(number)[start : start + size]

    def is_at_hand(self, number: int) -> bool:
        return True
