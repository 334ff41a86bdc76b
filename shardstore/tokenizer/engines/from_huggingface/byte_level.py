"""Read a byte-level BPE tokenizer. Its vocabulary spells each byte as one character, such as U+0120 for a space."""

from collections.abc import Callable

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

from shardstore.native.tables import Algorithm, Kind, Prefix, SpaceRule, WordModel
from shardstore.texts import Texts
from shardstore.tokenizer.engines import patterns
from shardstore.tokenizer.engines.cuts import cut_rules_of
from shardstore.tokenizer.engines.from_huggingface.parts import Parts, Spellings, character_normalizer
from shardstore.tokenizer.engines.oracle import Oracle
from shardstore.tokenizer.engines.recipe import Recipe, require_that
from shardstore.tokenizer.structure import BYTE_OF, Spec

_NOT_A_BYTE = 256


def _expression(step: Spec) -> str | None:
    """Return the step's regular expression if it is a Split that makes each match a word, and otherwise None."""
    if step["type"] != "Split":
        return None
    # Removing all but the matches is the same as isolating them, for an expression that matches every character.
    keeps_matches = (step["behavior"], step["invert"]) == ("Removed", True)
    expression = step["pattern"].get("Regex", "").replace("\r", r"\r").replace("\n", r"\n")
    if (step["behavior"], step["invert"]) == ("Isolated", False) or (keeps_matches and expression in patterns.KNOWN):
        return expression
    return None


def _known_pattern(steps: list[Spec]) -> patterns.KnownPattern:
    *before, last = steps
    require_that(last["type"] == "ByteLevel", "a pre-tokenizer follows ByteLevel")
    require_that(not (before and last["add_prefix_space"]), "it puts a space before every word")
    if last["use_regex"] and not before:
        return patterns.GPT2
    if last["use_regex"]:
        require_that([step["type"] for step in before] == ["Digits"], "its pre-tokenizer is not a known one")
        longest = 1 if before[0]["individual_digits"] else 0
        return patterns.KnownPattern(patterns.GPT2.splitting._replace(longest_number=longest, isolates_numbers=True))
    expressions = tuple(map(_expression, before))
    if expressions == patterns.DEEPSEEK_STEPS:
        return patterns.DEEPSEEK
    require_that(len(expressions) == 1 and expressions[0] in patterns.KNOWN, "its split pattern is not a known one")
    return patterns.KNOWN[str(expressions[0])]


def _compile_class(expression: str) -> Callable[[str], bool]:
    remove = normalizers.Replace(Regex(expression), "").normalize_str
    return lambda character: not remove(character)


def _agreeing_with_digits(kind_of: Callable[[str], Kind]) -> Callable[[str], Kind]:
    """Wrap `kind_of`, so that a character is unproven if it and the Digits step disagree on whether it is a digit.

    They can disagree because that step and the regular expressions use different versions of Unicode.
    """
    split = pre_tokenizers.Digits().pre_tokenize_str

    def checked(character: str) -> Kind:
        kind = kind_of(character)
        is_cut_out = len(split("a" + character)) == 2
        return kind if is_cut_out == (kind == Kind.DIGIT) else Kind.UNPROVEN

    return checked


def _as_bytes(spellings: Spellings) -> Texts:
    """Return each token's bytes. A token with a character that stands for no byte can't occur, and becomes empty."""
    byte_by_code = np.full(max(map(ord, BYTE_OF)) + 2, _NOT_A_BYTE, np.uint16)
    byte_by_code[list(map(ord, BYTE_OF))] = list(BYTE_OF.values())
    values = byte_by_code.take(spellings.codes, mode="clip")
    is_impossible = spellings.containing(values == _NOT_A_BYTE)
    stops = np.where(is_impossible, spellings.starts, spellings.stops)
    return Texts(values.astype(np.uint8), spellings.starts, stops)


def read(parts: Parts) -> Recipe:
    require_that(parts.algorithm == "BPE", f"it is byte-level {parts.algorithm}")
    known = _known_pattern(parts.pre_tokenizers)
    kind_of = known.classifier(_compile_class)
    if parts.pre_tokenizers[0]["type"] == "Digits":
        kind_of = _agreeing_with_digits(kind_of)
    model = WordModel(
        Algorithm.BYTE_BPE,
        parts.by_id(_as_bytes(Spellings.of(parts.tokenizer.vocab))),
        merges=_as_bytes(parts.merge_halves()),
        prefers_whole_words=parts.model.ignore_merges,
        drops_unknown_bytes=parts.model.unk_token is None and not parts.model.byte_fallback,
    )
    prefix = Prefix.IF_MISSING if parts.pre_tokenizers[-1]["add_prefix_space"] else Prefix.NEVER
    return Recipe(
        oracle=Oracle(kind_of, character_normalizer(parts.normalizers)),
        raw_tokens=parts.added_tokens(normalized=False),
        normalized_tokens=parts.added_tokens(normalized=True),
        splitter_spaces=SpaceRule(prefix=prefix),
        cut_rules=cut_rules_of(known.splitting),
        splitting=known.splitting,
        model=model,
    )
