"""JSON Lines and plain text: cut a stream into runs of whole records, and those into records.

A stream arrives in blocks, which may end anywhere. `record_runs` makes batches of them without looking at each record:

1. Search the block backwards for the end of a record: a line break, a blank line or a marker.
2. Yield all up to there as one batch, after whatever was held from earlier blocks. Hold the rest.
3. If what is held passes the size limit, report one bad record, and drop bytes until that record ends.

With | for a line break:

    block     batch     held
    ab|cd|e   ab|cd|    e
    fgh                 efgh
    i|j       efghi|    j
    the end   j

Later, in a worker, `split_text` cuts a run of plain text into its documents.
"""

import re
from collections.abc import Callable, Iterator

from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import (
    MAX_DOCUMENT,
    OUT_OF_MEMORY,
    TOO_LARGE,
    BadRecord,
    Key,
    Lines,
    RawBatch,
    Rows,
    UnreadableError,
)
from shardstore.inputs.streams import Blocks
from shardstore.native.arrays import count_lines
from shardstore.records.origins import Place

_BLANK_LINES = re.compile(rb"(\r?\n(?:[ \t\r]*\n)+)")
_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\r]*\n")


def _after_line(block: bytes) -> int:
    return block.rfind(b"\n") + 1


def _after_paragraph(block: bytes) -> int:
    match = _LAST_BLANK_LINE.match(block)
    return match.end() if match else 0


def _after_marker(block: bytes, marker: bytes) -> int:
    """Return the offset past the block's last marker.

    Return 0 if there is none, or if it is so near the block's start that it may overlap a marker of the block before.
    """
    start = block.rfind(marker)
    # In a run like "=====", a split from the left takes the first of the markers that overlap.
    while start > 0:
        earlier = block.rfind(marker, max(start - len(marker) + 1, 0), start + len(marker) - 1)
        if earlier < 0:
            break
        start = earlier
    return start + len(marker) if start >= len(marker) else 0


def _end_finder(split_on: str, options: ReadOptions) -> Callable[[bytes], int]:
    """Return a function that finds the end of a record late in a block, or gives 0 if it finds none."""
    if split_on == "marker":
        return lambda block: _after_marker(block, options.separator.encode())
    return {"line": _after_line, "paragraph": _after_paragraph, "file": lambda block: 0}[split_on]


def _separators(split_on: str, options: ReadOptions) -> re.Pattern[bytes]:
    """Return a pattern that matches, and captures, what stands between two records."""
    if split_on == "paragraph":
        return _BLANK_LINES
    return re.compile(b"(%b)" % re.escape(b"\n" if split_on == "line" else options.separator.encode()))


class _Runs:
    """Makes the batches, and keeps count of the line that the next one starts on."""

    def __init__(self, first: Place, keys: tuple[Key, ...], split_on: str) -> None:
        self.place = first
        self.keys = keys
        self.split_on = split_on

    def _passing(self, batch: RawBatch, data: bytes) -> RawBatch:
        """Count the lines of `data` as the batch's, move the place past them, and return the batch."""
        batch.line_count = count_lines(data)
        self.place = self.place.at(self.place.number + batch.line_count)
        return batch

    def records(self, data: bytes) -> RawBatch:
        batch = Lines(first=self.place, size=len(data), data=data, keys=self.keys, split_on=self.split_on)
        return self._passing(batch, data)

    def skipped(self, data: bytes) -> RawBatch:
        return self._passing(RawBatch(first=self.place), data)

    def too_large(self, size: int) -> RawBatch:
        return Rows(first=self.place, size=size, rows=[BadRecord(TOO_LARGE)], numbers=[self.place.number])


def record_runs(
    blocks: Blocks, first: Place, keys: tuple[Key, ...], options: ReadOptions, split_on: str | None = None
) -> Iterator[RawBatch]:
    """Yield the blocks as batches of whole records: of JSON Lines, or of plain text if there are no `keys`."""
    split_on = "line" if keys else split_on or options.split_on
    find_end = _end_finder(split_on, options)
    runs = _Runs(first, keys, split_on)
    held: list[bytes] = []  # the start of a record whose end hasn't come yet
    held_size = 0
    is_skipping = False  # whether that record is over the limit
    try:
        for block in blocks:
            if end := find_end(block):
                is_whole = end == len(block) and not held_size
                data = block if is_whole else b"".join([*held, memoryview(block)[:end]])
                if is_skipping and (match := _separators(split_on, options).search(data)):
                    yield runs.skipped(data[: match.end()])
                    data = data[match.end() :]
                held = []
                held_size = 0
                is_skipping = False
                if data:
                    yield runs.records(data)
            held.append(block[end:])
            held_size += len(block) - end
            if held_size > MAX_DOCUMENT:
                if not is_skipping:
                    yield runs.too_large(held_size)
                yield from map(runs.skipped, held[:-1])
                held = held[-1:]
                held_size = 0
                is_skipping = True
        if held_size and not is_skipping:
            data = b"".join(held)
            held.clear()
            yield runs.records(data)
    except UnreadableError as fault:
        raise UnreadableError(fault.reason, runs.place.number) from None
    except MemoryError:
        held.clear()
        raise UnreadableError(OUT_OF_MEMORY, runs.place.number) from None


def split_text(data: bytes, split_on: str, options: ReadOptions) -> tuple[list[bytes], list[int]]:
    r"""Return the documents in a run of plain text, and the line on which each starts, from 0.

    >>> split_text(b"one\ntwo\n\nthree\n", "paragraph", ReadOptions())
    ([b'one\ntwo', b'three'], [0, 3])
    """
    if split_on == "file":
        return [data], [0]
    if split_on == "line":
        pieces = data.removesuffix(b"\n").split(b"\n")
        return pieces, list(range(len(pieces)))
    parts = _separators(split_on, options).split(data)  # a piece, a separator, a piece, and so on
    pieces = parts[::2]
    lines = []
    line = 0
    for i, part in enumerate(parts):
        if i % 2 == 0:
            lines.append(line)
        line += part.count(b"\n")
    if len(pieces) > 1 and not pieces[-1].strip():  # a closing marker starts no document
        pieces.pop()
    if split_on == "paragraph":
        lines = [line + piece.count(b"\n", 0, len(piece) - len(piece.lstrip())) for line, piece in zip(lines, pieces)]
        pieces = [piece.strip(b"\r\n") for piece in pieces]
    return pieces, lines
