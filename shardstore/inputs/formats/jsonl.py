"""JSON Lines: a whole stream, or the lines that start within a range of a file's bytes."""

import contextlib
import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, BinaryIO

from shardstore.errors import RecordError
from shardstore.inputs.context import ReadContext, look_ahead
from shardstore.inputs.formats.lines import record_runs
from shardstore.inputs.parse.fields import SAMPLE, Survey
from shardstore.inputs.parse.values import parse_json
from shardstore.inputs.raw import MAX_DOCUMENT, READ_BYTES, RawBatch
from shardstore.inputs.source import InputSlice, Source
from shardstore.inputs.streams import Blocks

SLICE_READ_BYTES = 2 * READ_BYTES  # Larger batches spend less time in Python, and more on page faults.


def _sample(blocks: Blocks) -> tuple[list[Any], Blocks]:
    """Return the first records, from which the fields are chosen, and all the blocks again."""

    def has_a_line(held: list[bytes]) -> bool:
        return b"\n" in held[-1].lstrip() or len(held) * READ_BYTES > MAX_DOCUMENT

    held, blocks = look_ahead(blocks, has_a_line)
    records = []
    with contextlib.suppress(MemoryError):  # Reading the line will report it.
        if len(held) * READ_BYTES <= MAX_DOCUMENT:
            for line in b"".join(held).lstrip().split(b"\n", SAMPLE)[:SAMPLE]:
                with contextlib.suppress(RecordError):
                    records.append(parse_json(line))
    return records, blocks


def read_jsonl(blocks: Blocks, context: ReadContext) -> Iterator[RawBatch]:
    """Choose the fields from the first records, and return the stream as batches of whole lines."""
    records, blocks = _sample(blocks)
    keys = context.keys_for(Survey.of(records), "JSONL field")
    return record_runs(blocks, context.first, keys, context.options)


@lru_cache(maxsize=16)
def _survey_of_file(source: Source) -> Survey:
    """Survey the file's first records. Every slice goes by these, so that all choose the same fields.

    The source holds the file's version, so the cache never answers for a file that has changed.
    """
    with open(source.path, "rb") as file:
        records, _ = _sample(iter(lambda: file.read(READ_BYTES), b""))
        return Survey.of(records)


def _line_start(file: BinaryIO, position: int, limit: int) -> int:
    """Return the offset of the first line that starts at or after `position`.

    If that is past `limit`, the search may give up, and return some other offset from `limit` on.
    """
    if position == 0:
        return 0
    file.seek(position - 1)
    while file.tell() < limit and file.readline(READ_BYTES)[-1:] not in (b"\n", b""):
        pass
    return file.tell()


def _blocks_of_lines(file: BinaryIO, start: int, input_slice: InputSlice, context: ReadContext) -> Blocks:
    """Yield the lines that start before the slice's end. Most blocks end with a line, which saves copying them."""
    is_in_line = False
    while start < input_slice.stop or is_in_line:
        nearest = start + 1 if start >= input_slice.stop else min(start + SLICE_READ_BYTES, input_slice.stop)
        stop = _line_start(file, nearest, nearest + READ_BYTES)
        block = os.pread(file.fileno(), stop - start, start)
        if not block:
            return
        context.position += len(block)
        yield block
        start += len(block)
        is_in_line = not block.endswith(b"\n")


def read_byte_range(context: ReadContext, input_slice: InputSlice) -> Iterator[RawBatch]:
    """Yield batches of the lines that start within the slice. The last may end beyond it."""
    keys = context.keys_for(_survey_of_file(context.source.whole()), "JSONL field")
    with open(context.source.path, "rb") as file:
        start = _line_start(file, input_slice.start, input_slice.stop)
        first = context.first._replace(start_byte=start)
        blocks = _blocks_of_lines(file, start, input_slice, context)
        yield from record_runs(blocks, first, keys, context.options)
