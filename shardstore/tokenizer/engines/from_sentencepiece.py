"""Read a SentencePiece .model. The library has no pre-tokenizer: BPE or Unigram runs over the whole text."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import sentencepiece

from shardstore.native.tables import Added, Algorithm, Prefix, SpaceRule, WordModel
from shardstore.texts import Texts
from shardstore.tokenizer.engines.cuts import CutRules, apart_from, plain_kind
from shardstore.tokenizer.engines.oracle import Oracle
from shardstore.tokenizer.engines.recipe import AddedTokens, Recipe, UnsupportedError, require_that, with_plain_spaces
from shardstore.tokenizer.kinds.sentencepiece import SentencePieceTokenizer
from shardstore.tokenizer.structure import SPACE_MARK

# The numbers of the library's own enums.
_UNIGRAM, _BPE = 1, 2
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
# Its built-in rules replace a letter with its marks at most. A user's own rules could replace any string.
_BUILT_IN_RULES = {"nmt_nfkc", "nfkc", "nmt_nfkc_cf", "nfkc_cf"}
_UNKNOWN_PENALTY = 10
_MOST_MATCHES = 64  # Of the user-defined tokens that match at one place, it looks only at so many of the shortest.


def _parse(data: bytes) -> Any:
    try:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto
    except ImportError:
        raise UnsupportedError("reading it needs protobuf, which the `sentencepiece` extra brings") from None
    return ModelProto.FromString(data)


def _normalizer(data: bytes, spec: Any) -> Callable[[str], str | None]:
    """Return a function that applies the model's rules to a cluster of characters. Spaces are left to a `SpaceRule`.

    The function gives None to leave the cluster's text to the reference.
    """
    rules = sentencepiece.SentencePieceNormalizer(
        model_proto=data, add_dummy_prefix=False, escape_whitespaces=False, remove_extra_whitespaces=False
    )
    collapses = spec.remove_extra_whitespaces

    def normalize(cluster: str) -> str | None:
        normalized = rules.normalize(cluster)
        if collapses and SPACE_MARK in normalized:  # it is stripped at the end like a space, but never collapsed
            return None
        if not collapses and not normalized:  # a text that vanishes would still get its prefix
            return None
        return normalized.replace(SPACE_MARK, " ")

    return normalize


def _fallback_ids(proto: Any) -> np.ndarray:
    ids = {piece.piece: token for token, piece in enumerate(proto.pieces) if piece.type == _BYTE}
    return np.array([ids[f"<0x{byte:02X}>"] for byte in range(256)] if ids else [], np.uint32)


def _bpe(proto: Any, tokens: list[str], symbols: dict[str, int]) -> WordModel:
    require_that(proto.trainer_spec.byte_fallback, "it is BPE without byte fallback")
    # The library merges strings and the engine merges ids, so every character of a token needs an id.
    single = {token for token in [*tokens, *symbols] if len(token) == 1}
    require_that(single >= {" ", *"".join(tokens)}, "a token holds a character that is no token")
    scores = np.array([piece.score for piece in proto.pieces], np.float32)
    require_that(not np.isnan(scores).any(), "a score is not a number")
    zeros = scores[(scores == 0) & np.array(list(map(bool, tokens)))]
    require_that(len(set(np.signbit(zeros))) < 2, "it has the scores 0 and -0, which the library tells apart")
    ranks = np.searchsorted(np.sort(-scores), -scores)  # the highest score first; equal scores get one rank
    token_ranks = ranks.astype(np.uint32)
    return WordModel(Algorithm.CHARACTER_BPE, Texts.of(tokens), _fallback_ids(proto), token_ranks=token_ranks)


def _cut_rules(tokens: list[str]) -> CutRules:
    """Return the cuts for BPE, where a merge may join any two characters that are neighbours in a token."""
    neighbours = {pair for token in tokens for pair in pairwise(token)}
    codes = np.array([[ord(first), ord(second)] for first, second in neighbours], np.int64).reshape(-1, 2)
    return apart_from(codes[:, 0], codes[:, 1])


def _unigram(proto: Any, tokens: list[str], unknown_id: int) -> WordModel:
    """Return the Unigram model.

    The library sums float32 scores over the whole text, so a word's ids can depend on all that came before it.
    """
    version = tuple(map(int, re.findall(r"\d+", sentencepiece.__version__)[:3]))
    require_that(version >= (0, 2, 3), "Unigram's sums are rounded differently before sentencepiece 0.2.3")
    require_that(" " in tokens, "a space is no token")
    scores = np.array([piece.score for piece in proto.pieces], np.float32)
    types = np.array([piece.type for piece in proto.pieces])
    require_that((types == _NORMAL).any(), "it has no ordinary token")
    unknown_score = scores[types == _NORMAL].min() - np.float32(_UNKNOWN_PENALTY)
    tokens = tokens.copy()
    for token in np.flatnonzero(types == _USER_DEFINED).tolist():
        spelling = proto.pieces[token].piece
        tokens[token] = with_plain_spaces(spelling)
        scores[token] = 0.1 * (len(spelling.encode()) - 1)
    return WordModel(
        Algorithm.UNIGRAM,
        Texts.of(tokens),
        _fallback_ids(proto),
        unknown_id,
        scores=scores.astype(np.float64),
        unknown_score=float(unknown_score),
        sums_in_float32=True,
    )


def _check_settings(proto: Any) -> None:
    spec = proto.normalizer_spec
    require_that(proto.trainer_spec.model_type in (_UNIGRAM, _BPE), "it is neither BPE nor Unigram")
    marks_leading_spaces = spec.escape_whitespaces and not proto.trainer_spec.treat_whitespace_as_suffix
    require_that(marks_leading_spaces, "it marks spaces in another way")
    require_that(not spec.precompiled_charsmap or spec.name in _BUILT_IN_RULES, "it has its own normalizing rules")
    for piece in proto.pieces:
        require_that(isinstance(piece.piece, str), "a token is not UTF-8")
        require_that(piece.type != _UNUSED, "some of its tokens are marked as unused")
        require_that(piece.type not in (_CONTROL, _UNKNOWN) or len(piece.piece) > 1, "a control token is one character")
        require_that(piece.type != _USER_DEFINED or " " not in piece.piece, "a user-defined token has a space")


def _raw_tokens(tokenizer: SentencePieceTokenizer, symbols: dict[str, int], proto: Any, parse: bool) -> AddedTokens:
    """Return the tokens that are matched before normalizing. `symbols` are the model's user-defined tokens."""
    tokens: AddedTokens = {}
    if proto.normalizer_spec.precompiled_charsmap:  # the library shields user-defined tokens from its normalizer
        require_that(not (parse and symbols), "it both normalizes and has user-defined tokens")
        tokens = {proto.pieces[token].piece: (token, Added.NEEDS_REFERENCE) for token in symbols.values()}
    if parse:
        tokens = {spelling: (token, Added(0)) for spelling, token in tokenizer.special_tokens.items()}
    return tokens


