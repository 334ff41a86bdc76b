"""The native trainer gives the merges of `tokenizers`, and its result works in other tools."""

import json
import os
import signal

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import real_texts, store_of, write

import shardstore as ss
from shardstore import native
from shardstore.texts import Texts
from shardstore.tokenizer.training.bpe import SPLIT_PATTERNS, BpeTrainer
from shardstore.workers.progress import Bar

TEXTS = real_texts(200, 300)
HINDI = "भारत एक विशाल देश है जिसकी संस्कृति बहुत पुरानी है"


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.jsonl", TEXTS)


def train(inputs, output, size=400, **options):
    return ss.train_tokenizer(inputs, output, size, progress=False, **options)


def by_tokenizers(trainer, texts, size):
    """The file that `tokenizers` writes by itself."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = trainer.pre_tokenizer
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    theirs = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=trainer.min_frequency,
        special_tokens=trainer.special_tokens,
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, theirs)
    return tokenizer.to_str().encode()


@given(
    st.lists(st.text("aab 1\né中'", max_size=40), min_size=1, max_size=12),
    st.sampled_from(SPLIT_PATTERNS),
    st.booleans(),
    st.integers(0, 3),
    st.integers(257, 320),
)
def test_ties_and_repeats_merge_as_in_tokenizers(texts, pattern, single_digits, min_frequency, size):
    trainer = BpeTrainer(pattern, single_digits, None, min_frequency)
    assert trainer.train([Texts.of(texts)], [size], progress=False) == [by_tokenizers(trainer, texts, size)]


@pytest.mark.parametrize("pattern", [*SPLIT_PATTERNS, r" ?\p{L}+|\p{N}{1,2}|\s+|[^\s\p{L}\p{N}]+"])
def test_real_text_merges_as_in_tokenizers(pattern):
    trainer = BpeTrainer(pattern, False, ["<|a|>", "<|b|>"], 2)
    batches = [Texts.of(TEXTS[start : start + 30]) for start in range(0, len(TEXTS), 30)]
    assert trainer.train(batches, [1500], progress=False) == [by_tokenizers(trainer, TEXTS, 1500)]


def test_counts_have_64_bits():
    counts = native.extension.new_word_counts()
    native.extension.add_words(counts, Texts.of(["ab", "yz"]), np.array([7, 2**32 + 1], np.uint64))
    assert BpeTrainer("gpt2", False, None, 2).merges_of_words(counts, 5, progress=False) == [("y", "z"), ("a", "b")]


def test_ctrl_c_stops_the_merging(source, tmp_path, monkeypatch):
    shown = []

    def interrupt(bar, done):
        shown.append(done)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Bar, "show", interrupt)
    with pytest.raises(KeyboardInterrupt):
        BpeTrainer("gpt2", False, None, 2).train([Texts.of(TEXTS)], [2000], progress=False)
    assert len(shown) == 1
    assert shown[0] < 100


def test_a_sweep_writes_what_single_runs_would(cli, source, tmp_path):
    cli("train-tokenizer", source, "-o", tmp_path / "bpe.json", "--vocab-size", "300,700")
    for size in (300, 700):
        train(source, tmp_path / "alone.json", size)
        assert (tmp_path / f"bpe-{size}.json").read_bytes() == (tmp_path / "alone.json").read_bytes()


def test_vowel_signs_get_a_warning_unless_the_pattern_keeps_them(tmp_path):
    hindi = write(tmp_path / "hindi.jsonl", [f"{HINDI} {number}" for number in range(200)])
    with pytest.warns(ss.ShardstoreWarning, match="--pattern o200k"):
        cut = train(hindi, tmp_path / "cut.json", 305)
    whole = train(hindi, tmp_path / "whole.json", 305, pattern="o200k")
    assert whole["bytes_per_token"] > cut["bytes_per_token"]


@pytest.mark.parametrize("by", [None, "kind"])
@pytest.mark.parametrize(("heavy", "light"), ["ab", "ba"])
def test_weights_decide_what_is_merged_first(tmp_path, by, heavy, light):
    files = {
        kind: write(tmp_path / f"{kind}.jsonl", [{"text": f"{kind * 20} {n}", "kind": kind} for n in range(300)])
        for kind in "ab"
    }
    weights = {heavy: 4, light: 1} if by else {files[heavy]: 4, files[light]: 1}
    train(list(files.values()), tmp_path / "t.json", 258, weights=weights, by=by)
    assert json.loads((tmp_path / "t.json").read_text())["model"]["merges"] == [[heavy, heavy]]


def test_a_store_trains_what_its_text_would(source, tmp_path):
    train(source, tmp_path / "a.json")
    train(store_of(tmp_path / "store", TEXTS), tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


def test_it_replaces_no_input_and_no_models_tokenizer(source, tmp_path):
    with pytest.raises(ss.OptionError, match="one of the inputs"):
        train(source, source, overwrite=True)
    model = tmp_path / "model"
    train(source, f"{model}/")
    train(source, model)  # Its own earlier result may be replaced.
    before = (model / "tokenizer.json").read_bytes()
    write(model / "config.json", "{}")
    with pytest.raises(ss.OptionError, match="--overwrite"):
        train(source, model, 300)
    assert (model / "tokenizer.json").read_bytes() == before
    assert train(source, model, 300, overwrite=True)["vocab_size"] == 300


@pytest.mark.parametrize(("model", "token"), [("bpe", "a"), ("bpe", "in"), ("wordpiece", "the")])
def test_no_special_token_shares_an_id_with_text(source, tmp_path, model, token):
    with pytest.raises(ss.OptionError, match="ordinary text"):
        train(source, tmp_path / "t.json", model=model, special_tokens=[token])
    assert not (tmp_path / "t.json").exists()


def test_wordpiece_is_repeatable(source, tmp_path):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for path in paths:
        train(source, path, 900, model="wordpiece")
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_wordpiece_says_when_much_is_unknown(tmp_path):
    texts = ["".join(chr(0x4E00 + (7 * n + i) % 900) for i in range(30)) for n in range(200)]
    with pytest.warns(ss.ShardstoreWarning, match="are the unknown one"):
        train(write(tmp_path / "in.jsonl", texts), tmp_path / "t.json", 100, model="wordpiece")


def test_transformers_loads_the_folder_with_its_eos(source, tmp_path):
    transformers = pytest.importorskip("transformers")
    ours = ss.load_tokenizer(train(source, f"{tmp_path}/own/", pattern="gpt4")["path"])
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "own")
    assert (theirs.eos_token, theirs.eos_token_id) == ("<|endoftext|>", 0)
    assert theirs(TEXTS)["input_ids"] == list(map(ours.encode, TEXTS))


@pytest.mark.parametrize("pattern", SPLIT_PATTERNS)
def test_tiktoken_gives_the_same_ids(source, tmp_path, pattern):
    path = train(source, tmp_path / "t.json", 900, pattern=pattern)["path"]
    encoding, reference = ss.to_tiktoken(path), tokenizers.Tokenizer.from_file(path)
    assert list(map(encoding.encode_ordinary, TEXTS)) == [found.ids for found in reference.encode_batch(TEXTS)]
    assert encoding.eot_token == 0


def test_tiktoken_is_refused_what_it_cannot_run(source, tmp_path):
    with pytest.raises(ss.TokenizerError, match="one split pattern"):
        ss.to_tiktoken(train(source, tmp_path / "t.json", single_digits=True)["path"])


def test_nanochat_takes_it_with_its_own_markers(source, tmp_path):
    from shardstore import nanochat

    markers = ["<|bos|>", "<|user_start|>", "<|user_end|>", "<|assistant_start|>", "<|assistant_end|>"]
    path = train(source, tmp_path / "t.json", pattern="nanochat", special_tokens=markers)["path"]
    tokenizer = nanochat.get_tokenizer(path)
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    ids, _ = tokenizer.render_conversation({"messages": turns})
    assert tokenizer.decode(ids) == "{}{}Hi{}{}Hello{}".format(*markers)
