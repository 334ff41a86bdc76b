"""Any split pattern gives the reference's words on the native engine, or is refused with a reason."""

import random
from itertools import product

import pytest
import tiktoken
import tokenizers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from support.awkward_texts import FRAGMENTS
from support.helpers import build, real_texts, write
from support.split_patterns import KIMI, PRE_TOKENIZERS, assert_same_words, showing_words, split, then_bytes

import shardstore as ss
from shardstore.texts import Texts
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.engines.recipe import UnsupportedError


def tiktoken_showing_words(pattern, texts):
    """Each stretch of whole characters is a token."""
    words = [text[start:stop].encode() for text in texts for stop in range(len(text) + 1) for start in range(stop)]
    ranks = {word: token for token, word in enumerate(dict.fromkeys([bytes([byte]) for byte in range(256)] + words))}
    return ss.load_tokenizer(tiktoken.Encoding("words", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}))


def awkward_mixes(count):
    draw = random.Random(0)
    fragments = [*FRAGMENTS, "1234567", "\u00b2", "\u00bd", "\u0663", "_", "(", "|", "\u2026", "\u00df", "\u3005"]
    return ["".join(draw.choices(fragments, k=draw.randint(1, 6))) for _ in range(count)]


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_published_pre_tokenizers(name, exhaustive):
    codes = [*range(0xD800), *range(0xE000, 0x110000)][:: 1 if exhaustive else 1499]
    texts = [*real_texts(40), *awkward_mixes(100_000 if exhaustive else 1000)]
    texts += [f"{c}a{c}A {c}{c}1{c}.{c}'{c}1234{c}" for c in map(chr, [*range(256), *codes])]
    assert_same_words(showing_words(PRE_TOKENIZERS[name], texts), texts)


def test_kimis_pattern_in_tiktoken():
    texts = [text[:20] for text in awkward_mixes(500)]
    assert_same_words(tiktoken_showing_words(KIMI, texts), texts)


SHORT_TEXTS = ["".join(text) for size in range(1, 7) for text in product("a-", repeat=size)]


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"])
@pytest.mark.parametrize("pattern", ["-", "a-", hf.Regex("-{1,2}")], ids=["one", "two", "regex"])
def test_every_behavior(pattern, behavior, invert):
    steps = then_bytes(hf.pre_tokenizers.Split(pattern, behavior, invert))
    assert_same_words(showing_words(steps, SHORT_TEXTS), SHORT_TEXTS)


CHARACTERS = ["a", "b", "s", " ", "1", "\u00e9", "\u65e5", ".", r"\.", r"\n", r"\s", r"\S", r"\d", r"\w", r"\W", "[ab]"]
CHARACTERS += [r"[^\s\p{L}]", r"\p{L}", r"\p{Lu}", r"[\p{L}&&[^a]]", "[[:alpha:]1]", "(?i:s)", "(?i:[a-k])", r"\x{e9}"]
COUNTS = [
    "?",
    "*",
    "+",
    "??",
    "*?",
    "+?",
    "?+",
    "*+",
    "++",
    "{2}",
    "{1,3}",
    "{2,}",
    "{1,2}?",
    "{1,2}+",
    "{2}?",
    "{0,2}",
    "{1}",
    "{1}+",
    "{1}?",
]
characters = st.sampled_from(CHARACTERS)
expressions = st.recursive(
    characters
    | st.builds("{}{}".format, characters, st.sampled_from(COUNTS))
    | st.builds("{}{})".format, st.sampled_from(["(?<=", "(?<!"]), characters)
    | st.sampled_from([r"\b", "$", r"\z", r"\A"]),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=3).map("".join)
        | st.lists(inner, min_size=2, max_size=3).map("|".join)
        | st.builds("{}{})".format, st.sampled_from(["(", "(?:", "(?>", "(?=", "(?!", "(?i:"]), inner)
        | st.builds("(?:{}){}".format, inner, st.sampled_from(COUNTS))
    ),
    max_leaves=8,
)
_draw = random.Random(0)
LETTERS = "aaabbsS  \n11.\u00e9\u65e5\u00df\u017f\u212a\u00b2_"
TEXTS = ["".join(_draw.choices(LETTERS, k=_draw.randint(1, 9))) for _ in range(120)]


