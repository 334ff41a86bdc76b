"""The records of a JSON file: the items of an array, values one after another, or the items of a list within these.

`_Scanner` steps through the stream one value at a time, so memory follows the largest value and not the whole file.
`json_values`, at the end, uses it to find the records.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardstore.errors import RecordError
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.parse.values import parse_json
from shardstore.inputs.raw import MAX_DOCUMENT, OUT_OF_MEMORY, READ_BYTES, TOO_LARGE, BadRecord, UnreadableError
from shardstore.inputs.streams import Blocks, as_text
from shardstore.wording import join_names

_SPACE = re.compile("[ \t\r\n\ufeff]*")
LARGE_VALUE = 16 * READ_BYTES  # characters; a larger value is measured before it is parsed
# For each byte: how it changes the depth of nesting, and whether it is a bracket or a quote.
_DEPTH_STEPS = np.zeros(256, np.int8)
_DEPTH_STEPS[list(b"[{")] = 1
_DEPTH_STEPS[list(b"]}")] = -1
_IS_MARK = _DEPTH_STEPS != 0
_IS_MARK[ord('"')] = True

_NumberedRecords = Iterator[tuple[int, Any]]  # each record, with the line on which it starts


class ValueEnd:
    """Finds where a list, an object or a string ends, from its brackets and quotes alone.

    marks       {  "  ]  "  [  ]  }        of {"]": [1]}
    in_string   0  1  1  0  0  0  0
    depth       1  1  1  1  2  1  0        It ends at the first mark where both are 0.
    """

    def __init__(self) -> None:
        self.depth = self.in_string = 0
        self.is_escaping = False  # whether the block before ended with a backslash

    def find(self, block: bytes) -> int | None:
        """Take the value's next bytes. Return the offset past its end, if that is among them."""
        if self.is_escaping and block:
            block = b"_" + block[1:]
            self.is_escaping = False
        # Blank out the escaped backslashes and quotes, so that each quote that remains opens or closes a string.
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self.is_escaping |= block.endswith(b"\\")
        data = np.frombuffer(block, np.uint8)
        places = np.flatnonzero(_IS_MARK[data])
        if not len(places):
            return None
        marks = data[places]
        in_string = (self.in_string + np.cumsum(marks == ord('"'))) % 2
        depth = self.depth + np.cumsum(np.where(in_string, 0, _DEPTH_STEPS[marks]))
        self.depth = int(depth[-1])
        self.in_string = int(in_string[-1])
        ends = places[(depth == 0) & (in_string == 0)]
        return int(ends[0]) + 1 if len(ends) else None


