"""Read one source as raw batches: open its bytes, tell its format, and hand it to that format's reader."""

import contextlib
import sys
import tempfile
from collections.abc import Generator, Iterator
from functools import partial

from shardstore.errors import InputError
from shardstore.inputs import detect, remote, streams
from shardstore.inputs.find import file_source
from shardstore.inputs.folders import select
from shardstore.inputs.jsonl import read_byte_range
from shardstore.inputs.limits import OUT_OF_MEMORY
from shardstore.inputs.names import is_named_compressed
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import BLOCK, RawBatch, Unreadable, UnreadableError
from shardstore.inputs.reading import Reading
from shardstore.inputs.source import DATASET_KINDS, Source
from shardstore.inputs.streams import Blocks
from shardstore.inputs.text_formats import read_source_file, read_text
from shardstore.storage.secrets import without_secrets

MOST_NESTED_ARCHIVES = 4


def _stored_blocks(source: Source) -> Blocks:
    if source.kind == "url":
        yield from streams.rechunk(remote.download(source))
    elif source.kind == "stdin":
        yield from iter(partial(sys.stdin.buffer.read, BLOCK), b"")
    else:
        with open(source.path, "rb") as file:
            yield from iter(partial(file.read, BLOCK), b"")


def _counted(blocks: Blocks, reading: Reading) -> Blocks:
    for block in blocks:
        reading.position += len(block)
        yield block


@contextlib.contextmanager
def _as_file(blocks: Blocks | None, source: Source) -> Iterator[str]:
    """For the formats that can't be read in one pass, copy `blocks` to a file. None means the source's own."""
    if blocks is None:
        yield source.path
        return
    with tempfile.NamedTemporaryFile(prefix="shardstore-") as copy:
        copy.writelines(blocks)
        copy.flush()
        yield copy.name


def _read_columnar(kind: str, blocks: Blocks | None, reading: Reading) -> Iterator[RawBatch]:
    from shardstore.inputs.columnar import read_columnar_file

    with _as_file(blocks, reading.source) as path:
        yield from read_columnar_file(path, kind, reading)


def _read_archive(kind: str, blocks: Blocks | None, reading: Reading) -> Iterator[RawBatch]:
    from shardstore.inputs.archives import list_members, members

    if reading.depth >= MOST_NESTED_ARCHIVES:
        raise UnreadableError(f"archives may be nested only {MOST_NESTED_ARCHIVES} deep. Unpack the outer ones")
    name = reading.first.path
    with _as_file(blocks, reading.source) as path:
        selection = select(name, list_members(path, kind), reading.options, reading.source.validation)
        reading.tally.pass_over(selection.passed_over)
        reading.tally.warnings += selection.warnings
        wanted, held_out = {*selection.files, *selection.validation}, set(selection.validation)
        for member in members(path, kind, reading.reach_byte):
            if member.open_file is None:
                reading.tally.pass_over([f"{name}/{member.entry.path} (a link)"])
            elif member.entry in wanted:
                inner = reading.of_member(member.entry.path, selection.are_source_files, member.entry in held_out)
                for batch in _with_faults_as_batches(_read_stream(member.blocks(), inner), inner):
                    batch.is_validation |= member.entry in held_out
                    yield batch


def _read_stream(blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    source = reading.source
    head, blocks = streams.peek(blocks)
    is_local = source.kind == "file" and not source.is_pipe
    is_compressed = bool(streams.compression_of(head))
    if source.is_source_file:
        yield from read_source_file(head, blocks, reading)
        return
    if is_named_compressed(source.path) and not is_compressed:
        if not head.strip(b"\0"):
            raise UnreadableError("it is empty, which no archive is. Fetch or copy the file again")
        reading.tally.count("files named as archives but read as they are", 1)
    head, blocks = streams.decompressed(head, blocks)
    detect.check_readable(head)
    if kind := detect.archive_format(head, source.path):
        if kind == "tar" and source.kind == "url" and is_compressed:  # Fetched anew, its copy stays compressed.
            blocks = _stored_blocks(source)
        is_in_place = is_local and (kind == "tar" or not is_compressed)
        yield from _read_archive(kind, None if is_in_place else blocks, reading)
    elif kind := detect.columnar_format(head, source.path, reading.options):
        yield from _read_columnar(kind, None if is_local and not is_compressed else blocks, reading)
    else:
        yield from read_text(head, blocks, reading)


def _read(reading: Reading) -> Iterator[RawBatch]:
    source = reading.source
    if source.kind in DATASET_KINDS:
        from shardstore.inputs.dataset_rows import read_dataset

        yield from read_dataset(reading)
    elif source.stretch is None:
        yield from _read_stream(_counted(_stored_blocks(source), reading), reading)
    elif source.stretch.unit == "bytes":
        yield from read_byte_range(reading, source.stretch)
    else:
        yield from _read_columnar("parquet", None, reading)


def _with_faults_as_batches(batches: Iterator[RawBatch], reading: Reading) -> Iterator[RawBatch]:
    """There is at least one batch, so that whatever was counted has one to travel with."""
    is_empty = True
    try:
        for batch in batches:
            is_empty = False
            yield batch
    except UnreadableError as fault:
        yield Unreadable(first=reading.first.at(fault.line or 0), reason=fault.reason)
    except MemoryError:
        yield Unreadable(first=reading.first.at(0), reason=OUT_OF_MEMORY)
    else:
        if is_empty and reading.source.stretch is None:
            reading.tally.count("empty inputs", 1)
        if is_empty or reading.tally.has_news():
            yield RawBatch(first=reading.first)


def _check_unchanged(source: Source) -> None:
    if source.kind == "file" and not source.is_pipe:
        now = file_source(source.path)
        if (now.size, now.version) != (source.size, source.version):
            raise InputError(
                f"{source.path} changed during the build: it had {source.size:,} bytes and was modified at "
                f"{source.version} ns, and now has {now.size:,} and {now.version}. Run the build again."
            )


def read_batches(
    source: Source, options: ReadOptions, columns: tuple[str, ...] = ()
) -> Generator[RawBatch, None, None]:
    """The source's records, with the fields that `options` name and then the `columns`. There is at least one batch."""
    reading = Reading(source, options, options.fields + columns)
    try:
        _check_unchanged(source)
        reported = 0
        for batch in _with_faults_as_batches(_read(reading), reading):
            batch.consumed = reading.position - reported
            reported = reading.position
            reading.tally.move_to(batch.tally)
            yield batch
        _check_unchanged(source)
    except OSError as error:
        raise InputError(f"Can't read {without_secrets(source.path)}: {error.strerror or error}.") from error
