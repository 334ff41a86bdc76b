"""JSON Lines: a whole stream, or the lines that start within a range of a file's bytes."""

import contextlib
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


def _seek_line_start(file: BinaryIO, stretch: Stretch) -> None:
    """Go to the first line that starts in the stretch. A line that began earlier belongs to an earlier one."""
    file.seek(max(stretch.start - 1, 0))
    while stretch.start and file.tell() < stretch.stop:
        if file.readline(BLOCK)[-1:] in (b"\n", b""):
            break


def _blocks_until(file: BinaryIO, stop: int, reading: Reading) -> Blocks:
    """Read up to `stop`, and then to the end of that line."""
    block = b"\n"
    while file.tell() < stop and (block := file.read(min(stop - file.tell(), BLOCK))):
        reading.position += len(block)
        yield block
    while not block.endswith(b"\n") and (block := file.readline(BLOCK)):
        reading.position += len(block)
        yield block


def read_byte_range(reading: Reading, stretch: Stretch) -> Iterator[RawBatch]:
    with open(reading.source.path, "rb") as file:
        keys, _ = _choose_keys(iter(lambda: file.read(BLOCK), b""), reading)  # from the start, so that all agree
        _seek_line_start(file, stretch)
        first = reading.first._replace(start_byte=file.tell())
        yield from record_runs(_blocks_until(file, stretch.stop, reading), first, keys, reading.options)
