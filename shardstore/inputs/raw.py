"""Raw batches, which hold about a megabyte of records that have been read but not yet checked.

A fault in the input travels as a part of a batch, and is raised only when that is parsed. So a fault that lies past the
end of a budget is never raised.

This file also sets how large and how deep a record may be. docs/inputs.md states the same limits.
"""

import sys
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardstore.errors import RecordError
from shardstore.inputs.tally import Tally
from shardstore.records.documents import DocumentBatch
from shardstore.records.origins import Place
from shardstore.texts import Texts

READ_BYTES = 1 << 20  # bytes of text in a batch, about
MAX_DOCUMENT = 1 << 30  # bytes of a line, a row, a JSON value or a text
MAX_RECORD_DEPTH = 1024  # of JSON, as orjson has it
MAX_FIELD_DEPTH = 500  # of a field that is read, such as a conversation
USUAL_DEPTH = 100  # A field that is no deeper fits within Python's own limit on recursion.

TOO_LARGE = (
    f"a document is larger than the limit of {MAX_DOCUMENT >> 30} GiB. Cut it up, for plain text with "
    "--split-on paragraph or line. If it is an object that lists the records, give --records-field"
)
TOO_DEEP = f"the record is nested more than {MAX_RECORD_DEPTH:,} levels deep, which is the limit. Flatten it"
OUT_OF_MEMORY = "there is not enough memory to read the record. Cut it up, or use a larger machine"

Key = tuple[str, ...]  # the path to a field within a record


class OptionalKey(Key):
    """The key of a field that a record may lack, whose value is then None. An empty key is in no record."""


class KeptKey(OptionalKey):
    """The key of a field for --keep or --where. A value that Python would change stays one of Arrow's scalars."""


class BadRecord(NamedTuple):
    """A row that stands for a record that couldn't be read."""

    reason: str


class UnreadableError(Exception):
    """The rest of a source can't be read. `read_batches` turns this into an `Unreadable` batch."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        self.reason = reason
        self.line = line


@dataclass(kw_only=True)
class RawBatch:
    """What all raw batches have. A bare one holds no records, and carries only its counts and its tally."""

    first: Place  # of its first record
    size: int = 0  # of its text, in bytes
    consumed: int = 0  # how many of the source's stored bytes it accounts for
    line_count: int = 0  # of the line breaks in it
    tally: Tally = field(default_factory=Tally)  # of what the reader left out before it
    is_validation: bool = False  # from an archive's validation split
    # This is set on a shuffle's last batch, if going further would mean reading the whole input again.
    is_last_at_hand: bool = False

    def content(self) -> Iterable[bytes | memoryview]:
        """Return bytes to hash, which differ if the records do."""
        return ()


@dataclass(kw_only=True)
class Lines(RawBatch):
    """Whole records of JSON Lines, or of plain text if there are no `keys`."""

    data: bytes
    keys: tuple[Key, ...] = ()
    split_on: str = "line"

    def content(self) -> Iterable[bytes]:
        return [self.data]


@dataclass(kw_only=True)
class Strings(RawBatch):
    """Consecutive rows of one string column, still in Arrow's buffer. It may hold invalid UTF-8."""

    texts: Texts

    def content(self) -> Iterable[memoryview]:
        return [self.texts.sizes.data, *self.texts.views()]


@dataclass(kw_only=True)
class Rows(RawBatch):
    """Records that their reader has already cut into fields, such as those of CSV or of a JSON array."""

    rows: list[Any]  # each a tuple with the wanted fields, or a `BadRecord`
    numbers: list[int]  # the line or row of each

    def content(self) -> Iterable[bytes]:
        return _spelled(self.rows)


@dataclass(kw_only=True)
class Parsed(RawBatch):
    """Documents from a shuffle, which had to parse them already."""

    documents: DocumentBatch

    def content(self) -> Iterable[bytes]:
        columns = (self.documents.values, *self.documents.columns.values())
        return [part for column in columns for part in _spelled(column)]


@dataclass(kw_only=True)
class Decoded(RawBatch):
    """Documents from a store. They need no parsing, but haven't met --where yet."""

    documents: DocumentBatch

    def content(self) -> Iterable[bytes | memoryview]:
        return [*Texts.of(self.documents.values).views(), *_spelled(self.documents.columns)]


@dataclass(kw_only=True)
class Unreadable(RawBatch):
    """The fault that ended the reading of a source."""

    reason: str

    def content(self) -> Iterable[bytes]:
        return _spelled(self.reason)


def _spelled(values: object) -> list[bytes]:
    return [repr(values).encode(errors="backslashreplace")]


def _size_of(value: Any) -> int:
    """Estimate how many bytes a field's value has."""
    if isinstance(value, array):
        return 8 + 4 * len(value)
    return 8 + len(value if isinstance(value, str | bytes) else repr(value))


def check_depth(value: Any) -> None:
    """Refuse a field that is nested too deeply, and make sure that Python can walk any other."""
    level = [value]
    depth = 0
    while containers := [item for item in level if isinstance(item, dict | list | tuple)]:
        depth += 1
        if depth > MAX_FIELD_DEPTH:
            raise RecordError(f"the field is nested more than {MAX_FIELD_DEPTH} levels deep, which is the limit")
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    if depth > USUAL_DEPTH:  # Cleaning, pickling and rendering each take up to three frames a level.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 4 * MAX_FIELD_DEPTH))


def row_batches(numbered_rows: Iterable[tuple[int, Any]], first: Place) -> Iterator[Rows]:
    """Group rows into batches. Those that were read before an exception come out before it does."""
    batch = Rows(first=first, rows=[], numbers=[])
    try:
        for number, row in numbered_rows:
            batch.numbers.append(number)
            batch.rows.append(row)
            batch.size += sum(map(_size_of, row))
            if batch.size >= READ_BYTES:
                yield batch
                batch = Rows(first=first, rows=[], numbers=[])
    except Exception:
        if batch.rows:
            yield batch
        raise
    if batch.rows:
        yield batch
