"""Step through a stream of JSON, one value at a time, in memory that follows the value and not the stream."""

import json
import re
from typing import Any

import numpy as np

from shardstore.errors import RecordError
from shardstore.inputs.limits import MAX_DOCUMENT, OUT_OF_MEMORY, TOO_LARGE
from shardstore.inputs.raw import BLOCK, BadRecord, UnreadableError
from shardstore.inputs.streams import Blocks, as_text
from shardstore.inputs.values import parse_json

_SPACE = re.compile("[ \t\r\n\ufeff]*")
LARGE_VALUE = 16 * BLOCK  # characters; a larger value is measured before it is parsed
_DEPTH_STEPS = np.zeros(256, np.int8)
_DEPTH_STEPS[list(b"[{")], _DEPTH_STEPS[list(b"]}")] = 1, -1
_IS_MARK = _DEPTH_STEPS != 0
_IS_MARK[ord('"')] = True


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
            block, self.is_escaping = b"_" + block[1:], False
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self.is_escaping |= block.endswith(b"\\")
        data = np.frombuffer(block, np.uint8)
        places = np.flatnonzero(_IS_MARK[data])
        if not len(places):
            return None
        marks = data[places]
        in_string = (self.in_string + np.cumsum(marks == ord('"'))) % 2
        depth = self.depth + np.cumsum(np.where(in_string, 0, _DEPTH_STEPS[marks]))
        self.depth, self.in_string = int(depth[-1]), int(in_string[-1])
        ends = places[(depth == 0) & (in_string == 0)]
        return int(ends[0]) + 1 if len(ends) else None


class Scanner:
    def __init__(self, blocks: Blocks, *, skips_large: bool) -> None:
        """Unless it `skips_large` values, the first one past the limit ends the reading at once."""
        self.chunks, self.skips_large = as_text(blocks), skips_large
        self.text, self.at, self.line = "", 0, 1
        self.decoder = json.JSONDecoder()

    def _more(self) -> bool:
        """Double what is held, so that a long value takes linear time."""
        parts = [self.text[self.at :]]
        added = 0
        for chunk in self.chunks:
            parts.append(chunk)
            added += len(chunk)
            if added > len(parts[0]):
                break
        self.text, self.at = "".join(parts), 0
        return added > 0

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def next_character(self) -> str:
        """The next one that isn't a space, which stays unread; or "" at the end."""
        while True:
            self._advance(_SPACE.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._more():
                return self.text[self.at : self.at + 1]

    def take(self, character: str) -> bool:
        """Read this character, if it comes next."""
        is_next = self.next_character() == character
        if is_next:
            self.at += 1
        return is_next

    def _next_block(self, first_line: int) -> bytes:
        """A megabyte of what is held, or else the next chunk."""
        if self.at == len(self.text):
            chunk = next(self.chunks, None)
            if chunk is None:
                raise UnreadableError("the JSON is cut short, or a bracket or a quote is never closed", first_line)
            self.text, self.at = chunk, 0
        return self.text[self.at : self.at + BLOCK].encode("utf-8", "surrogateescape")

    def _measured_value(self) -> Any:
        """For a value that is large or deep: find its end first, and hold no more than the limit."""
        first_line, finder = self.line, ValueEnd()
        if self.text[self.at] not in '[{"':
            raise UnreadableError("the JSON is malformed (a number is too long)", first_line)
        held: list[bytes] = []
        size, end = 0, None
        while end is None:
            block = self._next_block(first_line)
            end = finder.find(block)
            held.append(block[:end])
            size += len(held[-1])
            self._advance(self.at + len(held[-1].decode("utf-8", "surrogateescape")))
            if size > MAX_DOCUMENT and not self.skips_large:
                raise UnreadableError(TOO_LARGE, first_line)
            if size > MAX_DOCUMENT:
                held.clear()
        try:
            return BadRecord(TOO_LARGE) if size > MAX_DOCUMENT else parse_json(b"".join(held))
        except (RecordError, MemoryError) as error:
            return BadRecord(str(error) or OUT_OF_MEMORY)

    def value(self) -> Any:
        """The next value, or a `BadRecord` if that is past a limit."""
        self.next_character()
        while len(self.text) - self.at <= LARGE_VALUE:
            try:
                value, end = self.decoder.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                line = self.line + self.text.count("\n", self.at, error.pos)
                if not may_be_cut or not self._more():
                    fault = "cut short or malformed" if may_be_cut else "malformed"
                    raise UnreadableError(f"the JSON is {fault} ({error.msg})", line) from None
            except (RecursionError, ValueError):  # too deep, or a number of over 4,300 digits
                break
            else:
                may_go_on = end > len(self.text) - 3 and not isinstance(value, dict | list | str)  # as in 1e+
                length = end - self.at
                if not may_go_on or not self._more():
                    self._advance(self.at + length)
                    return value
        return self._measured_value()
