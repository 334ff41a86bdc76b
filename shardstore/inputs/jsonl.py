"""JSON Lines: a whole stream, or the lines that start within a range of a file's bytes."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from shardstore.errors import RecordError
from shardstore.inputs.lines import record_runs
from shardstore.inputs.raw import BLOCK, MAX_DOCUMENT, Key, RawBatch
from shardstore.inputs.reading import SAMPLE, Reading, look_ahead
from shardstore.inputs.source import Stretch
from shardstore.inputs.streams import Blocks
from shardstore.inputs.values import parse_json


def _choose_keys(blocks: Blocks, reading: Reading) -> tuple[tuple[Key, ...], Blocks]:
    """Learn the fields from the first records. Return them, and all the blocks again."""

    def has_a_line(held: list[bytes]) -> bool:
        return b"\n" in held[-1].lstrip() or len(held) * BLOCK > MAX_DOCUMENT

    held, blocks = look_ahead(blocks, has_a_line)
    sample = []
    if len(held) * BLOCK <= MAX_DOCUMENT:
        for line in b"".join(held).lstrip().split(b"\n", SAMPLE)[:SAMPLE]:
            with contextlib.suppress(RecordError):
                sample.append(parse_json(line))
    return reading.keys_for(sample, "JSONL"), blocks


def read_jsonl(blocks: Blocks, reading: Reading) -> Iterator[RawBatch]:
    keys, blocks = _choose_keys(blocks, reading)
    return record_runs(blocks, reading.first, keys, reading.options)


def _line_start(file: BinaryIO, position: int, limit: int) -> int:
    """The start of the first line at or after `position`. If that is past `limit`, some place from the limit on."""
    if position == 0:
        return 0
    file.seek(position - 1)
    while file.tell() < limit and file.readline(BLOCK)[-1:] not in (b"\n", b""):
        pass
    return file.tell()


def _blocks_of_lines(file: BinaryIO, start: int, stretch: Stretch, reading: Reading) -> Blocks:
    """The lines that start before the stretch's end. Most blocks end with a line, which saves copying them."""
    is_in_line = False
    while start < stretch.stop or is_in_line:
        nearest = start + 1 if start >= stretch.stop else min(start + BLOCK, stretch.stop)
        stop = _line_start(file, nearest, nearest + BLOCK)
        block = os.pread(file.fileno(), stop - start, start)
        if not block:
            return
        reading.position += len(block)
        yield block
        start, is_in_line = start + len(block), not block.endswith(b"\n")


def read_byte_range(reading: Reading, stretch: Stretch) -> Iterator[RawBatch]:
    with open(reading.source.path, "rb") as file:
        keys, _ = _choose_keys(iter(lambda: file.read(BLOCK), b""), reading)  # from the start, so that all agree
        start = _line_start(file, stretch.start, stretch.stop)
        first = reading.first._replace(start_byte=start)
        yield from record_runs(_blocks_of_lines(file, start, stretch, reading), first, keys, reading.options)
