"""Parse a raw batch into documents. Every record either comes out or is counted.

Ordinary texts are found by the native engine, in natively.py. Any other record goes to `_RecordParser`, which is slower
but explains each fault. Start at `parse`, at the end.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardstore.errors import RecordError
from shardstore.inputs.formats.lines import split_text
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.parse.fields import pick
from shardstore.inputs.parse.natively import native_records
from shardstore.inputs.parse.values import Cleaner, document_of, parse_json, parse_strictly
from shardstore.inputs.raw import (
    OUT_OF_MEMORY,
    USUAL_DEPTH,
    Decoded,
    Lines,
    Parsed,
    RawBatch,
    Rows,
    Strings,
    Unreadable,
    check_depth,
)
from shardstore.inputs.tally import Tally
from shardstore.records.documents import DocumentBatch
from shardstore.records.origins import Origins

# Causes in the tally.
BLANK = "blank documents"
REPLACED = "documents with replaced characters"
_MOST_ODD_SHARE = 0.1  # With more, it is quicker for Python to parse the whole batch.


class _RecordParser:
    """Parses a raw batch in Python, one record at a time, and explains each fault."""

    def __init__(self, batch: RawBatch, options: ReadOptions, tally: Tally) -> None:
        self.batch = batch
        self.options = options
        self.tally = tally
        self.columns = tuple(options.extras)
        self.keys = batch.keys if isinstance(batch, Lines) else ()
        self.is_plain_text = isinstance(batch, Lines) and not batch.keys
        self.cleaner = Cleaner(options.replace_invalid)
        self._start_batch()

    def _start_batch(self) -> None:
        self.values: list[Any] = []
        self.numbers: list[int] = []
        self.other_fields: list[list[Any]] = []

    def _finish_batch(self) -> Iterator[DocumentBatch]:
        if self.values:
            columns: dict[str, Any] = dict(zip(self.columns, zip(*self.other_fields)))
            yield DocumentBatch(self.values, Origins.within(self.batch.first, self.numbers), columns)
        self._start_batch()

    def _records(self) -> Iterable[tuple[int, Any]]:
        """Return each record's line or row number, with either its line of JSON or the values of its fields."""
        batch = self.batch
        first = self.batch.first.number
        if isinstance(batch, Rows):
            return zip(batch.numbers, batch.rows)
        if isinstance(batch, Strings):
            return enumerate(((bytes(text),) for text in batch.texts.views()), first)
        assert isinstance(batch, Lines)
        if self.is_plain_text:
            texts, lines = split_text(batch.data, batch.split_on, self.options)
            return ((first + line, (text,)) for text, line in zip(texts, lines))
        stripped = (line.strip(b" \t\r\x1a") for line in batch.data.split(b"\n"))  # 1A ended files under DOS
        return ((number, line) for number, line in enumerate(stripped, first) if line)

    def _fields_of_line(self, line: bytes) -> list[Any]:
        """Parse one line of JSON, and return its wanted fields as valid Unicode."""
        strict = parse_strictly(line)
        record = parse_json(line) if strict is None else strict
        fields = [pick(record, key) for key in self.keys]
        if line.count(b"[") + line.count(b"{") > USUAL_DEPTH:
            for value in fields:
                check_depth(value)
        return self.cleaner.clean(fields) if strict is None else fields

    def _add(self, number: int, record: Any) -> None:
        """Add a record's document to the batch, or count it as blank. Raise `RecordError` if it is bad."""
        fields = self._fields_of_line(record) if self.keys else self.cleaner.clean(record)
        count = len(self.options.fields)
        document = document_of(fields[:count], self.options)
        if self.cleaner.has_replaced:
            self.tally.note(REPLACED, self.batch.first.at(number), "bad characters were replaced")
        if document is None:
            self.tally.count(BLANK, 1)
            return
        if isinstance(self.batch, Lines) and self.batch.split_on == "marker":
            number += document.count("\n", 0, len(document) - len(document.lstrip()))
            document = document.strip()
        self.values.append(document)
        self.numbers.append(number)
        self.other_fields.append(fields[count:] or [None] * len(self.columns))  # Plain text has none.

    def batches(self) -> Iterator[DocumentBatch]:
        """Yield the documents. A bad record ends a batch, so that the documents before it come out first."""
        for number, record in self._records():
            self.cleaner.reset()
            try:
                self._add(number, record)
            except (RecordError, MemoryError) as error:
                yield from self._finish_batch()
                line = number + self.cleaner.lines_before_fault if self.is_plain_text else number
                self.tally.reject(self.batch.first.at(line), str(error) or OUT_OF_MEMORY, self.options.on_error)
        yield from self._finish_batch()


def _parse_records(batch: RawBatch, options: ReadOptions, tally: Tally) -> Iterator[DocumentBatch]:
    """Yield the runs of ordinary records as the native engine found them, and have Python parse those in between."""
    records = native_records(batch, options)
    if records is None or records.is_odd.sum() > _MOST_ODD_SHARE * len(records.documents):
        yield from _RecordParser(batch, options, tally).batches()
        return
    start, count = 0, len(records.documents)
    for stop in [*np.flatnonzero(records.is_odd).tolist(), count]:
        is_blank = records.is_blank[start:stop]
        tally.count(BLANK, int(is_blank.sum()))
        if not is_blank.all():
            yield records.documents.between(start, stop).where(~is_blank)
        if stop < count:
            yield from _RecordParser(records.alone(stop), options, tally).batches()
        start = stop + 1


def _meeting_condition(documents: DocumentBatch, options: ReadOptions, tally: Tally) -> Iterable[DocumentBatch]:
    """Return the documents that meet --where."""
    if not options.where:
        return [documents]
    from shardstore.inputs.parse.where import passing  # here, since it imports pyarrow

    return passing(documents, options, tally)


def parse(batch: RawBatch, options: ReadOptions, tally: Tally) -> Iterator[DocumentBatch]:
    """Yield the batch's documents. Those before a bad record come out before it is reported."""
    tally.add(batch.tally)
    if isinstance(batch, Unreadable):
        tally.reject(batch.first, batch.reason, options.on_error, "unreadable or cut files")
    elif isinstance(batch, Parsed):
        yield batch.documents
    elif isinstance(batch, Decoded):
        yield from _meeting_condition(batch.documents, options, tally)
    elif isinstance(batch, Lines | Strings | Rows):
        try:
            for documents in _parse_records(batch, options, tally):
                yield from _meeting_condition(documents, options, tally)
        except MemoryError:
            tally.reject(batch.first, OUT_OF_MEMORY, options.on_error, "unreadable or cut files")
