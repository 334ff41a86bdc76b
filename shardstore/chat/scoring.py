"""Encode rendered conversations, and score each token that touches a reply's span.

1. Before rendering, `defuse` puts a *break* between the characters of any special token that a message spells, since
   that must stay text. So the special tokens that the rendered text still spells are the template's own.
2. Encode the rendered text without its breaks, and find where each token lies in it.
3. Score each token that overlaps a span:

    tokens   <bot> | Hel | lo | <end> | <user>
    span             ================
    scored     0      1    1      1       0
"""

import re
from itertools import accumulate, pairwise

import numpy as np

from shardstore.chat.flags import FLAG
from shardstore.chat.messages import Rendered
from shardstore.chat.offsets import TokenOffsets, character_offsets, sums_by_text
from shardstore.errors import RecordError
from shardstore.ranges import offsets_of
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer, any_of, unflatten, utf8_size
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer

_BREAK = "\ufdd2"
_RESERVED = "\ufdd0\ufdd1\ufdd2\ufdd3"  # the noncharacters that serve as flags, breaks and private names
Spans = list[tuple[int, int]]


def check_unreserved(text: str) -> str:
    """Return a message's text. Raise if it holds one of the noncharacters that are reserved for flags and breaks."""
    if not text.isascii():
        for character in _RESERVED:
            if character in text:
                raise RecordError(f"a message holds the noncharacter U+{ord(character):04X}; remove it")
    return text


def _touching(starts: np.ndarray, ends: np.ndarray, spans: Spans) -> np.ndarray:
    """Return for each token, given by its start and its end, whether it overlaps any of the spans."""
    mask = np.zeros(len(starts), bool)
    for start, end in spans:
        mask |= (starts < end) & (ends > start)
    return mask


def _touching_in_order(edges: np.ndarray, spans: Spans) -> np.ndarray:
    """Return for each token whether it overlaps a span, where token i reaches from `edges[i]` to `edges[i + 1]`.

    A token of no size, which is an added space on its own, goes with the next character.

    >>> _touching_in_order(np.array([0, 5, 8, 10, 15]), [(6, 10)]).tolist()
    [False, True, True, False]
    """
    span_starts, span_ends = np.array(spans, np.int64).reshape(-1, 2).T
    firsts = edges.searchsorted(span_starts)
    firsts -= edges[firsts] > span_starts  # The token before reaches into the span.
    mask = np.zeros(len(edges) - 1, bool)
    for first, stop in zip(firsts.tolist(), edges.searchsorted(span_ends).tolist()):
        mask[first:stop] = True
    return mask


def _cut_at(text: str, spans: Spans) -> list[str]:
    """Cut `text` at both ends of each span, so that every second part is a span's text."""
    places = [0, *(place for span in spans for place in span), len(text)]
    return [text[start:stop] for start, stop in pairwise(places)]


def _spans_of(sizes: list[int], origin: int = 0) -> Spans:
    """Return the spans again from the sizes of the parts that `_cut_at` gave, counting from `origin`.

    This moves spans to another unit, such as from characters to bytes.

    >>> _spans_of([utf8_size(part) for part in _cut_at("¿sí?", [(1, 3)])])
    [(2, 5)]
    """
    places = list(accumulate(sizes, initial=origin))
    return list(zip(places[1::2], places[2::2]))


class Scorer:
    """The scorer for tiktoken, SentencePiece and bytes. It encodes each stretch between special tokens separately."""

    def __init__(self, tokenizer: Tokenizer, *, fast: bool, parse: bool = False) -> None:
        self.tokenizer = tokenizer
        self.engine = Engine(tokenizer, parse=parse, fast=fast)
        spellings = [spelling for spelling in tokenizer.special_tokens if len(spelling) > 1]
        self.special = self.added = any_of(spellings)
        self._first_characters = {spelling[0] for spelling in spellings}

    def defuse(self, text: str) -> str:
        """Return a message's text with breaks inside each special token that it spells, so that those stay text."""
        check_unreserved(text)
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
        ids_by_stretch = unflatten(self.engine.encode(stretches))
        for stretch, stretch_ids, token in zip(stretches, ids_by_stretch, [*parts[1::2], None]):
            token_sizes = self.tokenizer.token_bytes[stretch_ids]
            prefix = int(token_sizes.sum()) - utf8_size(stretch)  # SentencePiece puts a space before each stretch.
            if prefix not in (0, 1):
                raise RecordError(f"{self.tokenizer.name} changes the text, which hides the replies. Use its .json")
            token_sizes[:1] -= prefix
            ids += stretch_ids.tolist()
            sizes += token_sizes.tolist()
            if token:  # the special token that follows the stretch
                ids.append(self.tokenizer.special_tokens[token])
                sizes.append(utf8_size(token))
        in_bytes = _spans_of([utf8_size(part.replace(_BREAK, "")) for part in _cut_at(text, spans)])
        mask = _touching_in_order(offsets_of(np.array(sizes, int)), in_bytes)
        return Rendered(np.array(ids, np.uint32), mask, self._size(text))

    def score(self, texts: list[str], spans: list[Spans]) -> list[Rendered]:
        """Return the ids and the loss mask of each text. Its spans must be in order, and none may be empty."""
        return list(map(self._score_one, texts, spans))


class HuggingFaceScorer(Scorer):
    """The scorer for a tokenizer.json. It places tokens by their sizes where it can, and else asks the reference."""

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
        """Return the ids and the mask of a text in which a message spells a special token.

        The template's own special tokens are replaced by private names, and everything else is encoded as text.
        """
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
        """Score all the texts at once, by the sizes of their tokens. Give None for a text where those don't add up."""
        packed = Texts.of(texts)
        ids, lengths = self.engine.encode(packed)
        sizes, is_settled = self.offsets.sizes_of(ids, lengths, packed.sizes)
        bounds = offsets_of(lengths)  # of the texts, in tokens
        edges = offsets_of(sizes)  # of the tokens, in bytes
        origins = edges[bounds].tolist()
        in_bytes: Spans = []
        for i in np.flatnonzero(is_settled).tolist():
            in_bytes += _spans_of(list(map(utf8_size, _cut_at(texts[i], spans[i]))), origins[i])
        mask = _touching_in_order(edges, in_bytes)
        control_sizes = sums_by_text(self.control_sizes.take(ids), bounds)
        text_sizes = (packed.sizes - control_sizes).tolist()
        return [
            Rendered(ids[start:stop], mask[start:stop], size) if settled else None
            for (start, stop), size, settled in zip(pairwise(bounds.tolist()), text_sizes, is_settled.tolist())
        ]

    def score(self, texts: list[str], spans: list[Spans]) -> list[Rendered]:
        quick = [i for i, text in enumerate(texts) if _BREAK not in text and self.offsets.may_follow_from_sizes(text)]
        results = self._by_sizes([texts[i] for i in quick], [spans[i] for i in quick]) if quick else []
        done = dict(zip(quick, results))
        return [done.get(i) or self._score_one(texts[i], spans[i]) for i in range(len(texts))]


def scorer_for(tokenizer: Tokenizer, *, fast: bool) -> Scorer:
    if isinstance(tokenizer, HuggingFaceTokenizer):
        return HuggingFaceScorer(tokenizer, fast=fast)
    return Scorer(tokenizer, fast=fast)
