"""Shuffle documents across all inputs: spool them to disk, then read them back in the order of a seeded hash.

A document's hash comes from the seed and its position in the input. Memory holds about 40 bytes a document, and no
text. Under a budget only the start of that order is needed:

1. Guess generously how many documents and bytes the budget can take.
2. While reading, keep only the documents with the smallest hashes that fit in that guess.
3. If the build asks for more after all, read the input again with a larger guess, and go on from the last hash.

With a first guess of two documents:

    document         A    B    C    D    E
    hash             71   12   95   40   58
    first reading    gives B and D, whose hashes are the smallest
    second reading   gives E, A and C, whose hashes are above 40

So the sample is always the start of the full order, and the scratch space follows its size.
"""

import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardstore.errors import InputError
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.parse.parse import parse
from shardstore.inputs.raw import READ_BYTES, Parsed, RawBatch
from shardstore.inputs.read import read_batches
from shardstore.inputs.source import Source
from shardstore.order import hash64
from shardstore.ranges import offsets_of
from shardstore.records.documents import DocumentBatch
from shardstore.records.origins import Origins, Place

BYTES_PER_TOKEN = 8  # Ordinary text has 3 to 5.
SPARE_BYTES = 1 << 16
GROWTH = 4  # of the guess, for each further reading
ONE_READING_FACTOR = 64  # by which the guess is larger for an input that can't be read again
# One spooled document: its hash, where it is in the scratch file, and its line or row in which input.
_ENTRY = np.dtype([("hash", "u8"), ("offset", "i8"), ("size", "i8"), ("number", "i8"), ("input", "i4")])
_WHOLE_INPUT = Place("the shuffled input", "row", 0)


class _Limit(NamedTuple):
    """The most documents and bytes that a spool keeps."""

    documents: float
    bytes: float

    def times(self, factor: int) -> "_Limit":
        return _Limit(self.documents * factor, self.bytes * factor)


class _Spool:
    """The documents with the smallest hashes above `floor`, up to a limit, in a scratch file."""

    def __init__(self, folder: Path | None, floor: int, limit: _Limit) -> None:
        self.folder = folder
        self.floor = floor
        self.limit = limit
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - `close` closes it
        self.ceiling: int | None = None  # the largest hash that is kept, once any has been dropped
        self.entries = [np.zeros(0, _ENTRY)]
        self.count = 0
        self.inputs: dict[Place, int] = {}

    def add(self, documents: DocumentBatch, hashes: np.ndarray) -> None:
        """Append the documents whose hashes are in range. Once the file is twice the limit, drop the largest hashes."""
        is_wanted = hashes > self.floor
        if self.ceiling is not None:
            is_wanted &= hashes <= self.ceiling
        documents = documents.where(is_wanted)
        blobs = [pickle.dumps(record) for record in zip(documents.values, *documents.columns.values())]
        entries = np.zeros(len(blobs), _ENTRY)
        entries["hash"] = hashes[is_wanted]
        entries["number"] = documents.origins.numbers
        used, places_in_used = np.unique(documents.origins.input_numbers, return_inverse=True)
        numbers = [self.inputs.setdefault(documents.origins.inputs[i].at(0), len(self.inputs)) for i in used.tolist()]
        entries["input"] = np.array(numbers, np.int32)[places_in_used]
        entries["size"] = list(map(len, blobs))
        entries["offset"] = self.file.tell() + offsets_of(entries["size"])[:-1]
        self.file.writelines(blobs)
        self.entries.append(entries)
        self.count += len(entries)
        if self.count > 2 * self.limit.documents or self.file.tell() > 2 * self.limit.bytes:
            self._keep_only(self.in_order())

    def in_order(self) -> np.ndarray:
        """Sort the entries by hash, and return those within the limit, or at least the first.

        If that leaves some out, lower `ceiling` to the last hash that is returned.
        """
        entries = np.concatenate(self.entries)
        self.entries.clear()
        entries = entries[np.argsort(entries["hash"])]
        self.entries.append(entries)
        within_bytes = int(np.searchsorted(np.cumsum(entries["size"]), self.limit.bytes, "right"))
        count = max(int(min(within_bytes, self.limit.documents)), 1)
        if count < len(entries):
            self.ceiling = int(entries["hash"][count - 1])
        self.file.flush()
        return entries[:count]

    def _read(self, entry: Any) -> bytes:
        return os.pread(self.file.fileno(), entry["size"], entry["offset"])

    def _keep_only(self, entries: np.ndarray) -> None:
        """Copy the documents of these entries to a new file, which frees the space of the rest."""
        if len(entries) == self.count:
            return
        smaller = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        smaller.writelines(map(self._read, entries))
        self.file.close()
        entries["offset"] = offsets_of(entries["size"])[:-1]
        self.file = smaller
        self.entries = [entries.copy()]
        self.count = len(entries)

    def documents(self, entries: np.ndarray, columns: tuple[str, ...]) -> DocumentBatch:
        """Read the documents of these entries back from the file. `columns` names their other fields."""
        descriptor = self.file.fileno()
        places = zip(entries["size"].tolist(), entries["offset"].tolist())
        values, *other_fields = zip(*(pickle.loads(os.pread(descriptor, size, offset)) for size, offset in places))
        used, input_numbers = np.unique(entries["input"], return_inverse=True)
        inputs = list(self.inputs)
        origins = Origins([inputs[number] for number in used], input_numbers, entries["number"].copy())
        return DocumentBatch(list(values), origins, dict(zip(columns, other_fields)))

    def close(self) -> None:
        self.file.close()


