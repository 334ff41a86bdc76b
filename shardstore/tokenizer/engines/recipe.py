"""`Recipe`: all that the native engine needs in order to run a tokenizer. The `from_...` modules each make one."""

import operator
from dataclasses import dataclass, field

import numpy as np

from shardstore.native.tables import (
    MOST_IDS,
    Added,
    AddedTable,
    Pattern,
    SpaceRule,
    SplitSteps,
    Splitting,
    Tables,
    WordModel,
)
from shardstore.texts import Texts
from shardstore.tokenizer.engines.cuts import CutRules
from shardstore.tokenizer.engines.oracle import Oracle
from shardstore.tokenizer.structure import SPACE_MARK

AddedTokens = dict[str, tuple[int, Added]]  # by spelling: the id and the flags


class UnsupportedError(Exception):
    """The native engine can't be proven to give this tokenizer's ids. The message says which part is in the way."""


def require_that(condition: object, otherwise: str) -> None:
    """Raise `UnsupportedError` unless `condition` holds. `otherwise` is the reason, which follows "because"."""
    if not condition:
        raise UnsupportedError(otherwise)


def check_vocab_size(vocab_size: int) -> None:
    require_that(vocab_size <= MOST_IDS, f"it has more than {MOST_IDS:,} ids")


def with_plain_spaces(token: str) -> str:
    """Return a SentencePiece token as the engine spells it, with a space for each U+2581.

    A token that has a real space can't occur in a text, and becomes empty.
    """
    return "" if " " in token else token.replace(SPACE_MARK, " ")


def by_id(tokens: Texts, ids: np.ndarray, vocab_size: int) -> Texts:
    """Put each token at the place of its id. Gaps are empty."""
    require_that(np.bincount(ids).max(initial=0) <= 1, "two tokens have the same id")
    starts, stops = np.zeros((2, vocab_size), np.int64)
    starts[ids] = tokens.starts
    stops[ids] = tokens.stops
    return Texts(tokens.data, starts, stops)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A description of one tokenizer. It has the fields of `Tables`, in a form that is easier to put together."""

    oracle: Oracle
    raw_tokens: AddedTokens = field(default_factory=dict)
    normalizer_spaces: SpaceRule = SpaceRule()
    normalized_tokens: AddedTokens = field(default_factory=dict)
    splitter_spaces: SpaceRule = SpaceRule()
    cut_rules: CutRules = field(default_factory=CutRules)
    splitting: Splitting = Splitting(Pattern.NONE)
    split_steps: SplitSteps = SplitSteps()
    model: WordModel

    def tables(self, id_size: int) -> Tables:
        return Tables(
            raw_tokens=AddedTable.of(self.raw_tokens),
            normalizes=self.oracle.normalizer is not None,
            ascii_normalized=self.oracle.ascii_normalized(),
            normalizer_spaces=self.normalizer_spaces,
            normalized_tokens=AddedTable.of(self.normalized_tokens),
            splitter_spaces=self.splitter_spaces,
            ascii_kinds=self.oracle.ascii_kinds(),
            cut_rules=bytes(map(operator.or_, self.cut_rules.to_bytes(), self.model.cut_rules)),
            splitting=self.splitting,
            split_steps=self.split_steps,
            model=self.model,
            id_size=id_size,
        )
