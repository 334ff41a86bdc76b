"""`verify`: read a store through, and name every file that isn't what the index says."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xxhash

from shardstore.checks import check_flag
from shardstore.errors import StoreError
from shardstore.format.idx import check_idx, parse_idx
from shardstore.format.index import BUILD, DTYPES, INDEX, WORK, Index, Shard
from shardstore.format.metadata import metadata_file_faults, with_metadata_files
from shardstore.format.serialize import checksum
from shardstore.format.stored import raw_blocks, read_build_file, read_history, read_index, read_listed
from shardstore.format.sums import SUMS, BlockHasher, sums_bytes
from shardstore.format.unrecorded import warn_if_sums_are_lost
from shardstore.storage.address import storage_at
from shardstore.storage.base import Storage
from shardstore.storage.disk import remove_drafts
from shardstore.storage.local import LocalStorage
from shardstore.wording import one_line


def _ids_fault(storage: Storage, shard: Shard, index: Index, blocks: BlockHasher) -> str | None:
    hasher, dtype = xxhash.xxh3_64(), DTYPES[index.dtype]
    faults: list[str] = []
    tokens_before = 0
    for block in raw_blocks(storage, shard, "bin", dtype.itemsize):
        hasher.update(block)
        blocks.update(block)
        ids = np.frombuffer(block, dtype)
        if not faults and not 0 <= ids.min() <= ids.max() < index.vocab_size:
            at = int(np.argmax((ids < 0) | (ids.astype(np.int64) >= index.vocab_size)))
            token = tokens_before + at
            faults.append(f"has the id {ids[at]} at token {token:,}, outside the vocabulary of {index.vocab_size:,}")
        tokens_before += len(ids)
    if hasher.hexdigest() != shard.checksums["bin"]:
        faults.insert(0, "doesn't match its checksum")
    return f"{storage.locate(shard.file('bin'))} {', and '.join(faults)}" if faults else None


def _sibling_fault(storage: Storage, extension: str, shard: Shard, index: Index, blocks: BlockHasher) -> str | None:
    path = storage.locate(shard.file(extension))
    data = storage.read(path)
    blocks.update(data)
    if checksum(data) != shard.checksums[extension]:
        return f"{path} doesn't match its checksum"
    if extension == "idx":
        columns = parse_idx(data, path)
        if (columns.dtype, len(columns.lengths)) != (DTYPES[index.dtype], shard.sequences):
            return f"{path} disagrees with the index about its dtype or its sequences"
        check_idx(columns, shard.tokens, path)
    return None


def _file_faults(storage: Storage, shard: Shard, index: Index, hashers: dict[str, BlockHasher]) -> Iterator[str | None]:
    for extension in shard.checksums:
        path = storage.locate(shard.file(extension))
        try:
            if fault := storage.size_fault(path, shard.size(extension, DTYPES[index.dtype].itemsize)):
                yield fault
            elif extension == "bin":
                yield _ids_fault(storage, shard, index, hashers[extension])
            else:
                yield _sibling_fault(storage, extension, shard, index, hashers[extension])
        except StoreError as error:
            yield str(error)
        except OSError as error:
            yield f"{path} can't be read: {error.strerror}"


def _sums_fault(storage: Storage, shard: Shard, sums: bytes, adds: bool) -> str | None:
    path = storage.locate(shard.file(SUMS))
    try:
        exists = storage.exists(path)
        if exists and storage.read(path) == sums:
            return None
        if adds:
            storage.write(path, sums)
        elif exists:
            return f"{path} is damaged, though its shard is whole. --add-checksums makes it anew"
        elif SUMS in shard.has:
            return f"{path} is missing, though its shard is whole. --add-checksums makes it anew"
        return None
    except StoreError as error:
        return str(error)
    except OSError as error:
        return f"{path} can't be {'written' if adds else 'read'}: {error.strerror}"


def _shard_faults(storage: Storage, shard: Shard, index: Index, adds: bool) -> list[str | None]:
    hashers = {extension: BlockHasher() for extension in shard.checksums}
    faults = list(_file_faults(storage, shard, index, hashers))
    if not any(faults):
        faults = [_sums_fault(storage, shard, sums_bytes(hashers, shard.checksums), adds)]
    return [*faults, *metadata_file_faults(storage, shard)]


def unchecked_shards(path: str | os.PathLike[str]) -> int:
    """Count the store's shards that have no block checksums."""
    storage = storage_at(path)
    return sum(not storage.exists(shard.file(SUMS)) for shard in read_index(storage).shards())


def verify(
    path: str | os.PathLike[str], *, add_checksums: bool = False, storage_options: Mapping[str, Any] | None = None
) -> list[str]:
    """Check sizes, checksums, boundaries and the range of the ids. Return a line for each bad file, if any.

    An index.json that can't be used raises, since nothing else can be checked without it. `add_checksums` writes the
    block checksums of each whole shard that lacks them, as those that version 0.1.0 wrote do.
    """
    adds = check_flag("add_checksums", add_checksums)
    storage = storage_at(path, storage_options)
    index = read_index(storage)
    faults = []
    has_history = read_build_file(storage) not in (None, {"builds": []})
    if has_history and not read_history(storage) and not storage.exists(WORK):
        faults.append(f"{storage.locate(INDEX)} doesn't match its checksum in {BUILD}: one of the two was changed")
    for name, expected in index.files.items():
        try:
            read_listed(storage, name, expected)
        except StoreError as error:
            faults.append(str(error))
    try:
        index = with_metadata_files(index, storage)
    except StoreError as error:
        faults.append(str(error))
    if adds and isinstance(storage, LocalStorage):
        remove_drafts(storage.root, f"*/*.{SUMS}")
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(lambda shard: _shard_faults(storage, shard, index, adds), index.shards()):
            faults += filter(None, found)
    if not faults and any(SUMS not in shard.has and not storage.exists(shard.file(SUMS)) for shard in index.shards()):
        warn_if_sums_are_lost(storage)
    return [one_line(fault) for fault in faults]
