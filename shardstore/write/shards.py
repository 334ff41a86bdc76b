"""Write a run of documents as shards. Ids stream to disk; only lengths and masks wait in memory."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from shardstore.format.fingerprint import extend, fingerprint_of
from shardstore.format.idx import idx_bytes
from shardstore.format.index import Shard, Split, name_digest
from shardstore.format.serialize import checksum
from shardstore.format.stored import hash_files
from shardstore.format.sums import SUMS, BlockHasher, sums_bytes
from shardstore.records.tokens import TokenBatch
from shardstore.storage.disk import scratch_name, write_atomically
from shardstore.storage.local import LocalStorage


class ShardWriter:
    """Fills `folder` with LABEL-NUMBER-HASH.bin and its siblings. Writing the same documents twice is harmless."""

    def __init__(self, folder: Path, label: str, dtype: np.dtype, shard_size: int) -> None:
        self.folder, self.label, self.dtype = folder, label, dtype
        self.capacity = max(shard_size // dtype.itemsize, 1)
        self.split = Split()
        self.fingerprint = self.sequences = 0
        self.file: BinaryIO | None = None
        self._reset()

    def _reset(self) -> None:
        self.hasher = xxhash.xxh3_64()
        self.block_hasher = BlockHasher()
        self.tokens = 0
        self.lengths: list[np.ndarray] = []
        self.counts: list[np.ndarray] = []
        self.masks: list[np.ndarray | int] = []  # a number stands for that many scored tokens

    def add(self, documents: TokenBatch) -> None:
        starts, first = documents.token_offsets, 0
        while first < len(documents):
            stop = int(np.searchsorted(starts, starts[first] + self.capacity - self.tokens, "right")) - 1
            if stop <= first and self.tokens:
                self._seal()
                continue
            stop = max(stop, first + 1)  # a document larger than a shard gets its own
            self._write(documents.between(first, stop))
            first = stop

    def _write(self, documents: TokenBatch) -> None:
        if self.file is None:
            self.file = scratch_name(self.folder / self.label).open("wb")
        assert documents.ids.dtype == self.dtype
        self.file.write(documents.ids.data)
        self.hasher.update(documents.ids.data)
        self.block_hasher.update(documents.ids.data)
        self.tokens += len(documents.ids)
        self.lengths.append(documents.lengths)
        self.counts.append(documents.sequence_counts)
        self.masks.append(len(documents.ids) if documents.mask is None else documents.mask)
        self.fingerprint = extend(self.fingerprint, self.sequences, fingerprint_of(documents))
        self.sequences += len(documents.lengths)

    def _seal(self) -> None:
        assert self.file is not None
        with self.file as file:
            file.flush()
            os.fsync(file.fileno())
        lengths, counts = np.concatenate(self.lengths), np.concatenate(self.counts)
        siblings = {"idx": idx_bytes(self.dtype, lengths, counts)}
        if not all(isinstance(mask, int) for mask in self.masks):
            mask = np.concatenate([np.ones(mask, bool) if isinstance(mask, int) else mask for mask in self.masks])
            siblings["mask"] = np.packbits(mask, bitorder="little").tobytes()
        checksums = {"bin": self.hasher.hexdigest()} | {key: checksum(data) for key, data in siblings.items()}
        name = f"{self.label}-{len(self.split.shards)}-{name_digest(checksums)}.bin"
        hashers = {"bin": self.block_hasher} | {key: BlockHasher([data]) for key, data in siblings.items()}
        siblings[SUMS] = sums_bytes(hashers, checksums)
        shard = Shard(name, self.tokens, len(counts), len(lengths), checksums)
        os.replace(file.name, self.folder / name)
        for extension, data in siblings.items():
            write_atomically(self.folder / shard.file(extension), data)
        self.split.shards.append(shard)
        self.split.tokens += shard.tokens
        self.split.documents += shard.documents
        self.file = None
        self._reset()

    def finish(self) -> Split:
        """Seal the last shard, and describe them all. The byte counts are the caller's to fill in."""
        if self.file is not None:
            self._seal()
        self.split.fingerprint = f"{self.fingerprint:016x}"
        return self.split

    def abandon(self) -> None:
        if self.file is not None:
            Path(self.file.name).unlink(missing_ok=True)
            file, self.file = self.file, None
            file.close()


def are_intact(folder: Path, splits: Iterable[Split], itemsize: int, *, reads: bool) -> bool:
    """Whether finished shards still have all their files, of the right sizes. With `reads`, also their checksums."""
    storage = LocalStorage(folder)
    for shard in (shard for split in splits for shard in split.shards):
        for extension in (*shard.checksums, SUMS):
            if storage.size_fault(shard.file(extension), shard.size(extension, itemsize)):
                return False
        if reads and hash_files(storage, shard) != (shard.checksums, storage.read(shard.file(SUMS))):
            return False
    return True
