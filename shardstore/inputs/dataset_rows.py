"""Read a `datasets` dataset: as Arrow tables where it has them, and else row by row."""

from collections.abc import Iterable, Iterator
from typing import Any

from shardstore.errors import InputError
from shardstore.inputs import datasets
from shardstore.inputs.columnar import MOST_ROWS, choose_columns, outer_names, raw_batches
from shardstore.inputs.raw import Key, RawBatch, row_batches
from shardstore.inputs.reading import Reading


def _explaining_failures(items: Iterable[Any], path: str) -> Iterator[Any]:
    """Iterating may download files, or run the caller's own functions."""
    try:
        yield from items
    except Exception as error:
        raise InputError(f"Reading the dataset {path} failed: {type(error).__name__}: {error}") from error


def _table_batches(table: Any, keys: tuple[Key, ...], reading: Reading, rows_before: int) -> Iterator[RawBatch]:
    for batch in table.select(outer_names(keys)).combine_chunks().to_batches():
        yield from raw_batches(batch, keys, reading.first.at(rows_before + 1))
        rows_before += batch.num_rows


def _read_tables(dataset: Any, reading: Reading) -> Iterator[RawBatch]:
    """A map-style dataset, in its own order."""
    keys, stretch = choose_columns(dataset.features.arrow_schema, "dataset", reading), reading.source.stretch
    tables = dataset.select_columns(outer_names(keys)).with_format("arrow")
    start, stop = (stretch.start, stretch.stop) if stretch else (0, len(dataset))
    for row in range(start, stop, MOST_ROWS):
        end = min(row + MOST_ROWS, stop)
        reading.reach((end - start) / (stop - start))
        yield from _table_batches(tables[row:end], keys, reading, row)


def _read_streamed_tables(dataset: Any, reading: Reading) -> Iterator[RawBatch]:
    keys, done = None, 0
    for table in _explaining_failures(dataset.with_format("arrow").iter(MOST_ROWS), reading.source.path):
        keys = keys or choose_columns(table.schema, "dataset", reading)
        for batch in _table_batches(table, keys, reading, done):
            reading.position += batch.size
            yield batch
        done += table.num_rows


def _read_rows(dataset: Any, reading: Reading) -> Iterator[RawBatch]:
    records = enumerate(_explaining_failures(dataset, reading.source.path), 1)
    for batch in row_batches(reading.pick_fields(records, "dataset"), reading.first):
        if reading.source.size:
            reading.reach(batch.numbers[-1] / len(dataset))
        else:
            reading.position += batch.size
        yield batch


def read_dataset(reading: Reading) -> Iterator[RawBatch]:
    source, stretch = reading.source, reading.source.stretch
    reading.unit = "row"
    dataset = datasets.dataset_of(source, reading.options.dataset_config)
    if stretch and stretch.unit == "shards":
        dataset = dataset.shard(stretch.total, stretch.start, contiguous=True)
    if source.size is not None and not datasets.has_transform(dataset):
        return _read_tables(dataset, reading)
    if source.kind == "hub" and reading.options.is_text:  # we loaded it ourselves, so no function runs on its rows
        return _read_streamed_tables(dataset, reading)
    return _read_rows(dataset, reading)
