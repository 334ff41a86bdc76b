"""Make a shard's origins and columns, and give the columns of all new shards the same types."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from shardstore.errors import warn
from shardstore.format.details import read_detail_file
from shardstore.format.index import DetailFiles, Index, Shard
from shardstore.format.origins import origins_bytes
from shardstore.format.serialize import checksum
from shardstore.records.details import Details
from shardstore.records.origins import Origins
from shardstore.storage.base import Storage
from shardstore.wording import join_names
from shardstore.write.folder import Folder


def _with_columns(details: DetailFiles, table: Any) -> tuple[DetailFiles, bytes]:
    from shardstore.columns.tables import parquet_bytes, schema_text

    data = parquet_bytes(table)
    return dataclasses.replace(details, columns=f"{checksum(data)}.parquet", schema=schema_text(table.schema)), data


def detail_files_of(batches: Sequence[Details]) -> tuple[DetailFiles | None, dict[str, bytes]]:
    """For a shard of these batches: its entry, and its files by extension."""
    details, files = DetailFiles(), {}
    if origins := [batch.origins for batch in batches if batch.origins is not None]:
        data = origins_bytes(Origins.joined(origins))
        details.origins = f"{checksum(data)}.origins"
        files[details.origins] = data
    if tables := [batch.columns for batch in batches if batch.columns is not None]:
        from shardstore.columns.tables import join_tables

        details, data = _with_columns(details, join_tables(tables))
        files[str(details.columns)] = data
    return details if files else None, files


def read_columns(storage: Storage, shard: Shard) -> Any:
    """None if it has none."""
    from shardstore.columns.tables import parse_parquet

    if not shard.details or not shard.details.columns:
        return None
    return parse_parquet(read_detail_file(storage, shard.file(shard.details.columns)))


def write_columns(storage: Storage, shard: Shard, table: Any) -> None:
    """Give the shard a new file of columns. The old one stays until nothing lists it."""
    shard.details, data = _with_columns(shard.details or DetailFiles(), table)
    storage.write(shard.file(str(shard.details.columns)), data)


def _schemas(shards: Sequence[Shard]) -> list[str]:
    return list(dict.fromkeys(shard.details.schema for shard in shards if shard.details and shard.details.schema))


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
                write_columns(
                    folder.shard_storage, shard, conform(read_columns(storage, shard), schema, shard.documents)
                )
    if mixed := mixed_names(schema):
        warn(f"Values of several kinds, such as numbers and texts, are all kept as text in: {join_names(mixed)}.")


def moves_of_new_columns(index: Index, former_paths: set[str]) -> list[list[str]]:
    """From the work folder to the store, for stored shards that `write_columns` has given new files."""
    return [[f"shards/{file}", file] for file in sorted(index.paths() - former_paths) if file.endswith(".parquet")]
