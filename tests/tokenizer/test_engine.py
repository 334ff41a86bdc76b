"""Which engine gets a text, and what happens when one of them fails."""

import dataclasses
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers as hf
from hypothesis import given
from hypothesis import strategies as st
from support import vocabularies as made
from support.awkward_texts import awkward
from support.families import tokenizer_of
from support.helpers import GPT2, build, documents, real_texts, run_python, store_of, write

import shardstore as ss
from shardstore.texts import Texts
from shardstore.tokenizer.base import unflatten
from shardstore.tokenizer.engines import engine, isolate, reference
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.engines.native import NativeEngine


@pytest.mark.hub
@pytest.mark.parametrize("parse", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "smollm2", "bert", "t5", "llama 3", "qwen 3.5", "o200k", "own unigram"])
@given(texts=st.lists(awkward, min_size=1, max_size=6))
def test_cutting_a_text_for_the_reference_never_changes_its_ids(name, parse, texts):
    tokenizer = tokenizer_of(name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reference, "PIECE", 6)
        rows = unflatten(Engine(tokenizer, parse=parse, fast=False).encode(texts))
    assert [row.tolist() for row in rows] == [tokenizer.encode_flat([text], parse)[0].tolist() for text in texts]


@pytest.mark.hub
def test_only_the_unproven_texts_go_to_the_reference():
    tokenizer, unproven = tokenizer_of("qwen"), "a single-word token: ſ"
    texts = [unproven, *real_texts(20), unproven, unproven, "", "last"]
    running = Engine(tokenizer)
    np.testing.assert_equal(running.encode(texts), tokenizer.encode_flat(texts))
    assert running.characters == {"tokenizers": 3 * len(unproven), "native": len("".join(real_texts(20))) + 4}


def test_threads_can_share_an_engine():
    tokenizer = ss.load_tokenizer(made.changed(made.byte_level("</s>"), normalizer=hf.normalizers.NFKC()))
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: Engine(tokenizer).encode(real_texts()), range(16)))
    np.testing.assert_equal(results, [tokenizer.encode_flat(real_texts())] * 16)


def test_a_too_new_tokenizers_library_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(hf, "__version__", "1.0.0")
    with pytest.raises(ss.ShardstoreError, match="tokenizers<1"):
        ss.train_tokenizer(write(tmp_path / "in.jsonl", real_texts(50)), tmp_path / "out.json", 300)
    with pytest.raises(ss.ShardstoreError, match="tokenizers<1"):
        ss.load_tokenizer(made.with_digits(True))


@pytest.mark.hub
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: made.with_pattern(r"(\w)\1|\s+|."), "split pattern"),
        (lambda: made.changed(made.byte_level("</s>"), normalizer=hf.normalizers.Replace("ab", "c")), "Replace"),
        (lambda: hf.Tokenizer(hf.models.WordLevel({"a": 0}, "a")), "WordLevel"),
        (lambda: made.tiktoken_encoding(pattern=r"(?i)\S+|\s+"), "split pattern"),
        (lambda: made.sentencepiece_processor(byte_fallback=False), "without byte fallback"),
    ],
)
def test_an_unknown_structure_goes_to_the_reference_and_the_log_says_why(caplog, make, reason):
    with caplog.at_level(logging.INFO, "shardstore"):
        assert Engine(ss.load_tokenizer(make())).native is None
    assert reason in caplog.text


@pytest.mark.parametrize("settings", [{}, {"pattern": "gpt4"}, {"single_digits": True}, {"model": "wordpiece"}])
def test_the_tokenizers_that_we_train_run_on_the_native_engine(tmp_path, settings):
    ss.train_tokenizer(write(tmp_path / "in.jsonl", real_texts()), tmp_path / "own.json", 400, **settings)
    assert Engine(ss.load_tokenizer(tmp_path / "own.json")).native is not None


def crafted_model(change):
    from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

    proto = sentencepiece_model_pb2.ModelProto.FromString(made.sentencepiece_model())
    return SentencePieceProcessor(model_proto=change(proto) or proto.SerializeToString())


def with_both_zeros(proto):
    proto.pieces.add(piece="qz", score=-0.0)
    proto.pieces.add(piece="zx", score=0.0)


def with_many_symbols_alike(proto):
    for size in range(2, 68):
        proto.pieces.add(piece="q" * size, type=4)


def with_invalid_utf8(proto):
    proto.pieces.add(piece="zzzzz", score=-9)
    return proto.SerializeToString().replace(b"zzzzz", b"zz\xffzz")


@pytest.mark.parametrize("change", [with_both_zeros, with_many_symbols_alike, with_invalid_utf8])
def test_a_crafted_sentencepiece_model_goes_to_the_reference(change):
    assert Engine(ss.load_tokenizer(crafted_model(change))).native is None


def sabotage(monkeypatch, when):
    honest = NativeEngine.encode

    def encode(self, texts):
        result = honest(self, texts)
        return result._replace(ids=result.ids ^ 1) if when(texts) else result

    monkeypatch.setattr(NativeEngine, "encode", encode)


def test_a_failed_probe_falls_back_with_a_warning(monkeypatch):
    sabotage(monkeypatch, lambda texts: True)
    with pytest.warns(ss.ShardstoreWarning, match="other ids"):
        assert Engine(ss.load_tokenizer(made.byte_level("</s>"))).native is None


