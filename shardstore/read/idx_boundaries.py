"""Boundaries from .idx files, read in place, so that memory stays flat however many documents there are.

Each shard's .idx counts from that shard's start, and the methods here count from the split's. For two uint16 shards:

                                        shard 0     shard 1
    tokens of each sequence             4, 5, 3     2, 6
    sequences of each document          2, 1        2
    .idx: byte offset of a sequence     0, 8, 18    0, 4
    .idx: first sequence of a document  0, 2, 3     0, 2
    the shard's first token             0           12
    its first sequence                  0           3
    its first document                  0           2

So document 2 is shard 1's document 0. Its sequences are 3 + 0 up to 3 + 2, and sequence 4 starts at token 12 + 4 / 2.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Literal

import numpy as np

from shardstore.errors import HOW_TO_MEND, StoreError
from shardstore.format import idx
from shardstore.ranges import offsets_of
from shardstore.read.boundaries import Boundaries
from shardstore.read.files.fetched_idx import FetchedIdx
from shardstore.read.files.protocol import IdxFiles
from shardstore.read.stream import Stream

Column = Literal["byte offsets", "first sequences"]
_LONGEST_READ_WHOLE = 4096  # values of a column that isn't mapped


class _UnmappedColumn:
    """An int64 column of a file, of which `bisect` reads only the values that it looks at."""

    def __init__(self, files: IdxFiles, shard: int, offset: int, length: int) -> None:
        self.files, self.shard, self.offset, self.length = files, shard, offset, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, i: int) -> int:
        return int.from_bytes(self.files.read(self.shard, self.offset + 8 * i, 8), "little", signed=True)


class IdxBoundaries(Boundaries):
    def __init__(self, stream: Stream, *, has_lines: bool) -> None:
        self.stream = stream
        self.id_size = stream.dtype.itemsize
        self.sequence_counts = sequence_counts = [shard.sequences or 0 for shard in stream.shards]
        self.document_counts = document_counts = [shard.documents or 0 for shard in stream.shards]
        # By shard, and then the total.
        self.first_tokens = stream.edge_list
        self.first_sequences: list[int] = offsets_of(np.array(sequence_counts)).tolist()
        self.first_documents: list[int] = offsets_of(np.array(document_counts)).tolist()
        self.sequences = self.first_sequences[-1]
        self.documents = self.first_documents[-1]

        self.files: IdxFiles
        if stream.is_remote:
            self.files = FetchedIdx(stream, has_lines)
        else:
            self.files = stream.mapped_files("idx")
        self._is_checked = [False] * len(stream.shards)
        for shard, documents in enumerate(document_counts):
            if not documents:  # No document leads a reader into this shard, so nothing else would check it.
                self._check(shard)

    def _check(self, shard: int) -> None:
        """Read a shard's .idx through once, before trusting it."""
        path = self.stream.shards[shard].file("idx")
        columns = idx.parse_idx(self.files.read_whole(shard), path)
        if (columns.dtype, len(columns.lengths)) != (self.stream.dtype, self.sequence_counts[shard]):
            raise StoreError(f"{path} is damaged: its header disagrees with the index. {HOW_TO_MEND}")
        idx.check_idx(columns, self.stream.shards[shard].tokens, path)
        self._is_checked[shard] = True

    def _position(self, shard: int, column: Column) -> int:
        """Return where a column starts in the file. Each sequence has a length of 4 bytes, and then an offset of 8."""
        if not self._is_checked[shard]:
            self._check(shard)
        return idx.HEADER.size + (4 if column == "byte offsets" else 12) * self.sequence_counts[shard]

    def _values(self, shard: int, column: Column, first: int, stop: int) -> memoryview:
        data = self.files.read(shard, self._position(shard, column) + 8 * first, 8 * (stop - first))
        return memoryview(data).cast("q")

    def _searchable(self, shard: int, column: Column, length: int) -> Sequence[int]:
        position = self._position(shard, column)
        if not self.files.is_at_hand(shard) and length > _LONGEST_READ_WHOLE:
            return _UnmappedColumn(self.files, shard, position, length)  # type: ignore[return-value]
        return self._values(shard, column, 0, length)

    def _by_shard(self, column: Column, firsts: list[int], first: int, last: int) -> list[tuple[int, np.ndarray]]:
        """Return each shard's values for the items `first` to `last`, inclusive. Shard s starts with `firsts[s]`."""
        found = []
        for shard in range(bisect_right(firsts, first) - 1, min(bisect_right(firsts, last), len(firsts) - 1)):
            low = max(first, firsts[shard]) - firsts[shard]
            high = min(last + 1, firsts[shard + 1]) - firsts[shard]
            found.append((shard, np.array(self._values(shard, column, low, high), np.int64)))
        return found

    def sequence_edges(self, first: int, stop: int) -> np.ndarray:
        found = self._by_shard("byte offsets", self.first_sequences, first, stop)
        parts = [self.first_tokens[shard] + offsets // self.id_size for shard, offsets in found]
        if stop == self.sequences:
            parts.append(np.array([self.stream.length]))
        return np.concatenate(parts)

    def document_firsts(self, first: int, stop: int) -> np.ndarray:
        found = self._by_shard("first sequences", self.first_documents, first, stop)
        parts = [self.first_sequences[shard] + sequences for shard, sequences in found]
        if stop == self.documents:
            parts.append(np.array([self.sequences]))
        return np.concatenate(parts)

    def sequences_of(self, document: int) -> range:
        shard = bisect_right(self.first_documents, document) - 1
        local = document - self.first_documents[shard]
        first, stop = self._values(shard, "first sequences", local, local + 2)
        return range(self.first_sequences[shard] + first, self.first_sequences[shard] + stop)

    def sequence_span(self, sequence: int) -> tuple[int, int]:
        shard = bisect_right(self.first_sequences, sequence) - 1
        local = sequence - self.first_sequences[shard]
        offset, next_offset = self._values(shard, "byte offsets", local, local + 2)
        origin = self.first_tokens[shard]
        if local + 1 == self.sequence_counts[shard]:  # The second value was the next column's.
            return origin + offset // self.id_size, self.first_tokens[shard + 1]
        return origin + offset // self.id_size, origin + next_offset // self.id_size

    def documents_in(self, start: int, stop: int) -> tuple[int, list[int]]:
        holder, later_starts = -1, []
        for shard in range(bisect_right(self.first_tokens, start) - 1, bisect_left(self.first_tokens, stop)):
            origin = self.first_tokens[shard]
            offsets = self._searchable(shard, "byte offsets", self.sequence_counts[shard])
            firsts = self._searchable(shard, "first sequences", self.document_counts[shard])
            # From a token to the next sequence, and from that to the next document.
            low = bisect_left(firsts, bisect_right(offsets, (start - origin) * self.id_size))
            high = bisect_left(firsts, bisect_left(offsets, (stop - origin) * self.id_size), low)
            if holder < 0:
                holder = self.first_documents[shard] + low - 1
            later_starts += [origin + offsets[firsts[i]] // self.id_size for i in range(low, high)]
        return holder, later_starts
