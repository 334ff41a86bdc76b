"""What passes between the stages of reading: sources, raw batches, places, and the tally of what was left out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from shardstore.errors import InputError

BLOCK = 1 << 20  # bytes of text in a batch, about
MAX_DOCUMENT = 1 << 30  # bytes
MAX_PLACES = 1000
TOO_LARGE = (
    f"a document is larger than the limit of {MAX_DOCUMENT >> 30} GiB. "
    "Cut it up, for plain text with --split-on paragraph or line"
)
Key = tuple[str, ...]  # the path to a field within a record


@dataclass(frozen=True)
class Source:
    """One input, or a range of bytes in one. `size` and `stamp` tell whether it has changed."""

    path: str
    kind: str = "file"  # or url, stdin, saved (a dataset on disk), hub (one by name), object (one in memory)
    size: int | None = None
    stamp: str | None = None  # None if there is no way to tell
    start: int = 0
    stop: int | None = None
    split: str | None = None  # of a dataset
    dataset: Any = field(default=None, compare=False, repr=False)

    @property
    def local_only(self) -> bool:
        """Whether only the process that found it can read it."""
        return self.kind in ("stdin", "object") or (self.kind == "file" and self.size is None)


@lru_cache(maxsize=1 << 16)
def _newlines(path: str, start: int, stop: int) -> int:
    with open(path, "rb") as file:
        file.seek(start)
        return sum(file.read(min(BLOCK, stop - at)).count(b"\n") for at in range(start, stop, BLOCK))


class Place(NamedTuple):
    path: str
    unit: str  # line or row
    number: int  # from 1; 0 for the file as a whole
    offset: int = 0  # the byte at which line 1 starts, for a worker that didn't read what came before

    def __str__(self) -> str:
        step = 64 * BLOCK
        before = sum(_newlines(self.path, at, min(at + step, self.offset)) for at in range(0, self.offset, step))
        return f"{self.path}, {self.unit} {before + self.number}" if self.number else self.path


@dataclass
class Tally:
    """Counts of whatever didn't reach the store as it stood in the input, and the first places."""

    counts: Counter[str] = field(default_factory=Counter)
    places: list[tuple[Place, str]] = field(default_factory=list)
    read_as: set[str] = field(default_factory=set)  # the formats and fields that were chosen

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.places += other.places[: MAX_PLACES - len(self.places)]
        self.read_as |= other.read_as

    def note(self, what: str, place: Place, reason: str) -> None:
        self.add(Tally(Counter([what]), [(place, reason)]))

    def reject(self, place: Place, reason: str, on_error: str, what: str = "bad records") -> None:
        if on_error == "fail":
            raise InputError(f"{place}: {reason}.\nTo leave it out and go on, use --on-error skip.")
        self.note(what, place, reason)

    def to_json(self) -> Any:
        return [dict(self.counts), [[*place, reason] for place, reason in self.places], sorted(self.read_as)]

    @classmethod
    def from_json(cls, value: Any) -> "Tally":
        return cls(Counter(value[0]), [(Place(*row[:4]), row[4]) for row in value[1]], set(value[2]))


class Bad(NamedTuple):
    """Stands in a batch for a record that couldn't be read."""

    reason: str


@dataclass
class Batch:
    """Unparsed records. Faults travel with them, so that one past the end of a budget troubles nobody.

    `data` is, by `kind`: for jsonl and text, whole records as UTF-8 bytes; for rows, a tuple of field values for each
    record; for broken, the reason why the rest of the source can't be read.
    """

    kind: str
    data: Any
    first: Place
    size: int = 0
    keys: tuple[Key, ...] = ()  # of jsonl
    places: Sequence[int] | Sequence[Place] = ()  # of rows
    consumed: int = 0  # how many of the source's stored bytes this accounts for
    tally: Tally = field(default_factory=Tally)


def row_batches(rows: Iterable[tuple[Any, Any]], first: Place) -> Iterator[Batch]:
    """Group (place, values) into batches. Those read before a fault come out before it does."""
    places, data, size = [], [], 0
    try:
        for place, values in rows:
            places.append(place)
            data.append(values)
            for value in values:
                size += 8 + (len(value) if isinstance(value, str | bytes) else len(repr(value)))
            if size >= BLOCK:
                yield Batch("rows", data, first, size, places=places)
                places, data, size = [], [], 0
    except Exception:
        if data:
            yield Batch("rows", data, first, size, places=places)
        raise
    if data:
        yield Batch("rows", data, first, size, places=places)


class Broken(Exception):
    """The rest of a source can't be read. `read` turns this into a batch."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        self.reason, self.line = reason, line
