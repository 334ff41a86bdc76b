"""The split patterns that the native engine has written out in C, and how each sorts characters into kinds."""

from collections.abc import Callable
from typing import NamedTuple

from shardstore.native.tables import Kind, Pattern, Splitting
from shardstore.tokenizer.structure import PATTERNS

Classes = tuple[tuple[str, Kind], ...]  # a character has the kind of the first expression that matches it

_DIGITS_AND_SPACES: Classes = ((r"\p{N}", Kind.DIGIT), (r"\s", Kind.OTHER_SPACE))
_PLAIN: Classes = ((r"\p{L}", Kind.LETTER), *_DIGITS_AND_SPACES)
_MARKS_ARE_LETTERS: Classes = ((r"[\p{L}\p{M}]", Kind.LETTER), *_DIGITS_AND_SPACES)
_CASED: Classes = (
    (r"[\p{Lm}\p{Lo}]", Kind.CASELESS),
    (r"\p{Ll}", Kind.LETTER),
    (r"[\p{Lu}\p{Lt}]", Kind.UPPER),
    (r"\p{M}", Kind.MARK),
    *_DIGITS_AND_SPACES,
)
_DEEPSEEK: Classes = (
    ("(?=[\u4e00-\u9fa5\u3040-\u30ff])\\p{L}", Kind.CASELESS),  # the letters that its second step cuts out
    *_PLAIN,
    (r"\p{M}", Kind.MARK),
    (r"[^\p{P}\p{S}]", Kind.CONTROL),
)
_NAMED = {"'": Kind.APOSTROPHE, "/": Kind.SLASH, " ": Kind.SPACE, "\r": Kind.NEWLINE, "\n": Kind.NEWLINE}


class KnownPattern(NamedTuple):
    splitting: Splitting
    classes: Classes = _PLAIN

    def classifier(self, compile_class: Callable[[str], Callable[[str], bool]]) -> Callable[[str], Kind]:
        """Return a function from a character to its kind. `compile_class` makes a test with the reference's regexes."""
        tests = [(compile_class(expression), kind) for expression, kind in self.classes]

        def kind_of(character: str) -> Kind:
            if character in _NAMED:
                return _NAMED[character]
            return next((kind for matches, kind in tests if matches(character)), Kind.SYMBOL)

        return kind_of


GPT2_EXPRESSION = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
GPT2 = KnownPattern(Splitting(Pattern.GPT2))
_GPT4 = KnownPattern(Splitting(Pattern.GPT4, longest_number=3))

# These mean the same to the regex engines of `tokenizers` and of tiktoken.
KNOWN = {
    GPT2_EXPRESSION: GPT2,
    r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+": GPT2,
    PATTERNS["gpt4"]: _GPT4,
    PATTERNS["nanochat"].replace("{1,2}", "{1,3}"): _GPT4,  # cl100k, as tiktoken first spelled it
    PATTERNS["nanochat"]: KnownPattern(Splitting(Pattern.GPT4, longest_number=2)),
    PATTERNS["qwen2"]: KnownPattern(Splitting(Pattern.GPT4, longest_number=1)),
    PATTERNS["qwen3.5"]: KnownPattern(Splitting(Pattern.GPT4, longest_number=1), _MARKS_ARE_LETTERS),
    PATTERNS["o200k"]: KnownPattern(Splitting(Pattern.O200K, longest_number=3, has_contractions=True), _CASED),
    PATTERNS["tekken"]: KnownPattern(Splitting(Pattern.O200K, longest_number=1), _CASED),
}

# To `tokenizers`, "$" would be the end of a line, and "{1,3}+" any number of digits.
KNOWN_TO_TIKTOKEN = KNOWN | {
    r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s": GPT2,
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]"
    r"|\s+(?!\S)|\s": KnownPattern(Splitting(Pattern.GPT4, longest_number=3, joins_final_spaces=True)),
}

DEEPSEEK_STEPS = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)
DEEPSEEK = KnownPattern(Splitting(Pattern.DEEPSEEK, longest_number=3, isolates_numbers=True), _DEEPSEEK)
