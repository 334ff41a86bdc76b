"""Fetch a store's index, history and listed files from its storage, and check them."""

import json
from typing import Any

import xxhash

from shardstore.errors import StoreError
from shardstore.format.index import BUILD, INDEX, WORK, Index, Shard, parse_index
from shardstore.format.serialize import checksum
from shardstore.format.sums import BlockHasher, sums_bytes
from shardstore.storage.base import Storage


def is_store(storage: Storage) -> bool:
    """Whether it holds a store, finished or not."""
    return storage.exists(INDEX) or storage.exists(WORK)


def read_index(storage: Storage) -> Index:
    try:
        return parse_index(storage.read(INDEX), storage.locate(INDEX))
    except (FileNotFoundError, NotADirectoryError):
        if storage.exists(WORK):
            raise StoreError(f"{storage.root} holds an unfinished build. Run its command again to finish it.") from None
        reason = f"it has no {INDEX}" if storage.exists("") else "there is no such folder"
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
    """Fail now for a missing or cut file, and not hours into a training run."""
    for shard in shards:
        for extension in shard.checksums:
            if fault := storage.size_fault(shard.file(extension), shard.size(extension, itemsize)):
                raise StoreError(
                    f"{fault}. Restore it, or build again with --overwrite; `shardstore verify` lists all faults."
                )


def hash_files(storage: Storage, shard: Shard) -> tuple[dict[str, str], bytes]:
    """Read a shard through. Return its files' checksums as they are now, and the .sums that would go with them."""
    checksums, hashers = {}, {}
    for extension in shard.checksums:
        whole, hashers[extension] = xxhash.xxh3_64(), BlockHasher()
        for data in storage.read_blocks(shard.file(extension)):
            whole.update(data)
            hashers[extension].update(data)
        checksums[extension] = whole.hexdigest()
    return checksums, sums_bytes(hashers, checksums)
