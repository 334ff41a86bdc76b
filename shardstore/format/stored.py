"""Fetch a store's index, history and listed files from its storage, and check them."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import xxhash

from shardstore.errors import StoreError
from shardstore.format.index import BUILD, INDEX, WORK, Index, Shard, parse_index
from shardstore.format.seekable import Frames
from shardstore.format.serialize import checksum
from shardstore.format.sums import BlockHasher, sums_bytes
from shardstore.storage.base import Storage
from shardstore.storage.remote import RemoteStorage


def is_store(storage: Storage) -> bool:
    """Whether it holds a store, finished or not. At a URL there can be nothing else."""
    return isinstance(storage, RemoteStorage) or storage.exists(INDEX) or storage.exists(WORK)


def read_index(storage: Storage) -> Index:
    try:
        return parse_index(storage.read(INDEX), storage.locate(INDEX))
    except (FileNotFoundError, NotADirectoryError):
        if storage.exists(WORK):
            raise StoreError(f"{storage.root} holds an unfinished build. Run its command again to finish it.") from None
        reason = (
            f"it has no {INDEX}"
            if isinstance(storage, RemoteStorage) or storage.exists("")
            else "there is no such folder"
        )
        raise StoreError(f"{storage.root} is not a store: {reason}. Make one with `shardstore build`.") from None
    except OSError as error:
        raise StoreError(f"Can't read {storage.locate(INDEX)}: {error.strerror}.") from error


def read_build_file(storage: Storage) -> dict[str, Any] | None:
    """None if build.json is missing or damaged. A store opens without it."""
    try:
        fields = json.loads(storage.read(BUILD))
    except (OSError, ValueError):
        return None
    return fields if isinstance(fields, dict) else None


def read_history(storage: Storage) -> list[dict[str, Any]]:
    """build.json's records of the builds that made the present store, oldest first."""
    try:
        builds = (read_build_file(storage) or {})["builds"]
        return builds if builds[-1]["index"] == checksum(storage.read(INDEX)) else []
    except (OSError, KeyError, IndexError, TypeError):
        return []


def read_listed(storage: Storage, name: str, expected: str) -> bytes:
    """Read a file of `Index.files`. While an overwrite is being committed, it stands under NAME.CHECKSUM."""
    for candidate in (name, f"{name}.{expected}", name):
        try:
            data = storage.read(candidate)
        except OSError:
            continue
        if checksum(data) == expected:
            return data
    raise StoreError(
        f"{storage.locate(name)} is missing or doesn't match its checksum. "
        "If the store was overwritten, open it again; otherwise restore the file."
    )


def check_sizes(storage: Storage, shards: list[Shard], itemsize: int) -> None:
    """Fail now for a missing or cut file, and not hours into a training run. In a bucket that would take too long."""
    if isinstance(storage, RemoteStorage):
        return
    for shard in shards:
        for extension in shard.checksums:
            if fault := storage.size_fault(shard.file(extension), shard.size(extension, itemsize)):
                raise StoreError(
                    f"{fault}. Restore it, or build again with --overwrite; `shardstore verify` lists all faults."
                )


def raw_blocks(storage: Storage, shard: Shard, extension: str, itemsize: int) -> Iterator[bytes]:
    """One of a shard's files, decompressed, a few megabytes at a time."""
    name = shard.file(extension)
    if extension != "bin" or shard.zstd_size is None:
        return storage.read_blocks(name)
    read = partial(storage.read_range, name)
    return Frames(storage.locate(name), read, shard.zstd_size, shard.raw_size(extension, itemsize)).blocks()


def hash_files(
    storage: Storage, shard: Shard, itemsize: int, copies: Mapping[str, Any] | None = None
) -> tuple[dict[str, str], bytes]:
    """Read a shard through. Return its files' checksums as they are now, and the .sums that would go with them.

    `copies` has something to `write` each file's bytes to.
    """
    checksums, hashers = {}, {}
    for extension in shard.checksums:
        whole, hashers[extension] = xxhash.xxh3_64(), BlockHasher()
        for data in raw_blocks(storage, shard, extension, itemsize):
            whole.update(data)
            hashers[extension].update(data)
            if copies:
                copies[extension].write(data)
        checksums[extension] = whole.hexdigest()
    return checksums, sums_bytes(hashers, checksums)
