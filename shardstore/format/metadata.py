"""shard-details.json, which lists each shard's metadata files: those of its origins and its columns.

It stands apart from the index, so that version 0.1.0 can append without losing it, and so that a column can be added to
a finished store. A metadata file has its checksum in its name, so one replacement of this list commits any change.
"""

import dataclasses
import json
import re

from shardstore.errors import StoreError
from shardstore.format.index import METADATA_LIST, Index, MetadataFiles, Shard
from shardstore.format.serialize import checksum, json_bytes
from shardstore.storage.base import Storage

VERSION = 1


def stem_of(shard_path: str) -> str:
    """Return a shard's path without its ending, which is the same whether or not the shard is compressed."""
    return shard_path.removesuffix(".zst").removesuffix(".bin")


def metadata_list_bytes(index: Index) -> bytes | None:
    """Return the bytes of shard-details.json, or None if no shard has metadata."""
    shards = {stem_of(shard.path): vars(shard.metadata) for shard in index.shards() if shard.metadata}
    if not shards:
        return None
    return json_bytes({"version": VERSION, "shards": shards, "checksum": checksum(json_bytes(shards))})


def read_metadata_list(storage: Storage) -> dict[str, MetadataFiles]:
    """Return each shard's metadata files, by the shard's stem.

    After version 0.1.0 has written to the store, the list may lack some shards, or name former ones.
    """
    path = storage.locate(METADATA_LIST)
    try:
        fields = json.loads(storage.read(METADATA_LIST))
        if fields["version"] > VERSION:
            raise StoreError(f"{path} is of a later shardstore. Upgrade it.")
        if checksum(json_bytes(fields["shards"])) != fields["checksum"]:
            raise ValueError("it doesn't match its own checksum")
        listed = {stem: MetadataFiles(**entry) for stem, entry in fields["shards"].items()}
        for extension in (extension for metadata in listed.values() for extension in metadata.extensions()):
            if not re.fullmatch(r"[0-9a-f]{16}\.\w+", extension):
                raise ValueError(f"{extension!r:.60} is no name of a detail file")
        return listed
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, AttributeError, KeyError, TypeError, ValueError) as error:
        fix = "Restore it, or remove it to go on without origins and columns."
        raise StoreError(f"{path} is damaged: {error}. {fix}") from None


def with_metadata_files(index: Index, storage: Storage) -> Index:
    """Return a copy of the index in which each shard knows its metadata files."""
    listed = read_metadata_list(storage)
    splits = {}
    for name, split in index.splits.items():
        shards = [dataclasses.replace(shard, metadata=listed.get(stem_of(shard.path))) for shard in split.shards]
        splits[name] = dataclasses.replace(split, shards=shards)
    return dataclasses.replace(index, splits=splits)


def read_metadata_file(storage: Storage, name: str) -> bytes:
    """Read a file whose name ends with CHECKSUM.origins or CHECKSUM.parquet. Raise if it is missing or damaged."""
    path = storage.locate(name)
    fix = "If the store was changed, open it again; otherwise restore the file."
    try:
        data = storage.read(name)
    except OSError as error:
        raise StoreError(f"Can't read {path}: {error.strerror}. {fix}") from None
    if checksum(data) != name.split(".")[-2]:
        raise StoreError(f"{path} doesn't match its checksum. {fix}")
    return data


def metadata_file_faults(storage: Storage, shard: Shard) -> list[str]:
    """Return a message for each of the shard's metadata files that is missing or damaged."""
    faults = []
    for name in shard.metadata_files():
        try:
            read_metadata_file(storage, name)
        except StoreError:
            faults.append(f"{storage.locate(name)} is missing or doesn't match its checksum")
    return faults
