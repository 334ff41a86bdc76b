"""Loading, framing and exact bytes, against each kind's own library."""

import json
import pickle

import numpy as np
import pytest
import tokenizers as hf
from support import vocabularies as made
from support.families import tokenizer_of
from support.helpers import (
    BERT,
    GPT2,
    ROBERTA,
    SCRIPTS,
    SMOL,
    T5,
    XLMR,
    build,
    byte_ids,
    documents,
    real_texts,
    store_of,
    write,
)

import shardstore as ss

pytestmark = pytest.mark.hub

TEXTS = [*real_texts(60), "it spells <|endoftext|> and </s> and [SEP] and <mask>", "two  \u180e e'ſ'Se"]


def reference_ids(reference, texts, parse=False):
    reference.encode_special_tokens = not parse
    return [reference.encode(text, add_special_tokens=False).ids for text in texts]


@pytest.mark.parametrize(
    ("name", "eos", "dtype"),
    [
        (GPT2, 50256, "uint16"),
        (ROBERTA, 2, "uint16"),
        (SMOL, 2, "uint16"),
        (BERT, 102, "uint16"),
        (T5, 1, "uint16"),
        (XLMR, 2, "int32"),
    ],
)
@pytest.mark.filterwarnings("ignore:Some documents spell a special token")
def test_a_build_has_the_references_ids(tmp_path, name, eos, dtype):
    summary = build(write(tmp_path / "in.jsonl", TEXTS), tmp_path / "out", name)
    store = ss.open(tmp_path / "out")
    assert documents(store) == [[*ids, eos] for ids in reference_ids(hf.Tokenizer.from_pretrained(name), TEXTS)]
    assert (store.dtype, next(iter(summary.engines))) == (dtype, "native")
    assert store.num_bytes == sum(len(text.encode()) for text in TEXTS)
    assert store.tokenizer.fingerprint == ss.load_tokenizer(name).fingerprint


@pytest.mark.parametrize("name", [GPT2, BERT, ROBERTA])
def test_special_text_can_be_parsed(tmp_path, name):
    store = store_of(tmp_path, TEXTS, name, special_text="parse", eos=False)
    assert documents(store) == reference_ids(hf.Tokenizer.from_pretrained(name), TEXTS, parse=True)


def test_bytes_are_framed_on_both_sides(tmp_path):
    store = store_of(tmp_path, SCRIPTS)
    assert documents(store) == list(map(byte_ids, SCRIPTS))
    assert store.vocab_size == 259
    assert store.tokenizer.encode("a<eos>", special_text="parse") == [100, 2]


def test_every_way_to_name_a_tokenizer_gives_the_same_one(tmp_path):
    from transformers import AutoTokenizer

    wrapped = AutoTokenizer.from_pretrained(GPT2)
    wrapped.save_pretrained(tmp_path / "saved")
    store = store_of(tmp_path / "store", ["a"], GPT2)
    sources = [GPT2, wrapped, hf.Tokenizer.from_pretrained(GPT2), tmp_path / "saved", tmp_path / "saved/tokenizer.json"]
    loaded = [*map(ss.load_tokenizer, [*sources, store.path]), pickle.loads(pickle.dumps(store.tokenizer))]
    assert len({(one.fingerprint, one.special_ids["eos"], *one.encode(TEXTS[-2])) for one in loaded}) == 1


@pytest.mark.parametrize("name", ["gpt2", "roberta", "pythia", "smollm2", "llama 3", "qwen", "llama 2", "gemma"])
def test_bpe_that_is_put_together_equals_what_the_library_loads(name):
    tokenizer = tokenizer_of(name)
    theirs = hf.Tokenizer.from_buffer(tokenizer.files()["tokenizer.json"])
    theirs.post_processor = None
    assert tokenizer.reference(parse=False).to_str() == theirs.to_str()


@pytest.mark.filterwarnings("ignore:Some documents spell a special token")
def test_saved_settings_are_off_and_the_callers_object_is_unchanged(tmp_path):
    plain, theirs = made.byte_level("</s>"), made.byte_level("</s>")
    theirs.enable_truncation(5)
    theirs.enable_padding(length=400)
    theirs.model.dropout = 0.5
    theirs.post_processor = hf.processors.TemplateProcessing(single="</s> $A", special_tokens=[("</s>", 0)])
    before = theirs.to_str()
    for engine in ("auto", "reference"):
        store = store_of(tmp_path / engine, TEXTS, theirs, engine=engine, eos=False)
        assert documents(store) == reference_ids(plain, TEXTS)
    assert theirs.to_str() == before
    assert not theirs.encode_special_tokens


@pytest.mark.parametrize(("largest", "dtype"), [(65535, "uint16"), (65536, "int32")])
def test_the_dtype_follows_the_largest_id_with_added_tokens(tmp_path, largest, dtype):
    tokenizer = hf.Tokenizer(hf.models.WordLevel({f"w{i}": i for i in range(largest)}, "w0"))
    tokenizer.add_special_tokens(["</s>"])
    store = store_of(tmp_path, ["w7"], tokenizer)
    assert (documents(store), store.dtype, store.vocab_size) == ([[7, largest]], dtype, largest + 1)


