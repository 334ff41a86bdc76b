"""`Tally`: what didn't reach the store as it stood in the input."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from shardstore.errors import InputError
from shardstore.records.origins import Place

MAX_PLACES = 1000
MOST_WARNINGS = 10


def _with_true_line(place: Place) -> Place:
    """Return the place with its line counted from the start of the file, and not of the worker's slice.

    The build stops at this place, so reading the file's start again costs little.
    """
    if not place.start_byte:
        return place
    lines = 0
    bytes_left = place.start_byte
    with open(place.path, "rb") as file:
        while block := file.read(min(bytes_left, 1 << 20)):
            lines += block.count(b"\n")
            bytes_left -= len(block)
    return place.after_lines(lines)


@dataclass
class Tally:
    """Counts and notes of what was skipped or changed while reading. They end up in the build's summary."""

    counts: Counter[str] = field(default_factory=Counter)  # by cause
    places: list[tuple[Place, str]] = field(default_factory=list)  # of the first bad records, each with its reason
    read_as: set[str] = field(default_factory=set)  # the formats and fields that were chosen
    passed_over: list[str] = field(default_factory=list)  # the first members of archives that weren't read
    warnings: list[str] = field(default_factory=list)  # for the parent to give, since a worker may be far away
    used_options: set[str] = field(default_factory=set)  # those that had an effect on choosing an archive's members

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.places += other.places[: MAX_PLACES - len(self.places)]
        self.read_as |= other.read_as
        self.used_options |= other.used_options
        self.pass_over(other.passed_over)
        for message in other.warnings:
            self.warn(message)

    def warn(self, message: str) -> None:
        if message not in self.warnings and len(self.warnings) < MOST_WARNINGS:
            self.warnings.append(message)

    def has_news(self) -> bool:
        """Return whether anything has come up since the last `move_to`."""
        return bool(self.counts or self.passed_over or self.warnings)

    def move_to(self, other: "Tally") -> None:
        """Add this tally to `other`, and then forget the counts, the passed-over names and the warnings."""
        other.add(self)
        self.counts.clear()
        self.passed_over.clear()
        self.warnings.clear()

    def pass_over(self, names: list[str]) -> None:
        room = MAX_PLACES - len(self.passed_over)
        self.passed_over += names[:room]
        self.count("further members of archives that were passed over", len(names[room:]))

    def count(self, cause: str, number: int) -> None:
        if number:
            self.counts[cause] += number

    def note(self, cause: str, place: Place, reason: str) -> None:
        """Count one record under `cause`, and remember where it is."""
        self.add(Tally(Counter([cause]), [(place, reason)]))

    def reject(self, place: Place, reason: str, on_error: str, cause: str = "bad records") -> None:
        """Stop at a bad record, or count it, as `on_error` says."""
        if on_error == "fail":
            raise InputError(f"{_with_true_line(place)}: {reason}.", "To leave it out and go on, use --on-error skip.")
        self.note(cause, place, reason)

    def described_places(self) -> list[str]:
        return [f"{place}: {reason}" for place, reason in self.places]

    def to_json(self) -> dict[str, Any]:
        places = [{**place._asdict(), "reason": reason} for place, reason in self.places]
        sets = {"read_as": sorted(self.read_as), "used_options": sorted(self.used_options)}
        return vars(self) | sets | {"counts": dict(self.counts), "places": places}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Tally":
        places = [(Place(*(entry[name] for name in Place._fields)), entry["reason"]) for entry in fields["places"]]
        sets = {name: set(fields.get(name, ())) for name in ("read_as", "used_options")}
        return cls(
            Counter(fields["counts"]), places, passed_over=fields["passed_over"], warnings=fields["warnings"], **sets
        )
