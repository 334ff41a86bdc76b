"""Add a column to a finished store. Each shard gets a new Parquet file, and the index records that it has one."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from shardstore.columns.tables import field_for, parse_schema
from shardstore.errors import OptionError, StoreError
from shardstore.format.index import INDEX, Shard, Split
from shardstore.format.metadata import with_metadata_files
from shardstore.format.stored import read_history, read_index
from shardstore.write.folder import Folder
from shardstore.write.journal import Commit
from shardstore.write.metadata import moves_of_new_columns, read_columns, write_columns
from shardstore.write.transaction import history_bytes, unfinished_build


def _array_of(values: Any) -> Any:
    """Return a list, an array or a tensor as a flat Arrow array. Raise if it can't be one."""
    if hasattr(values, "cpu"):  # a tensor, of which NumPy lacks some narrow types
        values = values.detach().cpu()
        if values.is_floating_point() and values.itemsize < 4:
            values = values.float()
        values = values.numpy()
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
        raise OptionError(f"A column is a flat list or array, with a value for each document; got {values!r:.60}.")
    if isinstance(values, list | tuple):
        values = [value.item() if getattr(value, "ndim", None) == 0 else value for value in values]
    try:
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
        array = array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
        return array.cast(pa.string()) if array.type in (pa.string_view(), pa.large_string()) else array
    except (pa.ArrowException, OverflowError) as error:
        raise OptionError(f"A column's values must be of one kind that Arrow knows: {error}.") from None


def _has_column(shard: Shard, name: str) -> bool:
    return bool(shard.metadata and shard.metadata.schema and name in parse_schema(shard.metadata.schema).names)


def _with_column(table: Any, field: Any, array: Any) -> Any:
    if table is None:
        return pa.table([array], schema=pa.schema([field]))
    if field.name in table.column_names:
        return table.set_column(table.column_names.index(field.name), field, array)
    return table.append_column(field, array)


def _check_fits(split: Split, name: str, array: Any, overwrite: bool) -> None:
    if len(array) != split.documents:
        raise OptionError(f"The split has {split.documents:,} documents, but {name!r} has {len(array):,} values.")
    if not overwrite and any(_has_column(shard, name) for shard in split.shards):
        raise OptionError(f"The split has a column {name!r} already. To replace it, give overwrite=True.")


def add_columns(folder: Folder, split: str, fingerprint: str, columns: Mapping[str, Any], overwrite: bool) -> None:
    """Add columns to a split, each with a value for each document.

    `fingerprint` is the split's as the caller saw it. Raise if the split has changed since.
    """
    arrays = {name: _array_of(values) for name, values in columns.items()}
    storage = folder.storage
    with folder.locked(), folder.wrapping_os_errors():
        folder.recover()
        if folder.plan.exists():  # Even a plan with no finished work is worth more than a column.
            raise unfinished_build(folder)
        index = with_metadata_files(read_index(storage), storage)
        if split not in index.splits or index.splits[split].fingerprint != fingerprint:
            raise StoreError(f"{folder.path} has changed since it was opened. Open it again.")
        for name, array in arrays.items():
            _check_fits(index.splits[split], name, array, overwrite)

        former_paths = index.paths()
        fields = {name: field_for(name, array) for name, array in arrays.items()}
        first_document = 0
        folder.begin()
        for shard in index.splits[split].shards:
            table = read_columns(storage, shard)
            for name, array in arrays.items():
                table = _with_column(table, fields[name], array.slice(first_document, shard.documents))
            write_columns(folder.shard_storage, shard, table)
            shard.record_files()
            first_document += shard.documents
        moves = moves_of_new_columns(index, former_paths)
        index_bytes = storage.read(INDEX) if index == read_index(storage) else index.to_bytes()
        build_bytes = history_bytes(read_history(storage), index_bytes)
        deletions = sorted(former_paths - index.paths())
        folder.commit(Commit(index, index_bytes, build_bytes, moves, has_new_files=False, deletions=deletions))
