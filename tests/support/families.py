"""One tokenizer for each structure that the native engine claims to run."""

from functools import cache, partial

import tokenizers as hf
from tokenizers import AddedToken, normalizers, pre_tokenizers

import shardstore as ss
from shardstore.tokenizer.engines.patterns import DEEPSEEK_STEPS, KNOWN, KNOWN_TO_TIKTOKEN
from shardstore.tokenizer.structure import PATTERNS
from support import vocabularies as made
from support.helpers import BERT, FLAN_T5, GPT2, PYTHIA, ROBERTA, SMOL, T5, XLMR
from support.split_patterns import KIMI, PRE_TOKENIZERS

R50K, CL100K = sorted(KNOWN_TO_TIKTOKEN.keys() - KNOWN.keys())
ADDED = [
    AddedToken("<think>", normalized=False),
    AddedToken("x<t", normalized=True),
    AddedToken("ſ", single_word=True, normalized=False),
    AddedToken("Se", lstrip=True, normalized=False),
    AddedToken("12", rstrip=True, normalized=False),
    AddedToken("/s>", normalized=False),
    AddedToken("日本", normalized=True),
]


def qwen():
    tokenizer = made.with_pattern(PATTERNS["qwen2"])
    return made.changed(tokenizer, normalizer=normalizers.NFC(), added=[*ADDED, AddedToken("\n\n"), "é"])


def llama_3():
    spec = made.gpt2_spec()
    spec["model"] |= {"ignore_merges": True, "merges": spec["model"]["merges"][:20_000]}  # the rest are out of reach
    return made.changed(made.from_spec(spec), pre_tokenizer=made.splitting_by(PATTERNS["gpt4"]))


def gemma():
    split = pre_tokenizers.Split(" ", "merged_with_previous")
    added = [AddedToken(text, normalized=False) for text in ("\n", "\n\n", "▁▁", "<table>")]
    return made.changed(made.byte_fallback(prefix=False), pre_tokenizer=split, added=added)


def later_t5(prepend_scheme):
    """As `transformers` has converted T5 since 2023."""
    characters = hf.Tokenizer.from_pretrained(T5).normalizer
    spaces = [normalizers.Strip(left=False), normalizers.Replace(hf.Regex(" {2,}"), "▁")]
    metaspace = pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme)
    return made.changed(T5, normalizer=normalizers.Sequence([characters, *spaces]), pre_tokenizer=metaspace)


def own_bert():
    """As `train_tokenizer` makes one."""
    steps = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Digits(individual_digits=True)])
    return made.changed(BERT, normalizer=normalizers.BertNormalizer(lowercase=False), pre_tokenizer=steps, added=ADDED)


def t5_model():
    from huggingface_hub import hf_hub_download

    return hf_hub_download(T5, "spiece.model")


_NORMALIZING = {"normalization_rule_name": "nmt_nfkc", "add_dummy_prefix": True, "remove_extra_whitespaces": True}
FROM_THE_HUB = {"gpt2": GPT2, "roberta": ROBERTA, "pythia": PYTHIA, "smollm2": SMOL, "bert": BERT, "t5": T5}
FROM_THE_HUB |= {"flan-t5": FLAN_T5, "xlm-r": XLMR}
MAKERS = {name: partial(str, source) for name, source in FROM_THE_HUB.items()} | {
    "llama 3": llama_3,
    "qwen": qwen,
    "qwen 3.5": partial(made.with_pattern, PATTERNS["qwen3.5"]),
    "o200k": partial(made.with_pattern, PATTERNS["o200k"]),
    "nanochat": partial(made.with_pattern, PATTERNS["nanochat"]),
    "deepseek": lambda: made.changed(GPT2, pre_tokenizer=made.splitting_by(*DEEPSEEK_STEPS)),
    "prefix space": lambda: made.changed(GPT2, pre_tokenizer=pre_tokenizers.ByteLevel(), normalizer=normalizers.NFKC()),
    "numbers": partial(made.with_digits, False),
    "llama 2": lambda: made.changed(made.byte_fallback(), added=ADDED),
    "mistral": lambda: made.changed(made.byte_fallback(metaspace=True), added=ADDED),
    "gemma": gemma,
    "own bert": own_bert,
    "own unigram": lambda: made.changed(made.unigram(), added=ADDED),
    "later t5": partial(later_t5, "always"),
    "later t5, first": partial(later_t5, "first"),
    "tiktoken r50k": partial(made.tiktoken_encoding, ("<|endoftext|>",), R50K),
    "tiktoken cl100k": partial(made.tiktoken_encoding, ("<|endoftext|>", "</s>"), CL100K),
    "tiktoken o200k": partial(made.tiktoken_encoding, ("<|endoftext|>",), PATTERNS["o200k"]),
    "sentencepiece bpe": partial(
        made.sentencepiece_processor,
        add_dummy_prefix=True,
        allow_whitespace_only_pieces=True,
        user_defined_symbols="\n,<table>,Se",
    ),
    "sentencepiece bpe, normalizing": partial(made.sentencepiece_processor, **_NORMALIZING),
    "sentencepiece unigram": partial(made.sentencepiece_processor, model_type="unigram", user_defined_symbols="Se"),
    "sentencepiece t5": t5_model,
}
MAKERS |= {name: partial(made.changed, GPT2, pre_tokenizer=PRE_TOKENIZERS[name]) for name in ("falcon", "superbpe")}
MAKERS["tiktoken kimi"] = partial(made.tiktoken_encoding, ("<|endoftext|>",), KIMI)


@cache
def tokenizer_of(name):
    return ss.load_tokenizer(MAKERS[name]())
