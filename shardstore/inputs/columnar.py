"""Parquet and Arrow: take the wanted columns out of Arrow's batches. A column of texts stays in Arrow's buffer."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardstore.errors import RecordError
from shardstore.inputs.fields import Columns, choose, dotted, pick
from shardstore.inputs.raw import BLOCK, BadRecord, Key, RawBatch, Strings, UnreadableError, row_batches
from shardstore.inputs.reading import Reading
from shardstore.records.origins import Place
from shardstore.texts import Texts

MOST_ROWS = 1024  # that are decoded at once
_PYTHON_ROWS = 256  # that become Python objects at once


def _is_string(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _columns(fields: Iterable[Any], above: Key = ()) -> Columns:
    columns: Columns = {}
    for field in fields:
        columns[(*above, field.name)] = _is_string(field.type)
        if pa.types.is_struct(field.type):
            columns |= _columns(field.type, (*above, field.name))
    return columns


def choose_columns(schema: Any, label: str, reading: Reading) -> tuple[Key, ...]:
    keys = choose(reading.wanted, _columns(schema), complete=True)
    reading.tally.read_as.add(f"{label} column {' and '.join(map(dotted, keys))}")
    return keys


def outer_names(keys: tuple[Key, ...]) -> list[str]:
    return list(dict.fromkeys(key[0] for key in keys))


def _descend(column: Any, path: Key) -> tuple[Any, Key]:
    """Follow the path as far as Arrow's structs go. Return the column there, and the rest of the path."""
    while path and pa.types.is_struct(column.type) and column.type.get_field_index(path[0]) >= 0:
        column, path = column.flatten()[column.type.get_field_index(path[0])], path[1:]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column, path


def _python_values(column: Any, path: Key) -> list[Any]:
    """Strings come out as bytes: Arrow doesn't check its UTF-8, and decoding is the workers' job."""
    column, path = _descend(column, path)
    if column.type in (pa.string(), pa.large_string()):
        column = column.view(pa.binary() if column.type == pa.string() else pa.large_binary())
    try:
        values = column.to_pylist()
    except UnicodeDecodeError:
        if len(column) == 1:
            return [BadRecord("a nested string is not valid UTF-8")]
        return [value for i in range(len(column)) for value in _python_values(column.slice(i, 1), path)]
    for i, value in enumerate(values if path else ()):
        try:
            values[i] = pick(value, path)
        except RecordError as error:
            values[i] = BadRecord(str(error))
    return values


def _python_rows(batch: Any, keys: tuple[Key, ...]) -> Iterator[tuple[Any, ...]]:
    for start in range(0, batch.num_rows, _PYTHON_ROWS):
        yield from zip(*(_python_values(batch.column(key[0]).slice(start, _PYTHON_ROWS), key[1:]) for key in keys))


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
    cuts = np.flatnonzero(np.diff((offsets[:-1] - offsets[0]) // BLOCK)) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(column)]):
        own = offsets[start : stop + 1] - offsets[start]
        texts = Texts(data[offsets[start] : offsets[stop]], own[:-1], own[1:])
        yield Strings(first=first.at(first.number + start), size=len(texts.data) + 8 * len(texts), texts=texts)


def raw_batches(batch: Any, keys: tuple[Key, ...], first: Place) -> Iterator[RawBatch]:
    """Take one of Arrow's record batches, whose first row is at `first`."""
    if len(keys) == 1 and batch.num_rows:
        column, rest = _descend(batch.column(keys[0][0]), keys[0][1:])
        if not rest and column.type in (pa.string(), pa.large_string()) and not column.null_count:
            return _string_batches(column, first)
    return row_batches(enumerate(_python_rows(batch, keys), first.number), first)


def open_parquet(file: Any) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


def _read_parquet(file: Any, reading: Reading) -> Iterator[RawBatch]:
    table, stretch = open_parquet(file), reading.source.stretch
    keys = choose_columns(table.schema_arrow, "Parquet", reading)
    groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
    own = range(stretch.start, stretch.stop) if stretch else range(len(groups))
    rows_before = sum(group.num_rows for group in groups[: own.start])
    own_rows = sum(groups[number].num_rows for number in own)
    done = 0
    for number in own:
        bytes_per_row = groups[number].total_byte_size // max(groups[number].num_rows, 1) + 1
        rows_at_once = min(max(4 * BLOCK // bytes_per_row, 1), MOST_ROWS)
        for batch in table.iter_batches(rows_at_once, [number], outer_names(keys), use_threads=False):
            first = reading.first.at(rows_before + done + 1)
            done += batch.num_rows
            reading.reach(done / own_rows)
            yield from raw_batches(batch, keys, first)


def _read_arrow(file: Any, reading: Reading) -> Iterator[RawBatch]:
    has_footer, size = file.read(6) == b"ARROW1", file.size()
    file.seek(0)
    reader = pa.ipc.open_file(file) if has_footer else pa.ipc.open_stream(file)
    keys = choose_columns(reader.schema, "Arrow", reading)
    batches = map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader
    done = 0
    for count, batch in enumerate(batches, 1):
        reading.reach(count / reader.num_record_batches if has_footer else file.tell() / size)
        yield from raw_batches(batch, keys, reading.first.at(done + 1))
        done += batch.num_rows
    if not has_footer and file.read_at(4, size - 4) != bytes(4):  # the reader takes a cut between batches for the end
        raise pa.ArrowInvalid("the end-of-stream marker is missing")


def read_columnar_file(path: str, kind: str, reading: Reading) -> Iterator[RawBatch]:
    reading.unit = "row"
    with pa.OSFile(path) as file:
        try:
            yield from _read_parquet(file, reading) if kind == "parquet" else _read_arrow(file, reading)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None):
                raise
            reason = f"the {kind.title()} file is cut short or damaged ({error}). Fetch or copy it again"
            raise UnreadableError(reason) from None
