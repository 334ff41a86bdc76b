"""Encode rendered conversations, and score each token that touches a reply's span.

A message may spell a special token, and that must stay text. So before rendering, a break goes between the characters
of each such spelling. Whatever special tokens the rendered text still spells are the template's own.
"""

import re
from itertools import accumulate, pairwise

import numpy as np

from shardstore.chat.flags import FLAG
from shardstore.chat.messages import Rendered
from shardstore.chat.offsets import TokenOffsets, character_offsets, sums_by_text
from shardstore.chat.turns import any_of
from shardstore.errors import RecordError
from shardstore.ranges import offsets_of
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer, unflatten, utf8_size
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer

_BREAK = "\ufdd2"
_RESERVED = "\ufdd0\ufdd1\ufdd2\ufdd3"  # the noncharacters that serve as flags, breaks and private names
Spans = list[tuple[int, int]]


def _touching(starts: np.ndarray, ends: np.ndarray, spans: Spans) -> np.ndarray:
    mask = np.zeros(len(starts), bool)
    for start, end in spans:
        mask |= (starts < end) & (ends > start)
    return mask


def _touching_in_order(edges: np.ndarray, spans: Spans) -> np.ndarray:
    """The same for tokens that lie end to end. One of no size, a space on its own, goes with the next character."""
    span_starts, span_ends = np.array(spans, np.int64).reshape(-1, 2).T
    firsts = edges.searchsorted(span_starts)
    firsts -= edges[firsts] > span_starts  # The token before reaches into the span.
    mask = np.zeros(len(edges) - 1, bool)
    for first, stop in zip(firsts.tolist(), edges.searchsorted(span_ends).tolist()):
        mask[first:stop] = True
    return mask


def _cut_at(text: str, spans: Spans) -> list[str]:
    places = [0, *(place for span in spans for place in span), len(text)]
    return [text[start:stop] for start, stop in pairwise(places)]


def _spans_of(sizes: list[int], origin: int = 0) -> Spans:
    """Take the sizes of what `_cut_at` gave."""
    places = list(accumulate(sizes, initial=origin))
    return list(zip(places[1::2], places[2::2]))


class Scorer:
    """For tiktoken, SentencePiece and bytes, which encode the text between special tokens stretch by stretch."""

    def __init__(self, tokenizer: Tokenizer, *, fast: bool, parse: bool = False) -> None:
        self.tokenizer, self.engine = tokenizer, Engine(tokenizer, parse=parse, fast=fast)
        spellings = [spelling for spelling in tokenizer.special_tokens if len(spelling) > 1]
        self.special = self.added = any_of(spellings)
        self._first_characters = {spelling[0] for spelling in spellings}

    def defuse(self, text: str) -> str:
        """For each text of a message."""
        if not text.isascii():
            for character in _RESERVED:
                if character in text:
                    raise RecordError(f"a message holds the noncharacter U+{ord(character):04X}; remove it")
        for character in self._first_characters:
            if character in text:
                return self.special.sub(lambda match: _BREAK.join(match[0]), text)
        return text

    def _size(self, text: str) -> int:
        return utf8_size(self.special.sub("", text).replace(_BREAK, ""))

    def _score_one(self, text: str, spans: Spans) -> Rendered:
        parts = re.split(f"({self.special.pattern})", text)
        stretches = [stretch.replace(_BREAK, "") for stretch in parts[::2]]
        ids, sizes = [], []
        for stretch, own_ids, token in zip(stretches, unflatten(self.engine.encode(stretches)), [*parts[1::2], None]):
            own_sizes = self.tokenizer.token_bytes[own_ids]
            prefix = int(own_sizes.sum()) - utf8_size(stretch)  # SentencePiece puts a space before each stretch.
            if prefix not in (0, 1):
                raise RecordError(f"{self.tokenizer.name} changes the text, which hides the replies. Use its .json")
            own_sizes[:1] -= prefix
            ids += [*own_ids.tolist(), *([self.tokenizer.special_tokens[token]] if token else [])]
            sizes += [*own_sizes.tolist(), *([utf8_size(token)] if token else [])]
        in_bytes = _spans_of([utf8_size(part.replace(_BREAK, "")) for part in _cut_at(text, spans)])
        mask = _touching_in_order(offsets_of(np.array(sizes, int)), in_bytes)
        return Rendered(np.array(ids, np.uint32), mask, self._size(text))

    def score(self, texts: list[str], spans: list[Spans]) -> list[Rendered]:
        """The spans of a text are in order, and none is empty."""
        return list(map(self._score_one, texts, spans))


