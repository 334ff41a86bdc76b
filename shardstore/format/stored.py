"""Fetch a store's index, history and listed files from its storage, and check them."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import xxhash

from shardstore.errors import HOW_TO_MEND, StoreError
from shardstore.format.index import BUILD, INDEX, WORK, Index, Shard, parse_index
from shardstore.format.seekable import Frames
from shardstore.format.serialize import checksum
from shardstore.format.sums import SUMS, BlockHasher, sums_bytes
from shardstore.storage.base import Storage
from shardstore.storage.remote import RemoteStorage


def is_store(storage: Storage) -> bool:
    """Return whether the storage holds a store, finished or not. A URL always counts as one."""
    return isinstance(storage, RemoteStorage) or storage.exists(INDEX) or storage.exists(WORK)


def read_index(storage: Storage) -> Index:
    try:
        return parse_index(storage.read(INDEX), storage.locate(INDEX))
    except (FileNotFoundError, NotADirectoryError):
        if storage.exists(WORK):
            raise StoreError(f"{storage.root} holds an unfinished build. Run its command again to finish it.") from None
        has_folder = isinstance(storage, RemoteStorage) or storage.exists("")
        reason = f"it has no {INDEX}" if has_folder else "there is no such folder"
        raise StoreError(f"{storage.root} is not a store: {reason}. Make one with `shardstore build`.") from None
    except OSError as error:
        raise StoreError(f"Can't read {storage.locate(INDEX)}: {error.strerror}.") from error


def read_if_there(storage: Storage, name: str) -> bytes | None:
    """Return a file's bytes, or None if there is no such file. Any other failure raises `StoreError`."""
    try:
        return storage.read(name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StoreError(f"Can't read {storage.locate(name)}: {error.strerror}.") from error


def read_build_file(storage: Storage) -> dict[str, Any] | None:
    """Return the contents of build.json, or None if it is missing or damaged. A store opens without it."""
    try:
        fields = json.loads(read_if_there(storage, BUILD) or b"null")
    except ValueError:
        return None
    return fields if isinstance(fields, dict) else None


def read_history(storage: Storage) -> list[dict[str, Any]]:
    """Return the records of the builds that made the store, oldest first.

    The list is empty if build.json is missing, is damaged, or belongs to another index.
    """
    try:
        builds = (read_build_file(storage) or {})["builds"]
        return builds if builds[-1]["index"] == checksum(read_if_there(storage, INDEX) or b"") else []
    except (KeyError, IndexError, TypeError):
        return []


def read_listed(storage: Storage, name: str, expected: str) -> bytes:
    """Read a file of `Index.files`. While an overwrite is being committed, it stands under NAME.CHECKSUM."""
    for candidate in (name, f"{name}.{expected}", name):
        data = read_if_there(storage, candidate)
        if data is not None and checksum(data) == expected:
            return data
    raise StoreError(
        f"{storage.locate(name)} is missing or doesn't match its checksum. "
        "If the store was overwritten, open it again; otherwise restore the file."
    )


def check_sizes(storage: Storage, shards: list[Shard], itemsize: int) -> None:
    """Raise now for a missing or cut file, and not hours into a training run.

    In a bucket that would take too long, so nothing is checked there.
    """
    if isinstance(storage, RemoteStorage):
        return
    for shard in shards:
        for extension in shard.checksums:
            if fault := storage.size_fault(shard.file(extension), shard.size(extension, itemsize)):
                raise StoreError(f"{fault}. {HOW_TO_MEND}")


def raw_blocks(storage: Storage, shard: Shard, extension: str, itemsize: int) -> Iterator[bytes]:
    """Return the bytes of one of a shard's files, decompressed, a few megabytes at a time."""
    name = shard.file(extension)
    if extension != "bin" or shard.zstd_size is None:
        return storage.read_blocks(name)
    read = partial(storage.read_range, name)
    return Frames(storage.locate(name), read, shard.zstd_size, shard.raw_size(extension, itemsize)).blocks()


def hash_files(
    storage: Storage, shard: Shard, itemsize: int, copies: Mapping[str, Any] | None = None
) -> tuple[dict[str, str], bytes]:
    """Read a shard through. Return its files' checksums as they are now, and the .sums that would go with them.

    If `copies` is given, each file's bytes are also written to `copies[extension]`.
    """
    checksums = {}
    hashers = {}
    for extension in shard.checksums:
        file_hasher = xxhash.xxh3_64()
        hashers[extension] = BlockHasher()
        for data in raw_blocks(storage, shard, extension, itemsize):
            file_hasher.update(data)
            hashers[extension].update(data)
            if copies:
                copies[extension].write(data)
        checksums[extension] = file_hasher.hexdigest()
    return checksums, sums_bytes(hashers, checksums)


def matches_checksums(storage: Storage, shard: Shard, itemsize: int) -> bool:
    """Read a shard through, and return whether its files match both their checksums and its .sums."""
    try:
        return hash_files(storage, shard, itemsize) == (shard.checksums, storage.read(shard.file(SUMS)))
    except StoreError:  # A frame can't be decoded.
        return False
