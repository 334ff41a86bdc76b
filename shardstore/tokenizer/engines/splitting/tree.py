"""The tree that a split pattern is parsed into."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OneOf:
    """One character that any of these expressions matches."""

    sources: tuple[str, ...]


@dataclass(frozen=True)
class Sequence:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Alternatives:
    parts: tuple["Node", ...]  # The first that leads to a match wins.


@dataclass(frozen=True)
class Repeat:
    part: "Node"
    least: int
    most: int | None
    is_lazy: bool = False


@dataclass(frozen=True)
class Atomic:
    """A part that keeps its first match, whatever follows. `a++` is the atomic `a+`."""

    part: "Node"


@dataclass(frozen=True)
class Ahead:
    part: "Node"
    is_negative: bool = False


@dataclass(frozen=True)
class Behind:
    part: OneOf
    is_negative: bool = False


Node = OneOf | Sequence | Alternatives | Repeat | Atomic | Ahead | Behind


def may_be_empty(node: Node) -> bool:
    """Return whether the node can match without taking a character."""
    match node:
        case OneOf():
            return False
        case Sequence(parts):
            return all(map(may_be_empty, parts))
        case Alternatives(parts):
            return any(map(may_be_empty, parts))
        case Repeat(part, least):
            return least == 0 or may_be_empty(part)
        case Atomic(part):
            return may_be_empty(part)
    return True
