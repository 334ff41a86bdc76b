"""Parquet and Arrow files, and the record batches of datasets. A column of texts stays in Arrow's buffer.

`read_columnar_file` reads a file as Arrow's record batches, `choose_columns` picks the wanted columns, and
`raw_batches` takes their values out.

A record must read the same as from JSON, so `restorer` undoes what Arrow does to nested values. A column has one type
for all its rows. So Arrow gives each object the keys of all the others, with nulls; and where values differ in type,
`datasets` keeps each as a string of JSON:

    stored as JSON    [{"port": "Oban"}, {"n": 4}]                            ["Hi", ["a"]]
    read from Arrow   [{"port": "Oban", "n": None}, {"port": None, "n": 4}]   ['"Hi"', '["a"]']
"""

import contextlib
import dataclasses
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardstore.errors import RecordError
from shardstore.inputs.context import ReadContext, listed_records
from shardstore.inputs.formats.large_pages import LargePages, columns_with_large_pages
from shardstore.inputs.parse.fields import Field, Survey, choose, is_named_text, pick
from shardstore.inputs.parse.values import parse_nested_json
from shardstore.inputs.raw import (
    OUT_OF_MEMORY,
    READ_BYTES,
    BadRecord,
    KeptKey,
    Key,
    OptionalKey,
    RawBatch,
    Strings,
    UnreadableError,
    row_batches,
)
from shardstore.ranges import runs_of_equal
from shardstore.records.origins import Place
from shardstore.texts import Texts

STEP_BYTES = 4 * READ_BYTES  # bytes that are decoded at once, about
MOST_ROWS = 1024  # rows that are decoded at once, at most
FIRST_ROWS = 16  # rows that are decoded before anything is known of their size
_END_OF_STREAM = bytes(4)
# The types whose values would come back from Python as another type.
_CHANGED_BY_PYTHON = (
    pa.types.is_float32,
    pa.types.is_float16,
    pa.types.is_uint64,
    pa.types.is_temporal,
    pa.types.is_decimal,
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_fixed_size_binary,
)
Restore = Callable[[Any], Any]  # from a value as Arrow gives it to the value as it was stored


def read_columnar_file(file: Any, kind: str, context: ReadContext) -> Iterator[RawBatch]:
    """Yield the raw batches of an Arrow `NativeFile`, whose `kind` is "parquet" or "arrow"."""
    context.unit = "row"
    try:
        yield from _read_parquet(file, context) if kind == "parquet" else _read_arrow(file, context)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        reason = f"the {kind.title()} file is cut short or damaged ({error}). Fetch or copy it again"
        raise UnreadableError(reason) from None


def open_parquet(file: Any, *, is_remote: bool = False) -> Any:
    import pyarrow.parquet as pq

    read_bytes = 16 << 20 if is_remote else 1 << 20  # of a column at a time. Each request has its wait.
    return pq.ParquetFile(file, buffer_size=read_bytes, pre_buffer=False, page_checksum_verification=True)


def _read_parquet(file: Any, context: ReadContext) -> Iterator[RawBatch]:
    """Return the raw batches of the file's row groups, or of those in the source's slice."""
    parquet = open_parquet(file, is_remote=context.source.kind == "url")
    input_slice = context.source.input_slice
    keys = choose_columns(parquet.schema_arrow, partial(_first_rows, parquet), "Parquet", context)
    row_counts = [parquet.metadata.row_group(number).num_rows for number in range(parquet.num_row_groups)]
    groups = range(input_slice.start, input_slice.stop) if input_slice else range(len(row_counts))
    rows_before = sum(row_counts[: groups.start])
    row_count = sum(row_counts[groups.start : groups.stop])

    def read_group(number: int) -> Iterator[Any]:
        names = outer_names(keys)
        large = columns_with_large_pages(file, parquet, number, names)
        return _long_rows(parquet, number, names, large) if large else _row_group(parquet, number, names)

    def batches() -> Iterator[Any]:
        rows_done = 0
        try:
            for batch in chain.from_iterable(map(read_group, groups)):
                rows_done += batch.num_rows
                context.reach(rows_done / row_count)
                yield batch
        except MemoryError:
            raise UnreadableError(f"here or a few rows on, {OUT_OF_MEMORY}", rows_before + rows_done + 1) from None

    return raw_batches(batches(), keys, context, rows_before)