def read(tokenizer: SentencePieceTokenizer, parse: bool) -> Recipe:
    proto = _parse(tokenizer.data)
    _check_settings(proto)
    spec = proto.normalizer_spec
    pieces = list(proto.pieces)
    tokens = [with_plain_spaces(piece.piece) if piece.type == _NORMAL else "" for piece in pieces]
    symbols = {with_plain_spaces(piece.piece): i for i, piece in enumerate(pieces) if piece.type == _USER_DEFINED}
    for symbol in symbols:
        shorter = sum(symbol[:size] in symbols for size in range(1, len(symbol) + 1))
        require_that(shorter <= _MOST_MATCHES, "too many user-defined tokens start alike")
    if proto.trainer_spec.model_type == _BPE:  # it takes user-defined tokens out first; Unigram only favours them
        model = _bpe(proto, tokens, symbols)
        cut_rules = _cut_rules(tokens)
        taken_out = {spelling: (token, Added(0)) for spelling, token in symbols.items()}
    else:
        model = _unigram(proto, tokens, tokenizer.model.unk_id())
        cut_rules = CutRules()
        taken_out = {}
    collapses = spec.remove_extra_whitespaces
    prefix = Prefix.ALWAYS if spec.add_dummy_prefix else Prefix.NEVER
    return Recipe(
        oracle=Oracle(plain_kind, _normalizer(tokenizer.data, spec), bool(spec.precompiled_charsmap)),
        raw_tokens=_raw_tokens(tokenizer, symbols, proto, parse),
        normalizer_spaces=SpaceRule(collapses, strip_left=collapses, strip_right=collapses, prefix=prefix),
        normalized_tokens=taken_out,
        cut_rules=cut_rules,
        model=model,
    )