class _Scanner:
    """Reads a stream of JSON, a character or a value at a time.

    A value over the size limit ends the reading at once. With `skips_large` it becomes a `BadRecord` instead.
    """

    def __init__(self, blocks: Blocks, *, skips_large: bool) -> None:
        self.chunks = as_text(blocks)
        self.skips_large = skips_large
        self.text = ""  # the part of the stream that is held
        self.position = 0  # of the next unread character in it
        self.line = 1  # of that character in the file
        self.decoder = json.JSONDecoder()

    def _read_more(self) -> bool:
        """Double the unread text that is held, so that a long value takes linear time. Return False at the end."""
        parts = [self.text[self.position :]]
        added = 0
        for chunk in self.chunks:
            parts.append(chunk)
            added += len(chunk)
            if added > len(parts[0]):
                break
        self.text = "".join(parts)
        self.position = 0
        return added > 0

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.position, to)
        self.position = to

    def next_character(self) -> str:
        """Skip any spaces, and return the next character without reading it. At the end, return ""."""
        while True:
            self._advance(_SPACE.match(self.text, self.position).end())  # type: ignore[union-attr]
            if self.position < len(self.text) or not self._read_more():
                return self.text[self.position : self.position + 1]

    def take(self, character: str) -> bool:
        """Read this character if it comes next, and return whether it did."""
        is_next = self.next_character() == character
        if is_next:
            self.position += 1
        return is_next

    def _next_block(self, first_line: int) -> bytes:
        """Return up to a megabyte of the unread text as bytes. If none is held, fetch the next chunk first."""
        if self.position == len(self.text):
            chunk = next(self.chunks, None)
            if chunk is None:
                raise UnreadableError("the JSON is cut short, or a bracket or a quote is never closed", first_line)
            self.text = chunk
            self.position = 0
        return self.text[self.position : self.position + READ_BYTES].encode("utf-8", "surrogateescape")

    def _measured_value(self) -> Any:
        """Read a value that is large or deep. Find its end before parsing it, and hold no more than the limit."""
        first_line = self.line
        finder = ValueEnd()
        if self.text[self.position] not in '[{"':
            raise UnreadableError("the JSON is malformed (a number is too long)", first_line)
        held: list[bytes] = []
        size = 0
        end = None
        while end is None:
            block = self._next_block(first_line)
            end = finder.find(block)
            held.append(block[:end])
            size += len(held[-1])
            self._advance(self.position + len(held[-1].decode("utf-8", "surrogateescape")))
            if size > MAX_DOCUMENT and not self.skips_large:
                raise UnreadableError(TOO_LARGE, first_line)
            if size > MAX_DOCUMENT:
                held.clear()
        try:
            return BadRecord(TOO_LARGE) if size > MAX_DOCUMENT else parse_json(b"".join(held))
        except (RecordError, MemoryError) as error:
            return BadRecord(str(error) or OUT_OF_MEMORY)

    def value(self) -> Any:
        """Read the next value. Return a `BadRecord` if it is too large or too deep."""
        self.next_character()
        while len(self.text) - self.position <= LARGE_VALUE:
            try:
                value, end = self.decoder.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                line = self.line + self.text.count("\n", self.position, error.pos)
                if not may_be_cut or not self._read_more():
                    fault = "cut short or malformed" if may_be_cut else "malformed"
                    raise UnreadableError(f"the JSON is {fault} ({error.msg})", line) from None
            except (RecursionError, ValueError):  # too deep, or a number of over 4,300 digits
                break
            else:
                may_go_on = end > len(self.text) - 3 and not isinstance(value, dict | list | str)  # as in 1e+
                length = end - self.position
                if not may_go_on or not self._read_more():
                    self._advance(self.position + length)
                    return value
        return self._measured_value()


def _items(scanner: _Scanner, closing: str) -> Iterator[None]:
    """Yield before each item of the array or the object that has just been opened. The caller reads the item."""
    while not scanner.take(closing):
        yield
        if not scanner.take(",") and scanner.next_character() != closing:
            raise UnreadableError("the JSON is cut short, or lacks a comma", scanner.line)


def _one_record(scanner: _Scanner) -> tuple[int, Any]:
    scanner.next_character()
    return scanner.line, scanner.value()


def _within_object(scanner: _Scanner, path: str) -> _NumberedRecords:
    """Yield the records at the dotted `path` within the next value, which must be an object."""
    line = scanner.line
    names = []
    is_found = False
    if not scanner.take("{"):
        line, _ = _one_record(scanner)
        yield line, BadRecord(f"it is not a JSON object, so it has no field {path!r}")
        return
    for _ in _items(scanner, "}"):
        name = scanner.value()
        if not isinstance(name, str) or not scanner.take(":"):
            raise UnreadableError("the JSON is cut short or malformed (a name and a colon should come)", scanner.line)
        names.append(name)
        if not f"{path}.".casefold().startswith(f"{name}.".casefold()):
            scanner.value()
            continue
        if is_found:
            raise UnreadableError(f"two fields could be the {path!r} of --records-field. Rename one", scanner.line)
        is_found = True
        rest = path[len(name) + 1 :]
        if rest or scanner.next_character() == "[":
            yield from _records(scanner, rest)
        else:
            line, value = _one_record(scanner)
            yield line, BadRecord(f"the field {name!r} holds {value!r:.60}, and --records-field needs a list")
    if not is_found:
        yield line, BadRecord(f"the object has no field {path!r}; it has: {join_names(names)}")


def _records(scanner: _Scanner, path: str) -> _NumberedRecords:
    """Yield the records of the next value. With the path "data.rows", they are 1, 2 and 3 here:

    {"data": [{"rows": [1, 2]}, {"rows": [3]}]}
    """
    items = _items(scanner, "]") if scanner.take("[") else [None]  # A value that is no array is the only item.
    for _ in items:
        if path:
            scanner.next_character()
            yield from _within_object(scanner, path)
        else:
            yield _one_record(scanner)


def json_values(blocks: Blocks, options: ReadOptions) -> _NumberedRecords:
    """Yield each record of the file, with the line on which it starts."""
    scanner = _Scanner(blocks, skips_large=options.on_error == "skip")
    while scanner.next_character():
        yield from _records(scanner, options.records_field or "")
