"""`ReadContext`: what the readers of all formats share while one source is read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

from shardstore.errors import RecordError
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.parse.fields import SAMPLE, Survey, choose, choose_extra, dotted, pick
from shardstore.inputs.raw import BadRecord, Key, OptionalKey, UnreadableError, check_depth
from shardstore.inputs.source import Source
from shardstore.inputs.tally import Tally
from shardstore.records.origins import Place
from shardstore.storage.secrets import without_secrets

T = TypeVar("T")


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
class ReadContext:
    source: Source
    options: ReadOptions
    tally: Tally = field(default_factory=Tally)
    position: int = 0  # how many stored bytes have been read, for the progress bar
    unit: str = "line"
    depth: int = 0  # how many archives it lies within
    archive: str = ""  # the outermost of them

    @property
    def wanted(self) -> tuple[str | None, ...]:
        """The names of the fields that make a document. None asks to find the text."""
        return self.options.fields

    @property
    def first(self) -> Place:
        path, input_slice = without_secrets(self.source.path), self.source.input_slice
        if input_slice and input_slice.unit == "shards":  # nobody knows how many rows the earlier shards have
            path += f" (part {input_slice.start + 1} of {input_slice.total})"
        return Place(path, self.unit, 1, archive=self.archive)

    def reach(self, share: float) -> None:
        """For a format that doesn't tell its reader's position in bytes."""
        self.position = int(share * (self.source.size_to_read or 0))

    def reach_byte(self, position: int) -> None:
        self.position = max(self.position, min(position, self.source.size or 0))

    def of_member(self, name: str, is_source_file: bool, is_held_out: bool) -> "ReadContext":
        """For a file within this archive. The two share their tally."""
        validation = "leave" if is_held_out else self.source.validation
        source = Source(f"{self.first.path}/{name}", "member", validation=validation, is_source_file=is_source_file)
        archive = self.archive or self.first.path
        return ReadContext(source, self.options, self.tally, depth=self.depth + 1, archive=archive)

    def choose(self, survey: Survey) -> tuple[Key, ...]:
        """The keys of the wanted fields, and then those of the extras."""
        keys = choose(self.wanted, survey)
        for extra in self.options.extras.values():
            keys += (choose_extra(extra, survey),)
            if extra.is_named and keys[-1][:1] not in survey.fields:
                self.tally.warn(
                    f"The first records of {self.first.path} have no field {extra.name!r}. Is it spelled so?"
                )
        return keys

    def tokenized(self, chosen: Sequence[T]) -> list[T]:
        """Of what `choose` gave, all but the fields of --keep and --where."""
        are_kept = [False] * len(self.wanted) + [extra.is_kept for extra in self.options.extras.values()]
        return [one for one, is_kept in zip(chosen, are_kept) if not is_kept]

    def keys_for(self, survey: Survey, label: str) -> tuple[Key, ...]:
        """`label` is such as "JSONL field", for the summary."""
        keys = self.choose(survey)
        present = [
            dotted(key) for key in self.tokenized(keys) if not isinstance(key, OptionalKey) or key[:1] in survey.fields
        ]
        self.tally.read_as.add(f"{label} {' and '.join(present)}".removesuffix(" field "))
        return keys

    def pick_fields(self, records: Iterator[tuple[int, Any]], label: str) -> Iterator[tuple[int, Any]]:
        """From numbered records that are parsed already to numbered rows."""
        sample, records = look_ahead(records, lambda held: len(held) == SAMPLE)
        keys = (
            self.keys_for(
                Survey.of(record for _, record in sample if not isinstance(record, BadRecord)), f"{label} field"
            )
            if sample
            else ()
        )
        for number, record in records:
            yield number, row_of(record, keys)


def row_of(record: Any, keys: tuple[Key, ...]) -> tuple[Any, ...]:
    if isinstance(record, BadRecord):
        return record
    try:
        row = tuple(pick(record, key) for key in keys)
        for value in row:
            if not isinstance(value, str):
                check_depth(value)
    except RecordError as error:
        return BadRecord(str(error))
    return row


def listed_records(lists: Iterator[tuple[int, Any]], name: str) -> Iterator[tuple[int, Any]]:
    """For --records-field: the items of each numbered list, under the list's number."""
    for number, items in lists:
        if isinstance(items, BadRecord):
            yield number, items
        elif isinstance(items, list):
            yield from ((number, item) for item in items)
        else:
            yield number, BadRecord(f"the field {name!r} holds {items!r:.60}, and --records-field needs a list")
