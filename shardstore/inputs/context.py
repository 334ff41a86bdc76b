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
    """Return the first items, and the whole stream again. A fault among them is raised when the stream gets there."""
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
    """Return an iterator that raises `error` when it is asked for an item."""
    yield from ()
    raise error


@dataclass
class ReadContext:
    """One source that is being read, with the options, the tally and the reader's progress."""

    source: Source
    options: ReadOptions
    tally: Tally = field(default_factory=Tally)
    position: int = 0  # how many stored bytes have been read, for the progress bar
    unit: str = "line"  # what its records are counted in: "line" or "row"
    depth: int = 0  # how many archives it lies within
    archive: str = ""  # the outermost of them

    @property
    def wanted(self) -> tuple[str | None, ...]:
        """The names of the fields that make a document. None asks to find the text."""
        return self.options.fields

    @property
    def first(self) -> Place:
        """The place of the source's first record, as messages and origins name it."""
        path = without_secrets(self.source.path)
        input_slice = self.source.input_slice
        if input_slice and input_slice.unit == "shards":  # nobody knows how many rows the earlier shards have
            path += f" (part {input_slice.start + 1} of {input_slice.total})"
        return Place(path, self.unit, 1, archive=self.archive)

    def reach(self, share: float) -> None:
        """Note that this share of the source has been read, for a reader that can't tell its position in bytes."""
        self.position = int(share * (self.source.size_to_read or 0))

    def reach_byte(self, position: int) -> None:
        self.position = max(self.position, min(position, self.source.size or 0))

    def of_member(self, name: str, is_source_file: bool, is_held_out: bool) -> "ReadContext":
        """Return the context for a file within this archive. The two share their tally."""
        validation = "leave" if is_held_out else self.source.validation
        source = Source(f"{self.first.path}/{name}", "member", validation=validation, is_source_file=is_source_file)
        archive = self.archive or self.first.path
        return ReadContext(source, self.options, self.tally, depth=self.depth + 1, archive=archive)

    def choose(self, survey: Survey) -> tuple[Key, ...]:
        """Return the keys of the wanted fields, and then those of the extras."""
        keys = choose(self.wanted, survey)
        for extra in self.options.extras.values():
            key = choose_extra(extra, survey)
            keys += (key,)
            if extra.is_named and key[:1] not in survey.fields:
                path = self.first.path
                self.tally.warn(f"The first records of {path} have no field {extra.name!r}. Is it spelled so?")
        return keys

    def tokenized(self, chosen: Sequence[T]) -> list[T]:
        """Given an item for each key from `choose`, return all but those for the fields of --keep and --where."""
        are_kept = [False] * len(self.wanted) + [extra.is_kept for extra in self.options.extras.values()]
        return [item for item, is_kept in zip(chosen, are_kept) if not is_kept]

    def keys_for(self, survey: Survey, label: str) -> tuple[Key, ...]:
        """Choose the keys, and note them for the summary under a `label` such as "JSONL field"."""
        keys = self.choose(survey)
        present = [key for key in self.tokenized(keys) if not isinstance(key, OptionalKey) or key[:1] in survey.fields]
        names = " and ".join(map(dotted, present))
        self.tally.read_as.add(f"{label} {names}".removesuffix(" field "))
        return keys

    def pick_fields(self, records: Iterator[tuple[int, Any]], label: str) -> Iterator[tuple[int, Any]]:
        """Yield the number and the row of each parsed record. The first records decide which fields it has."""
        sample, records = look_ahead(records, lambda held: len(held) == SAMPLE)
        keys: tuple[Key, ...] = ()
        if sample:
            survey = Survey.of(record for _, record in sample if not isinstance(record, BadRecord))
            keys = self.keys_for(survey, f"{label} field")
        for number, record in records:
            yield number, row_of(record, keys)


def row_of(record: Any, keys: tuple[Key, ...]) -> tuple[Any, ...]:
    """Return the record's values at these keys, or a `BadRecord` if one is missing or nested too deeply."""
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
    """Yield the items of each numbered list as records, under the list's number. This is for --records-field."""
    for number, items in lists:
        if isinstance(items, BadRecord):
            yield number, items
        elif isinstance(items, list):
            yield from ((number, item) for item in items)
        else:
            yield number, BadRecord(f"the field {name!r} holds {items!r:.60}, and --records-field needs a list")
