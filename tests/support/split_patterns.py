"""Published pre-tokenizers that the native engine runs step by step, since it has none of them written out."""

import tokenizers as hf
from tokenizers import pre_tokenizers

import shardstore as ss
from shardstore.texts import Texts
from shardstore.tokenizer.base import unflatten
from shardstore.tokenizer.engines.native import NativeEngine, recipe_of
from shardstore.tokenizer.structure import BYTE_OF, PATTERNS

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
KIMI = (
    rf"[\p{{Han}}]+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}?"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
)


def split(pattern, behavior="isolated", invert=False):
    return pre_tokenizers.Split(hf.Regex(pattern), behavior, invert)


def then_bytes(*steps):
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


PRE_TOKENIZERS = {
    "two digits": then_bytes(split(PATTERNS["gpt4"].replace("{1,3}", "{1,2}"))),
    "kimi": then_bytes(split(KIMI)),
    "falcon": pre_tokenizers.Sequence(
        [
            pre_tokenizers.Punctuation("contiguous"),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            pre_tokenizers.Digits(individual_digits=False),
            split("[0-9][0-9][0-9]"),
        ]
    ),
    "bloom": then_bytes(split(" ?[^(\\s|[.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c])]+")),
    "deepseek-coder": then_bytes(
        *map(split, [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"]),
        pre_tokenizers.Digits(individual_digits=True),
    ),
    "seed-coder": then_bytes(
        split(_CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+|" + _SPACES)
    ),
    "ling": then_bytes(split(PATTERNS["nanochat"].replace("{1,2}", ""))),
    "tiny aya": then_bytes(split(r"\d{1,3}(?=(?:\d{3})*\b)"), split(PATTERNS["o200k"])),
    "superbpe": then_bytes(split(r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)")),
    "digits from the right": then_bytes(split(r"(?=(\d{3})+(?!\d))")),
}


ALPHABET = sorted(BYTE_OF)


def showing_words(pre_tokenizer, texts):
    """Each of the reference's words is one token, so a word that is cut otherwise gives other ids."""
    words = [word for text in texts for word, _ in pre_tokenizer.pre_tokenize_str(text)]
    pairs = [word + other for word, other in zip(words, words[1:])]  # Otherwise two bytes would look like two words.
    vocab = {word: token for token, word in enumerate(dict.fromkeys(ALPHABET + words + pairs))}
    tokenizer = hf.Tokenizer(hf.models.BPE(vocab, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizer
    return ss.load_tokenizer(tokenizer)


def assert_same_words(tokenizer, texts, note=""):
    result = NativeEngine(recipe_of(tokenizer, False), tokenizer.vocab_size, cache_bits=4).encode(Texts.of(texts))
    assert not len(result.unproven)
    for text, ours, theirs in zip(texts, unflatten(result[:2]), unflatten(tokenizer.encode_flat(texts))):
        assert list(map(tokenizer.piece, ours.tolist())) == list(map(tokenizer.piece, theirs.tolist())), ascii(
            (text, note)
        )
