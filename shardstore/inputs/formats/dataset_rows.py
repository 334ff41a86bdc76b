"""Read a `datasets` dataset, as Arrow tables where it has them. Other datasets, and generators, go row by row."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from shardstore.errors import InputError
from shardstore.inputs.context import ReadContext, listed_records, row_of
from shardstore.inputs.formats import datasets
from shardstore.inputs.formats.arrow import (
    FIRST_ROWS,
    choose_columns,
    outer_names,
    raw_batches,
    restorer,
    rows_in_a_step,
    survey_of_schema,
)
from shardstore.inputs.parse.fields import choose, is_named_text
from shardstore.inputs.parse.values import without_nulls
from shardstore.inputs.raw import BadRecord, Key, RawBatch, row_batches
from shardstore.storage.secrets import scrubbed

_STREAMED_ROWS = 256


def _explaining_failures(items: Iterable[Any], path: str) -> Iterator[Any]:
    """Yield the items, and turn any error into an `InputError` that names the dataset.

    Iterating may download files, or run the caller's own functions.
    """
    try:
        yield from items
    except Exception as error:
        raise InputError(f"Reading {path} failed: {type(error).__name__}: {scrubbed(str(error))}") from error


def _record_batches(table: Any, keys: tuple[Key, ...]) -> list[Any]:
    return table.select(outer_names(keys)).combine_chunks().to_batches()


def _read_tables(dataset: Any, context: ReadContext) -> Iterator[RawBatch]:
    """Read a map-style dataset, or a range of its rows, as Arrow tables in the dataset's own order."""

    def first_rows(names: list[str]) -> Any:
        return dataset.select_columns(names).with_format("arrow")[:FIRST_ROWS]

    keys = choose_columns(dataset.features.arrow_schema, first_rows, "dataset", context)
    tables = dataset.select_columns(outer_names(keys)).with_format("arrow")
    input_slice = context.source.input_slice
    start, stop = (input_slice.start, input_slice.stop) if input_slice else (0, len(dataset))
    step = rows_in_a_step(tables.data.nbytes, tables.data.num_rows)

    def batches() -> Iterator[Any]:
        for row in range(start, stop, step):
            end = min(row + step, stop)
            context.reach((end - start) / (stop - start))
            yield from _record_batches(tables[row:end], keys)

    return raw_batches(batches(), keys, context, start)


def _read_streamed_tables(dataset: Any, context: ReadContext) -> Iterator[RawBatch]:
    """Read a streaming dataset as Arrow tables."""
    tables = _explaining_failures(dataset.with_format("arrow").iter(_STREAMED_ROWS), context.source.path)
    for first in islice(tables, 1):
        keys = choose_columns(first.schema, first.slice(0, FIRST_ROWS).select, "dataset", context)
        batches = (batch for table in chain([first], tables) for batch in _record_batches(table, keys))
        for batch in raw_batches(batches, keys, context):
            context.position += batch.size
            yield batch


def _with_needed_columns(dataset: Any, context: ReadContext) -> Any:
    """Return a stream with only the columns that may be needed, since it decodes all, even images and sounds."""
    features = getattr(dataset, "features", None)
    if not features or context.source.size is not None:
        return dataset
    records_field = context.options.records_field
    named = [records_field] if records_field else context.wanted
    if None in named:
        texts = [name for name in features if is_named_text((name,))]
        needed = texts or [name for name, kind in features.items() if not hasattr(kind, "decode_example")]
        extras = {extra.name.split(".")[0].casefold() for extra in context.options.extras.values()}
        needed += [name for name in features if name.casefold() in extras and name not in needed]
        return dataset.select_columns(needed) if needed else dataset
    survey = survey_of_schema(features.arrow_schema)
    keys = choose(named, survey) if records_field else context.choose(survey)
    return dataset.select_columns(outer_names(keys))


def _without_filling(rows: Iterator[Any], dataset: Any) -> Iterator[Any]:
    """Return the rows without the nulls that Arrow added to their objects.

    A stream decodes its JSON by itself, but keeps those nulls. A generator's rows have none.
    """
    if not datasets.is_dataset(dataset):
        return rows
    if not dataset.features:
        return ({name: without_nulls(value) for name, value in row.items()} for row in rows)
    restorers = {field.name: restorer(field.type, decodes_json=False) for field in dataset.features.arrow_schema}
    return (
        {name: restore(value) if (restore := restorers.get(name)) else value for name, value in row.items()}
        for row in rows
    )


def _read_rows(dataset: Any, context: ReadContext) -> Iterator[RawBatch]:
    """Read a dataset or a generator one Python row at a time."""
    rows = _explaining_failures(_with_needed_columns(dataset, context), context.source.path)
    if not context.options.is_text:
        rows = _without_filling(rows, dataset)
    records: Iterator[tuple[int, Any]] = enumerate(rows, 1)
    if name := context.options.records_field:
        keys = (tuple(name.split(".")),)
        picked = ((number, row_of(record, keys)) for number, record in records)
        lists = ((number, row if isinstance(row, BadRecord) else row[0]) for number, row in picked)
        records = listed_records(lists, name)
    label = "dataset" if datasets.is_dataset(dataset) else "generator"
    for batch in row_batches(context.pick_fields(records, label), context.first):
        if context.source.size:
            context.reach(batch.numbers[-1] / len(dataset))
        else:
            context.position += batch.size
        yield batch


def read_dataset(context: ReadContext) -> Iterator[RawBatch]:
    """Return the raw batches of a dataset or a generator, or of the source's slice of it."""
    source = context.source
    input_slice = context.source.input_slice
    context.unit = "row"
    dataset = datasets.dataset_of(source, context.options.dataset_config)
    if input_slice and input_slice.unit == "shards":
        dataset = dataset.shard(input_slice.total, input_slice.start, contiguous=True)
    if source.size is not None and not datasets.has_transform(dataset):
        return _read_tables(dataset, context)
    if source.kind == "hub" and context.options.is_text:  # we loaded it ourselves, so no function runs on its rows
        return _read_streamed_tables(dataset, context)
    return _read_rows(dataset, context)
