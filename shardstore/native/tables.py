"""A tokenizer as the C code takes it. The enums have the numbers of their twins in `c/`."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

import numpy as np

from shardstore.texts import Texts

NO_ID = (1 << 32) - 1
MOST_IDS = (1 << 21) - 1
MOST_SETS = 63  # of characters, in all the split patterns of a tokenizer
MOST_STEPS = 16


class Kind(IntEnum):
    """How a pre-tokenizer sees a character."""

    LETTER = 1  # a lower-case letter, or any letter where the pattern ignores case
    UPPER = 2
    CASELESS = 3
    MARK = 4
    DIGIT = 5
    SYMBOL = 6
    APOSTROPHE = 7
    SLASH = 8
    SPACE = 9
    NEWLINE = 10
    OTHER_SPACE = 11
    CONTROL = 12
    UNPROVEN = 15  # a text with this character goes to the reference


class Trait(IntFlag):
    """How a normalizer sees a character."""

    CHANGES = 0x10
    JOINS_PREVIOUS = 0x20
    JOINS_NEXT = 0x40


class Added(IntFlag):
    STRIPS_LEFT = 1  # it also takes the whitespace before it
    STRIPS_RIGHT = 2
    STAYS_TEXT = 4
    NEEDS_REFERENCE = 8


class Prefix(IntEnum):
    """When a space is put before a text."""

    NEVER = 0
    ALWAYS = 1
    IF_MISSING = 2
    IF_MISSING_AT_START = 3  # of the document, and so not after an added token


class Pattern(IntEnum):
    NONE = 0
    GPT2 = 1
    GPT4 = 2
    O200K = 3
    DEEPSEEK = 4
    BERT = 5


class Operation(IntEnum):
    """An instruction of the matcher, as c/matcher.h explains."""

    TAKE = 0
    TAKE_FOR_GOOD = 1
    FORK = 2
    JUMP = 3
    AHEAD = 4
    NOT_AHEAD = 5
    ATOMIC = 6
    BEHIND = 7
    NOT_BEHIND = 8
    ACCEPT = 9


class Behavior(IntEnum):
    """What a step of a pre-tokenizer does with its matches. c/splitter.h has an example of each."""

    ISOLATED = 0
    REMOVED = 1
    CONTIGUOUS = 2
    WITH_PREVIOUS = 3
    WITH_NEXT = 4


class Algorithm(IntEnum):
    BYTE_BPE = 0
    CHARACTER_BPE = 1
    WORDPIECE = 2
    UNIGRAM = 3


_NO_NUMBERS = np.zeros(0, np.uint32)


class AddedTable(NamedTuple):
    spellings: Texts
    ids: np.ndarray  # uint32
    flags: np.ndarray  # uint32, of `Added`

    @classmethod
    def of(cls, tokens: dict[str, tuple[int, Added]]) -> "AddedTable":
        ids = np.array([token for token, _ in tokens.values()], np.uint32)
        flags = np.array([flag for _, flag in tokens.values()], np.uint32)
        return cls(Texts.of(tokens), ids, flags)


class SpaceRule(NamedTuple):
    collapse: bool = False  # a run of spaces into one
    strip_left: bool = False
    strip_right: bool = False
    prefix: Prefix = Prefix.NEVER


class Splitting(NamedTuple):
    """A pre-tokenizer: one of the patterns in c/pretokenize.c, and its variations."""

    pattern: Pattern
    longest_number: int = 0  # in digits; 0 for no limit
    isolates_numbers: bool = False  # an earlier step cuts them out
    has_contractions: bool = False  # for O200K: whether "it's" is one word
    joins_final_spaces: bool = False  # whitespace that ends the document is one word, even with a line break in it


class SplitSteps(NamedTuple):
    """A pre-tokenizer that is none of those patterns, as a program for c/matcher.c. All the arrays are uint64."""

    steps: np.ndarray = _NO_NUMBERS  # a row for each
    program: np.ndarray = _NO_NUMBERS  # a row for each instruction
    ascii_sets: np.ndarray = _NO_NUMBERS  # for each ASCII character, a bit for each set that has it
    byte_sets: np.ndarray = _NO_NUMBERS  # the same for the character by which ByteLevel spells each byte


class WordModel(NamedTuple):
    """What turns a word into ids. Each algorithm reads only its own fields."""

    algorithm: Algorithm
    vocabulary: Texts  # each id's bytes; empty for an id that no text can give
    fallback_ids: np.ndarray = _NO_NUMBERS  # uint32 by byte, to spell an unknown character
    unknown_id: int = NO_ID
    cut_rules: bytes = bytes(64)  # further cuts, which no token reaches across

    # BPE takes a list of merges, or a rank for each token, or the table that it once made of either.
    merges: Texts = Texts.of([])  # left half, right half, left half, ...
    token_ranks: np.ndarray = _NO_NUMBERS  # uint32 by id
    merge_table: np.ndarray = _NO_NUMBERS
    prefers_whole_words: bool = False  # a word that is a token is taken as it is, whatever the merges would do
    drops_unknown_bytes: bool = False

    # WordPiece
    continuation_prefix: bytes = b""
    longest_word: int = 0  # in characters

    # Unigram
    scores: np.ndarray = np.zeros(0)  # float64 by id
    unknown_score: float = 0.0
    sums_in_float32: bool = False


class Tables(NamedTuple):
    """The steps of encoding, in their order."""

    raw_tokens: AddedTable
    normalizes: bool  # whether any character may change
    ascii_normalized: bytes  # 128; 0 for a character that joins another, or doesn't become one byte
    normalizer_spaces: SpaceRule
    normalized_tokens: AddedTable
    splitter_spaces: SpaceRule
    ascii_kinds: bytes  # 128
    cut_rules: bytes  # see `CutRules` in c/scan.h
    splitting: Splitting
    split_steps: SplitSteps  # If there are any, they take the place of the three fields above.
    model: WordModel
    id_size: int  # of the result's ids: 2 or 4 bytes
