"""The rules for where the native engine may cut a text into pieces, to look each up in its cache.

A cut is allowed only where the two sides, each encoded as a text of its own, give the ids of the whole. Missing a
place costs a little speed. A wrong one would give wrong ids, so the tests try every short string of kinds.

Every character has a *kind*, such as letter or digit, and a rule is a pair of neighbouring kinds. GPT-2's pattern
ends a word before a space, and gives the space to the next word. So "to be" may be cut only into "to" and " be":

>>> rules = cut_rules_of(Splitting(Pattern.GPT2))
>>> (Kind.LETTER, Kind.SPACE) in rules.between, (Kind.SPACE, Kind.LETTER) in rules.between
(True, False)
"""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from shardstore.native.tables import Kind, Pattern, Splitting
from shardstore.tokenizer.structure import SPACE_MARK

Pairs = set[tuple[Kind, Kind]]

LETTERS = {Kind.LETTER, Kind.UPPER, Kind.CASELESS}
MARKS = {Kind.MARK}
DIGITS = {Kind.DIGIT}
SYMBOLS = {Kind.SYMBOL, Kind.APOSTROPHE, Kind.SLASH}
NEWLINES = {Kind.NEWLINE}
BLANKS = {Kind.SPACE, Kind.OTHER_SPACE}
WHITESPACE = BLANKS | NEWLINES
ALL = set(Kind) - {Kind.UNPROVEN}
VISIBLE = ALL - WHITESPACE


def pairs(firsts: set[Kind], seconds: set[Kind]) -> Pairs:
    return set(product(firsts, seconds))


@dataclass(frozen=True)
class CutRules:
    between: Pairs = field(default_factory=set)  # cut between two such characters
    before_pair: Pairs = field(default_factory=set)  # cut before the first, as before the last space in "a   b"

    def to_bytes(self) -> bytes:
        rows = np.zeros((2, 16), "<u2")
        for table, allowed in zip(rows, (self.between, self.before_pair)):
            for first, second in allowed:
                table[first] |= 1 << second
        return rows.tobytes()


def _around_numbers(splitting: Splitting) -> Pairs:
    """Return the cuts at the edges of a number, and between its digits if each digit is a word of its own.

    The cut between whitespace and a number isn't among them, because only some patterns allow it.
    """
    inside = pairs(DIGITS, DIGITS) if splitting.longest_number == 1 else set()
    return inside | pairs(DIGITS, ALL - DIGITS) | pairs(VISIBLE - DIGITS, DIGITS)


def _gpt2(splitting: Splitting) -> CutRules:
    between = pairs(VISIBLE, WHITESPACE) | pairs(NEWLINES, VISIBLE) | pairs(LETTERS, SYMBOLS)
    between |= pairs(SYMBOLS - {Kind.APOSTROPHE}, LETTERS)  # an apostrophe may start a contraction
    between |= _around_numbers(splitting)
    if splitting.isolates_numbers:  # a run of spaces before a number ends as it would at the end of the text
        return CutRules(between | pairs(WHITESPACE, DIGITS), pairs(WHITESPACE, VISIBLE - DIGITS))
    return CutRules(between, pairs(WHITESPACE, VISIBLE))


def _gpt4(splitting: Splitting) -> CutRules:
    """Return GPT-4's cuts. A word takes any one symbol before it, and symbols take the line breaks after them."""
    between = pairs(LETTERS, SYMBOLS | WHITESPACE) | pairs(SYMBOLS, BLANKS) | pairs(NEWLINES, VISIBLE)
    return CutRules(between | _around_numbers(splitting), pairs(BLANKS, VISIBLE))


def _o200k(splitting: Splitting) -> CutRules:
    """Return o200k's cuts.

    Unlike in GPT-4's pattern, a word takes a contraction after it, and symbols take slashes after their line breaks.
    """
    between = pairs(LETTERS, (SYMBOLS - {Kind.APOSTROPHE}) | WHITESPACE) | pairs(SYMBOLS | MARKS, BLANKS)
    between |= pairs(NEWLINES, VISIBLE - {Kind.SLASH})
    return CutRules(between | _around_numbers(splitting), pairs(BLANKS, VISIBLE))


def _deepseek(splitting: Splitting) -> CutRules:
    """Return DeepSeek's cuts.

    Numbers and Chinese or Japanese letters (CASELESS) are cut out first, so only other letters take a space.
    """
    between = pairs(LETTERS | MARKS, SYMBOLS | WHITESPACE) | pairs(SYMBOLS, BLANKS) | pairs(NEWLINES, VISIBLE)
    between |= pairs(WHITESPACE, DIGITS | {Kind.CASELESS})
    between |= {(Kind.LETTER, Kind.CASELESS), (Kind.CASELESS, Kind.LETTER)}
    return CutRules(between | _around_numbers(splitting), pairs(BLANKS, {Kind.LETTER}))


def _bert(splitting: Splitting) -> CutRules:
    """Return BERT's cuts.

    Spaces are dropped, so one may stay with the word after it. A run of symbols is one piece, for fewer look-ups.
    """
    between = pairs(VISIBLE, WHITESPACE) | pairs(LETTERS, SYMBOLS) | pairs(SYMBOLS, LETTERS)
    return CutRules(between, pairs(WHITESPACE, VISIBLE))


BEFORE_SPACES = CutRules(pairs(ALL, {Kind.SPACE}))
_BY_PATTERN = {
    Pattern.GPT2: _gpt2,
    Pattern.GPT4: _gpt4,
    Pattern.O200K: _o200k,
    Pattern.DEEPSEEK: _deepseek,
    Pattern.BERT: _bert,
}


def cut_rules_of(splitting: Splitting) -> CutRules:
    return _BY_PATTERN[splitting.pattern](splitting)


def plain_kind(character: str) -> Kind:
    """Return a character's kind for a tokenizer with no split pattern.

    Any way of sorting characters would give the right ids. This one leaves many places to cut.
    """
    if character == " ":
        return Kind.SPACE
    if character.isspace():
        return Kind.NEWLINE if character == "\n" else Kind.OTHER_SPACE
    if character.isdigit():
        return Kind.DIGIT
    if character.isalpha():
        return Kind.LETTER if character.isascii() else Kind.CASELESS
    return Kind.SYMBOL if character.isascii() else Kind.MARK


def apart_from(last_codes: np.ndarray, first_codes: np.ndarray) -> CutRules:
    """Return the cuts for BPE with no split pattern: between any two kinds, unless a merge joins two such characters.

    For each merge, the arrays hold the last code point of its left half, and the first of its right half.

    >>> rules = apart_from(np.array([ord("t")]), np.array([ord("h")]))
    >>> (Kind.LETTER, Kind.LETTER) in rules.between, (Kind.LETTER, Kind.DIGIT) in rules.between
    (False, True)
    """
    present = np.flatnonzero(np.bincount(np.concatenate([last_codes, first_codes])))
    kind_by_code = np.zeros(0x110000, np.uint8)
    kind_by_code[present] = [plain_kind(chr(code)) for code in present.tolist()]
    kind_by_code[ord(SPACE_MARK)] = Kind.SPACE
    is_joined = np.zeros((16, 16), bool)
    is_joined[kind_by_code[last_codes], kind_by_code[first_codes]] = True
    return CutRules({pair for pair in pairs(ALL, ALL) if not is_joined[pair]})
