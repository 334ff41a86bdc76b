"""Read a tiktoken `Encoding`. A token's id is also its rank, and a word that is a token is taken whole."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import tiktoken

from shardstore.native.tables import Added, Algorithm, WordModel
from shardstore.texts import Texts
from shardstore.tokenizer.engines.cuts import cut_rules_of
from shardstore.tokenizer.engines.oracle import Oracle
from shardstore.tokenizer.engines.patterns import KNOWN_TO_TIKTOKEN
from shardstore.tokenizer.engines.recipe import AddedTokens, Recipe, by_id, require_that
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


def read(tokenizer: TiktokenTokenizer, parse: bool) -> Recipe:
    pattern, ranks = tokenizer.pattern_and_ranks()
    require_that(pattern in KNOWN_TO_TIKTOKEN, "its split pattern is not a known one")
    require_that(_BYTES.keys() <= ranks.keys(), "some bytes have no token")
    known = KNOWN_TO_TIKTOKEN[pattern]
    ids = np.fromiter(ranks.values(), np.int64, len(ranks))
    model = WordModel(
        Algorithm.BYTE_BPE,
        by_id(Texts.of_bytes(list(ranks)), ids, tokenizer.vocab_size),
        token_ranks=np.arange(tokenizer.vocab_size, dtype=np.uint32),
        prefers_whole_words=True,
    )
    return Recipe(
        oracle=Oracle(known.classifier(_compile_class)),
        raw_tokens=_special_tokens(tokenizer) if parse else {},
        cut_rules=cut_rules_of(known.splitting),
        splitting=known.splitting,
        model=model,
    )
