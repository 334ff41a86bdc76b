"""Read the pre-tokenizer of a byte-level tokenizer: as one of the known patterns if it is one, or else step by step."""

from collections.abc import Callable

from tokenizers import Regex, normalizers, pre_tokenizers

from shardstore.native.tables import Behavior, Kind
from shardstore.tokenizer.engines import patterns
from shardstore.tokenizer.engines.recipe import UnsupportedError, require_that
from shardstore.tokenizer.engines.splitting.parse import Dialect, literal, parse_expression
from shardstore.tokenizer.engines.splitting.program import CharacterTest, SplitProgram, Step
from shardstore.tokenizer.engines.splitting.tree import OneOf, Repeat
from shardstore.tokenizer.engines.splitting.words import WordSplitting
from shardstore.tokenizer.structure import Spec

_BEHAVIORS = {
    "Isolated": Behavior.ISOLATED,
    "Removed": Behavior.REMOVED,
    "Contiguous": Behavior.CONTIGUOUS,
    "MergedWithPrevious": Behavior.WITH_PREVIOUS,
    "MergedWithNext": Behavior.WITH_NEXT,
}
# These steps use no regular expression, and know another version of Unicode. So each is asked for itself.
_STEPS_BY_NAME = {
    "Digits": pre_tokenizers.Digits,
    "Punctuation": pre_tokenizers.Punctuation,
    "WhitespaceSplit": pre_tokenizers.WhitespaceSplit,
}


def _compile_class(source: str) -> CharacterTest:
    """Return a test of whether a character matches an expression, or is cut out by the step of that name."""
    if source in _STEPS_BY_NAME:
        split = _STEPS_BY_NAME[source]().pre_tokenize_str
        return lambda character: len(split(f"a{character}a")) > 1
    remove = normalizers.Replace(Regex(source), "").normalize_str
    return lambda character: not remove(character)


# The known patterns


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


def _known_pattern(steps: list[Spec]) -> patterns.KnownPattern | None:
    *before, last = steps
    if last["type"] != "ByteLevel":
        return None
    if not last["use_regex"]:
        expressions = tuple(map(_expression, before))
        if expressions == patterns.DEEPSEEK_STEPS:
            return patterns.DEEPSEEK
        return patterns.KNOWN.get(str(expressions[0])) if len(expressions) == 1 else None
    if [step["type"] for step in before] == ["Digits"]:
        longest = 1 if before[0]["individual_digits"] else 0
        return patterns.KnownPattern(patterns.GPT2.splitting._replace(longest_number=longest, isolates_numbers=True))
    return None if before else patterns.GPT2


def _agreeing_with_digits(kind_of: Callable[[str], Kind]) -> Callable[[str], Kind]:
    """Wrap `kind_of`, so that a character is unproven if it and the Digits step disagree on whether it is a digit."""
    is_cut_out = _compile_class("Digits")

    def checked(character: str) -> Kind:
        kind = kind_of(character)
        return kind if is_cut_out(character) == (kind == Kind.DIGIT) else Kind.UNPROVEN

    return checked


# Any other


def _step(spec: Spec) -> Step:
    name = spec["type"]
    if name == "ByteLevel":
        return Step(parse_expression(patterns.GPT2_EXPRESSION, Dialect.ONIGURUMA))
    if name == "Split":
        pattern = spec["pattern"]
        tree = (
            parse_expression(pattern["Regex"], Dialect.ONIGURUMA) if "Regex" in pattern else literal(pattern["String"])
        )
        return Step(tree, _BEHAVIORS[spec["behavior"]], spec["invert"])
    if name == "Digits":
        return Step(Repeat(OneOf((name,)), 1, 1 if spec["individual_digits"] else None))
    if name == "Punctuation":
        return Step(OneOf((name,)), _BEHAVIORS[spec["behavior"]])
    if name == "WhitespaceSplit":
        return Step(OneOf((name,)), Behavior.REMOVED)
    raise UnsupportedError(f"it has the pre-tokenizer {name} beside ByteLevel")


def _steps(specs: list[Spec]) -> list[Step]:
    steps = []
    reads_bytes = False
    for spec in specs:
        if spec["type"] != "ByteLevel" or spec["use_regex"]:
            steps.append(_step(spec)._replace(reads_bytes=reads_bytes))
        reads_bytes |= spec["type"] == "ByteLevel"
    return steps


def splitting_of(specs: list[Spec]) -> WordSplitting:
    """Return how these pre-tokenizers split a text. One of them must be ByteLevel."""
    require_that([spec["type"] for spec in specs].count("ByteLevel") == 1, "it has ByteLevel twice")
    require_that(not any(spec.get("add_prefix_space") for spec in specs[1:]), "it puts a space before every word")
    known = _known_pattern(specs)
    if known is None:
        return WordSplitting.by_program(SplitProgram(_steps(specs), _compile_class))
    kind_of = known.classifier(_compile_class)
    if specs[0]["type"] == "Digits":
        kind_of = _agreeing_with_digits(kind_of)
    return WordSplitting.by_known_pattern(known.splitting, kind_of)
