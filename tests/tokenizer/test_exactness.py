"""The native engine gives the reference's ids, for every family. With --exhaustive, these tests try far more."""

import random
import unicodedata
from functools import cache
from itertools import product

import numpy as np
import orjson
import pytest
import tiktoken
import tokenizers as hf
from hypothesis import given
from hypothesis import strategies as st
from support import vocabularies as made
from support.awkward_texts import FRAGMENTS, awkward
from support.families import MAKERS, tokenizer_of
from support.helpers import ROOT, real_texts

import shardstore as ss
from shardstore.texts import Texts
from shardstore.tokenizer.base import unflatten
from shardstore.tokenizer.engines.native import NativeEngine, native_engine
from shardstore.tokenizer.engines.patterns import DEEPSEEK_STEPS, KNOWN, KNOWN_TO_TIKTOKEN
from shardstore.tokenizer.engines.reference import encode_with_reference
from shardstore.tokenizer.structure import BYTE_OF

pytestmark = [pytest.mark.slow, pytest.mark.hub]


def assert_exact(engines, tokenizer, texts, parse=False):
    """Return the share of the texts that the native engine took."""
    expected = unflatten(encode_with_reference(tokenizer, texts, parse))
    for engine in engines:
        result = engine.encode(Texts.of(texts))
        left_out = set(result.unproven.tolist())
        for i, row in enumerate(unflatten((result.ids, result.lengths))):
            assert i in left_out or row.tolist() == expected[i].tolist(), ascii(texts[i][:300])
    return 1 - len(left_out) / len(texts)


@cache
def engines_of(name, parse):
    """The usual engine, and one without AVX2 whose caches are so small that they keep forgetting."""
    tokenizer = tokenizer_of(name)
    usual = native_engine(tokenizer, parse)
    return usual, NativeEngine(usual.recipe, tokenizer.vocab_size, cache_bits=2, portable=True)


@pytest.mark.parametrize("parse", [False, True])
@pytest.mark.parametrize("name", MAKERS)
@given(texts=st.lists(awkward, min_size=1, max_size=12))
def test_awkward_texts(name, parse, texts):
    assert_exact(engines_of(name, parse), tokenizer_of(name), texts, parse)


@pytest.mark.parametrize("parse", [False, True])
@pytest.mark.parametrize("name", MAKERS)
def test_short_mixes_of_awkward_fragments(name, parse, exhaustive):
    """What happens at a text's two ends, and beside an added token, shows only in many short texts."""
    draw = random.Random(0)
    texts = ["".join(draw.choices(FRAGMENTS, k=draw.randint(1, 5))) for _ in range(100_000 if exhaustive else 3000)]
    assert assert_exact(engines_of(name, parse), tokenizer_of(name), texts, parse) > 0.5


@pytest.mark.parametrize("name", MAKERS)
def test_real_text(name):
    texts = [*real_texts(), "".join(real_texts()[6:]).replace("the ", "a ")]
    assert assert_exact(engines_of(name, False), tokenizer_of(name), texts) > 0.5


@pytest.mark.parametrize("name", ["gpt2", "llama 3", "mistral", "bert", "t5", "sentencepiece bpe"])
def test_long_words(name):
    draw = random.Random(0)
    alphabets = ["=", "-=", " ", "ab", "etaoin", "日本語の", "\n "]
    texts = ["".join(draw.choices(alphabet, k=size)) for alphabet in alphabets for size in (62, 63, 64, 257, 5001)]
    assert assert_exact(engines_of(name, False), tokenizer_of(name), texts) == 1


@cache
def characters(exhaustive):
    """All of them; or those that normalizers single out, and a sample of the rest."""
    everything = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    if exhaustive:
        return everything
    unusual = [one for one in everything[:0x3100] if one < "\u0180" or unicodedata.category(one)[0] in "MZ"]
    return unusual + everything[:0x20000:61] + everything[::1999]