def check_pattern(pattern, library, texts=TEXTS):
    """Return whether the native engine took the pattern. Whatever the reference refuses is no test."""
    try:
        if library == "tiktoken":
            tokenizer = tiktoken_showing_words(pattern, texts)
        else:
            tokenizer = showing_words(then_bytes(split(pattern)), texts)
    except Exception:
        return False
    try:
        assert_same_words(tokenizer, texts)
    except UnsupportedError:
        return False
    return True


REWRITTEN = {
    "tiktoken": [
        *[r"\d+,?\d+|\d\D|[\s\S]", r"(?:\d+(?:\.\d+)?)+|[\s\S]", r"a+\.*a+", r"\w+ *\w+"],
        *["a+a|a+b", "a+?b|a+?a", "ba?a|ba?b", "(?:a|ab)a|(?:a|ab)b"],
    ],
    "tokenizers": ["(?:ab){1}+", "(?:ab){1,1}+", "(?:ab){1}?", r"\b.*b", r"$.*\n"],
}


@pytest.mark.parametrize("pattern", [*REWRITTEN["tiktoken"], *REWRITTEN["tokenizers"]])
def test_a_pattern_is_refused_only_for_the_library_that_rewrites_it(pattern):
    texts = ["7a", "1.22.3", "aab", "baab", "abab", "abb", "aba", " ab", "a\nb\n", "a.a.a", "a b c", "aaa"]
    for library, patterns in REWRITTEN.items():
        assert check_pattern(pattern, library, texts) == (pattern not in patterns)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["tokenizers", "tiktoken"])
def test_generated_patterns(library, exhaustive):
    taken = []

    @settings(max_examples=10_000 if exhaustive else 150)
    @given(expressions)
    def check(pattern):
        taken.append(check_pattern(pattern, library))

    check()
    assert sum(taken) > len(taken) / 4


@pytest.mark.slow
@pytest.mark.parametrize("library", ["tokenizers", "tiktoken"])
def test_jumbled_syntax_is_refused_or_read_as_the_reference_reads_it(library, exhaustive):
    signs = [*"ab1 s.^$|()[]{}?*+-,:&\\", "(?", "(?i", "[^", "[:", ":]", "&&", "{1", "2}", r"\p", "{L}", r"\x", "alpha"]
    draw = random.Random(0)
    patterns = ["".join(draw.choices(signs, k=draw.randint(1, 7))) for _ in range(50_000 if exhaustive else 500)]
    assert sum(check_pattern(pattern, library) for pattern in patterns) > len(patterns) / 20


def test_a_text_that_makes_the_pattern_backtrack_goes_to_the_reference():
    texts = ["1" * 30_000 + "x", "12345 6"]
    tokenizer = showing_words(PRE_TOKENIZERS["tiny aya"], texts[1:])
    assert Engine(tokenizer).native.encode(Texts.of(texts)).unproven.tolist() == [0]


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(a)\1|.", "something that the native engine doesn't know"),
        ("(?i:ss)", "ignores case"),
        ("a{00002}", "something that the native engine doesn't know"),
        ("(?:a*)+", "may be empty"),
        ("(?<=ab)c", "look-behind"),
        ("(?:(?:ab){100}){100}", "too large"),
        ("(" * 30 + "a" + ")" * 30, "groups within"),
        ("|".join(f"{chr(code)}a" for code in range(0x400, 0x460)), "kinds of character"),
    ],
)
def test_a_build_says_why_it_will_be_slow(tmp_path, monkeypatch, pattern, reason):
    monkeypatch.setattr("shardstore.pipeline.worker_choice.LARGEST_UNANNOUNCED", 0)
    tokenizer = showing_words(then_bytes(split(pattern)), [])
    with pytest.warns(ss.ShardstoreWarning, match=f"slower.*{reason}"):
        summary = build(write(tmp_path / "in.jsonl", ["abc"]), tmp_path / "out", tokenizer, eos=False)
    assert list(summary.engines) == ["tokenizers"]
