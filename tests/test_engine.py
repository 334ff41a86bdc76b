"""Fast never means different."""

from functools import cache

import numpy as np
import pytest
import tokenizers as hf
import vocabularies as made
from helpers import BERT, GPT2, SMOL, T5, XLMR, build, documents, real_texts, write
from hypothesis import given
from hypothesis import strategies as st

import shardstore as ss
from shardstore.tokenizer.base import unflatten
from shardstore.tokenizer.engines import engine, fast, words
from shardstore.tokenizer.structure import PATTERNS

MAKERS = {name: lambda name=name: name for name in (GPT2, SMOL, BERT, T5, XLMR, "bytes")}
MAKERS |= {name: lambda name=name: made.with_pattern(PATTERNS[name]) for name in PATTERNS}
MAKERS |= {"llama 2": made.byte_fallback, "unigram": made.unigram}
MAKERS |= {"digits": lambda: made.with_digits(True), "numbers": lambda: made.with_digits(False)}
FRAGMENTS = [*" \n\t\r.,'=#/-", "  ", "\r\n", "the", "Se", "'s", "'LL", "12", "345", "é", "\u0301", "\u0338", "ſ", "Σ"]
FRAGMENTS += ["\u180e", "日本", "。", "한", "\u1161", "\u0600", "\u200d", "\u3000", "\x0b", "\0", "ﬁ", "▁", "🦊", "мир"]
FRAGMENTS += ["</s>", "[SEP]", "<|endoftext|>", "<eos>", "\u00a8", "\u0e33", "\uff76\uff9e"]
awkward = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=60).map("".join)


@cache
def tokenizer_of(name):
    return ss.load_tokenizer(MAKERS[name]())


@pytest.mark.parametrize("parse", [False, True])
@pytest.mark.parametrize("name", MAKERS)
@given(texts=st.lists(awkward, min_size=1, max_size=12))
def test_cutting_and_accelerating_never_change_the_ids(name, parse, texts):
    tokenizer = tokenizer_of(name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "PIECE", 6)
        patch.setattr(words, "CACHE_BYTES", 20_000)
        rows = unflatten(engine.Engine(tokenizer, parse=parse).encode(texts))
    assert [row.tolist() for row in rows] == [tokenizer.encode_flat([text], parse)[0].tolist() for text in texts]


@pytest.mark.parametrize("name", [*PATTERNS, "llama 2", "digits", "numbers"])
def test_known_structures_run_on_the_fast_engine(name):
    assert tokenizer_of(name).accelerator(False).name == "fastokens"


@pytest.mark.parametrize("name", ["digits", "numbers"])
def test_both_engines_take_the_same_characters_for_numbers(name):
    points = [*range(0x3400), *range(0xA000, 0xAC00), *range(0xF900, 0x20000)]  # all but ideographs and Hangul
    texts = ["".join(f"a{c}  {c}1{c}.{c}" for c in map(chr, points[i : i + 16])) for i in range(0, len(points), 16)]
    np.testing.assert_equal(engine.Engine(tokenizer_of(name)).encode(texts), tokenizer_of(name).encode_flat(texts))


def test_a_too_new_tokenizers_library_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(hf, "__version__", "1.0.0")
    with pytest.raises(ss.ShardstoreError, match="tokenizers<1"):
        ss.train_tokenizer(write(tmp_path / "in.jsonl", real_texts(50)), tmp_path / "out.json", 300)
    with pytest.raises(ss.ShardstoreError, match="tokenizers<1"):
        ss.load_tokenizer(made.with_digits(True))


def test_an_unknown_pattern_or_normalizer_goes_to_the_reference():
    lowercase = made.byte_level("</s>")
    lowercase.normalizer = hf.normalizers.Lowercase()
    for tokenizer in (made.with_pattern(r"\w+$|\s+|."), lowercase):
        assert ss.load_tokenizer(tokenizer).accelerator(False) is None


def sabotage(monkeypatch, fault, when):
    honest = fast.Fastokens.encode

    def encode(self, texts):
        ids, lengths = honest(self, texts)
        return (fault(ids) if when(texts) else ids), lengths

    monkeypatch.setattr(fast.Fastokens, "encode", encode)


def test_a_failed_probe_falls_back_with_a_warning(monkeypatch):
    sabotage(monkeypatch, lambda ids: ids ^ 1, lambda texts: True)
    with pytest.warns(ss.ShardstoreWarning, match="other ids"):
        assert ss.load_tokenizer(made.byte_level("</s>")).accelerator(False) is None


def test_the_audit_stops_a_build_and_the_reference_finishes_it(tmp_path, monkeypatch):
    texts = [f"line {i} of the input" for i in range(9000)]
    source, reference = write(tmp_path / "in.jsonl", texts), made.byte_level("</s>", size=501)
    sabotage(monkeypatch, lambda ids: ids ^ 1, lambda batch: len(batch) > 100)  # past the probe and the first text
    with pytest.raises(ss.ShardstoreError, match="--engine reference"):
        build(source, tmp_path / "out", reference)
    assert not (tmp_path / "out/index.json").exists()
    assert list(build(source, tmp_path / "out", reference, engine="reference").engines) == ["tokenizers"]
    assert documents(ss.open(tmp_path / "out")) == [[*reference.encode(text).ids, 0] for text in texts]


def test_a_panic_sends_the_text_to_the_reference(monkeypatch):
    def panic(ids):
        raise type("PanicException", (BaseException,), {})

    tokenizer = tokenizer_of(GPT2)
    running = engine.Engine(tokenizer)
    sabotage(monkeypatch, panic, lambda texts: True)
    assert np.array_equal(running.encode(real_texts(20))[0], tokenizer.encode_flat(real_texts(20))[0])
    assert list(running.characters) == ["tokenizers"]


def test_only_the_text_that_the_engine_fails_on_goes_to_the_reference():
    texts = [*real_texts(20), "SmolLM2 has no token for \x14.", *real_texts(9)]
    running = engine.Engine(tokenizer_of(SMOL))
    np.testing.assert_equal(running.encode(texts), tokenizer_of(SMOL).encode_flat(texts))
    assert running.characters["tokenizers"] == len(texts[20])


def test_a_text_that_cannot_be_cut_is_refused_with_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "LONGEST_UNCUT", 100_000)
    source = write(tmp_path / "in.jsonl", ["fine", "a" * 200_000])
    with pytest.raises(ss.ShardstoreError, match=r"line 2: 200,000 characters.*limit is 100,000"):
        build(source, tmp_path / "out", GPT2, engine="reference")


def test_added_tokens_that_overlap_go_to_the_reference():
    reference = made.byte_level("</s>")
    reference.add_tokens(["x<t", hf.AddedToken("<think>", normalized=False)])
    ids, _ = engine.Engine(ss.load_tokenizer(reference)).encode(["fine", "x<think>"])
    assert ids.tolist() == reference.encode("fine").ids + reference.encode("x<think>").ids


def test_berts_longest_words_keep_their_ids():
    texts = ["x" * 5000, "see " + "ab1" * 2000 + "é.then " + "y" * 100, "\0" * 2000 + "hello"]
    ours, theirs = engine.Engine(tokenizer_of(BERT)).encode(texts), tokenizer_of(BERT).encode_flat(texts)
    np.testing.assert_equal(ours, theirs)


def test_a_panic_of_the_reference_has_a_place(tmp_path):
    source = write(tmp_path / "in.jsonl", ["fine", "a" + " " * 1_200_000 + "b"])
    with pytest.raises(ss.ShardstoreError, match="line 2: tiktoken failed"):
        build(source, tmp_path / "out", made.tiktoken_encoding())
