"""Read one source as raw batches: tell its format, and hand it to that format's reader."""

import contextlib
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeVar

from shardstore.errors import InputError, RecordError
from shardstore.inputs import datasets, remote, streams
from shardstore.inputs.batch import BLOCK, MAX_DOCUMENT, Bad, Batch, Broken, Key, Place, Source, Tally, row_batches
from shardstore.inputs.delimited import delimited_rows
from shardstore.inputs.fields import choose, columns_of, dotted, pick
from shardstore.inputs.find import file_source, format_by_name, is_named_compressed
from shardstore.inputs.jsonarray import json_values
from shardstore.inputs.lines import record_runs
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.records import parse_json
from shardstore.inputs.streams import BOM, Blocks

T = TypeVar("T")
SAMPLE = 100  # records from which a source's fields are learned
_COLUMNAR = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_UNREADABLE = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"PK\x03\x04": "it is a zip archive, or an Office file. Unpack it, or save it as CSV",
    rb"(?s).{257}ustar[ \x00]": "it is a tar archive. Unpack it, and give the folder",
    rb"%PDF-|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|\x89PNG": "it is in a binary format. Extract its text",
}


def _text_format(head: bytes, path: str, options: ReadOptions) -> str:
    named = options.format or format_by_name(path)
    start = head.removeprefix(BOM).lstrip()
    if named is None:
        named = "json" if re.match(rb'\{\s*"|\[\s*(\{\s*)?"', start) else "text"
    if named not in ("json", "jsonl"):
        return named
    # People give either name to either layout.
    first, _, rest = start.partition(b"\n")
    if start.startswith(b"["):
        return "json" if named == "json" or not rest.lstrip().startswith(b"{") or first.strip() == b"[" else "jsonl"
    with contextlib.suppress(RecordError):
        parse_json(first)
        return "jsonl"
    return "json" if first.strip() == b"{" or (named == "json" and not rest.startswith(b'{"')) else "jsonl"


def is_plain_jsonl(source: Source, options: ReadOptions) -> bool:
    """Whether workers can each start at a byte offset of their own."""
    if source.kind != "file" or source.size is None:
        return False
    with open(source.path, "rb") as file:
        head = file.read(BLOCK)
    coded = streams.compression_of(head) or head.startswith(tuple(_COLUMNAR))
    plain = not coded and streams.encoding_of(head, options.encoding) == "utf-8"
    return plain and _text_format(head, source.path, options) == "jsonl"


def _look_ahead(items: Iterator[T], enough: Callable[[list[T]], bool]) -> tuple[list[T], Iterator[T]]:
    """The first items, and the whole stream again. A fault among them is raised when the stream gets there."""
    held: list[T] = []
    try:
        for item in items:
            held.append(item)
            if enough(held):
                break
    except Broken as error:
        fault = error

        def again() -> Iterator[T]:
            yield from held
            raise fault

        return held, again()
    return held, chain(held, items)


def _sample(blocks: Blocks) -> tuple[list[Any], Blocks]:
    """The first records of JSON Lines."""
    held, blocks = _look_ahead(blocks, lambda held: b"\n" in held[-1].lstrip() or len(held) * BLOCK > MAX_DOCUMENT)
    records = []
    if len(held) * BLOCK <= MAX_DOCUMENT:
        for line in b"".join(held).lstrip().split(b"\n", SAMPLE)[:SAMPLE]:
            with contextlib.suppress(RecordError):
                records.append(parse_json(line))
    return records, blocks


