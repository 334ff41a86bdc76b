"""Read one source as raw batches. Start at `read_batches`.

1. Open the source's bytes, and decompress them.
2. If they are an archive, do the same for each member.
3. Hand Parquet and Arrow to their reader. Recode anything else to UTF-8, and hand it to the reader of its format: JSON,
   a table, plain text or a source file.
"""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import chain
from typing import IO

from shardstore.errors import InputError
from shardstore.inputs import streams
from shardstore.inputs.context import ReadContext
from shardstore.inputs.download import download, opened_by_range
from shardstore.inputs.find.find import file_source
from shardstore.inputs.find.folders import select
from shardstore.inputs.find.names import format_by_name, is_named_compressed
from shardstore.inputs.formats import detect
from shardstore.inputs.formats.csv import delimited_rows
from shardstore.inputs.formats.json import json_values
from shardstore.inputs.formats.jsonl import read_byte_range, read_jsonl
from shardstore.inputs.formats.lines import record_runs
from shardstore.inputs.formats.stores import read_store
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import OUT_OF_MEMORY, READ_BYTES, RawBatch, Unreadable, UnreadableError, row_batches
from shardstore.inputs.source import DATASET_KINDS, Source
from shardstore.inputs.streams import BOM, Blocks
from shardstore.storage.secrets import without_secrets

MOST_NESTED_ARCHIVES = 4


def read_batches(source: Source, options: ReadOptions) -> Generator[RawBatch, None, None]:
    """Yield the source's records, with the fields that `options` name. There is at least one batch."""
    context = ReadContext(source, options)
    try:
        _check_unchanged(source)
        reported = 0
        for batch in _with_faults_as_batches(_read_source(context), context):
            batch.consumed = context.position - reported
            reported = context.position
            context.tally.move_to(batch.tally)
            yield batch
        _check_unchanged(source)
    except OSError as error:
        raise InputError(f"Can't read {without_secrets(source.path)}: {error.strerror or error}.") from error


def _check_unchanged(source: Source) -> None:
    """Raise if a local file no longer has the size and the modification time that it was listed with."""
    if source.kind == "file" and not source.is_pipe:
        now = file_source(source.path)
        if (now.size, now.version) != (source.size, source.version):
            raise InputError(
                f"{source.path} changed during the build: it had {source.size:,} bytes and was modified at "
                f"{source.version} ns, and now has {now.size:,} and {now.version}. Run the build again."
            )


def _with_faults_as_batches(batches: Iterator[RawBatch], context: ReadContext) -> Iterator[RawBatch]:
    """Yield the batches, and turn a fault that ends them into an `Unreadable` batch.

    There is at least one batch, so that whatever was counted has one to travel with.
    """
    is_empty = True
    try:
        for batch in batches:
            is_empty = False
            yield batch
    except UnreadableError as fault:
        yield Unreadable(first=context.first.at(fault.line or 0), reason=fault.reason)
    except MemoryError:
        yield Unreadable(first=context.first.at(0), reason=OUT_OF_MEMORY)
    else:
        if is_empty and context.source.input_slice is None:
            context.tally.count("empty inputs", 1)
        if is_empty or context.tally.has_news():
            yield RawBatch(first=context.first)


def _read_source(context: ReadContext) -> Iterator[RawBatch]:
    """Hand the source to the reader for a dataset, a whole file, a range of JSONL or some row groups."""
    source = context.source
    if source.kind in DATASET_KINDS:
        from shardstore.inputs.formats.dataset_rows import read_dataset

        yield from read_dataset(context)
    elif source.kind == "store":
        yield from read_store(context)
    elif source.input_slice is None:
        yield from _read_stream(_counted(_stored_blocks(source), context), context)
    elif source.input_slice.unit == "bytes":
        yield from read_byte_range(context, source.input_slice)
    else:
        yield from _read_columnar("parquet", None, context)


def _stored_blocks(source: Source) -> Blocks:
    """Yield the source's bytes as they are stored, about a megabyte at a time."""
    if source.kind == "url":
        yield from streams.rechunk(download(source))
    elif source.kind == "stdin":
        yield from iter(partial(sys.stdin.buffer.read, READ_BYTES), b"")
    else:
        with open(source.path, "rb") as file:
            yield from iter(partial(file.read, READ_BYTES), b"")


