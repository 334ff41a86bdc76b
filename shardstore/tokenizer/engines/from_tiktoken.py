"""Read a tiktoken `Encoding`. A token's id is also its rank, and a word that is a token is taken whole."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import tiktoken

from shardstore.native.tables import Added, Algorithm, Behavior, WordModel
from shardstore.texts import Texts
from shardstore.tokenizer.engines.kept_model import kept_model
from shardstore.tokenizer.engines.oracle import Oracle
from shardstore.tokenizer.engines.patterns import KNOWN_TO_TIKTOKEN
from shardstore.tokenizer.engines.recipe import AddedTokens, Recipe, by_id, require_that
from shardstore.tokenizer.engines.splitting.parse import Dialect, parse_expression
from shardstore.tokenizer.engines.splitting.program import SplitProgram, Step
from shardstore.tokenizer.engines.splitting.words import WordSplitting
from shardstore.tokenizer.kinds.tiktoken import TiktokenTokenizer

_BYTES = {bytes([byte]): byte for byte in range(256)}


def _compile_class(expression: str) -> Callable[[str], bool]:
    """Return a test of whether a character matches `expression`, by tiktoken's own regex engine.

    tiktoken drops the text that its pattern doesn't match, so an `Encoding` can serve as that test.
    """
    encoding = tiktoken.Encoding("class", pat_str=expression, mergeable_ranks=_BYTES, special_tokens={})
    return lambda character: bool(encoding.encode_ordinary(character))


def _special_tokens(tokenizer: TiktokenTokenizer) -> AddedTokens:
    # Where two match at one place, tiktoken takes whichever its hash table lists first.
    ambiguous = any(longer.startswith(shorter) for shorter, longer in pairwise(sorted(tokenizer.special_tokens)))
    require_that(not ambiguous, "one special token is the start of another")
    return {spelling: (token, Added(0)) for spelling, token in tokenizer.special_tokens.items()}


def _splitting_of(pattern: str) -> WordSplitting:
    if known := KNOWN_TO_TIKTOKEN.get(pattern):
        return WordSplitting.by_known_pattern(known.splitting, known.classifier(_compile_class))
    keep_matches = Step(parse_expression(pattern, Dialect.RUST), Behavior.REMOVED, inverts=True)
    return WordSplitting.by_program(SplitProgram([keep_matches], _compile_class))


def _model(tokenizer: TiktokenTokenizer) -> WordModel:
    ranks = tokenizer.ranks
    require_that(_BYTES.keys() <= ranks.keys(), "some bytes have no token")
    ids = np.fromiter(ranks.values(), np.int64, len(ranks))
    return WordModel(
        Algorithm.BYTE_BPE,
        by_id(Texts.of_bytes(list(ranks)), ids, tokenizer.vocab_size),
        token_ranks=np.arange(tokenizer.vocab_size, dtype=np.uint32),
        prefers_whole_words=True,
    )


def read(tokenizer: TiktokenTokenizer, parse: bool) -> Recipe:
    words = _splitting_of(tokenizer.pattern)
    return Recipe(
        oracle=Oracle(words.kind_of, sets_of=words.sets_of),
        raw_tokens=_special_tokens(tokenizer) if parse else {},
        cut_rules=words.cut_rules,
        splitting=words.splitting,
        split_steps=words.split_steps,
        model=kept_model(tokenizer) or _model(tokenizer),
    )