@pytest.mark.parametrize("name", MAKERS)
def test_every_character_in_several_contexts(name, exhaustive):
    for start in range(0, len(characters(exhaustive)), 20_000):
        chosen = characters(exhaustive)[start : start + 20_000]
        texts = [f"{c}a{c}A  {c}{c}1{c}.{c}\u0301 '{c}e\u0323{c}\u0301\n{c}\u1161\u00aa{c} 가{c}" for c in chosen]
        assert assert_exact(engines_of(name, False)[:1], tokenizer_of(name), texts) > 0.9


# One character of each kind, with two of the contractions' letters and two sorts of Chinese or Japanese.
ONE_OF_EACH = "slAあ・\u03011.'/ \n\u3000\t\0"


@cache
def every_short_word():
    """With each string of up to three such characters as a token, the ids show where each word ends."""
    words = ("".join(word).encode() for size in (1, 2, 3) for word in product(ONE_OF_EACH, repeat=size))
    return list(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *words]))


def showing_words(pre_tokenizer):
    spelled = {byte: character for character, byte in BYTE_OF.items()}
    vocab = {"".join(map(spelled.get, word)): token for token, word in enumerate(every_short_word())}
    return made.changed(hf.Tokenizer(hf.models.BPE(vocab, [], ignore_merges=True)), pre_tokenizer=pre_tokenizer)


def splitters():
    steps = hf.pre_tokenizers
    for individual in (True, False):
        yield showing_words, steps.Sequence([steps.Digits(individual), steps.ByteLevel(add_prefix_space=False)])
    yield showing_words, made.splitting_by(*DEEPSEEK_STEPS)
    yield from ((showing_words, made.splitting_by(pattern)) for pattern in KNOWN)
    yield from ((tiktoken_showing_words, pattern) for pattern in KNOWN_TO_TIKTOKEN)


def tiktoken_showing_words(pattern):
    ranks = {word: token for token, word in enumerate(every_short_word())}
    return tiktoken.Encoding("words", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


@pytest.mark.parametrize(("make", "splitter"), list(splitters()), ids=lambda _: "")
def test_words_and_cuts_in_every_short_string_of_kinds(make, splitter, exhaustive):
    tokenizer, draw = ss.load_tokenizer(make(splitter)), random.Random(0)
    texts = ["".join(text) for text in product(ONE_OF_EACH, repeat=5 if exhaustive else 3)]
    texts += ["".join(draw.choices(ONE_OF_EACH, k=30)) for _ in range(50_000 if exhaustive else 3000)]
    assert assert_exact([native_engine(tokenizer, False)], tokenizer, texts) == 1


@pytest.mark.parametrize("name", MAKERS)
def test_the_benchmark_corpus(name, exhaustive):
    corpus = ROOT / "benchmarks/data/corpus.jsonl"
    if not exhaustive or not corpus.exists():
        pytest.skip("needs --exhaustive, and the corpus that benchmarks/corpus.py makes")
    with corpus.open("rb") as file:
        while lines := file.readlines(1 << 22):
            texts = [orjson.loads(line)["text"] for line in lines]
            assert_exact(engines_of(name, False)[:1], tokenizer_of(name), texts)


def test_unigram_ties_go_by_the_references_scores():
    """The reference reads some scores one bit off. By the file's own, "ab" would tie with its letters, and win."""
    for seed in range(300):
        a, b = (-random.Random(seed).uniform(1, 9), -random.Random(~seed).uniform(1, 9))
        spec = made.unigram_spec([["<unk>", 0], ["▁", 0], ["a", a], ["b", b], ["ab", a + b]])
        tokenizer = made.from_file(spec)
        assert assert_exact([native_engine(tokenizer, False)], tokenizer, ["ab"]) == 1
        if tokenizer.encode("ab") == [1, 2, 3]:
            return
    pytest.fail("No seed gave scores that the reference misreads.")


def test_ids_are_as_wide_as_the_stores():
    assert [engines_of(name, False)[0].encode(Texts.of(["a"])).ids.dtype for name in ("t5", "xlm-r")] == [
        np.uint16,
        np.int32,
    ]
