r"""Parse a split pattern's regular expression into a tree.

A part that matches one character is never looked into. It stays as its source, and the reference says which characters
it matches. So the tree means what the reference means, whichever version of Unicode that has.

>>> parse_expression(r" ?\p{L}+", Dialect.ONIGURUMA).parts[1]
Repeat(part=OneOf(sources=('\\p{L}',)), least=1, most=None, is_lazy=False)

Anything whose meaning isn't certain raises `UnsupportedError`, and the reference then does the work.
"""

import re
from enum import Enum
from typing import NoReturn

from shardstore.tokenizer.engines.recipe import UnsupportedError
from shardstore.tokenizer.engines.splitting.quirks import check_for_tiktoken, check_for_tokenizers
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


class Dialect(Enum):
    ONIGURUMA = "tokenizers"
    RUST = "tiktoken"


LONGEST_EXPRESSION = 100_000  # characters
_DEEPEST = 20  # groups within one another

_ANY = OneOf((r"[\s\S]",))
_WORD = OneOf((r"\b[\s\S]",))  # On a character by itself, this tells if `\b` takes it as part of a word. `\w` may not.
_WORD_EDGE = Alternatives(
    (
        Sequence((Behind(_WORD), Ahead(_WORD, is_negative=True))),
        Sequence((Behind(_WORD, is_negative=True), Ahead(_WORD))),
    )
)
_START, _END = Behind(_ANY, is_negative=True), Ahead(_ANY, is_negative=True)
_SHARED_ANCHORS: dict[str, Node] = {r"\A": _START, r"\z": _END, r"\b": _WORD_EDGE}
_ANCHORS: dict[Dialect, dict[str, Node]] = {
    Dialect.ONIGURUMA: _SHARED_ANCHORS | {"$": Ahead(OneOf((r"[^\n]",)), is_negative=True)},  # the end of any line
    Dialect.RUST: _SHARED_ANCHORS | {"^": _START, "$": _END},
}

_ANCHOR = re.compile(r"\\[Azb](?!\{)|[$^]")
_ESCAPE = r"\\(?:[dDsSwWrntfv]|[pP]\{[\w^= -]+\}|x\{[0-9A-Fa-f]+\}|x[0-7][0-9A-Fa-f]|u[0-9A-Fa-f]{4}|[ -/:;=?@\[-`{-~])"
_CHARACTER = re.compile(rf"{_ESCAPE}|[^\\\[()|*+?{{^$]")
_IN_CLASS = re.compile(rf"{_ESCAPE}|\\[<>]|\[:\^?[a-z]+:\]|(?P<opens>\[\^?+(?![\]:]))|(?P<closes>\])|[^\\\[]")
_GROUP = re.compile(r"\((?:\?(:|i:|>|=|!|<=|<!)|(?![?*]))")
_COUNT = re.compile(r"[?*+]|\{(\d{1,4})(?!\d)(,?)(\d{0,4})\}")
_PLAIN_COUNTS: dict[str, tuple[int, int | None]] = {"?": (0, 1), "*": (0, None), "+": (1, None)}
# Oniguruma lets one character match two, as "ß" does in (?i:ss). These rules keep out every way to get that.
_CASELESS_SOURCE = re.compile(r"[ -\-/-\[\]-~]|\\[ -/:-@\[-`{-~]|\[[A-Za-z0-9'-]+\]")
_FOLDED_PAIRS = ("ss", "st", "ff", "fi", "fl")


