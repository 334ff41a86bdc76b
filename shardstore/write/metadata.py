"""Make a shard's origins and columns, and give the columns of all new shards the same types."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from shardstore.errors import warn
from shardstore.format.index import Index, MetadataFiles, Shard
from shardstore.format.metadata import read_metadata_file
from shardstore.format.origins import origins_bytes
from shardstore.format.serialize import checksum
from shardstore.records.metadata import Metadata
from shardstore.records.origins import Origins
from shardstore.storage.base import Storage
from shardstore.wording import join_names
from shardstore.write.folder import Folder


def _with_columns(metadata: MetadataFiles, table: Any) -> tuple[MetadataFiles, bytes]:
    """Return the entry with `table` as its columns, and the bytes of their Parquet file."""
    from shardstore.columns.tables import parquet_bytes, schema_text

    data = parquet_bytes(table)
    metadata = dataclasses.replace(metadata, columns=f"{checksum(data)}.parquet", schema=schema_text(table.schema))
    return metadata, data


def metadata_files_of(batches: Sequence[Metadata]) -> tuple[MetadataFiles | None, dict[str, bytes]]:
    """Return a shard's entry in shard-details.json, and its metadata files by their extensions."""
    metadata = MetadataFiles()
    files = {}
    if origins := [batch.origins for batch in batches if batch.origins is not None]:
        data = origins_bytes(Origins.joined(origins))
        metadata.origins = f"{checksum(data)}.origins"
        files[metadata.origins] = data
    if tables := [batch.columns for batch in batches if batch.columns is not None]:
        from shardstore.columns.tables import join_tables

        metadata, data = _with_columns(metadata, join_tables(tables))
        files[str(metadata.columns)] = data
    return (metadata if files else None), files


def read_columns(storage: Storage, shard: Shard) -> Any:
    """Return the shard's columns as an Arrow table, or None if it has none."""
    from shardstore.columns.tables import parse_parquet

    if not shard.metadata or not shard.metadata.columns:
        return None
    return parse_parquet(read_metadata_file(storage, shard.file(shard.metadata.columns)))


def write_columns(storage: Storage, shard: Shard, table: Any) -> None:
    """Give the shard a new file of columns. The old one stays until nothing lists it."""
    shard.metadata, data = _with_columns(shard.metadata or MetadataFiles(), table)
    storage.write(shard.file(str(shard.metadata.columns)), data)


def _schemas(shards: Sequence[Shard]) -> list[str]:
    """Return the distinct schemas of the shards' columns."""
    return list(dict.fromkeys(shard.metadata.schema for shard in shards if shard.metadata and shard.metadata.schema))


def align_columns(folder: Folder, added: Sequence[Shard], earlier: Sequence[Shard]) -> None:
    """Give a split's Parquet files one schema, or DuckDB would round a later file's 0.5 to the first's type."""
    if not _schemas(added):
        if _schemas(earlier):
            warn("The store has columns, and the new documents have none, so theirs are null. --keep keeps them.")
        return
    from shardstore.columns.tables import common_schema, conform, mixed_names, parse_schema, schema_text

    schema = common_schema(map(parse_schema, _schemas([*earlier, *added])))
    with_columns = [shard for shard in earlier if _schemas([shard])]
    for storage, shards in ((folder.storage, with_columns), (folder.shard_storage, added)):
        for shard in shards:
            if _schemas([shard]) != [schema_text(schema)]:
                table = conform(read_columns(storage, shard), schema, shard.documents)
                write_columns(folder.shard_storage, shard, table)
    if mixed := mixed_names(schema):
        warn(f"Values of several kinds, such as numbers and texts, are all kept as text in: {join_names(mixed)}.")


def moves_of_new_columns(index: Index, former_paths: set[str]) -> list[list[str]]:
    """Return the moves into the store of the files that `write_columns` made for shards that it holds."""
    return [[f"shards/{file}", file] for file in sorted(index.paths() - former_paths) if file.endswith(".parquet")]
