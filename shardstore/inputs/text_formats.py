"""Recode a file to UTF-8, and hand it to the reader of its format: JSON, a table, plain text or a source file."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from shardstore.inputs import detect, streams
from shardstore.inputs.delimited import delimited_rows
from shardstore.inputs.jsonarray import json_values
from shardstore.inputs.jsonl import read_jsonl
from shardstore.inputs.lines import record_runs
from shardstore.inputs.names import format_by_name
from shardstore.inputs.raw import RawBatch, UnreadableError, row_batches
from shardstore.inputs.reading import Reading
from shardstore.inputs.streams import BOM, Blocks


def _read_json(blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    records = json_values(blocks, reading.options)
    return row_batches(reading.pick_fields(records, "JSON"), reading.first)


def _read_table(blocks: Blocks, reading: Reading, *, tabs: bool) -> Iterator[RawBatch]:
    if reading.options.records_field:
        raise UnreadableError("it is a table, whose cells hold no lists. Leave --records-field out")
    return row_batches(delimited_rows(blocks, tabs, reading), reading.first)


def _check_no_fields(reading: Reading, is_named_as_text: bool) -> None:
    # --text-field may be meant for the tables beside a file that is named as text.
    if any(reading.wanted) and (reading.options.text_field is None or not is_named_as_text):
        raise UnreadableError("it is plain text, which has no fields. If it is something else, say so with --format")
    if reading.options.further_fields:
        reading.tally.warn("Plain text and source files have no fields, so --keep and --where find nulls there.")


def _read_plain_text(blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    options = reading.options
    _check_no_fields(reading, bool(format_by_name(reading.source.path)))
    reading.tally.read_as.add("plain text")
    return record_runs(blocks if options.verbatim else streams.unix_newlines(blocks), reading.first, (), options)


READERS: dict[str, Callable[[Blocks, Reading], Iterator[RawBatch]]] = {
    "jsonl": read_jsonl,
    "json": _read_json,
    "csv": partial(_read_table, tabs=False),
    "tsv": partial(_read_table, tabs=True),
    "text": _read_plain_text,
}


def _in_utf8(head: bytes, blocks: Blocks, declared: str | None) -> tuple[bytes, Blocks]:
    """The first block and all blocks. A byte-order mark stays, as UTF-8's."""
    encoding = streams.encoding_of(head, declared)
    if encoding == "utf-8":
        return head, blocks
    return streams.peek(streams.rechunk(streams.recode(blocks, encoding)))


def _without_mark(blocks: Blocks) -> Blocks:
    return chain([next(blocks).removeprefix(BOM)], blocks)


def read_text(head: bytes, blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    options = reading.options
    head, blocks = _in_utf8(head, blocks, options.encoding)
    if options.encoding is None and detect.is_mostly_controls(head):
        raise UnreadableError(
            "it is full of control characters, so it is binary, or UTF-16 with no byte-order mark. For the second, "
            "give --encoding utf-16-le or utf-16-be; to take it as it is, --encoding utf-8"
        )
    kind = detect.text_format(head, reading.source.path, options)
    if kind == "text" and options.verbatim:
        return _read_plain_text(blocks, reading)
    if detect.has_only_cr(head) and kind not in ("csv", "tsv"):  # `csv` takes a CR for a line's end by itself.
        with_lf = (block.replace(b"\r", b"\n") for block in streams.unix_newlines(blocks))
        head, blocks = streams.peek(streams.rechunk(with_lf))
        kind = detect.text_format(head, reading.source.path, options)
    return READERS[kind](_without_mark(blocks), reading)


def read_source_file(head: bytes, blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    """One document, as it stands, unless --split-on or --separator asks to cut it."""
    options = reading.options
    if not head:
        return
    is_cut = options.split_on not in ("marker", "file") or options.separator != type(options).separator
    is_unmarked = not streams.has_mark(head) and options.encoding is None
    if is_unmarked and detect.is_binary(head):
        reading.tally.count("binary files", 1)
        yield RawBatch(first=reading.first)
        return
    head, blocks = _in_utf8(head, blocks, options.encoding)
    if is_cut:
        yield from _read_plain_text(blocks if options.verbatim else _without_mark(blocks), reading)
        return
    _check_no_fields(reading, is_named_as_text=True)
    reading.tally.read_as.add("source files")
    yield from record_runs(blocks, reading.first, (), options, split_on="file")
