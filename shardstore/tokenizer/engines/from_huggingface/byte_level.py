"""Read a byte-level BPE tokenizer. Its vocabulary spells each byte as one character, such as U+0120 for a space."""

import numpy as np

from shardstore.native.tables import Algorithm, Prefix, SpaceRule, WordModel
from shardstore.texts import Texts
from shardstore.tokenizer.engines.from_huggingface.byte_splitting import splitting_of
from shardstore.tokenizer.engines.from_huggingface.parts import Parts, character_normalizer
from shardstore.tokenizer.engines.kept_model import kept_model
from shardstore.tokenizer.engines.oracle import Oracle
from shardstore.tokenizer.engines.recipe import Recipe, require_that
from shardstore.tokenizer.spellings import Spellings
from shardstore.tokenizer.structure import BYTE_OF

_NOT_A_BYTE = 256


def _as_bytes(spellings: Spellings) -> Texts:
    """Return each token's bytes. A token with a character that stands for no byte can't occur, and becomes empty."""
    byte_by_code = np.full(max(map(ord, BYTE_OF)) + 2, _NOT_A_BYTE, np.uint16)
    byte_by_code[list(map(ord, BYTE_OF))] = list(BYTE_OF.values())
    values = byte_by_code.take(spellings.codes, mode="clip")
    is_impossible = spellings.containing(values == _NOT_A_BYTE)
    stops = np.where(is_impossible, spellings.starts, spellings.stops)
    return Texts(values.astype(np.uint8), spellings.starts, stops)


def _model(parts: Parts) -> WordModel:
    return WordModel(
        Algorithm.BYTE_BPE,
        parts.by_id(_as_bytes(Spellings.of(parts.tokenizer.vocab))),
        merges=_as_bytes(parts.merge_halves()),
        prefers_whole_words=parts.model.ignore_merges,
        drops_unknown_bytes=parts.model.unk_token is None and not parts.model.byte_fallback,
    )


def read(parts: Parts) -> Recipe:
    require_that(parts.algorithm == "BPE", f"it is byte-level {parts.algorithm}")
    words = splitting_of(parts.pre_tokenizers)
    prefix = Prefix.IF_MISSING if parts.pre_tokenizers[0].get("add_prefix_space") else Prefix.NEVER
    return Recipe(
        oracle=Oracle(words.kind_of, character_normalizer(parts.normalizers), sets_of=words.sets_of),
        raw_tokens=parts.added_tokens(normalized=False),
        normalized_tokens=parts.added_tokens(normalized=True),
        splitter_spaces=SpaceRule(prefix=prefix),
        cut_rules=words.cut_rules,
        splitting=words.splitting,
        split_steps=words.split_steps,
        model=kept_model(parts.tokenizer) or _model(parts),
    )
