"""Parquet and Arrow files, as Arrow's record batches."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from shardstore.inputs.arrow_columns import FIRST_ROWS, choose_columns, outer_names, raw_batches, rows_in_a_step
from shardstore.inputs.limits import OUT_OF_MEMORY
from shardstore.inputs.raw import RawBatch, UnreadableError
from shardstore.inputs.reading import Reading

_END_OF_STREAM = bytes(4)


def open_parquet(file: Any) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


def _first_rows(table: Any, names: list[str]) -> Any:
    return next(table.iter_batches(FIRST_ROWS, columns=names, use_threads=False), pa.table({}))


def _row_group(table: Any, number: int, names: list[str]) -> Iterator[Any]:
    """The group's own size says little of rows that repeat, so each batch's size also decides that of the next."""
    group = table.metadata.row_group(number)
    most_rows = rows_in_a_step(group.total_byte_size, group.num_rows)
    for batch in table.iter_batches(min(most_rows, FIRST_ROWS), [number], names, use_threads=False):
        table.reader.set_batch_size(min(most_rows, rows_in_a_step(batch.nbytes, batch.num_rows), 8 * batch.num_rows))
        yield batch


def _read_parquet(file: Any, reading: Reading) -> Iterator[RawBatch]:
    table, stretch = open_parquet(file), reading.source.stretch
    keys = choose_columns(table.schema_arrow, partial(_first_rows, table), "Parquet", reading)
    row_counts = [table.metadata.row_group(number).num_rows for number in range(table.num_row_groups)]
    own = range(stretch.start, stretch.stop) if stretch else range(len(row_counts))
    rows_before, own_rows = sum(row_counts[: own.start]), sum(row_counts[own.start : own.stop])

    def batches() -> Iterator[Any]:
        done = 0
        try:
            for batch in chain.from_iterable(_row_group(table, number, outer_names(keys)) for number in own):
                done += batch.num_rows
                reading.reach(done / own_rows)
                yield batch
        except MemoryError:
            raise UnreadableError(f"here or a few rows on, {OUT_OF_MEMORY}", rows_before + done + 1) from None

    return raw_batches(batches(), keys, reading, rows_before)


def _read_arrow(file: Any, reading: Reading) -> Iterator[RawBatch]:
    has_footer, size = file.read(6) == b"ARROW1", file.size()
    file.seek(0)
    reader = pa.ipc.open_file(file) if has_footer else pa.ipc.open_stream(file)

    def read_all() -> Iterator[Any]:
        stored = map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader
        for count, batch in enumerate(stored, 1):
            reading.reach(count / reader.num_record_batches if has_footer else file.tell() / size)
            yield batch

    batches = read_all()
    head = list(islice(batches, 1))
    first_rows = pa.Table.from_batches(head, reader.schema).slice(0, FIRST_ROWS)
    keys = choose_columns(reader.schema, first_rows.select, "Arrow", reading)
    yield from raw_batches(chain(head, batches), keys, reading)
    if not has_footer and file.read_at(4, size - 4) != _END_OF_STREAM:
        # The format allows that, so a stream that was cut just between two batches can't be told from a whole one.
        reading.tally.count("Arrow streams with no end marker", 1)


def read_columnar_file(path: str, kind: str, reading: Reading) -> Iterator[RawBatch]:
    reading.unit = "row"
    with pa.OSFile(path) as file:
        try:
            yield from _read_parquet(file, reading) if kind == "parquet" else _read_arrow(file, reading)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None):
                raise
            reason = f"the {kind.title()} file is cut short or damaged ({error}). Fetch or copy it again"
            raise UnreadableError(reason) from None
