"""From one record's fields to a document: valid Unicode of the right type, or a `RecordError` that says why not."""

import contextlib
import json
import re
from array import array
from typing import Any

import orjson

from shardstore.errors import RecordError
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import MAX_DOCUMENT, TOO_DEEP, TOO_LARGE, BadRecord, check_depth

_SURROGATE = re.compile("[\ud800-\udfff]")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19  # orjson rounds a whole number that doesn't fit in 64 bits.


def parse_strictly(line: bytes) -> Any:
    """Parse with orjson, whose strings are all valid Unicode. Return None if `parse_json` must look instead."""
    try:
        return None if _LONG_NUMBER in line.translate(_DIGITS_TO_ZERO) else orjson.loads(line)
    except orjson.JSONDecodeError as error:
        if "recursion" in error.msg or "depth" in error.msg:
            raise RecordError(TOO_DEEP) from None
        return None


def parse_json(line: bytes) -> Any:
    """Return the value of a line of JSON, whose strings may hold surrogates. Raise `RecordError` if it isn't JSON."""
    if (value := parse_strictly(line)) is not None:
        return value
    # Python's parser takes more: long numbers, NaN, and bad characters, which matter only in the fields that are used.
    try:
        return json.loads(line.decode("utf-8", "surrogateescape").lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        if b"}\r{" in line:
            reason = "its lines end in a bare CR; save the file with LF or CRLF"
        start = line[:60].decode(errors="replace")
        raise RecordError(f"it is not valid JSON ({reason}). The line starts {start!r}") from None


def _fault(text: str, at: int) -> str:
    """Return the message for the surrogate at `text[at]`."""
    code = ord(text[at])
    near = text[max(at - 20, 0) : at]
    if 0xDC80 <= code <= 0xDCFF:
        what = f"invalid UTF-8 or a lone surrogate after {near!r}. If the file has another encoding, give --encoding;"
    else:
        what = f"a lone surrogate (U+{code:04X}) after {near!r}, which no tokenizer can take;"
    return f"the text has {what} --replace-invalid puts U+FFFD in its place"


class Cleaner:
    """Makes every string in a value valid Unicode, or says why it isn't."""

    def __init__(self, replaces: bool) -> None:
        self.replaces = replaces
        self.reset()

    def reset(self) -> None:
        self.has_replaced = False
        self.lines_before_fault = 0  # within the text

    def _clean_text(self, text: str) -> str:
        match = None if text.isascii() else _SURROGATE.search(text)
        if match is None:
            return text
        if not self.replaces:
            self.lines_before_fault = text.count("\n", 0, match.start())
            raise RecordError(_fault(text, match.start()))
        self.has_replaced = True
        return _SURROGATE.sub("\ufffd", text)

    def _clean_bytes(self, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError:
            if not self.replaces:  # each invalid byte becomes a surrogate, which is then reported
                return self._clean_text(data.decode("utf-8", "surrogateescape"))
        self.has_replaced = True
        return data.decode(errors="replace")

    def clean(self, value: Any) -> Any:
        """Return the value with its bytes decoded and its strings checked. Raise `RecordError` for a bad one."""
        if isinstance(value, str):
            return self._clean_text(value)
        if isinstance(value, bytes):
            return self._clean_bytes(value)
        if isinstance(value, BadRecord):
            raise RecordError(value.reason)
        if isinstance(value, dict):
            return {key: self.clean(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.clean(item) for item in value]
        return value


def _not_text(value: Any) -> RecordError:
    shown = "null" if value is None else f"{value!r:.60}"
    hint = ""
    if isinstance(value, list) and value and isinstance(value[0], int):
        hint = ". If these are token ids, name the field with --ids-field"
    elif isinstance(value, list):
        hint = ". For a conversation, name it with --messages-field; for a list of documents, with --records-field"
    return RecordError(f"the field holds {shown}, not text{hint}")


def parse_nested_json(text: str, replaces: bool = False) -> Any:
    """Parse a value that a field holds as a string of JSON."""
    value = parse_json(text.encode())
    check_depth(value)
    return Cleaner(replaces).clean(value) if "\\ud" in text or "\\uD" in text else value


def without_nulls(value: Any) -> Any:
    """Return the value without the null fields of its objects, at any depth."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _conversation_of(value: Any, options: ReadOptions) -> Any:
    """Return the messages in a field, or None if it has none."""
    if isinstance(value, str):  # a table's cell holds it as JSON
        try:
            value = parse_nested_json(value, options.replace_invalid) if value.strip() else []
        except RecordError as error:
            message = f"{options.messages_field!r} must hold a list of messages, or JSON of one: {error}"
            raise RecordError(message) from None
    if value == []:
        return None
    if not value:
        raise _not_text(value)
    return value


def numbers_of(value: Any, name: str) -> "array[int]":
    """Return the whole numbers in the field `name`, however a table has kept them.

    >>> [numbers_of(value, "ids").tolist() for value in ([5, 6], "[5, 6]", [5.0, 6.0], [[5, 6]])]
    [[5, 6], [5, 6], [5, 6], [5, 6]]
    """
    numbers = value.tolist() if hasattr(value, "shape") else value  # A generator may give arrays or tensors.
    with contextlib.suppress(TypeError, ValueError, OverflowError, RecordError):
        if isinstance(numbers, str):
            numbers = parse_json(numbers.encode()) if numbers.strip() else []
        if isinstance(numbers, list) and len(numbers) == 1 and isinstance(numbers[0], list):  # a batch of one
            numbers = numbers[0]
        if isinstance(numbers, list) and numbers and isinstance(numbers[0], float):
            numbers = [int(number) if float(number).is_integer() else None for number in numbers]
        if isinstance(numbers, list | tuple | array):
            return array("q", numbers)
    shown = "null" if value is None else f"{value!r:.60}"
    raise RecordError(f"{name!r} must hold a list of whole numbers, such as [5, 6, 7]; it holds {shown}")


def document_of(fields: list[Any], options: ReadOptions) -> Any:
    """Return the document in some clean fields: a text, a conversation, a tuple of either, or ids.

    A blank one is None.
    """
    if options.ids_field:
        return numbers_of(fields[0], options.ids_field) or None
    if options.messages_field:
        return _conversation_of(fields[0], options)
    for value in fields:
        if not isinstance(value, str if options.is_text else str | list | dict):
            raise _not_text(value)
        if len(value) > MAX_DOCUMENT:
            raise RecordError(TOO_LARGE)
    if all(not value or (isinstance(value, str) and value.isspace()) for value in fields):
        return None
    return fields[0] if len(fields) == 1 else tuple(fields)