def _first_rows(parquet: Any, names: list[str]) -> Any:
    return next(parquet.iter_batches(FIRST_ROWS, columns=names, use_threads=False), pa.table({}))


def _row_group(parquet: Any, number: int, names: list[str]) -> Iterator[Any]:
    """Yield one row group's record batches, with the columns in `names`.

    The group's own size says little of rows that repeat, so each batch's size also decides that of the next.
    """
    group = parquet.metadata.row_group(number)
    most_rows = rows_in_a_step(group.total_byte_size, group.num_rows)
    for batch in parquet.iter_batches(min(most_rows, FIRST_ROWS), [number], names, use_threads=False):
        next_rows = min(most_rows, rows_in_a_step(batch.nbytes, batch.num_rows), 8 * batch.num_rows)
        parquet.reader.set_batch_size(next_rows)
        yield batch


def _long_rows(parquet: Any, number: int, names: list[str], large: dict[str, LargePages]) -> Iterator[Any]:
    """Yield a row group's record batches, with the `large` columns from their own readers and the rest from pyarrow."""
    group = parquet.metadata.row_group(number)
    step = min(rows_in_a_step(group.total_byte_size, group.num_rows), 4 * FIRST_ROWS)
    other_names = [name for name in names if name not in large]
    others = parquet.iter_batches(step, [number], other_names, use_threads=False)
    for arrays in zip(*(pages.arrays(step) for pages in large.values())):
        columns = dict(zip(large, arrays))
        if other_names:
            columns |= dict(zip(other_names, next(others).select(other_names).columns))
        yield pa.record_batch(columns)


def _read_arrow(file: Any, context: ReadContext) -> Iterator[RawBatch]:
    """Yield the raw batches of an Arrow file, which has a footer, or of an Arrow stream, which has none."""
    has_footer = file.read(6) == b"ARROW1"
    size = file.size()
    file.seek(0)
    reader = pa.ipc.open_file(file) if has_footer else pa.ipc.open_stream(file)

    def read_all() -> Iterator[Any]:
        stored = map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader
        for count, batch in enumerate(stored, 1):
            context.reach(count / reader.num_record_batches if has_footer else file.tell() / size)
            yield batch

    batches = read_all()
    head = list(islice(batches, 1))
    first_rows = pa.Table.from_batches(head, reader.schema).slice(0, FIRST_ROWS)
    keys = choose_columns(reader.schema, first_rows.select, "Arrow", context)
    yield from raw_batches(chain(head, batches), keys, context)
    if not has_footer and file.read_at(4, size - 4) != _END_OF_STREAM:
        # The format allows that, so a stream that was cut just between two batches can't be told from a whole one.
        context.tally.count("Arrow streams with no end marker", 1)


def choose_columns(
    schema: Any, first_rows: Callable[[list[str]], Any], label: str, context: ReadContext
) -> tuple[Key, ...]:
    """Return the keys of the wanted columns, or under --records-field the key of the one column of lists."""
    if records_field := context.options.records_field:
        return choose([records_field], survey_of_schema(schema))
    return context.keys_for(_survey(schema, first_rows, None in context.wanted), f"{label} column")


def _survey(schema: Any, first_rows: Callable[[list[str]], Any], wants_text: bool) -> Survey:
    """Return the survey of a schema.

    `first_rows` gives a few rows of some columns. They are needed only to weigh the texts in nested columns.
    """
    survey = survey_of_schema(schema)
    nested = [field for field in schema if pa.types.is_nested(field.type) and _lists_strings(field.type)]
    if wants_text and nested and not any(map(is_named_text, survey.fields)):
        with contextlib.suppress(UnicodeDecodeError):  # It is reported with its row.
            rows = first_rows([field.name for field in schema if _lists_strings(field.type)]).to_pylist()
            for key, found in Survey.of(rows).fields.items():
                if key in survey.fields and (survey.fields[key].is_string or survey.fields[key].is_list):
                    survey.fields[key] = dataclasses.replace(found, is_string=survey.fields[key].is_string)
    return survey


def survey_of_schema(schema: Any) -> Survey:
    return Survey(_fields(schema), is_complete=True)


