"""Write a run of documents as shards. Ids stream to disk, and only lengths, masks and metadata wait in memory.

1. `add` takes as many whole documents as the open shard has room for, and `_write` appends their ids to its .bin.
2. When the next document doesn't fit, `_seal` closes the .bin, and writes the shard's other files: the .idx, the .mask
   if any document has one, the .sums and the metadata. The shard is named by a hash of its checksums.
3. `finish` seals the last shard.

A document is never cut. With room for 10 tokens, documents of 4, 5, 3, 12 and 2 tokens make four shards:

    [4 5]   [3]   [12]   [2]
"""

from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from shardstore.format.fingerprint import extend, fingerprint_of
from shardstore.format.idx import idx_bytes
from shardstore.format.index import Shard, Split, name_digest
from shardstore.format.seekable import FrameWriter
from shardstore.format.serialize import checksum
from shardstore.format.sums import SUMS, BlockHasher, sums_bytes
from shardstore.records.metadata import Metadata
from shardstore.records.tokens import TokenBatch
from shardstore.storage.disk import scratch_name, sync_file
from shardstore.write.folder import Folder
from shardstore.write.metadata import metadata_files_of


class ShardForm(NamedTuple):
    """How large the shards are, and whether they are compressed."""

    size: int  # the most bytes of ids, before any compression
    compress: str | None

    def capacity(self, id_size: int) -> int:
        """Return how many tokens fill a shard."""
        return max(self.size // id_size, 1)


class ShardWriter:
    """Writes one split's shards, named LABEL-SPLIT-NUMBER-HASH.bin. Writing the same documents twice is harmless."""

    def __init__(self, folder: Folder, label: str, split_name: str, dtype: np.dtype, form: ShardForm) -> None:
        self.folder = folder
        self.label = f"{label}-{split_name}"
        self.split_name = split_name
        self.dtype = dtype
        self.capacity = form.capacity(dtype.itemsize)  # in tokens
        self.compresses = form.compress == "zstd"
        self.split = Split()  # the sealed shards, and their totals
        self.fingerprint = 0  # of all the sequences so far
        self.sequences = 0  # how many those are
        self.file: BinaryIO | None = None  # the open shard's .bin
        self.frames: FrameWriter | None = None  # compresses into that file
        self._reset()

    def _reset(self) -> None:
        """Start the hashes and the lists of a new shard."""
        self.hasher = xxhash.xxh3_64()
        self.block_hasher = BlockHasher()
        self.tokens = 0
        self.lengths: list[np.ndarray] = []
        self.sequence_counts: list[np.ndarray] = []
        self.masks: list[np.ndarray | int] = []  # a number stands for that many scored tokens
        self.metadata: list[Metadata] = []

    def add(self, documents: TokenBatch, metadata: Metadata) -> None:
        """Append the documents, and seal each shard that they fill."""
        starts = documents.token_offsets
        first = 0
        while first < len(documents):
            room = self.capacity - self.tokens
            stop = int(np.searchsorted(starts, starts[first] + room, "right")) - 1
            if stop <= first and self.tokens:
                self._seal()
                continue
            stop = max(stop, first + 1)  # a document larger than a shard gets its own
            self._write(documents.between(first, stop))
            self.metadata.append(metadata.between(first, stop))
            first = stop

    def _write(self, documents: TokenBatch) -> None:
        """Append documents that fit to the open shard, which this opens if there is none."""
        if self.file is None:
            self.file = scratch_name(self.folder.shards / self.label).open("wb")
            self.frames = FrameWriter(self.file) if self.compresses else None
        assert documents.ids.dtype == self.dtype
        (self.frames or self.file).write(documents.ids.data.cast("B"))
        self.hasher.update(documents.ids.data)
        self.block_hasher.update(documents.ids.data)
        self.tokens += len(documents.ids)
        self.lengths.append(documents.lengths)
        self.sequence_counts.append(documents.sequence_counts)
        self.masks.append(len(documents.ids) if documents.mask is None else documents.mask)
        self.fingerprint = extend(self.fingerprint, self.sequences, fingerprint_of(documents))
        self.sequences += len(documents.lengths)

    def _seal(self) -> None:
        """Close the open shard, make its other files, and hand them all to the folder."""
        assert self.file is not None
        with self.file as file:
            if self.frames:
                self.frames.finish()
            sync_file(file)
            zstd_size = file.tell() if self.frames else None

        lengths = np.concatenate(self.lengths)
        sequence_counts = np.concatenate(self.sequence_counts)
        siblings = {"idx": idx_bytes(self.dtype, lengths, sequence_counts)}  # the files beside the .bin, by extension
        if not all(isinstance(mask, int) for mask in self.masks):
            mask = np.concatenate([np.ones(mask, bool) if isinstance(mask, int) else mask for mask in self.masks])
            siblings["mask"] = np.packbits(mask, bitorder="little").tobytes()

        checksums = {"bin": self.hasher.hexdigest()}
        hashers = {"bin": self.block_hasher}
        for extension, data in siblings.items():
            checksums[extension] = checksum(data)
            hashers[extension] = BlockHasher([data])
        siblings[SUMS] = sums_bytes(hashers, checksums)
        metadata, metadata_files = metadata_files_of(self.metadata)

        name = f"{self.label}-{len(self.split.shards)}-{name_digest(checksums)}.bin"
        shard = Shard(name, self.tokens, len(sequence_counts), len(lengths), checksums, zstd_size, metadata)
        shard = self.folder.keep_shard(Path(file.name), siblings | metadata_files, shard, self.split_name)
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
        """Remove the open shard, if there is one."""
        if self.file is not None:
            Path(self.file.name).unlink(missing_ok=True)
            file = self.file
            self.file = None
            file.close()
