"""From a field's values to a typed column, and from parts of different types to one.

JSON has no schema, so each batch finds its own types, and these are widened as batches are joined: null goes with any
type, and whole numbers with fractions. A column that mixes other kinds, such as numbers and texts, becomes text. So
does a column of JSON objects.
"""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_MIXED = {b"shardstore": b"mixed"}  # marks a column in which other values had to become text
_WIDE = {b"shardstore": b"wide"}  # marks whole numbers that a float would round


def as_text(values: Iterable[Any]) -> Any:
    """Return the values as an Arrow column of strings. Numbers, bools, lists and objects are written as JSON."""

    def text_of(value: Any) -> str | None:
        if isinstance(value, pa.Scalar):
            value = value.as_py()
        if isinstance(value, bool | int | float | list | tuple | dict):
            return json.dumps(value, ensure_ascii=False, default=str)
        return None if value is None else str(value)

    return pa.array(map(text_of, values), pa.string())


def _has_objects(kind: Any) -> bool:
    return pa.types.is_struct(kind) or (pa.types.is_list(kind) and _has_objects(kind.value_type))


def field_for(name: str, array: Any) -> Any:
    """Return the Arrow field for an array, with a mark if it has whole numbers that a float would round."""
    is_wide = pa.types.is_integer(array.type) and any(abs(value or 0) > 1 << 53 for value in array.to_pylist())
    return pa.field(name, array.type, metadata=_WIDE if is_wide else None)


def _column_of(name: str, values: Sequence[Any]) -> tuple[Any, Any]:
    """Return the Arrow field and the array for a column of Python values."""
    kinds = set(map(type, values)) - {type(None)}
    try:
        array = pa.array(values) if len(kinds) <= 1 or kinds == {int, float} else None  # Arrow takes True for 1.0.
    except (pa.ArrowException, OverflowError):
        array = None
    if array is not None and not _has_objects(array.type):
        return field_for(name, array), array
    if len(kinds) > 1 and any(issubclass(kind, pa.Scalar) for kind in kinds):  # A shuffle joins several inputs' types.
        column = join_tables([table_of({name: list(run)}) for _, run in groupby(values, type)])
        return column.field(name), column[name]
    mark = None if kinds <= {dict, list} else _MIXED
    return pa.field(name, pa.string(), metadata=mark), as_text(values)


def table_of(columns: Mapping[str, Sequence[Any]]) -> Any:
    fields, arrays = zip(*(_column_of(name, values) for name, values in columns.items()))
    return pa.table(list(arrays), schema=pa.schema(fields))


def is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _can_widen(fields: list[Any]) -> bool:
    """Return whether one type holds the values of all these fields exactly."""
    kinds = {field.type for field in fields} - {pa.null()}
    if any(field.metadata == _MIXED for field in fields):
        return False
    if any(field.metadata == _WIDE for field in fields):
        return len(kinds) == 1 or all(map(pa.types.is_signed_integer, kinds))
    return len(kinds) <= 1 or all(map(is_number, kinds)) or len({kind.id for kind in kinds}) == 1


def _widened(fields: list[Any]) -> Any:
    """Return a field that holds the values of all these fields, or None if there is no such type."""
    if not _can_widen(fields):
        return None
    schemas = [pa.schema([field]) for field in fields]
    try:
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        return None
    has_integers = any(pa.types.is_integer(field.type) for field in fields)
    if has_integers and pa.types.is_floating(common.type):
        return common.with_type(pa.float64())  # A narrower float would round the whole numbers.
    if any(field.metadata == _WIDE for field in fields):
        return common.with_metadata(_WIDE)
    return common


def _common_field(fields: list[Any]) -> Any:
    """Return the field for a column that has these fields in its several parts.

    >>> _common_field([pa.field("a", pa.int64()), pa.field("a", pa.float32())]).type
    DataType(double)
    >>> _common_field([pa.field("a", pa.int64()), pa.field("a", pa.string())]).type
    DataType(string)
    """
    widened = _widened(fields)
    return pa.field(fields[0].name, pa.string(), metadata=_MIXED) if widened is None else widened


def common_schema(schemas: Iterable[Any]) -> Any:
    """Return a schema with the columns of all these schemas, each in a type that holds all its values."""
    by_name: dict[str, list[Any]] = {}
    for field in (field for schema in schemas for field in schema):
        by_name.setdefault(field.name, []).append(field)
    return pa.schema(map(_common_field, by_name.values()))


def mixed_names(schema: Any) -> list[str]:
    """Return the names of the columns that became text because they mix several kinds of values."""
    return [field.name for field in schema if field.metadata == _MIXED]


def conform(table: Any, schema: Any, rows: int) -> Any:
    """Return the table in the types of a wider schema, with `rows` nulls for each column that it lacks.

    `table` may be None, and then lacks them all.
    """
    arrays = []
    for field in schema:
        if table is None or field.name not in table.column_names:
            arrays.append(pa.nulls(rows, field.type))
        elif field.type == pa.string() and table[field.name].type != pa.string():
            arrays.append(as_text(table[field.name].to_pylist()))
        else:
            arrays.append(table[field.name].cast(field.type))
    return pa.table(arrays, schema=schema)


def join_tables(tables: Sequence[Any]) -> Any:
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables([conform(table, schema, len(table)) for table in tables])


def schema_text(schema: Any) -> str:
    """Return the schema in base64, as Parquet itself records an Arrow schema."""
    return base64.b64encode(schema.serialize()).decode()


def parse_schema(text: str) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def parquet_bytes(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table.combine_chunks(), sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def parse_parquet(data: bytes, names: Sequence[str] | None = None) -> Any:
    """Return a Parquet file's table: all its columns, or those among `names` that it has."""
    file = pq.ParquetFile(pa.BufferReader(data))
    present = [name for name in file.schema_arrow.names if names is None or name in names]
    return file.read(present, use_threads=False).select(present)  # To Parquet, "a" also means a column "a.b".
