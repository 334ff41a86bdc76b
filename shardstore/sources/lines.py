"""JSON Lines and plain text: cut a stream into runs of whole records, and those into records."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from shardstore.sources.batch import MAX_DOCUMENT, TOO_LARGE, Bad, Batch, Broken, Key, Place
from shardstore.sources.options import ReadOptions
from shardstore.sources.streams import Blocks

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


def record_runs(
    blocks: Blocks, kind: str, first: Place, keys: tuple[Key, ...], options: ReadOptions
) -> Iterator[Batch]:
    find_end = _end_finder(kind, options)
    held: list[bytes | memoryview] = []
    size, too_large = 0, False
    try:
        for block in blocks:
            end = find_end(block)
            if too_large:  # reported already: pass over the rest of it
                first = first._replace(number=first.number + _count_lines(block[: end or len(block)]))
                too_large = not end
            elif end:
                data = b"".join([*held, memoryview(block)[:end]])
                held, size = [], 0
                yield Batch(kind, data, first, len(data), keys)
                first = first._replace(number=first.number + _count_lines(data))
            if not too_large:
                held.append(block[end:])
                size += len(block) - end
            if size > MAX_DOCUMENT:
                yield Batch("rows", [Bad(TOO_LARGE)], first, size, places=[first.number])
                first = first._replace(number=first.number + sum(_count_lines(bytes(part)) for part in held))
                held, size, too_large = [], 0, True
    except Broken as fault:
        raise Broken(fault.reason, first.number) from None
    if size:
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
    marker = options.separator.encode()
    parts = (_BLANK_LINES if options.split_on == "paragraph" else re.compile(b"(%b)" % re.escape(marker))).split(data)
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
