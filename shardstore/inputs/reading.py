"""`Reading`: what the readers of all formats share while one source is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

from shardstore.errors import RecordError
from shardstore.inputs.fields import Columns, choose, columns_of, dotted, pick
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import BadRecord, Key, UnreadableError
from shardstore.inputs.remote import without_secrets
from shardstore.inputs.source import Source
from shardstore.inputs.tally import Tally
from shardstore.records.origins import Place

T = TypeVar("T")
SAMPLE = 100  # records from which a source's fields are learned


def look_ahead(items: Iterator[T], is_enough: Callable[[list[T]], bool]) -> tuple[list[T], Iterator[T]]:
    """The first items, and the whole stream again. A fault among them is raised when the stream gets there."""
    held: list[T] = []
    try:
        for item in items:
            held.append(item)
            if is_enough(held):
                break
    except UnreadableError as error:
        return held, chain(held, _raising(error))
    return held, chain(held, items)


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


@dataclass
class Reading:
    source: Source
    options: ReadOptions
    wanted: tuple[str | None, ...]  # the names of the fields to take; None asks to find the text
    tally: Tally = field(default_factory=Tally)
    position: int = 0  # how many stored bytes have been read, for the progress bar
    unit: str = "line"

    @property
    def first(self) -> Place:
        path, stretch = without_secrets(self.source.path), self.source.stretch
        if stretch and stretch.unit == "shards":  # nobody knows how many rows the earlier shards have
            path += f" (part {stretch.start + 1} of {stretch.total})"
        return Place(path, self.unit, 1)

    def reach(self, share: float) -> None:
        """For a format that doesn't tell its reader's position in bytes."""
        self.position = int(share * (self.source.size_to_read or 0))

    def keys_for(self, columns: Columns, label: str) -> tuple[Key, ...]:
        keys = choose(self.wanted, columns, complete=False)
        self.tally.read_as.add(f"{label} field {' and '.join(map(dotted, keys))}".removesuffix(" field "))
        return keys

    def pick_fields(self, records: Iterator[tuple[int, Any]], label: str) -> Iterator[tuple[int, Any]]:
        """From numbered records that are parsed already to numbered rows."""
        sample, records = look_ahead(records, lambda held: len(held) == SAMPLE)
        keys = self.keys_for(columns_of(record for _, record in sample), label) if sample else ()
        for number, record in records:
            try:
                yield number, tuple(pick(record, key) for key in keys)
            except RecordError as error:
                yield number, BadRecord(str(error))