class _Parser:
    def __init__(self, source: str, dialect: Dialect) -> None:
        self.source = source
        self.dialect = dialect
        self.at = 0
        self.depth = 0
        self.ignores_case = False
        self.caseless_letters = ""  # those that ignore case and stand in a row, up to here

    def refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(f"its split pattern has {what}, at {self.source[self.at :][:20]!r}")

    def take(self, expected: re.Pattern[str]) -> re.Match[str] | None:
        found = expected.match(self.source, self.at)
        if found:
            self.at = found.end()
        return found

    def take_sign(self, sign: str) -> bool:
        is_next = self.source.startswith(sign, self.at)
        self.at += is_next
        return is_next

    def alternatives(self) -> Node:
        parts = [self.sequence()]
        while self.take_sign("|"):
            self.caseless_letters = ""
            parts.append(self.sequence())
        characters = [part for part in parts if isinstance(part, OneOf)]
        if len(characters) == len(parts):
            return OneOf(tuple(source for part in characters for source in part.sources))
        return parts[0] if len(parts) == 1 else Alternatives(tuple(parts))

    def sequence(self) -> Node:
        parts = []
        while self.at < len(self.source) and self.source[self.at] not in "|)":
            parts.append(self.repeated(self.item()))
        return parts[0] if len(parts) == 1 else Sequence(tuple(parts))

    def item(self) -> Node:
        if opening := self.take(_GROUP):
            return self.group(opening[1])
        anchor = _ANCHOR.match(self.source, self.at)
        if anchor and anchor[0] in _ANCHORS[self.dialect]:
            self.at = anchor.end()
            return _ANCHORS[self.dialect][anchor[0]]
        start = self.at
        if self.source[start] == "[":
            self.skip_class()
        elif not self.take(_CHARACTER):
            self.refuse("something that the native engine doesn't know")
        source = self.source[start : self.at]
        return self.caseless(source) if self.ignores_case else OneOf((source,))

    def skip_class(self) -> None:
        """Go to the end of a class in brackets, which may hold others."""
        open_brackets = 0
        while True:
            found = self.take(_IN_CLASS)
            if not found or not (open_brackets or found["opens"]):
                self.refuse("a class that the native engine can't find the end of")
            open_brackets += bool(found["opens"]) - bool(found["closes"])
            if not open_brackets:
                return

    def caseless(self, source: str) -> OneOf:
        self.caseless_letters += source[0] if source[0].isalpha() else "0"
        if not _CASELESS_SOURCE.fullmatch(source) or self.caseless_letters[-2:].lower() in _FOLDED_PAIRS:
            self.refuse("a part that ignores case, and might match a character such as the German sharp s")
        return OneOf((f"(?i:{source})",))

    def group(self, kind: str | None) -> Node:
        if self.depth == _DEEPEST:
            self.refuse(f"more than {_DEEPEST} groups within one another")
        ignored_case = self.ignores_case
        self.ignores_case |= kind == "i:"
        self.depth += 1
        part = self.alternatives()
        self.depth -= 1
        self.ignores_case = ignored_case
        if not self.take_sign(")"):
            self.refuse("a group that is never closed")
        if kind in ("<=", "<!"):
            if not isinstance(part, OneOf):
                self.refuse("a look-behind of more than one character")
            return Behind(part, is_negative=kind == "<!")
        if kind in ("=", "!"):
            return Ahead(part, is_negative=kind == "!")
        return Atomic(part) if kind == ">" else part

    def repeated(self, part: Node) -> Node:
        """Return the part with the count that follows it, if there is one."""
        count = self.take(_COUNT)
        if not count:
            return part
        if may_be_empty(part):  # Engines differ on when such a repeat ends.
            self.refuse("a repeat of something that may be empty")
        if count[0] in _PLAIN_COUNTS:
            return self.with_manner(Repeat(part, *_PLAIN_COUNTS[count[0]]))

        least = int(count[1])
        most = int(count[3]) if count[3] else None if count[2] else least
        if (most is not None and most < max(least, 1)) or "(?i:" in repr(part):
            self.refuse("an unusual count")
        repeat = Repeat(part, least, most)
        if self.dialect is Dialect.RUST or (count[2] and self.source.startswith("?", self.at)):
            return self.with_manner(repeat)
        if most == 1 and least == 1 and _COUNT.match(self.source, self.at):
            self.refuse("a count of one with another count after it")  # Oniguruma may apply that to the last letter.
        return self.repeated(repeat)  # To Oniguruma, "a{1,3}+" is "(?:a{1,3})+", and "a{3}?" is "(?:a{3})?".

    def with_manner(self, repeat: Repeat) -> Node:
        """Make the repeat lazy if a question mark follows, or atomic if a plus does."""
        if self.take_sign("?"):
            return Repeat(repeat.part, repeat.least, repeat.most, is_lazy=True)
        return Atomic(repeat) if self.take_sign("+") else repeat


def parse_expression(source: str, dialect: Dialect) -> Node:
    parser = _Parser(source, dialect)
    if len(source) > LONGEST_EXPRESSION:
        parser.refuse(f"more than {LONGEST_EXPRESSION:,} characters")
    tree = parser.alternatives()
    if parser.at < len(source):
        parser.refuse("a bracket that closes nothing")
    if dialect is Dialect.RUST:
        check_for_tiktoken(tree)
    else:
        check_for_tokenizers(tree)
    return tree


def literal(text: str) -> Node:
    """Return the tree that matches just this text."""
    return Sequence(tuple(OneOf((rf"\x{{{ord(character):x}}}",)) for character in text))
