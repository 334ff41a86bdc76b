"""Answer the native engine's questions about characters, by asking the reference.

The engine has no Unicode tables. When it first meets a character, it asks for its *kind*, which is how the
pre-tokenizer sees it, and its *traits*, which say whether the normalizer changes it or may join it to a neighbour.
Characters that join make a *cluster*, such as a letter with its accent. The reference normalizes each cluster whole.
"""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from shardstore.native.tables import Kind, Trait

# Where a normalizer may treat neighbours as a unit: Unicode's composition rules, and its grapheme clusters. Each list
# errs towards joining, which costs a look-up and changes no result. Cn is whatever Python's Unicode doesn't know yet.
_JOINS_PREVIOUS_CATEGORIES = {"Mn", "Mc", "Me", "Cf", "Cn"}
_JOINS_NEXT_CATEGORIES = {"Cf", "Cn"}
_JOINS_BOTH = (
    range(0x1100, 0x1200),  # the parts of Hangul syllables
    range(0xA960, 0xA980),
    range(0xD7B0, 0xD800),
    range(0x0D4E, 0x0D4F),  # a Malayalam letter that is written on the next one
    range(0x11000, 0x12000),  # historic Indic scripts, with more such letters
    range(0x16D40, 0x16D80),  # Kirat Rai, whose vowels compose
    range(0x1F1E6, 0x1F200),  # flags
    range(0x1F3FB, 0x1F400),  # skin tones
)
_VIRAMA = 9  # the combining class of the marks that tie two consonants together


def _joins_both(character: str) -> bool:
    return any(ord(character) in block for block in _JOINS_BOTH)


def _joins_previous(character: str) -> bool:
    return unicodedata.category(character) in _JOINS_PREVIOUS_CATEGORIES or _joins_both(character)


def _joins_next(character: str) -> bool:
    if character == "\r" or unicodedata.combining(character) == _VIRAMA:
        return True
    return unicodedata.category(character) in _JOINS_NEXT_CATEGORIES or _joins_both(character)


def joining_traits(character: str) -> Trait:
    r"""Return whether a normalizer may treat the character as a unit with the one before it, or the one after it.

    A character also joins as its parts would: the half-width voicing mark U+FF9E is a mark only after NFKD.

    >>> [joining_traits(character) == Trait.JOINS_PREVIOUS for character in "e\u0301\uff9e"]
    [False, True, True]
    """
    traits = Trait(0)
    if "\uac00" <= character <= "\ud7a3":  # a whole Hangul syllable, which starts a cluster although its parts join
        return traits
    parts = unicodedata.normalize("NFKD", character)
    if _joins_previous(character) or _joins_previous(parts[0]):
        traits |= Trait.JOINS_PREVIOUS
    if _joins_next(character) or _joins_next(parts[-1]):
        traits |= Trait.JOINS_NEXT
    return traits


@dataclass(frozen=True)
class Oracle:
    """One tokenizer's answers about characters. The C code calls `describe`, `normalize` and `find_sets`."""

    kind_of: Callable[[str], Kind]  # of a character in normalized text
    normalizer: Callable[[str], str | None] | None = None  # gives None where the engine's result would be unproven
    looks_at_neighbours: bool = True  # false for a normalizer that replaces single characters
    sets_of: Callable[[str], int] | None = None  # see `SplitProgram`

    def describe(self, code: int) -> int:
        """Return the character's kind and traits, as one byte."""
        character = chr(code)
        return self.kind_of(character) | self._traits(character)

    def _traits(self, character: str) -> int:
        if self.normalizer is None:
            return 0
        normalized = self.normalizer(character)
        traits = Trait(0) if normalized == character else Trait.CHANGES
        if self.looks_at_neighbours:
            traits |= joining_traits(character)
            if normalized == "":  # once it is gone, the marks on either side of it are neighbours
                traits |= Trait.JOINS_PREVIOUS
        return int(traits)

    def normalize(self, cluster: bytes) -> bytes | None:
        assert self.normalizer is not None
        normalized = self.normalizer(cluster.decode())
        return None if normalized is None else normalized.encode()

    def find_sets(self, code: int) -> int:
        assert self.sets_of is not None
        return self.sets_of(chr(code))

    def ascii_kinds(self) -> bytes:
        return bytes(self.kind_of(chr(code)) for code in range(128))

    def ascii_normalized(self) -> bytes:
        """Return the byte that each ASCII character becomes, or 0 if it joins another or doesn't become one byte."""
        table = bytearray(128)
        if self.normalizer is not None:
            for code in range(128):
                normalized = self.normalize(bytes([code])) or b""
                joins = self._traits(chr(code)) & (Trait.JOINS_PREVIOUS | Trait.JOINS_NEXT)
                if len(normalized) == 1 and not joins:
                    table[code] = normalized[0]
        return bytes(table)
