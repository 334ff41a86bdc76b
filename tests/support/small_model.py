"""A model's folder with one token for each byte and a few special ones, and a way to see what a build scores."""

import json
import warnings
from typing import NamedTuple

import tokenizers

import shardstore as ss
from support.helpers import build, write

SPECIAL = ["<s>", "</s>", "<|go|>", "<|stop|>", "<|said|>", "[THINK]", "[/THINK]"]


def model_folder(folder, template=None, pattern=None, **config):
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {byte: token for token, byte in enumerate(sorted(byte_level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    steps = [tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")] if pattern else []
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([*steps, byte_level(False, use_regex=not pattern)])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    write(folder / "tokenizer.json", tokenizer.to_str())
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    write(folder / "tokenizer_config.json", json.dumps(settings))
    write(folder / "config.json", json.dumps(config))
    return folder


class Built(NamedTuple):
    store: ss.Store
    counts: dict
    warnings: str

    @property
    def texts(self):
        return [self.store.tokenizer.decode(ids) for ids in self.store.documents]

    @property
    def specials(self):
        """The special tokens of each document."""
        spellings = {token: spelling for spelling, token in self.store.tokenizer.special_tokens.items()}
        return [[spellings[token] for token in ids.tolist() if token in spellings] for ids in self.store.documents]

    @property
    def scored(self):
        view = ss.Padded(self.store, 2000, fields=["labels"])
        rows = [view[i]["labels"] for i in range(len(view))]
        return [self.store.tokenizer.decode(labels[labels >= 0]) for labels in rows]


def built(folder, records, template=None, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = model_folder(folder / "model", template)
        summary = build(write(folder / "in.jsonl", records), folder / "out", model, overwrite=True, **options)
    return Built(ss.open(folder / "out"), summary.counts, " ".join(str(warning.message) for warning in caught))
