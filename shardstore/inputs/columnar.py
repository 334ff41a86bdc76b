"""Parquet, Arrow and `datasets`: take the wanted columns out of Arrow batches."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from shardstore.errors import RecordError
from shardstore.inputs.batch import Bad, Broken, Key, Tally
from shardstore.inputs.fields import Columns, choose, dotted, pick

ROWS = 256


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


def _choose(schema: Any, wanted: tuple[str | None, ...], label: str, tally: Tally) -> tuple[Key, ...]:
    keys = choose(wanted, _columns(schema), complete=True)
    tally.read_as.add(f"{label} column {' and '.join(map(dotted, keys))}")
    return keys


def _values(column: Any, rest: Key) -> list[Any]:
    """Strings come out as bytes: Arrow doesn't check its UTF-8, and decoding is the workers' job."""
    while rest and pa.types.is_struct(column.type) and column.type.get_field_index(rest[0]) >= 0:
        column, rest = column.flatten()[column.type.get_field_index(rest[0])], rest[1:]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.string(), pa.large_string()):
        column = column.view(pa.binary() if column.type == pa.string() else pa.large_binary())
    try:
        values = column.to_pylist()
    except UnicodeDecodeError:
        if len(column) == 1:
            return [Bad("a nested string is not valid UTF-8")]
        return [value for i in range(len(column)) for value in _values(column.slice(i, 1), rest)]
    for i, value in enumerate(values if rest else ()):
        try:
            values[i] = pick(value, rest)
        except RecordError as error:
            values[i] = Bad(str(error))
    return values


def _rows(batches: Iterable[Any], keys: tuple[Key, ...]) -> Iterator[Any]:
    for batch in batches:
        for start in range(0, batch.num_rows, ROWS):
            yield from zip(*(_values(batch.column(key[0]).slice(start, ROWS), key[1:]) for key in keys))


class ColumnarFile:
    """Yields (row, values); `share` is how much of the file has been read."""

    def __init__(self, path: str, kind: str, wanted: tuple[str | None, ...], tally: Tally) -> None:
        self.path, self.kind, self.wanted, self.tally = path, kind, wanted, tally
        self.share = 0.0

    def _parquet(self, file: Any) -> Iterator[Any]:
        import pyarrow.parquet as pq

        table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        keys = _choose(table.schema_arrow, self.wanted, "Parquet", self.tally)
        names = list(dict.fromkeys(key[0] for key in keys))
        total = table.metadata.num_rows
        for number, values in enumerate(_rows(table.iter_batches(ROWS, columns=names, use_threads=False), keys), 1):
            self.share = number / total
            yield values

    def _arrow(self, file: Any) -> Iterator[Any]:
        indexed, size = file.read(6) == b"ARROW1", file.size()
        file.seek(0)
        reader = pa.ipc.open_file(file) if indexed else pa.ipc.open_stream(file)
        keys = _choose(reader.schema, self.wanted, "Arrow", self.tally)
        for i, batch in enumerate(map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader, 1):
            self.share = i / reader.num_record_batches if indexed else file.tell() / size
            yield from _rows([batch], keys)
        if not indexed and file.read_at(4, size - 4) != bytes(4):  # the reader takes a cut between batches for the end
            raise pa.ArrowInvalid("the end-of-stream marker is missing")

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        with pa.OSFile(self.path) as file:
            try:
                yield from enumerate(self._parquet(file) if self.kind == "parquet" else self._arrow(file), 1)
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                if getattr(error, "errno", None):
                    raise
                reason = f"the {self.kind.title()} file is cut short or damaged ({error}). Fetch or copy it again"
                raise Broken(reason) from None


def dataset_rows(dataset: Any, wanted: tuple[str | None, ...], tally: Tally) -> Iterator[Any]:
    """Yield the values of each row of a map-style `datasets.Dataset`, in its own order."""
    keys = _choose(dataset.features.arrow_schema, wanted, "dataset", tally)
    tables = dataset.select_columns(list(dict.fromkeys(key[0] for key in keys))).with_format("arrow").iter(4 * ROWS)
    return _rows(chain.from_iterable(table.to_batches() for table in tables), keys)
