"""Read one source as raw batches: open its bytes, tell its format, and hand it to that format's reader."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from shardstore.errors import InputError
from shardstore.inputs import detect, remote, streams
from shardstore.inputs.delimited import delimited_rows
from shardstore.inputs.find import file_source, format_by_name, is_named_compressed
from shardstore.inputs.jsonarray import json_values
from shardstore.inputs.jsonl import read_byte_range, read_jsonl
from shardstore.inputs.lines import record_runs
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import BLOCK, RawBatch, Unreadable, UnreadableError, row_batches
from shardstore.inputs.reading import Reading
from shardstore.inputs.source import DATASET_KINDS, Source
from shardstore.inputs.streams import BOM, Blocks


def _stored_blocks(source: Source) -> Blocks:
    if source.kind == "url":
        yield from streams.rechunk(remote.download(source.path, source.size))
    elif source.kind == "stdin":
        yield from iter(partial(sys.stdin.buffer.read, BLOCK), b"")
    else:
        with open(source.path, "rb") as file:
            yield from iter(partial(file.read, BLOCK), b"")


def _counted(blocks: Blocks, reading: Reading) -> Blocks:
    for block in blocks:
        reading.position += len(block)
        yield block


def _read_json(blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    return row_batches(reading.pick_fields(json_values(blocks), "JSON"), reading.first)


def _read_table(blocks: Blocks, reading: Reading, *, tabs: bool) -> Iterator[RawBatch]:
    return row_batches(delimited_rows(blocks, tabs, reading.wanted, reading.options, reading.tally), reading.first)


def _read_plain_text(blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    options = reading.options
    # --text-field may be meant for the tables beside a file that is named as text.
    if any(reading.wanted) and (options.text_field is None or not format_by_name(reading.source.path)):
        raise UnreadableError("it is plain text, which has no fields. If it is something else, say so with --format")
    reading.tally.read_as.add("plain text")
    return record_runs(blocks if options.verbatim else streams.unix_newlines(blocks), reading.first, (), options)


TEXT_READERS: dict[str, Callable[[Blocks, Reading], Iterator[RawBatch]]] = {
    "jsonl": read_jsonl,
    "json": _read_json,
    "csv": partial(_read_table, tabs=False),
    "tsv": partial(_read_table, tabs=True),
    "text": _read_plain_text,
}


def _read_text(head: bytes, blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    encoding = streams.encoding_of(head, reading.options.encoding)
    if encoding != "utf-8":
        head, blocks = streams.peek(streams.rechunk(streams.recode(blocks, encoding)))
    kind = detect.text_format(head, reading.source.path, reading.options)
    if kind != "text" or not reading.options.verbatim:
        blocks = chain([next(blocks).removeprefix(BOM)], blocks)
    return TEXT_READERS[kind](blocks, reading)


def _read_columnar(kind: str, blocks: Blocks | None, reading: Reading) -> Iterator[RawBatch]:
    """These formats are read from their end, so `blocks` are first copied to a file. None means the source's own."""
    from shardstore.inputs.columnar import read_columnar_file

    if blocks is None:
        yield from read_columnar_file(reading.source.path, kind, reading)
        return
    with tempfile.NamedTemporaryFile(prefix="shardstore-") as copy:
        copy.writelines(blocks)
        copy.flush()
        yield from read_columnar_file(copy.name, kind, reading)


def _read_file(reading: Reading) -> Iterator[RawBatch]:
    source = reading.source
    head, blocks = streams.peek(_counted(_stored_blocks(source), reading))
    is_in_place = source.kind == "file" and not source.is_pipe and not streams.compression_of(head)
    if is_named_compressed(source.path):
        if not head.strip(b"\0"):
            raise UnreadableError("it is empty, which no archive is. Fetch or copy the file again")
        if not streams.compression_of(head):
            reading.tally.count("files named as archives but read as they are", 1)
    while compression := streams.compression_of(head):
        head, blocks = streams.peek(streams.rechunk(streams.decompress(blocks, compression)))
    detect.check_readable(head)
    if kind := detect.columnar_format(head, source.path, reading.options):
        return _read_columnar(kind, None if is_in_place else blocks, reading)
    return _read_text(head, blocks, reading)


def _read(reading: Reading) -> Iterator[RawBatch]:
    source = reading.source
    try:
        if source.kind in DATASET_KINDS:
            from shardstore.inputs.dataset_rows import read_dataset

            yield from read_dataset(reading)
        elif source.stretch is None:
            yield from _read_file(reading)
        elif source.stretch.unit == "bytes":
            yield from read_byte_range(reading, source.stretch)
        else:
            yield from _read_columnar("parquet", None, reading)
    except UnreadableError as fault:
        yield Unreadable(first=reading.first.at(fault.line or 0), reason=fault.reason)


def _check_unchanged(source: Source) -> None:
    if source.kind == "file" and not source.is_pipe:
        now = file_source(source.path)
        if (now.size, now.version) != (source.size, source.version):
            raise InputError(
                f"{source.path} changed during the build: it had {source.size:,} bytes and was modified at "
                f"{source.version} ns, and now has {now.size:,} and {now.version}. Run the build again."
            )


def read_batches(source: Source, options: ReadOptions, columns: tuple[str, ...] = ()) -> Iterator[RawBatch]:
    """The source's records, with the fields that `options` name and then the `columns`. There is at least one batch."""
    reading = Reading(source, options, options.fields + columns)
    try:
        _check_unchanged(source)
        batches = _read(reading)
        first = next(batches, None)
        if first is None:
            first = RawBatch(first=reading.first)
            if source.stretch is None:
                reading.tally.count("empty inputs", 1)
        reported = 0
        for batch in chain([first], batches):
            batch.consumed = reading.position - reported
            reported = reading.position
            batch.tally.add(reading.tally)
            reading.tally.counts.clear()
            yield batch
        _check_unchanged(source)
    except OSError as error:
        raise InputError(f"Can't read {source.path}: {error.strerror or error}.") from error
