"""A JSON array, or JSON values spread over many lines, read one value at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from shardstore.inputs.raw import MAX_DOCUMENT, TOO_LARGE, UnreadableError
from shardstore.inputs.streams import Blocks, as_text

_SPACE = re.compile("[ \t\r\n\ufeff]*")


class _Scanner:
    def __init__(self, blocks: Blocks) -> None:
        self.chunks = as_text(blocks)
        self.text, self.at, self.line = "", 0, 1
        self.decoder = json.JSONDecoder()

    def _more(self) -> bool:
        """Double what is held, so that a long value takes linear time."""
        parts = [self.text[self.at :]]
        if (size := len(parts[0])) > MAX_DOCUMENT:
            raise UnreadableError(TOO_LARGE, self.line)
        added = 0
        for chunk in self.chunks:
            parts.append(chunk)
            if (added := added + len(chunk)) > size:
                break
        self.text, self.at = "".join(parts), 0
        return added > 0

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def next_character(self) -> str:
        while True:
            self.advance(_SPACE.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._more():
                return self.text[self.at : self.at + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = self.decoder.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                line = self.line + self.text.count("\n", self.at, error.pos)
                if not cut or not self._more():
                    raise UnreadableError(f"the JSON is {'cut short or ' * cut}malformed ({error.msg})", line) from None
            except (RecursionError, ValueError) as error:
                raise UnreadableError(f"the JSON can't be parsed ({error})", self.line) from None
            else:
                if end < len(self.text) or isinstance(value, dict | list | str) or not self._more():
                    self.advance(min(end, len(self.text)))
                    return value


def json_values(blocks: Blocks) -> Iterator[tuple[int, Any]]:
    """Yield (line, value) for each element of a top-level array, and for each other top-level value."""
    scanner = _Scanner(blocks)
    while character := scanner.next_character():
        if character != "[":
            yield scanner.line, scanner.value()
            continue
        scanner.advance(scanner.at + 1)
        while scanner.next_character() != "]":
            yield scanner.line, scanner.value()
            character = scanner.next_character()
            if character == ",":
                scanner.advance(scanner.at + 1)
            elif character != "]":
                raise UnreadableError("the JSON array is cut short, or lacks a comma", scanner.line)
        scanner.advance(scanner.at + 1)
