"""Small tokenizers of every structure, made here."""

import io
import json
from functools import cache

import tokenizers as hf

import shardstore as ss
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer
from shardstore.tokenizer.structure import PATTERNS
from support.helpers import GPT2, real_texts


def trained(model, trainer, normalizer=None, pre_tokenizer=None, decoder=None):
    tokenizer = hf.Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoder
    tokenizer.train_from_iterator(real_texts(), trainer)
    return tokenizer


def gpt2_spec():
    return json.loads(ss.load_tokenizer(GPT2).files()["tokenizer.json"])


def from_spec(spec):
    return hf.Tokenizer.from_str(json.dumps(spec))


def splitting_by(*patterns):
    splits = [hf.pre_tokenizers.Split(hf.Regex(pattern), "isolated") for pattern in patterns]
    return hf.pre_tokenizers.Sequence([*splits, hf.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def with_pattern(pattern):
    tokenizer = from_spec(gpt2_spec())
    tokenizer.pre_tokenizer = splitting_by(pattern)
    return tokenizer


def changed(tokenizer, *, added=(), **parts):
    """The tokenizer, or the one of that name, with other parts and more added tokens."""
    tokenizer = hf.Tokenizer.from_pretrained(tokenizer) if isinstance(tokenizer, str) else tokenizer
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.add_tokens(list(added))
    return from_spec(json.loads(tokenizer.to_str()))


def byte_fallback(prefix=True, metaspace=False):
    """In the style of Llama 2, or with `metaspace` of its later conversions."""
    trainer = hf.trainers.BpeTrainer(vocab_size=600, special_tokens=["<unk>", "<s>", "</s>"], limit_alphabet=90)
    spec = json.loads(trained(hf.models.BPE(unk_token="<unk>"), trainer, None, hf.pre_tokenizers.Metaspace()).to_str())
    vocab = spec["model"]["vocab"]
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    spec["model"] |= {"byte_fallback": True, "fuse_unk": True}
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    if metaspace:
        spec["pre_tokenizer"] |= {"prepend_scheme": "first" if prefix else "never", "split": False}
    else:
        steps = [{"type": "Prepend", "prepend": "▁"}] * prefix + [replace]
        spec |= {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": None}
    return from_spec(spec)


def unigram():
    trainer = hf.trainers.UnigramTrainer(vocab_size=700, special_tokens=["<unk>", "</s>"], unk_token="<unk>")
    return trained(hf.models.Unigram(), trainer, hf.normalizers.NFKC(), hf.pre_tokenizers.Metaspace())


def byte_level(*special, size=500):
    alphabet = hf.pre_tokenizers.ByteLevel.alphabet()
    trainer = hf.trainers.BpeTrainer(vocab_size=size, special_tokens=list(special), initial_alphabet=alphabet)
    steps = hf.pre_tokenizers.ByteLevel(add_prefix_space=False), hf.decoders.ByteLevel()
    return trained(hf.models.BPE(), trainer, None, *steps)


def showing_cuts(pre_tokenizer):
    """Each of a few characters merges with every byte on either side, so a cut beside one changes the ids."""
    alphabet = sorted(hf.pre_tokenizers.ByteLevel.alphabet())
    merges = list(dict.fromkeys(pair for one in "Ġa1." for byte in alphabet for pair in [(one, byte), (byte, one)]))
    vocab = {token: i for i, token in enumerate([*alphabet, *map("".join, merges)])}
    tokenizer = hf.Tokenizer(hf.models.BPE(vocab, merges))
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


def with_digits(individual):
    steps = hf.pre_tokenizers
    return showing_cuts(steps.Sequence([steps.Digits(individual), steps.ByteLevel(add_prefix_space=False)]))


def tiktoken_encoding(special=("<|bos|>",), pattern=PATTERNS["nanochat"]):
    import tiktoken

    gpt2 = ss.load_tokenizer(GPT2)
    ranks = {gpt2.piece(token): token for token in range(2000)}
    special_tokens = {name: 2010 + i for i, name in enumerate(special)}  # after a gap
    return tiktoken.Encoding("local", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special_tokens)


@cache
def sentencepiece_model(**settings):
    import sentencepiece

    model = io.BytesIO()
    lossless = {"byte_fallback": True, "add_dummy_prefix": False, "remove_extra_whitespaces": False}
    usual = {"vocab_size": 700, "model_type": "bpe", "normalization_rule_name": "identity", **lossless}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(real_texts()), model_writer=model, minloglevel=2, **usual | settings
    )
    return model.getvalue()


def sentencepiece_processor(**settings):
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model(**settings))


def unigram_spec(vocab):
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    return {"pre_tokenizer": metaspace, "model": {"type": "Unigram", "unk_id": 0, "vocab": vocab}}


def from_file(spec):
    """As if loaded from a tokenizer.json with just this text, which the library hasn't had a chance to tidy."""
    return HuggingFaceTokenizer(json.dumps({"added_tokens": [], **spec}).encode(), {}, "crafted")