def test_framing_defaults_and_flags(tmp_path):
    only_bos = made.byte_level("<s>")
    assert documents(store_of(tmp_path / "a", ["!"], only_bos)) == [[0, 1]]
    assert documents(store_of(tmp_path / "b", ["!"], GPT2, bos=True, eos=False)) == [[50256, 0]]
    unusual = made.byte_level("<stop>", "<go>")
    with pytest.raises(ss.ShardstoreError, match=r"<stop>, <go>.*--eos-token.*--no-eos"):
        store_of(tmp_path / "c", ["!"], unusual)
    assert documents(store_of(tmp_path / "c", ["!"], unusual, eos_token="<go>")) == [[2, 1]]
    with pytest.raises(ss.ShardstoreError, match="Can't tell which"):
        store_of(tmp_path / "d", ["!"], made.byte_level("<s>", "</s>", "<|endoftext|>"))


def with_added_tokens():
    tokenizer = made.byte_level("</s>")
    tokenizer.add_tokens(["Straße", "  ", "本屋"])
    return tokenizer


def with_gaps():
    spec = json.loads(made.byte_level("</s>").to_str())
    spec["model"]["vocab"] = {piece: token * 3 for piece, token in spec["model"]["vocab"].items()}
    return made.from_spec(spec)


LOSSLESS = {
    "bytes": lambda: "bytes",
    "gpt2": lambda: GPT2,
    "byte fallback": lambda: made.byte_fallback(prefix=False),
    "metaspace": lambda: made.byte_fallback(prefix=False, metaspace=True),
    "added tokens": with_added_tokens,
    "gaps": with_gaps,
    "tiktoken": made.tiktoken_encoding,
    "sentencepiece": made.sentencepiece_processor,
}


@pytest.mark.parametrize("kind", LOSSLESS)
def test_the_table_sums_to_the_size_of_each_text(tmp_path, cli, kind):
    store = store_of(tmp_path, SCRIPTS, LOSSLESS[kind]())
    assert [store.token_bytes[ids].sum() for ids in store.documents] == [len(text.encode()) for text in SCRIPTS]
    assert len(store.token_bytes) == store.vocab_size
    assert "matches it exactly" in cli("info", tmp_path).out


def test_info_says_by_how_much_a_dummy_prefix_is_off(tmp_path, cli):
    store_of(tmp_path, SCRIPTS, made.byte_fallback())
    assert f"off by +{len(SCRIPTS)} " in cli("info", tmp_path).out
    split = json.loads(cli("info", tmp_path, "--json").out)["splits"]["train"]
    assert (split["table_bytes"] - split["bytes"], split["bytes_exact"]) == (len(SCRIPTS), False)


def test_wordpiece_bytes():
    tokenizer = ss.load_tokenizer(BERT)
    vocab = hf.Tokenizer.from_pretrained(BERT).get_vocab()
    sizes = tokenizer.token_bytes[[vocab[piece] for piece in ("play", "##ing", "[UNK]", "[SEP]", "[PAD]", "##の")]]
    assert sizes.tolist() == [5, 3, 1, 0, 0, 3]


def test_tiktoken_and_sentencepiece_keep_their_own_ids_and_need_no_pickle(tmp_path):
    encoding, processor = made.tiktoken_encoding(), made.sentencepiece_processor()
    source, model = (
        write(tmp_path / "in.jsonl", real_texts(4000)),
        write(tmp_path / "sp.model", made.sentencepiece_model()),
    )
    build(source, tmp_path / "a", encoding)
    build(source, tmp_path / "b", model)
    first, second = ss.open(tmp_path / "a"), ss.open(tmp_path / "b")
    assert documents(first) == [[2010, *encoding.encode_ordinary(text)] for text in real_texts(4000)]
    assert documents(second) == [[*processor.encode(text), 2] for text in real_texts(4000)]
    assert first.tokenizer.decode(first.documents[2]) == "<|bos|>" + SCRIPTS[2]
    assert second.tokenizer.decode(second.documents[2]) == SCRIPTS[2] + "</s>"
    assert json.loads((tmp_path / "a/tiktoken.json").read_text())["special_tokens"] == {"<|bos|>": 2010}


def test_a_tiktoken_name_is_looked_up(monkeypatch):
    import tiktoken

    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "local", made.tiktoken_encoding())
    assert ss.load_tokenizer("tiktoken:local").encode("the end") == made.tiktoken_encoding().encode("the end")
    with pytest.raises(ss.ShardstoreError, match="cl100k_base"):
        ss.load_tokenizer("tiktoken:nope")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.json", b"{}", "not a valid tokenizer"),
        ("t.json", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("t.model", b"junk", "not a SentencePiece"),
        ("t.pkl", b"junk", "pickle"),
    ],
)
def test_a_bad_tokenizer_file_is_explained(tmp_path, name, data, message):
    with pytest.raises(ss.ShardstoreError, match=message):
        ss.load_tokenizer(write(tmp_path / name, data))


def test_decoding_an_ignored_target_is_refused():
    with pytest.raises(ss.ShardstoreError, match="ignored targets"):
        ss.load_tokenizer("bytes").decode(np.array([5, -100]))