class _Reader:
    def __init__(self, source: Source, options: ReadOptions, wanted: tuple[str | None, ...]) -> None:
        self.source, self.options, self.wanted = source, options, wanted
        self.first = Place(remote.without_secrets(source.path), "line", 1)
        self.tally = Tally()
        self.position = 0  # in stored bytes
        self.table: Any = None

    def consumed(self) -> int:
        return int(self.table.share * self.source.size) if self.table and self.source.size else self.position

    def _chunks(self) -> Blocks:
        source = self.source
        if source.kind == "url":
            yield from streams.even(remote.download(source.path, source.size))
        elif source.kind == "stdin":
            yield from iter(lambda: sys.stdin.buffer.read(BLOCK), b"")
        else:
            with open(source.path, "rb") as file:
                yield from iter(lambda: file.read(BLOCK), b"")

    def _counted(self, blocks: Blocks) -> Blocks:
        for block in blocks:
            self.position += len(block)
            yield block

    def _keys(self, records: list[Any], label: str) -> tuple[Key, ...]:
        keys = choose(self.wanted, columns_of(records), complete=False)
        self.tally.read_as.add(f"{label} field {' and '.join(map(dotted, keys))}".removesuffix(" field "))
        return keys

    def _picked(self, records: Iterator[tuple[int, Any]], label: str) -> Iterator[tuple[int, Any]]:
        sample, records = _look_ahead(records, lambda held: len(held) == SAMPLE)
        keys = self._keys([record for _, record in sample], label) if sample else ()
        for number, record in records:
            try:
                yield number, tuple(pick(record, key) for key in keys)
            except RecordError as error:
                yield number, Bad(str(error))

    def _dataset(self) -> Iterator[Batch]:
        from shardstore.inputs.columnar import dataset_rows

        source = self.source
        dataset = source.dataset
        if dataset is None:
            dataset = datasets.load(source.path, source.kind, self.options.dataset_config)
        dataset = dataset[source.split] if source.split else dataset
        self.first = self.first._replace(unit="row")
        if source.size is None or datasets.has_transform(dataset):
            rows = self._picked(enumerate(datasets.streamed(dataset, source.path), 1), "dataset")
        else:
            rows = enumerate(dataset_rows(dataset, self.wanted, self.tally), 1)
        for batch in row_batches(rows, self.first):
            done: Any = batch.places[-1]
            self.position = source.size * done // len(dataset) if source.size else self.position + batch.size
            yield batch

    def _range(self) -> Iterator[Batch]:
        """The lines that start within the source's range of bytes."""
        source = self.source
        stop = source.stop or 0
        keys = self._keys(_sample(self._chunks())[0], "JSONL")
        with open(source.path, "rb") as file:
            if source.start:
                file.seek(source.start - 1)
                while file.tell() < stop and file.readline(BLOCK)[-1:] not in (b"\n", b""):
                    pass
            start = file.tell()

            def blocks() -> Blocks:
                block = b"\n"
                while (left := stop - file.tell()) > 0 and (block := file.read(min(left, BLOCK))):
                    yield block
                while not block.endswith(b"\n") and (block := file.readline(BLOCK)):
                    yield block

            yield from record_runs(
                self._counted(blocks()), "jsonl", self.first._replace(offset=start), keys, self.options
            )

    def _columnar(self, kind: str, blocks: Blocks, in_place: bool) -> Iterator[Batch]:
        from shardstore.inputs.columnar import ColumnarFile

        self.first = self.first._replace(unit="row")
        with contextlib.ExitStack() as stack:
            path = self.source.path
            if not in_place:  # these formats are read from the end
                copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="shardstore-"))
                copy.writelines(blocks)
                copy.flush()
                path = copy.name
            self.table = ColumnarFile(path, kind, self.wanted, self.tally)
            yield from row_batches(self.table, self.first)

    def _file(self) -> Iterator[Batch]:
        source, options = self.source, self.options
        head, blocks = streams.peek(self._counted(self._chunks()))
        in_place = source.kind == "file" and source.size is not None
        if is_named_compressed(source.path) and not head.strip(b"\0"):
            raise Broken("it is empty, which no archive is. Fetch or copy the file again")
        if is_named_compressed(source.path) and not streams.compression_of(head):
            self.tally.counts["files named as archives but read as they are"] += 1
        while compression := streams.compression_of(head):
            head, blocks = streams.peek(streams.even(streams.decompress(blocks, compression)))
            in_place = False
        for magic, reason in _UNREADABLE.items():
            if re.match(magic, head):
                raise Broken(reason)
        columnar = next((kind for magic, kind in _COLUMNAR.items() if head.startswith(magic)), None)
        if (kind := columnar or options.format or format_by_name(source.path)) in ("parquet", "arrow"):
            return self._columnar(kind, blocks, in_place)
        if (encoding := streams.encoding_of(head, options.encoding)) != "utf-8":
            head, blocks = streams.peek(streams.even(streams.recode(blocks, encoding)))
        kind = _text_format(head, source.path, options)
        if kind != "text" or not options.verbatim:
            blocks = chain([next(blocks).removeprefix(BOM)], blocks)
        if kind == "jsonl":
            records, blocks = _sample(blocks)
            return record_runs(blocks, kind, self.first, self._keys(records, "JSONL"), options)
        if kind == "json":
            return row_batches(self._picked(json_values(blocks), "JSON"), self.first)
        if kind != "text":
            return row_batches(delimited_rows(blocks, kind == "tsv", self.wanted, options, self.tally), self.first)
        if any(self.wanted) and (options.text_field is None or not format_by_name(source.path)):
            raise Broken("it is plain text, which has no fields. If it is something else, say so with --format")
        self.tally.read_as.add("plain text")
        return record_runs(blocks if options.verbatim else streams.unix_newlines(blocks), kind, self.first, (), options)

    def batches(self) -> Iterator[Batch]:
        try:
            if self.source.kind in ("saved", "hub", "object"):
                yield from self._dataset()
            else:
                yield from self._file() if self.source.stop is None else self._range()
        except Broken as fault:
            yield Batch("broken", fault.reason, self.first._replace(number=fault.line or 0))


def _check_unchanged(source: Source) -> None:
    if source.kind == "file" and source.size is not None:
        now = file_source(source.path)
        if (now.size, now.stamp) != (source.size, source.stamp):
            raise InputError(
                f"{source.path} changed during the build: it had {source.size:,} bytes and was modified at "
                f"{source.stamp} ns, and now has {now.size:,} and {now.stamp}. Start again with --restart."
            )


def read_batches(source: Source, options: ReadOptions, extra: tuple[str, ...] = ()) -> Iterator[Batch]:
    """The source's records with the fields that `options` name, and then the `extra` ones."""
    reader = _Reader(source, options, options.fields + extra)
    reported = 0
    try:
        _check_unchanged(source)
        batches = reader.batches()
        nothing = Batch(
            "rows", [], reader.first, tally=Tally(Counter({"empty inputs": 1} if source.stop is None else {}))
        )
        for batch in chain([next(batches, nothing)], batches):
            batch.consumed, reported = reader.consumed() - reported, reader.consumed()
            batch.tally.add(reader.tally)
            reader.tally.counts.clear()
            yield batch
        _check_unchanged(source)
    except OSError as error:
        raise InputError(f"Can't read {source.path}: {error.strerror or error}.") from error
