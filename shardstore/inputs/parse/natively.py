"""Find the texts of a raw batch with the native engine, so that they never become Python strings.

The engine explains nothing. It marks each unusual record as *odd*, and Python then parses that one.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from shardstore import native
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.parse.fields import pick
from shardstore.inputs.parse.values import parse_strictly
from shardstore.inputs.raw import MAX_DOCUMENT, Lines, RawBatch, Strings
from shardstore.native.arrays import join_ranges
from shardstore.records.documents import DocumentBatch
from shardstore.records.origins import Origins
from shardstore.texts import Texts

_BLANK, _INVALID = 1, 2  # two of the engine's verdicts on a text


class _Fields(NamedTuple):
    """Where each record of some JSON Lines is. Its twin is `Field`, in native/c/jsonl.h."""

    lines: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    line_starts: np.ndarray
    line_stops: np.ndarray
    quote_starts: np.ndarray
    quote_stops: np.ndarray
    is_odd: np.ndarray


class NativeRecords:
    """All the records of a batch as documents, of which the blank and the odd ones don't count yet."""

    def __init__(self, batch: Lines | Strings, documents: DocumentBatch, fields: _Fields | None) -> None:
        texts = Texts.of(documents.values)
        verdicts = np.empty(len(texts), np.uint8)
        native.extension.check_texts(texts, verdicts)
        self.documents = documents
        self.is_blank = verdicts == _BLANK
        self.is_odd = (verdicts == _INVALID) | (texts.sizes > MAX_DOCUMENT)
        if fields is not None:
            self.is_odd |= fields.is_odd > 0
        self._batch, self._fields = batch, fields

    def alone(self, record: int) -> RawBatch:
        """Return a raw batch of just this record."""
        batch, fields = self._batch, self._fields
        if isinstance(batch, Strings):
            first = batch.first.at(batch.first.number + record)
            return dataclasses.replace(batch, first=first, texts=batch.texts[record : record + 1])
        assert fields is not None
        first = batch.first.at(batch.first.number + int(fields.lines[record]))
        line = batch.data[fields.line_starts[record] : fields.line_stops[record]]
        return dataclasses.replace(batch, first=first, data=line)


def _other_columns(batch: Lines, fields: _Fields) -> list[list[Any]]:
    """Return the values of the keys after the first, and mark as odd any record that only Python's parser can read.

    Each record is parsed without its text, which is nearly all of it: {"id": 7, "text": ""}.
    """
    starts = np.column_stack([fields.line_starts, fields.quote_stops]).ravel()
    record_stops = np.where(fields.is_odd, fields.quote_stops, fields.line_stops)
    stops = np.column_stack([fields.quote_starts, record_stops]).ravel()
    rest = join_ranges(np.frombuffer(batch.data, np.uint8), starts, stops).tobytes()
    ends = np.cumsum(stops - starts)[1::2].tolist()
    records = [parse_strictly(rest[start:stop]) for start, stop in zip([0, *ends], ends)]
    fields.is_odd[[record is None for record in records]] = True
    return [[pick(record, key) for record in records] for key in batch.keys[1:]]


def _of_lines(batch: Lines, options: ReadOptions) -> NativeRecords | None:
    if len(batch.keys) != 1 + len(options.extras):
        return None
    text_key, *other_keys = batch.keys
    if any(key and text_key[: len(key)] == key for key in other_keys):  # That field holds the text.
        return None
    path = Texts.of_bytes([name.encode(errors="surrogatepass") for name in text_key])
    data = np.empty(len(batch.data), np.uint8)  # The engine puts the texts here, with their escapes undone.
    found = np.frombuffer(native.extension.read_jsonl(batch.data, path, data, False), np.int64)
    fields = _Fields(*found.reshape(-1, len(_Fields._fields)).T.copy())
    columns: dict[str, Any] = dict(zip(options.extras, _other_columns(batch, fields))) if other_keys else {}
    origins = Origins.within(batch.first, batch.first.number + fields.lines)
    return NativeRecords(batch, DocumentBatch(Texts(data, fields.starts, fields.stops), origins, columns), fields)


def native_records(batch: RawBatch, options: ReadOptions) -> NativeRecords | None:
    """Return the batch's records, or None if the engine can't read a batch of this kind."""
    if not native.IS_COMPILED or not options.is_text:
        return None
    if isinstance(batch, Strings) and not options.extras:
        origins = Origins.within(batch.first, batch.first.number + np.arange(len(batch.texts)))
        return NativeRecords(batch, DocumentBatch(batch.texts, origins), None)
    return _of_lines(batch, options) if isinstance(batch, Lines) else None
