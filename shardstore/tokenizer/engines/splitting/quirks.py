r"""Refuse the split patterns that a reference doesn't match as they are written.

Each reference simplifies a pattern before it runs it, and a few of those steps change the matches. A store must have
the reference's ids, right or wrong, so the reference itself encodes with such a pattern. No published one is affected.

    library     pattern         what it does
    tiktoken    \d+,?\d+        It matches "7", as if the second \d+ were optional.
    tiktoken    (?:\d+\.?)+     It may end the outer repeat elsewhere.
    tiktoken    a+a|a+b         It runs a+(?:a|b), which matches all of "aab" and not just "aa".
    tokenizers  \b.*b           It looks for a match only at the start of a line.
"""

from collections.abc import Iterator
from itertools import dropwhile
from typing import TypeGuard

from shardstore.tokenizer.engines.recipe import require_that
from shardstore.tokenizer.engines.splitting.tree import (
    Ahead,
    Alternatives,
    Atomic,
    Behind,
    Node,
    OneOf,
    Repeat,
    Sequence,
    may_be_empty,
)


def _all_nodes(node: Node) -> Iterator[Node]:
    yield node
    match node:
        case Sequence(parts) | Alternatives(parts):
            for part in parts:
                yield from _all_nodes(part)
        case Repeat(part) | Atomic(part) | Ahead(part):
            yield from _all_nodes(part)


def _in_a_row(node: Node) -> list[Node]:
    """Return the nodes that this one matches one after another, without the groups around them."""
    if isinstance(node, Sequence):
        return [item for part in node.parts for item in _in_a_row(part)]
    return [node]


def _is_endless(node: Node) -> TypeGuard[Repeat]:
    return isinstance(node, Repeat) and node.most is None


def _repeats_around_optional_part(node: Node) -> bool:
    row = _in_a_row(node)
    for first, middle, last in zip(row, row[1:], row[2:]):
        if _is_endless(first) and _is_endless(last) and first.part == last.part and may_be_empty(middle):
            return True
    return False


def _nests_endless_repeats(node: Node) -> bool:
    return _is_endless(node) and sum(map(_is_endless, _all_nodes(node))) > 1


def _choice_in(node: Node) -> object:
    """Return something that is equal for nodes which may match in the same several ways, or None if it has one way."""
    match node:
        case Repeat(part, least, most):
            return (least, most) if least != most else _choice_in(part)
        case Sequence(parts):
            return next(filter(None, map(_choice_in, parts)), None)
        case Alternatives():
            return Alternatives
    return None


def _shares_a_choice(node: Node) -> bool:
    """Return whether all the alternatives have a choice of the same kind at the same place."""
    if not isinstance(node, Alternatives):
        return False
    rows = list(map(_in_a_row, node.parts))
    choices = [set(map(_choice_in, at_one_place)) for at_one_place in zip(*rows)]
    return min(map(len, rows)) > 1 and any(len(kinds) == 1 and None not in kinds for kinds in choices)


def check_for_tiktoken(tree: Node) -> None:
    for node in _all_nodes(tree):
        is_rewritten = _repeats_around_optional_part(node) or _nests_endless_repeats(node) or _shares_a_choice(node)
        require_that(not is_rewritten, "its split pattern has repeats that tiktoken rewrites to something else")


def _takes_nothing(node: Node) -> bool:
    match node:
        case Sequence(parts) | Alternatives(parts):
            return all(map(_takes_nothing, parts))
        case Atomic(part):
            return _takes_nothing(part)
    return isinstance(node, Ahead | Behind)


def check_for_tokenizers(tree: Node) -> None:
    for row in map(_in_a_row, _all_nodes(tree)):
        rest = list(dropwhile(_takes_nothing, row))
        if rest and len(rest) < len(row):
            repeats = filter(_is_endless, _all_nodes(rest[0]))
            has_any = any(repeat.part == OneOf((".",)) for repeat in repeats)
            require_that(not has_any, "its split pattern has .* after an anchor, which `tokenizers` reads its own way")
