"""Take the wanted columns out of Arrow's batches. A column of texts stays in Arrow's buffer."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardstore.errors import RecordError
from shardstore.inputs.arrow_values import restorer
from shardstore.inputs.fields import choose, pick
from shardstore.inputs.raw import BLOCK, BadRecord, KeptKey, Key, OptionalKey, RawBatch, Strings, row_batches
from shardstore.inputs.reading import Reading, listed_records
from shardstore.inputs.survey import Field, Survey
from shardstore.inputs.text_field import is_named_text
from shardstore.records.origins import Place
from shardstore.texts import Texts, runs_of_equal

STEP = 4 * BLOCK  # bytes that are decoded at once, about
MOST_ROWS = 1024
FIRST_ROWS = 16  # that are decoded before anything is known of their size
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


def _is_string(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _lists_strings(kind: Any) -> bool:
    """Whether there is a string anywhere within it."""
    return _is_string(kind) or any(_lists_strings(kind.field(i).type) for i in range(kind.num_fields))


def _fields(fields: Iterable[Any], above: Key = ()) -> dict[Key, Field]:
    found = {}
    for field in fields:
        key, is_struct = (*above, field.name), pa.types.is_struct(field.type)
        found[key] = Field(is_string=_is_string(field.type), is_list=pa.types.is_nested(field.type) and not is_struct)
        if is_struct:
            found |= _fields(field.type, key)
    return found


def survey_of_schema(schema: Any) -> Survey:
    return Survey(_fields(schema), is_complete=True)


def _survey(schema: Any, first_rows: Callable[[list[str]], Any], wants_text: bool) -> Survey:
    """`first_rows` gives a few rows of some columns. They are needed only to weigh the texts in nested columns."""
    survey = survey_of_schema(schema)
    nested = [field for field in schema if pa.types.is_nested(field.type) and _lists_strings(field.type)]
    if wants_text and nested and not any(map(is_named_text, survey.fields)):
        with contextlib.suppress(UnicodeDecodeError):  # It is reported with its row.
            rows = first_rows([field.name for field in schema if _lists_strings(field.type)]).to_pylist()
            for key, found in Survey.of(rows).fields.items():
                if key in survey.fields and (survey.fields[key].is_string or survey.fields[key].is_list):
                    survey.fields[key] = dataclasses.replace(found, is_string=survey.fields[key].is_string)
    return survey


def choose_columns(
    schema: Any, first_rows: Callable[[list[str]], Any], label: str, reading: Reading
) -> tuple[Key, ...]:
    """The wanted columns; or with --records-field, the one column of lists."""
    if records_field := reading.options.records_field:
        return choose([records_field], survey_of_schema(schema))
    return reading.keys_for(_survey(schema, first_rows, None in reading.wanted), f"{label} column")


def outer_names(keys: tuple[Key, ...]) -> list[str]:
    return list(dict.fromkeys(key[0] for key in keys if key))


def _descend(column: Any, path: Key) -> tuple[Any, Key]:
    """Follow the path as far as Arrow's structs go. Return the column there, and the rest of the path."""
    while path and pa.types.is_struct(column.type) and column.type.get_field_index(path[0]) >= 0:
        column, path = column.flatten()[column.type.get_field_index(path[0])], path[1:]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column, path


def _python_values(column: Any, path: Key, is_optional: bool) -> list[Any]:
    """Strings come out as bytes: Arrow doesn't check its UTF-8, and decoding is the workers' job."""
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
    key = OptionalKey(path) if is_optional and path else path
    for i, value in enumerate(values if path or as_stored else ()):
        try:
            values[i] = pick(as_stored(value) if as_stored else value, key)
        except RecordError as error:
            values[i] = BadRecord(str(error))
    return values


def _values(column: Any, key: Key) -> list[Any]:
    """`column` is the outermost one that the key names."""
    if isinstance(key, KeptKey):
        inner, rest = _descend(column, key[1:])
        if not rest and any(is_kind(inner.type) for is_kind in _CHANGED_BY_PYTHON):
            return [value if value.is_valid else None for value in inner]
    return _python_values(column, key[1:], isinstance(key, OptionalKey))


def rows_in_a_step(size: int, rows: int) -> int:
    """How many rows to decode at once, if so many `rows` have this `size`. So memory follows bytes, and not rows."""
    return min(max(STEP * rows // max(size, 1), 1), MOST_ROWS)


def _decoded_size(column: Any) -> int:
    if pa.types.is_dictionary(column.type):
        return column.dictionary.nbytes * len(column) // max(len(column.dictionary), 1)
    return column.nbytes


def _python_rows(batch: Any, keys: tuple[Key, ...]) -> Iterator[tuple[Any, ...]]:
    step = rows_in_a_step(sum(_decoded_size(batch.column(key[0])) for key in keys if key), batch.num_rows)
    for start in range(0, batch.num_rows, step):
        rows = batch.slice(start, step)
        columns = [_values(rows.column(key[0]), key) if key else [None] * len(rows) for key in keys]
        yield from zip(*columns)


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
    for start, stop in runs_of_equal((offsets[:-1] - offsets[0]) // BLOCK):
        own = offsets[start : stop + 1] - offsets[start]
        texts = Texts(data[offsets[start] : offsets[stop]], own[:-1], own[1:])
        yield Strings(first=first.at(first.number + start), size=len(texts.data) + 8 * len(texts), texts=texts)


def _raw_batches(batch: Any, keys: tuple[Key, ...], first: Place) -> Iterator[RawBatch]:
    """Take one of Arrow's record batches, whose first row is at `first`."""
    if len(keys) == 1 and batch.num_rows and not pa.types.is_dictionary(batch.column(keys[0][0]).type):
        column, rest = _descend(batch.column(keys[0][0]), keys[0][1:])
        if not rest and column.type in (pa.string(), pa.large_string()) and not column.null_count:
            return _string_batches(column, first)
    return row_batches(enumerate(_python_rows(batch, keys), first.number), first)


def raw_batches(
    batches: Iterable[Any], keys: tuple[Key, ...], reading: Reading, rows_before: int = 0
) -> Iterator[RawBatch]:
    """Take Arrow's record batches, and what `choose_columns` gave."""
    if records_field := reading.options.records_field:
        lists = (items for batch in batches for (items,) in _python_rows(batch, keys))
        records = listed_records(enumerate(lists, rows_before + 1), records_field)
        yield from row_batches(reading.pick_fields(records, "listed"), reading.first)
        return
    for batch in batches:
        yield from _raw_batches(batch, keys, reading.first.at(rows_before + 1))
        rows_before += batch.num_rows