def _counted(blocks: Blocks, context: ReadContext) -> Blocks:
    """Yield the blocks, and add their sizes to the reader's position."""
    for block in blocks:
        context.position += len(block)
        yield block


def _read_stream(blocks: Blocks, context: ReadContext) -> Iterator[RawBatch]:
    """Decompress a file's blocks, and read them as the format that their first bytes and the file's name show."""
    source = context.source
    head, blocks = streams.peek(blocks)
    is_local = source.kind == "file" and not source.is_pipe
    is_compressed = bool(streams.compression_of(head))
    if source.is_source_file:
        yield from _read_source_file(head, blocks, context)
        return
    if is_named_compressed(source.path) and not is_compressed:
        if not head.strip(b"\0"):
            raise UnreadableError("it is empty, which no archive is. Fetch or copy the file again")
        context.tally.count("files named as archives but read as they are", 1)
    head, blocks = streams.decompressed(head, blocks)
    detect.check_readable(head)
    if kind := detect.archive_format(head, source.path):
        if kind == "tar" and source.kind == "url" and is_compressed:  # Fetched anew, its copy stays compressed.
            blocks = _stored_blocks(source)
        is_in_place = is_local and (kind == "tar" or not is_compressed)
        yield from _read_archive(kind, None if is_in_place else blocks, context)
    elif kind := detect.columnar_format(head, source.path, context.options):
        if kind == "parquet" and source.kind == "url" and not is_compressed:
            blocks = iter(())  # This ends the download, which has shown the format.
            yield from _read_remote_parquet(context)
            return
        yield from _read_columnar(kind, None if is_local and not is_compressed else blocks, context)
    else:
        yield from _read_text(head, blocks, context)


@contextlib.contextmanager
def _as_file(blocks: Blocks | None, source: Source) -> Iterator[IO[bytes]]:
    """Copy `blocks` to a temporary file, for a format that can't be read in one pass. Without them, open the source.

    The copy has no name, so it vanishes however the process ends.
    """
    with open(source.path, "rb") if blocks is None else tempfile.TemporaryFile() as file:
        if blocks is not None:
            file.writelines(blocks)
            file.seek(0)
        yield file


def _read_archive(kind: str, blocks: Blocks | None, context: ReadContext) -> Iterator[RawBatch]:
    """Choose among a tar's or a zip's members as in a folder, and read each one."""
    from shardstore.inputs.formats.archives import list_members, members

    if context.depth >= MOST_NESTED_ARCHIVES:
        raise UnreadableError(f"archives may be nested only {MOST_NESTED_ARCHIVES} deep. Unpack the outer ones")
    name = context.first.path
    with _as_file(blocks, context.source) as file:
        entries, cards = list_members(file, kind)
        selection = select(name, entries, cards.__getitem__, context.options, context.source.validation)
        context.tally.used_options |= selection.used_options
        context.tally.pass_over(list(map(str, selection.passed_over)))
        context.tally.warnings += selection.warnings
        wanted = {*selection.files, *selection.validation}
        held_out = set(selection.validation)
        for member in members(file, kind, context.reach_byte):
            if member.open_file is None:
                context.tally.pass_over([f"{name}/{member.entry.path} (a link)"])
            elif member.entry in wanted:
                is_held_out = member.entry in held_out
                inner = context.of_member(member.entry.path, selection.are_source_files, is_held_out)
                for batch in _with_faults_as_batches(_read_stream(member.blocks(), inner), inner):
                    batch.is_validation |= is_held_out
                    yield batch


def _read_columnar(kind: str, blocks: Blocks | None, context: ReadContext) -> Iterator[RawBatch]:
    import pyarrow as pa

    from shardstore.inputs.formats.arrow import read_columnar_file

    with pa.OSFile(context.source.path) if blocks is None else _as_file(blocks, context.source) as file:
        yield from read_columnar_file(file if blocks is None else pa.PythonFile(file, "r"), kind, context)


def _read_remote_parquet(context: ReadContext) -> Iterator[RawBatch]:
    """Fetch only the columns that are needed, a row group at a time. If the server can't, copy the whole file."""
    import pyarrow as pa

    from shardstore.inputs.formats.arrow import read_columnar_file

    with opened_by_range(context.source) as file:
        if file is None:
            yield from _read_columnar("parquet", _stored_blocks(context.source), context)
        else:
            yield from read_columnar_file(pa.PythonFile(file, "r"), "parquet", context)