def _fields(fields: Iterable[Any], above: Key = ()) -> dict[Key, Field]:
    found = {}
    for field in fields:
        key = (*above, field.name)
        is_struct = pa.types.is_struct(field.type)
        is_list = pa.types.is_nested(field.type) and not is_struct
        found[key] = Field(is_string=_is_string(field.type), is_list=is_list)
        if is_struct:
            found |= _fields(field.type, key)
    return found


def _is_string(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _lists_strings(kind: Any) -> bool:
    """Return whether the type is a string, or has one anywhere within it."""
    return _is_string(kind) or any(_lists_strings(kind.field(i).type) for i in range(kind.num_fields))


def outer_names(keys: tuple[Key, ...]) -> list[str]:
    """Return the names of the top-level columns that hold these keys."""
    return list(dict.fromkeys(key[0] for key in keys if key))


def raw_batches(
    batches: Iterable[Any], keys: tuple[Key, ...], context: ReadContext, rows_before: int = 0
) -> Iterator[RawBatch]:
    """Yield the values of Arrow's record batches as raw batches. `keys` comes from `choose_columns`."""
    if records_field := context.options.records_field:
        lists = (items for batch in batches for (items,) in _python_rows(batch, keys, _values))
        records = listed_records(enumerate(lists, rows_before + 1), records_field)
        yield from row_batches(context.pick_fields(records, "listed"), context.first)
        return
    for batch in batches:
        first = context.first.at(rows_before + 1)
        if context.options.ids_field:
            yield from row_batches(enumerate(_python_rows(batch, keys, _arrays_or_values), first.number), first)
        else:
            yield from _raw_batches(batch, keys, first)
        rows_before += batch.num_rows


def _raw_batches(batch: Any, keys: tuple[Key, ...], first: Place) -> Iterator[RawBatch]:
    """Return the raw batches of one record batch, whose first row is at `first`.

    A single column of strings stays in Arrow's buffer. Anything else becomes Python rows.
    """
    if len(keys) == 1 and batch.num_rows and not pa.types.is_dictionary(batch.column(keys[0][0]).type):
        column, rest = _descend(batch.column(keys[0][0]), keys[0][1:])
        if not rest and column.type in (pa.string(), pa.large_string()) and not column.null_count:
            return _string_batches(column, first)
    return row_batches(enumerate(_python_rows(batch, keys, _values), first.number), first)


def _string_batches(column: Any, first: Place) -> Iterator[Strings]:
    """Cut a string column with no nulls into batches of about a block, with no copy of the text."""
    column.validate()
    _, offset_buffer, data_buffer = column.buffers()
    offset_type = np.int32 if column.type == pa.string() else np.int64
    offsets = np.frombuffer(offset_buffer, offset_type, column.offset + len(column) + 1)[column.offset :]
    offsets = offsets.astype(np.int64)
    if (np.diff(offsets) < 0).any():
        raise pa.ArrowInvalid("its strings' offsets are out of order")
    data = np.frombuffer(data_buffer or b"", np.uint8)
    # A batch starts with each row that starts in another block than the row before it.
    for start, stop in runs_of_equal((offsets[:-1] - offsets[0]) // READ_BYTES):
        bounds = offsets[start : stop + 1] - offsets[start]
        texts = Texts(data[offsets[start] : offsets[stop]], bounds[:-1], bounds[1:])
        yield Strings(first=first.at(first.number + start), size=len(texts.data) + 8 * len(texts), texts=texts)


def _python_rows(
    batch: Any, keys: tuple[Key, ...], values_of: Callable[[Any, Key], list[Any]]
) -> Iterator[tuple[Any, ...]]:
    """Yield a tuple for each row of a record batch, with a value for each key."""
    step = rows_in_a_step(sum(_decoded_size(batch.column(key[0])) for key in keys if key), batch.num_rows)
    for start in range(0, batch.num_rows, step):
        rows = batch.slice(start, step)
        columns = [values_of(rows.column(key[0]), key) if key else [None] * len(rows) for key in keys]
        yield from zip(*columns)


def rows_in_a_step(size: int, rows: int) -> int:
    """Return how many rows to decode at once, if `rows` of them take `size` bytes.

    Memory then follows the bytes of the rows, and not their number.
    """
    return min(max(STEP_BYTES * rows // max(size, 1), 1), MOST_ROWS)


def _decoded_size(column: Any) -> int:
    if pa.types.is_dictionary(column.type):
        return column.dictionary.nbytes * len(column) // max(len(column.dictionary), 1)
    return column.nbytes


def _values(column: Any, key: Key) -> list[Any]:
    """Return each row's value at `key`. `column` is the top-level column that the key starts with."""
    if isinstance(key, KeptKey):
        inner, rest = _descend(column, key[1:])
        if not rest and any(is_kind(inner.type) for is_kind in _CHANGED_BY_PYTHON):
            return [value if value.is_valid else None for value in inner]
    return _python_values(column, key[1:], isinstance(key, OptionalKey))


def kept_values(column: Any) -> list[Any]:
    """Return the values of a table's column as --keep takes them. A store's strings need no checking."""
    if column.type in (pa.string(), pa.large_string()):
        return column.to_pylist()
    return _values(column.combine_chunks(), KeptKey(("",)))


def _arrays_or_values(column: Any, key: Key) -> list[Any]:
    """Return the values as `_values` does, but a list of integers as one array, which is many times quicker."""
    lists, rest = _descend(column, key[1:])
    is_list = pa.types.is_list(lists.type) or pa.types.is_large_list(lists.type)
    if rest or isinstance(key, KeptKey) or not is_list or lists.null_count:
        return _values(column, key)
    items = lists.flatten()
    if not pa.types.is_integer(items.type) or items.null_count:
        return _values(column, key)
    data = items.to_numpy().astype(np.int64).tobytes()
    offsets = 8 * (lists.offsets.to_numpy().astype(np.int64) - lists.offsets[0].as_py())
    return [array("q", data[start:stop]) for start, stop in pairwise(offsets.tolist())]


def _python_values(column: Any, path: Key, is_optional: bool) -> list[Any]:
    """Return each row's value at `path` within the column, or a `BadRecord`.

    Strings come out as bytes: Arrow doesn't check its UTF-8, and decoding is the workers' job.
    """
    column, path = _descend(column, path)
    as_stored = restorer(column.type, decodes_json=True)
    if column.type in (pa.string(), pa.large_string()):
        column = column.view(pa.binary() if column.type == pa.string() else pa.large_binary())
    try:
        values = column.to_pylist()
    except UnicodeDecodeError:
        if len(column) == 1:
            return [BadRecord("a nested string is not valid UTF-8")]
        return [value for i in range(len(column)) for value in _python_values(column.slice(i, 1), path, is_optional)]
    if not path and not as_stored:
        return values
    key = OptionalKey(path) if is_optional and path else path
    for i, value in enumerate(values):
        try:
            values[i] = pick(as_stored(value) if as_stored else value, key)
        except RecordError as error:
            values[i] = BadRecord(str(error))
    return values


def _descend(column: Any, path: Key) -> tuple[Any, Key]:
    """Follow the path as far as Arrow's structs go. Return the column there, and the rest of the path."""
    while path and pa.types.is_struct(column.type) and column.type.get_field_index(path[0]) >= 0:
        column = column.flatten()[column.type.get_field_index(path[0])]
        path = path[1:]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column, path


def restorer(kind: Any, *, decodes_json: bool) -> Restore | None:
    """Return a function that restores Python values of this Arrow type, or None if they are right as they are."""

    def restorer_of(part: Any) -> Restore:
        return restorer(part, decodes_json=decodes_json) or _same

    if getattr(kind, "extension_name", None) == "arrow.json":
        return _decode_json if decodes_json else None
    if pa.types.is_struct(kind):
        by_name = {field.name: restorer_of(field.type) for field in kind}

        def restore_object(value: Any) -> Any:
            if not isinstance(value, dict):  # A dataset's transform may give anything.
                return value
            return {name: by_name.get(name, _same)(item) for name, item in value.items() if item is not None}

        return restore_object
    if pa.types.is_map(kind):
        restore_item = restorer_of(kind.item_type)
        return lambda pairs: None if pairs is None else {name: restore_item(item) for name, item in dict(pairs).items()}
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        restore_item = restorer_of(kind.value_type)
        if restore_item is not _same:
            return lambda items: list(map(restore_item, items)) if isinstance(items, list) else items
    return None


def _same(value: Any) -> Any:
    return value


def _decode_json(value: str | None) -> Any:
    return None if value is None else parse_nested_json(value)
