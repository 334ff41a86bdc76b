"""The parts of a tokenizer.json that all families have: steps, added tokens, and perhaps merges."""

from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
import tokenizers

from shardstore.native.tables import Added
from shardstore.texts import Texts
from shardstore.tokenizer.engines.recipe import AddedTokens, by_id, require_that
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer
from shardstore.tokenizer.spellings import Spellings
from shardstore.tokenizer.structure import LOCAL_NORMALIZERS, Spec, steps


def settings_of(component: Any) -> Spec | None:
    """Return the JSON of a model, a normalizer or a pre-tokenizer."""
    return None if component is None else orjson.loads(component.__getstate__())


def character_normalizer(chosen: list[Spec]) -> Callable[[str], str] | None:
    """Return the reference's normalizer with just these steps, or None if there are none.

    Raise if one of them could look past a cluster of characters.
    """
    unknown = [step["type"] for step in chosen if step["type"] not in LOCAL_NORMALIZERS]
    require_that(not unknown, f"it has the normalizer {' and '.join(unknown)}")
    if not chosen:
        return None
    spec = {"normalizer": {"type": "Sequence", "normalizers": chosen}, "model": {"vocab": {}, "merges": []}}
    return tokenizers.Tokenizer.from_buffer(orjson.dumps(spec)).normalizer.normalize_str


class Parts:
    """A tokenizer's model, normalizers and pre-tokenizers, as the reference has them once it is loaded."""

    def __init__(self, tokenizer: HuggingFaceTokenizer, parse: bool) -> None:
        self.tokenizer = tokenizer
        self.parse = parse
        # Where the file lists a token twice, or two get one id, the reference keeps a trace of the first.
        require_that(tokenizer.listed_added_tokens in (None, len(tokenizer.added)), "its added tokens overlap")
        self.reference = tokenizer.outline
        self.model = self.reference.model
        self.algorithm = type(self.model).__name__
        self.normalizers = steps({"normalizer": settings_of(self.reference.normalizer)}, "normalizer")
        self.pre_tokenizers = steps({"pre_tokenizer": settings_of(self.reference.pre_tokenizer)}, "pre_tokenizer")

    def by_id(self, tokens: Texts) -> Texts:
        """Put `tokens`, which are in the order of the file's vocabulary, in the order of their ids."""
        vocab = self.tokenizer.vocab
        return by_id(tokens, np.fromiter(vocab.values(), np.int64, len(vocab)), self.tokenizer.vocab_size)

    def merge_halves(self) -> Spellings:
        """Return the halves of the BPE merges: the left half of the first merge, its right half, and so on."""
        is_marked = self.model.continuing_subword_prefix or self.model.end_of_word_suffix
        require_that(not is_marked, "its BPE marks the start or the end of words")
        merges = self.tokenizer.merges
        require_that("#version" not in " ".join(merges), "a merge looks like the header of merges.txt")
        halves = Spellings.of_merges(merges)
        require_that(len(halves.starts) == 2 * len(merges), "a merge holds a space")
        return halves

    def _flags(self, added: Any) -> Added:
        if added.special and not self.parse:
            return Added.STAYS_TEXT
        flags = Added.NEEDS_REFERENCE if added.single_word else Added(0)
        if added.lstrip:
            flags |= Added.STRIPS_LEFT
        if added.rstrip:
            flags |= Added.STRIPS_RIGHT
        return flags

    def added_tokens(self, *, normalized: bool) -> AddedTokens:
        """Return the added tokens that are matched after normalizing if `normalized`, and else those matched before."""
        chosen = {token: added for token, added in self.tokenizer.added.items() if added.normalized == normalized}
        if all(self._flags(added) == Added.STAYS_TEXT for added in chosen.values()):
            return {}
        normalizer = self.reference.normalizer if normalized else None
        tokens: AddedTokens = {}
        for token, added in chosen.items():
            spelling = added.content if normalizer is None else normalizer.normalize_str(added.content)
            require_that(spelling and spelling not in tokens, "normalizing erases an added token, or makes two alike")
            tokens[spelling] = token, self._flags(added)
        return tokens
