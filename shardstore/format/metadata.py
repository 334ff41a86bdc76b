"""shard-details.json, which lists each shard's metadata files: those of its origins and its columns.

It stands apart from the index, so that version 0.1.0 can append without losing it, and so that a column can be added to
a finished store. A metadata file has its checksum in its name, so one replacement of this list commits any change.
"""

import dataclasses
import json
import re
from collections.abc import Collection, Mapping

from shardstore.errors import StoreError
from shardstore.format.index import INDEX, METADATA_KINDS, METADATA_LIST, Index, MetadataFiles, Shard
from shardstore.format.serialize import checksum, json_bytes
from shardstore.format.stored import read_if_there
from shardstore.format.unrecorded import GOING_ON_WITHOUT, warn_if_list_is_lost
from shardstore.storage.base import Storage

VERSION = 1
Listed = dict[str, MetadataFiles]


def stem_of(shard_path: str) -> str:
    """Return a shard's path without its ending, which is the same whether or not the shard is compressed."""
    return shard_path.removesuffix(".zst").removesuffix(".bin")


def metadata_list_bytes(index: Index) -> bytes | None:
    """Return the bytes of shard-details.json, or None if no shard has metadata."""
    shards = {stem_of(shard.path): vars(shard.metadata) for shard in index.shards() if shard.metadata}
    if not shards:
        return None
    return json_bytes({"version": VERSION, "shards": shards, "checksum": checksum(json_bytes(shards))})


def waiting_list_name(index_bytes: bytes) -> str:
    """Return the name under which a new list waits, from just before its index is published until just after."""
    return f"{METADATA_LIST}.{checksum(index_bytes)}"


def _parse_list(data: bytes, path: str) -> Listed:
    try:
        fields = json.loads(data)
        if fields["version"] > VERSION:
            raise StoreError(f"{path} is of a later shardstore. Upgrade it.")
        if fields["version"] != VERSION or checksum(json_bytes(fields["shards"])) != fields["checksum"]:
            raise ValueError("it doesn't match its own checksum")
        listed = {stem: MetadataFiles(**entry) for stem, entry in fields["shards"].items()}
        for extension in (extension for metadata in listed.values() for extension in metadata.extensions()):
            if not re.fullmatch(r"[0-9a-f]{16}\.\w+", extension):
                raise ValueError(f"{extension!r:.60} is no name of a metadata file")
        return listed
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise StoreError(f"{path} is damaged: {error}. Restore it. {GOING_ON_WITHOUT}") from None


def _has_all(listed: Listed, recorded: Mapping[str, Collection[str]]) -> bool:
    nothing = MetadataFiles()
    return all(METADATA_KINDS.intersection(has) <= listed.get(stem, nothing).kinds() for stem, has in recorded.items())


def read_metadata_list(storage: Storage, recorded: Mapping[str, Collection[str]]) -> Listed:
    """Return each shard's metadata files, by its stem. Raise if one lacks a kind that the index has `recorded` for it.

    After version 0.1.0 has written to the store, the list may lack some shards, or name former ones.
    """
    path = storage.locate(METADATA_LIST)
    data = read_if_there(storage, METADATA_LIST)
    if data is not None and data.strip() == b"{}":  # The user has given the files up.
        return {}
    listed = {} if data is None else _parse_list(data, path)
    if _has_all(listed, recorded):
        if data is None and not all(recorded.values()):
            warn_if_list_is_lost(storage)
        return listed

    for name in (waiting_list_name(read_if_there(storage, INDEX) or b""), METADATA_LIST):  # A commit may be under way.
        if (data := read_if_there(storage, name)) and _has_all(listed := _parse_list(data, path), recorded):
            return listed
    fault = "lacks some of the origins or columns that the index records" if data else "is missing"
    raise StoreError(
        f"{path} {fault}. If the store was overwritten, open it again; otherwise restore the file. {GOING_ON_WITHOUT}"
    )


def with_metadata_files(index: Index, storage: Storage) -> Index:
    """Return a copy of the index in which each shard knows its metadata files."""
    listed = read_metadata_list(storage, {stem_of(shard.path): shard.has for shard in index.shards()})

    def with_files(shard: Shard) -> Shard:
        metadata = listed.get(stem_of(shard.path))
        has = shard.has if metadata else tuple(kind for kind in shard.has if kind not in METADATA_KINDS)
        return dataclasses.replace(shard, metadata=metadata, has=has)

    splits = {
        name: dataclasses.replace(split, shards=list(map(with_files, split.shards)))
        for name, split in index.splits.items()
    }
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
