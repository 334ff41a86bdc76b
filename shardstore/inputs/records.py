"""Parse a raw batch into documents. Every record either comes out or is counted."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import orjson

from shardstore.errors import RecordError
from shardstore.inputs.batch import MAX_DOCUMENT, TOO_LARGE, Bad, Batch, Place, Tally
from shardstore.inputs.fields import pick
from shardstore.inputs.lines import split_text
from shardstore.inputs.options import ReadOptions

BLANK, REPLACED = "blank documents", "documents with replaced characters"
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Records:
    """Good documents in a row: each a str, a conversation, or a tuple if several fields were asked for."""

    values: list[Any]
    places: list[Any]  # a Place, or a number counted as `first` is
    first: Place

    def place(self, i: int) -> Place:
        place = self.places[i]
        return place if isinstance(place, Place) else self.first._replace(number=place)


def parse_json(line: bytes) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        pass
    # Python's parser takes more: NaN, and bad characters, which matter only in the fields that are used.
    try:
        return json.loads(line.decode("utf-8", "surrogateescape").lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        if b"}\r{" in line:
            reason = "its lines end in a bare CR; save the file with LF or CRLF"
        start = line[:60].decode(errors="replace")
        raise RecordError(f"it is not valid JSON ({reason}). The line starts {start!r}") from None


def _fault(text: str, at: int) -> str:
    code, near = ord(text[at]), text[max(at - 20, 0) : at]
    if 0xDC80 <= code <= 0xDCFF:
        what = f"invalid UTF-8 or a lone surrogate after {near!r}. If the file has another encoding, give --encoding;"
    else:
        what = f"a lone surrogate (U+{code:04X}) after {near!r}, which no tokenizer can take;"
    return f"the text has {what} --replace-invalid puts U+FFFD in its place"


class _Cleaner:
    """Makes every string in a value valid Unicode, or says why not."""

    def __init__(self, options: ReadOptions) -> None:
        self.replace = options.replace_invalid
        self.replaced = False
        self.line = 0  # within the text, of the fault

    def clean(self, value: Any) -> Any:
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                if self.replace:
                    self.replaced = True
                    return value.decode(errors="replace")
                value = value.decode("utf-8", "surrogateescape")
        if isinstance(value, str):
            if value.isascii() or not (match := _SURROGATE.search(value)):
                return value
            if not self.replace:
                self.line = value.count("\n", 0, match.start())
                raise RecordError(_fault(value, match.start()))
            self.replaced = True
            return _SURROGATE.sub("\ufffd", value)
        if isinstance(value, Bad):
            raise RecordError(value.reason)
        if isinstance(value, dict):
            return {key: self.clean(item) for key, item in value.items()}
        return [self.clean(item) for item in value] if isinstance(value, list | tuple) else value


def _document(values: list[Any], options: ReadOptions) -> Any:
    """The record's document, or None if it is blank."""
    count = len(options.fields)
    if options.messages_field:
        messages = parse_json(values[0].encode()) if isinstance(values[0], str) else values[0]
        return None if messages == [] else _Cleaner(options).clean(messages) or _not_text(messages)
    for value in values[:count]:
        if not isinstance(value, str):
            _not_text(value)
        if len(value) > MAX_DOCUMENT:
            raise RecordError(TOO_LARGE)
    if all(not value or value.isspace() for value in values[:count]):
        return None
    return values[0] if len(values) == 1 else tuple(values)


def _not_text(value: Any) -> NoReturn:
    hint = ". For conversations, use --messages-field" if isinstance(value, list) else ""
    raise RecordError(f"the field holds {'null' if value is None else f'{value!r:.60}'}, not text{hint}")


def _items(batch: Batch, options: ReadOptions) -> tuple[Sequence[Any], Sequence[Any]]:
    if batch.kind == "rows":
        return batch.data, batch.places
    if batch.kind == "text":
        pieces, lines = split_text(batch.data, options)
        return [(piece,) for piece in pieces], [batch.first.number + line for line in lines]
    data = batch.data
    views, start, view = [], 0, memoryview(data)
    while (end := data.find(b"\n", start)) >= 0:  # unlike split(), this copies nothing
        views.append(view[start:end])
        start = end + 1
    views.append(view[start:])
    return views, range(batch.first.number, batch.first.number + len(views))


def parse(batch: Batch, options: ReadOptions, tally: Tally) -> Iterator[Records]:
    """Yield the batch's documents. Those before a bad record come out before it is reported."""
    tally.add(batch.tally)
    if batch.kind == "broken":
        tally.reject(batch.first, batch.data, options.on_error, "unreadable or cut files")
        return
    jsonl, strip = batch.kind == "jsonl", batch.kind == "text" and options.split_on == "marker"
    simple = jsonl and len(batch.keys) == len(batch.keys[0]) == 1 and not options.messages_field
    name = batch.keys[0][0] if simple else None
    records, cleaner = Records([], [], batch.first), _Cleaner(options)
    for item, place in zip(*_items(batch, options)):
        if simple:  # the common case, which needs no cleaning: orjson takes only valid Unicode
            try:
                text = orjson.loads(item)[name]
                if type(text) is str and text and not text.isspace():
                    records.values.append(text)
                    records.places.append(place)
                    continue
            except (orjson.JSONDecodeError, KeyError, TypeError):
                pass
        cleaner.replaced, cleaner.line = False, 0
        try:
            if jsonl:
                if not (line := bytes(item).strip(b" \t\r\x1a")):
                    continue
                record = parse_json(line)
                item = [pick(record, key) for key in batch.keys]
            document = _document(cleaner.clean(item), options)
        except RecordError as error:
            if records.values:
                yield records
                records = Records([], [], batch.first)
            place = place + cleaner.line if batch.kind == "text" else place
            tally.reject(Records([], [place], batch.first).place(0), str(error), options.on_error)
            continue
        if cleaner.replaced:
            tally.note(REPLACED, Records([], [place], batch.first).place(0), "bad characters were replaced")
        if document is None:
            tally.counts[BLANK] += 1
        else:
            records.values.append(document.strip() if strip else document)
            records.places.append(place)
    if records.values:
        yield records