class HuggingFaceScorer(Scorer):
    tokenizer: HuggingFaceTokenizer

    def __init__(self, tokenizer: HuggingFaceTokenizer, *, fast: bool) -> None:
        super().__init__(tokenizer, fast=fast, parse=True)
        self.added = any_of(token.content for token in tokenizer.added.values() if token.content.strip())
        self.offsets = TokenOffsets(tokenizer)
        controls = [token for spelling, token in tokenizer.special_tokens.items() if len(spelling) > 1]
        self.control_sizes = np.zeros_like(self.offsets.sizes)
        self.control_sizes[controls] = self.offsets.sizes[controls]

    def _with_reference(self, text: str, spans: Spans, *, renamed: bool) -> tuple[list[int], np.ndarray]:
        ids, offsets = character_offsets(self.tokenizer, text, renamed)
        self.engine.characters[self.tokenizer.library] += len(text)
        return ids, _touching(offsets[:, 0], offsets[:, 1], spans)

    def _with_spelled_tokens(self, text: str, spans: Spans) -> tuple[list[int], np.ndarray]:
        """The template's special tokens go by private names, and all else is text."""
        _, names, originals = self.tokenizer.renamed
        renamed = self.special.sub(lambda match: names[match[0]], FLAG.join(_cut_at(text, spans)))
        parts = renamed.replace(_BREAK, "").split(FLAG)
        ids, mask = self._with_reference("".join(parts), _spans_of(list(map(len, parts))), renamed=True)
        if set(ids).intersection(originals.values()) - {self.tokenizer.special_ids.get("unk")}:
            raise RecordError("a message spells a special token, and this tokenizer can't keep that as text")
        return [originals.get(token, token) for token in ids], mask

    def _score_one(self, text: str, spans: Spans) -> Rendered:
        if _BREAK in text:
            ids, mask = self._with_spelled_tokens(text, spans)
        else:
            ids, mask = self._with_reference(text, spans, renamed=False)
        return Rendered(np.array(ids, np.uint32), mask, self._size(text))

    def _by_sizes(self, texts: list[str], spans: list[Spans]) -> list[Rendered | None]:
        """The quick way, for all the texts at once. None stands for a text whose tokens' sizes don't add up to it."""
        packed = Texts.of(texts)
        ids, lengths = self.engine.encode(packed)
        sizes, is_settled = self.offsets.sizes_of(ids, lengths, packed.sizes)
        bounds, edges = offsets_of(lengths), offsets_of(sizes)
        origins = edges[bounds].tolist()
        in_bytes: Spans = []
        for i in np.flatnonzero(is_settled).tolist():
            in_bytes += _spans_of(list(map(utf8_size, _cut_at(texts[i], spans[i]))), origins[i])
        mask = _touching_in_order(edges, in_bytes)
        control_sizes = sums_by_text(self.control_sizes.take(ids), bounds)
        return [
            Rendered(ids[start:stop], mask[start:stop], size) if settled else None
            for (start, stop), size, settled in zip(
                pairwise(bounds.tolist()), (packed.sizes - control_sizes).tolist(), is_settled.tolist()
            )
        ]

    def score(self, texts: list[str], spans: list[Spans]) -> list[Rendered]:
        quick = [i for i, text in enumerate(texts) if _BREAK not in text and self.offsets.may_follow_from_sizes(text)]
        done = dict(zip(quick, self._by_sizes([texts[i] for i in quick], [spans[i] for i in quick]) if quick else []))
        return [done.get(i) or self._score_one(texts[i], spans[i]) for i in range(len(texts))]


def scorer_for(tokenizer: Tokenizer, *, fast: bool) -> Scorer:
    if isinstance(tokenizer, HuggingFaceTokenizer):
        return HuggingFaceScorer(tokenizer, fast=fast)
    return Scorer(tokenizer, fast=fast)