def _first_limit(options: ReadOptions) -> _Limit:
    """Guess generously how many documents and bytes the budget can take. With no budget, both are infinite."""
    # A few documents may turn out to have no tokens, or be refused by a chat template.
    most_documents = min(options.max_documents or np.inf, options.max_tokens or np.inf)
    most_bytes = (options.max_tokens or np.inf) * BYTES_PER_TOKEN + SPARE_BYTES
    return _Limit(most_documents * 1.1 + 100, most_bytes)


def _fill(spool: _Spool, sources: Sequence[Source], options: ReadOptions, report: RawBatch) -> Iterator[RawBatch]:
    """Read all the input into the spool, and account for that in `report`. An archive's val split goes straight on."""
    assert options.shuffle is not None
    seen = 0
    for source in sources:
        for batch in read_batches(source, options):
            if batch.is_validation:
                yield batch
                continue
            report.consumed += batch.consumed
            for documents in parse(batch, options, report.tally):
                positions = np.arange(seen, seen + len(documents))
                spool.add(documents, hash64(options.shuffle, positions))
                seen += len(documents)


def _drain(spool: _Spool, consumed: int, columns: tuple[str, ...]) -> Iterator[RawBatch]:
    """Yield the spool's documents by hash, in batches that share the `consumed` bytes of the input among them."""
    entries = spool.in_order()
    offsets = offsets_of(entries["size"])
    start = 0
    while start < len(entries):
        stop = min(int(np.searchsorted(offsets, offsets[start] + READ_BYTES)), len(entries))
        yield Parsed(
            first=_WHOLE_INPUT,
            documents=spool.documents(entries[start:stop], columns),
            size=int(offsets[stop] - offsets[start]),
            consumed=consumed * (stop - start) // len(entries),
            is_last_at_hand=stop == len(entries) and spool.ceiling is not None,
        )
        start = stop


def shuffled_batches(sources: Sequence[Source], options: ReadOptions, scratch: Path | None) -> Iterator[RawBatch]:
    """Yield the documents of all sources in the order that --shuffle gives. They wait in the folder `scratch`."""
    can_read_again = all(source.version is not None or source.kind == "hub" for source in sources)
    limit = _first_limit(options).times(1 if can_read_again else ONE_READING_FACTOR)
    floor = -1
    while True:
        spool = _Spool(scratch, floor, limit)
        try:
            report = RawBatch(first=_WHOLE_INPUT)
            yield from _fill(spool, sources, options, report)
            is_first_reading = floor < 0
            if is_first_reading:
                yield RawBatch(first=_WHOLE_INPUT, tally=report.tally)
            yield from _drain(spool, report.consumed if is_first_reading else 0, tuple(options.extras))
        finally:
            spool.close()
        if spool.ceiling is None:
            return
        if not can_read_again:
            raise InputError(
                "The sample needs far more text than its budget suggested, and this input can be read only once. "
                "Save it to a file, and build from that."
            )
        floor = spool.ceiling
        limit = limit.times(GROWTH)
