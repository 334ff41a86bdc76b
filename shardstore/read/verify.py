"""`verify`: read a store through, and name every file that isn't what the index says."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xxhash

from shardstore.errors import StoreError
from shardstore.format.files import checksum, read_json
from shardstore.format.idx import check_idx, parse_idx
from shardstore.format.index import (
    BUILD,
    DTYPES,
    INDEX,
    WORK,
    Index,
    Shard,
    read_history,
    read_index,
    read_listed,
    size_fault,
)
from shardstore.read.open import local_path
from shardstore.wording import printable

_STEP = 1 << 22


def _ids_fault(path: Path, shard: Shard, index: Index) -> str | None:
    hasher, dtype, outside = xxhash.xxh3_64(), DTYPES[index.dtype], None
    with path.open("rb") as file:
        while block := file.read(_STEP):
            hasher.update(block)
            ids = np.frombuffer(block, dtype)
            if outside is None and not 0 <= ids.min() <= ids.max() < index.vocab_size:
                at = int(np.argmax((ids < 0) | (ids.astype(np.int64) >= index.vocab_size)))
                token = (file.tell() - len(block)) // dtype.itemsize + at
                outside = f"has the id {ids[at]} at token {token:,}, outside the vocabulary of {index.vocab_size:,}"
    faults = ["doesn't match its checksum"] * (hasher.hexdigest() != shard.checksums["bin"]) + [outside] * bool(outside)
    return f"{path} {', and '.join(map(str, faults))}" if faults else None


def _sibling_fault(path: Path, extension: str, shard: Shard, index: Index) -> str | None:
    data = path.read_bytes()
    if checksum(data) != shard.checksums[extension]:
        return f"{path} doesn't match its checksum"
    if extension == "idx":
        columns = parse_idx(data, str(path))
        if (columns.dtype, len(columns.lengths)) != (DTYPES[index.dtype], shard.sequences):
            return f"{path} disagrees with the index about its dtype or its sequences"
        check_idx(columns, shard.tokens, str(path))
    return None


def _shard_faults(folder: Path, shard: Shard, index: Index) -> Iterator[str | None]:
    for extension in shard.checksums:
        path = folder / shard.file(extension)
        try:
            yield size_fault(str(path), shard.size(extension, DTYPES[index.dtype].itemsize)) or (
                _ids_fault(path, shard, index) if extension == "bin" else _sibling_fault(path, extension, shard, index)
            )
        except StoreError as error:
            yield str(error)
        except OSError as error:
            yield f"{path} can't be read: {error.strerror}"


def verify(path: str | os.PathLike[str]) -> list[str]:
    """Check sizes, checksums, boundaries and the range of the ids. Return a line for each bad file, if any.

    An index.json that can't be used raises, since nothing else can be checked without it.
    """
    folder = local_path(path)
    index = read_index(folder)
    faults = []
    if isinstance(read_json(folder / BUILD), dict) and not read_history(folder) and not (folder / WORK).exists():
        faults.append(f"{folder / INDEX} doesn't match its checksum in {BUILD}: one of the two was changed")
    for name, expected in index.files.items():
        try:
            read_listed(folder, name, expected)
        except StoreError:
            faults.append(f"{folder / name} is missing or doesn't match its checksum")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for found in pool.map(lambda shard: list(_shard_faults(folder, shard, index)), index.shards()):
            faults += filter(None, found)
    return [printable(fault) for fault in faults]