def _read_text(head: bytes, blocks: Blocks, context: ReadContext) -> Iterator[RawBatch]:
    """Recode the blocks to UTF-8, and hand them to the reader of JSON, a table or plain text."""
    options = context.options
    head, blocks = _in_utf8(head, blocks, options.encoding)
    if options.encoding is None and detect.is_mostly_controls(head):
        raise UnreadableError(
            "it is full of control characters, so it is binary, or UTF-16 with no byte-order mark. For the second, "
            "give --encoding utf-16-le or utf-16-be; to take it as it is, --encoding utf-8"
        )
    kind = detect.text_format(head, context.source.path, options)
    if kind == "text" and options.verbatim:
        return _read_plain_text(blocks, context)
    if detect.has_only_cr(head) and kind not in ("csv", "tsv"):  # `csv` takes a CR for a line's end by itself.
        with_lf = (block.replace(b"\r", b"\n") for block in streams.unix_newlines(blocks))
        head, blocks = streams.peek(streams.rechunk(with_lf))
        kind = detect.text_format(head, context.source.path, options)
    return _READERS[kind](_without_mark(blocks), context)


def _read_source_file(head: bytes, blocks: Blocks, context: ReadContext) -> Iterator[RawBatch]:
    """Read a source file as one document, as it stands, unless --split-on or --separator asks to cut it."""
    options = context.options
    if not head:
        return
    is_cut = options.split_on not in ("marker", "file") or options.separator != type(options).separator
    is_unmarked = not streams.has_mark(head) and options.encoding is None
    if is_unmarked and detect.is_binary(head):
        context.tally.count("binary files", 1)
        yield RawBatch(first=context.first)
        return
    head, blocks = _in_utf8(head, blocks, options.encoding)
    if is_cut:
        yield from _read_plain_text(blocks if options.verbatim else _without_mark(blocks), context)
        return
    _check_no_fields(context, is_named_as_text=True)
    context.tally.read_as.add("source files")
    yield from record_runs(blocks, context.first, (), options, split_on="file")


def _in_utf8(head: bytes, blocks: Blocks, declared: str | None) -> tuple[bytes, Blocks]:
    """Return the first block and all the blocks, in UTF-8. A byte-order mark stays, as UTF-8's."""
    encoding = streams.encoding_of(head, declared)
    if encoding == "utf-8":
        return head, blocks
    return streams.peek(streams.rechunk(streams.recode(blocks, encoding)))


def _without_mark(blocks: Blocks) -> Blocks:
    return chain([next(blocks).removeprefix(BOM)], blocks)


def _read_json(blocks: Blocks, context: ReadContext) -> Iterator[RawBatch]:
    records = json_values(blocks, context.options)
    return row_batches(context.pick_fields(records, "JSON"), context.first)


def _read_table(blocks: Blocks, context: ReadContext, *, tabs: bool) -> Iterator[RawBatch]:
    if context.options.records_field:
        raise UnreadableError("it is a table, whose cells hold no lists. Leave --records-field out")
    return row_batches(delimited_rows(blocks, tabs, context), context.first)


def _check_no_fields(context: ReadContext, is_named_as_text: bool) -> None:
    """Raise if the options ask for a field of plain text, which has none. For --keep and --where, only warn."""
    # --text-field may be meant for the tables beside a file that is named as text.
    if any(context.wanted) and (context.options.text_field is None or not is_named_as_text):
        raise UnreadableError("it is plain text, which has no fields. If it is something else, say so with --format")
    if context.options.further_fields:
        context.tally.warn("Plain text and source files have no fields, so --keep and --where find nulls there.")


def _read_plain_text(blocks: Blocks, context: ReadContext) -> Iterator[RawBatch]:
    options = context.options
    _check_no_fields(context, bool(format_by_name(context.source.path)))
    context.tally.read_as.add("plain text")
    if not options.verbatim:
        blocks = streams.unix_newlines(blocks)
    return record_runs(blocks, context.first, (), options)


_READERS: dict[str, Callable[[Blocks, ReadContext], Iterator[RawBatch]]] = {
    "jsonl": read_jsonl,
    "json": _read_json,
    "csv": partial(_read_table, tabs=False),
    "tsv": partial(_read_table, tabs=True),
    "text": _read_plain_text,
}