def test_the_audit_stops_a_build_and_the_reference_finishes_it(tmp_path, monkeypatch):
    texts = [f"line {i} of the input" for i in range(9000)]
    source, theirs = write(tmp_path / "in.jsonl", texts), made.byte_level("</s>", size=501)
    sabotage(monkeypatch, lambda batch: len(batch) > 100)  # past the probe and the first text
    with pytest.raises(ss.ShardstoreError, match="--engine reference"):
        build(source, tmp_path / "out", theirs)
    assert not (tmp_path / "out/index.json").exists()
    assert list(build(source, tmp_path / "out", theirs, engine="reference").engines) == ["tokenizers"]
    assert documents(ss.open(tmp_path / "out")) == [[*theirs.encode(text).ids, 0] for text in texts]


@pytest.mark.hub
def test_the_audit_also_samples_long_texts(monkeypatch):
    running = Engine(tokenizer_of("gpt2"))
    sabotage(monkeypatch, lambda batch: batch.sizes.min() > 1500)
    with pytest.raises(ss.ShardstoreError, match="audit"):
        running.encode(["".join(real_texts(3000))] * 40)


@pytest.mark.hub
def test_an_exception_in_a_question_to_the_reference_comes_through():
    def interrupt(character):
        if not character.isascii():
            raise KeyboardInterrupt
        return 1

    recipe = Engine(tokenizer_of("gpt2")).native.recipe
    asking = NativeEngine(dataclasses.replace(recipe, oracle=dataclasses.replace(recipe.oracle, kind_of=interrupt)), 9)
    with pytest.raises(KeyboardInterrupt):
        asking.encode(Texts.of(["é"]))
    assert asking.encode(Texts.of(["the"])).ids.tolist() == [1169]


@pytest.mark.hub
def test_a_text_that_cannot_be_cut_is_refused_with_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "LONGEST_UNCUT", 100_000)
    source = write(tmp_path / "in.jsonl", ["fine", "a" * 200_000])
    with pytest.raises(ss.ShardstoreError, match=r"line 2: 200,000 characters.*limit is 100,000"):
        build(source, tmp_path / "out", GPT2, engine="reference")


@pytest.mark.hub
def test_berts_longest_words_keep_their_ids():
    texts = ["x" * 5000, "see " + "ab1" * 2000 + "é.then " + "y" * 100, "\0" * 2000 + "hello"]
    np.testing.assert_equal(Engine(tokenizer_of("bert")).encode(texts), tokenizer_of("bert").encode_flat(texts))


@pytest.mark.hub
def test_a_panic_of_the_reference_has_a_place(tmp_path):
    source = write(tmp_path / "in.jsonl", ["fine", "a" + " " * 1_200_000 + "b"])
    with pytest.raises(ss.ShardstoreError, match="line 2: tiktoken failed"):
        build(source, tmp_path / "out", made.tiktoken_encoding(), engine="reference")


@pytest.fixture
def isolating(monkeypatch):
    """Texts of over 1,000 characters get a process of their own."""
    monkeypatch.setattr(engine, "LARGEST_IN_PROCESS", 1000)
    monkeypatch.setattr(reference, "LONGEST_IN_PROCESS", 1000)


@pytest.mark.parametrize("which", ["auto", "reference"])
def test_a_huge_text_gets_the_same_ids_in_a_process_of_its_own(tmp_path, isolating, which):
    texts, theirs = ["short", "long" * 500], made.byte_level("</s>")
    store = store_of(tmp_path, texts, theirs, engine=which, eos=False)
    assert documents(store) == [theirs.encode(text).ids for text in texts]


@pytest.mark.hub
@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGABRT])
@pytest.mark.parametrize("which", ["auto", "reference"])
def test_a_document_that_exhausts_memory_is_named(tmp_path, isolating, monkeypatch, which, death):
    die = f"import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.kill(os.getpid(), {int(death)})"
    monkeypatch.setattr(isolate, "_CHILD", die)
    source = write(tmp_path / "in.jsonl", ["a", "long" * 500, "b"])
    with pytest.raises(ss.ShardstoreError, match=r"in\.jsonl, line 2: .*memory"):
        build(source, tmp_path / "out", GPT2, engine=which)
    with pytest.warns(ss.ShardstoreWarning, match="line 2"):
        assert build(source, tmp_path / "out", GPT2, engine=which, on_error="skip").documents == 2


@pytest.mark.hub
def test_an_interrupted_child_is_not_taken_for_a_bad_document(tmp_path, isolating, monkeypatch):
    monkeypatch.setattr(isolate, "_CHILD", f"import os; os.kill(os.getpid(), {int(signal.SIGTERM)})")
    with pytest.raises(ss.ShardstoreError, match="ended with the status -15"):
        build(write(tmp_path / "in.jsonl", ["a", "long" * 500]), tmp_path / "out", GPT2, on_error="skip")


@pytest.mark.hub
def test_without_the_extension_a_build_is_the_same_and_says_once_that_it_is_slow(tmp_path):
    source = write(tmp_path / "in.jsonl", real_texts())
    build(source, tmp_path / "fast", GPT2, val=0.1)  # First, because --quick can't skip from a subprocess.
    code = """
import sys
sys.modules["shardstore.native._native"] = None
sys.stderr = sys.stdout
from shardstore.cli.main import run
sys.exit(run(sys.argv[1:]))
"""
    printed = run_python(code, "build", source, "-o", tmp_path / "slow", "-t", GPT2, "--val", 0.1, env=os.environ)
    assert (printed.count("slower"), "native engine is missing" in printed) == (1, True)
    assert (tmp_path / "slow/index.json").read_bytes() == (tmp_path / "fast/index.json").read_bytes()
