"""Add a column to a finished store. Each shard gets a new Parquet file, and the index stays as it is."""

from typing import Any

import numpy as np
import pyarrow as pa

from shardstore.columns.tables import parse_schema, table_of
from shardstore.errors import BuildError, OptionError, StoreError
from shardstore.format.details import with_detail_files
from shardstore.format.index import BUILD, INDEX, Shard, Split
from shardstore.format.serialize import json_bytes
from shardstore.format.stored import read_index
from shardstore.write.details import read_columns, write_columns
from shardstore.write.folder import Folder
from shardstore.write.journal import Commit


def _array_of(name: str, values: Any) -> Any:
    if hasattr(values, "cpu"):  # a tensor
        values = values.detach().cpu().numpy()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
        raise OptionError(f"A column is a flat list or array, with a value for each document; got {values!r:.60}.")
    if hasattr(values, "dtype") and values.dtype != np.dtype(object):
        return pa.array(values)
    return table_of({name: list(values)})[name]


def _has_column(shard: Shard, name: str) -> bool:
    return bool(shard.details and shard.details.schema and name in parse_schema(shard.details.schema).names)


def _with_column(table: Any, name: str, array: Any) -> Any:
    if table is None:
        return pa.table({name: array})
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, array)
    return table.append_column(name, array)


def _check_fits(split: Split, name: str, array: Any, overwrite: bool) -> None:
    if len(array) != split.documents:
        raise OptionError(f"The split has {split.documents:,} documents, but {name!r} has {len(array):,} values.")
    if not overwrite and any(_has_column(shard, name) for shard in split.shards):
        raise OptionError(f"The split has a column {name!r} already. To replace it, give overwrite=True.")


def add_column(folder: Folder, split: str, fingerprint: str, name: str, values: Any, overwrite: bool) -> None:
    """`fingerprint` is that of the documents that the values are for."""
    if not isinstance(name, str) or not name:
        raise OptionError(f"A column's name is a text; got {name!r:.60}.")
    array, storage = _array_of(name, values), folder.storage
    with folder.locked(), folder.wrapping_os_errors():
        folder.recover()
        if folder.plan.exists():
            raise BuildError(f"{folder.path} holds an unfinished build. Finish it, or remove {folder.work}.")
        index = with_detail_files(read_index(storage), storage)
        if split not in index.splits or index.splits[split].fingerprint != fingerprint:
            raise StoreError(f"{folder.path} has changed since it was opened. Open it again.")
        _check_fits(index.splits[split], name, array, overwrite)

        former, first = index.paths(), 0
        folder.begin()
        for shard in index.splits[split].shards:
            table = _with_column(read_columns(storage, shard), name, array.slice(first, shard.documents))
            write_columns(folder.shard_storage, shard, table)
            first += shard.documents
        moves = [[f"shards/{file}", file] for file in sorted(index.paths() - former) if file.endswith(".parquet")]
        history = storage.read(BUILD) if storage.exists(BUILD) else json_bytes({"builds": []})
        folder.commit(Commit(index, storage.read(INDEX), history, moves, False, sorted(former - index.paths())))
