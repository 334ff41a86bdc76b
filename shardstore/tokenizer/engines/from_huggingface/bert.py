"""Read a WordPiece tokenizer, whose words are split at whitespace and around each punctuation mark."""

from collections.abc import Callable
from typing import Any

from shardstore.native.tables import Algorithm, Kind, Pattern, Splitting, WordModel
from shardstore.texts import Texts
from shardstore.tokenizer.engines.cuts import cut_rules_of
from shardstore.tokenizer.engines.from_huggingface.parts import Parts, character_normalizer
from shardstore.tokenizer.engines.kept_model import kept_model
from shardstore.tokenizer.engines.oracle import Oracle
from shardstore.tokenizer.engines.recipe import Recipe, require_that

# Each of these drops some characters or makes them words of their own, whatever stands around them.
_KNOWN_STEPS = [
    {"type": "BertPreTokenizer"},
    {"type": "WhitespaceSplit"},
    {"type": "Punctuation", "behavior": "Isolated"},
    {"type": "Digits", "individual_digits": True},
]


def _classifier(pre_tokenizer: Any) -> Callable[[str], Kind]:
    """Return a function that tells a character's kind from how many words it makes between two letters."""

    def kind_of(character: str) -> Kind:
        words = pre_tokenizer.pre_tokenize_str(f"a{character}a")
        return {1: Kind.LETTER, 2: Kind.SPACE, 3: Kind.SYMBOL}[len(words)]

    return kind_of


def _model(parts: Parts) -> WordModel:
    vocab = parts.tokenizer.vocab
    require_that(parts.model.unk_token in vocab, "its unknown token has no id")
    return WordModel(
        Algorithm.WORDPIECE,
        parts.by_id(Texts.of(vocab)),
        unknown_id=vocab[parts.model.unk_token],
        continuation_prefix=parts.model.continuing_subword_prefix.encode(),
        longest_word=parts.model.max_input_chars_per_word,
    )


def read(parts: Parts) -> Recipe:
    steps = parts.pre_tokenizers
    require_that(steps and all(step in _KNOWN_STEPS for step in steps), "its pre-tokenizer is not BERT's")
    splitting = Splitting(Pattern.BERT)
    return Recipe(
        oracle=Oracle(_classifier(parts.reference.pre_tokenizer), character_normalizer(parts.normalizers)),
        raw_tokens=parts.added_tokens(normalized=False),
        normalized_tokens=parts.added_tokens(normalized=True),
        cut_rules=cut_rules_of(splitting),
        splitting=splitting,
        model=kept_model(parts.tokenizer) or _model(parts),
    )
