"""JSON Lines and plain text: cut a stream into runs of whole records, and those into records."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from shardstore.inputs.batch import MAX_DOCUMENT, TOO_LARGE, Bad, Batch, Broken, Key, Place
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.streams import Blocks

_BLANK_LINES = re.compile(rb"(\r?\n(?:[ \t\r]*\n)+)")
_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\r]*\n")


def _after_line(block: bytes) -> int:
    return block.rfind(b"\n") + 1


def _after_paragraph(block: bytes) -> int:
    match = _LAST_BLANK_LINE.match(block)
    return match.end() if match else 0


def _after_marker(block: bytes, marker: bytes) -> int:
    at = block.rfind(marker)
    # In a run like "=====", a split from the left takes the first of the markers that overlap.
    while at > 0 and (earlier := block.rfind(marker, max(at - len(marker) + 1, 0), at + len(marker) - 1)) >= 0:
        at = earlier
    return at + len(marker) if at >= len(marker) else 0


def _end_finder(kind: str, options: ReadOptions) -> Callable[[bytes], int]:
    """A function that gives the end of some late record in a block, or 0."""
    if kind == "jsonl" or options.split_on == "line":
        return _after_line
    if options.split_on == "marker":
        return lambda block: _after_marker(block, options.separator.encode())
    return _after_paragraph if options.split_on == "paragraph" else lambda block: 0


def _count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))


def _separators(kind: str, options: ReadOptions) -> re.Pattern[bytes]:
    if kind == "jsonl" or options.split_on == "line":
        return re.compile(b"(\n)")
    return (
        _BLANK_LINES if options.split_on == "paragraph" else re.compile(b"(%b)" % re.escape(options.separator.encode()))
    )


def record_runs(
    blocks: Blocks, kind: str, first: Place, keys: tuple[Key, ...], options: ReadOptions
) -> Iterator[Batch]:
    find_end = _end_finder(kind, options)
    held: list[bytes] = []
    size, too_large = 0, False

    def passed(data: bytes) -> Place:
        return first._replace(number=first.number + _count_lines(data))

    try:
        for block in blocks:
            if end := find_end(block):
                data = b"".join([*held, memoryview(block)[:end]])
                if too_large and (match := _separators(kind, options).search(data)):  # pass over what is left of it
                    first, data = passed(data[: match.end()]), data[match.end() :]
                held, size, too_large = [], 0, False
                if data:
                    yield Batch(kind, data, first, len(data), keys)
                first = passed(data)
            held.append(block[end:])
            size += len(block) - end
            if size > MAX_DOCUMENT:
                if not too_large:
                    yield Batch("rows", [Bad(TOO_LARGE)], first, size, places=[first.number])
                for part in held[:-1]:
                    first = passed(part)
                held, size, too_large = held[-1:], 0, True
    except Broken as fault:
        raise Broken(fault.reason, first.number) from None
    if size and not too_large:
        data = b"".join(held)
        held.clear()
        yield Batch(kind, data, first, size, keys)


def split_text(data: bytes, options: ReadOptions) -> tuple[list[bytes], list[int]]:
    """The documents in a run of plain text, and the line on which each starts, from 0."""
    if options.split_on == "file":
        return [data], [0]
    if options.split_on == "line":
        pieces = data.removesuffix(b"\n").split(b"\n")
        return pieces, list(range(len(pieces)))
    parts = _separators("text", options).split(data)
    pieces, lines, line = parts[::2], [], 0
    for i, part in enumerate(parts):
        if i % 2 == 0:
            lines.append(line)
        line += part.count(b"\n")
    if len(pieces) > 1 and not pieces[-1].strip():  # a closing marker starts no document
        pieces.pop()
    if options.split_on == "paragraph":
        pieces = [piece.strip(b"\r\n") for piece in pieces]
    return pieces, lines
