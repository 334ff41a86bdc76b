"""Find a text however it was cut into tokens: spell each document out as bytes, and look for the text's bytes there.

A store has only what its tokenizer kept. So the text goes through the tokenizer and back first. Under BERT's,
"Don't" then becomes "don ' t", just as it did in the documents.
"""

import re
import weakref

import numpy as np

from shardstore.errors import OptionError, StoreError
from shardstore.native.arrays import find_spelled, spell
from shardstore.ranges import offsets_of
from shardstore.read.explore.scan import Block, scan
from shardstore.read.split import SplitReader
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer

LONGEST = 100_000  # characters
_WINDOW_TOKENS = 1 << 18  # of a long document, in which its first match is looked for at once
_ANCHOR = "0"  # stands before the text, because some tokenizers put a space before a text's first word
_spellings: weakref.WeakKeyDictionary[Tokenizer, Texts] = weakref.WeakKeyDictionary()


def _mark(token: int) -> bytes:
    """Spell a special token in bytes that no UTF-8 has. Otherwise "end" would be found in every <|endoftext|>."""
    return b"\xff" + bytes(0xF5 + int(digit) for digit in str(token)) + b"\xff"


def _spellings_of(tokenizer: Tokenizer) -> Texts:
    if tokenizer not in _spellings:
        pieces = tokenizer.all_pieces()
        for token in [*tokenizer.special_tokens.values(), tokenizer.special_ids.get("unk")]:
            if token is not None:
                pieces[token] = _mark(token)
        _spellings[tokenizer] = Texts.of_bytes(pieces)
    return _spellings[tokenizer]


def _spelled(tokenizer: Tokenizer, text: str, special_text: str) -> bytes | None:
    """Encode a text and spell it out again. Return None if the tokenizer has no token for some of it."""
    ids = tokenizer.encode(text, special_text=special_text)
    if tokenizer.special_ids.get("unk") in ids:
        return None
    return _spellings_of(tokenizer)[np.array(ids, np.int64)].joined().tobytes()


def _needle(tokenizer: Tokenizer, text: str, special_text: str) -> bytes | None:
    """Return the bytes that the text has in the middle of a document.

    A tokenizer may add a space before a text, and drop one after it. So the text is spelled between anchors, which are
    then cut off. Under Llama 2's, "ing" alone is spelled " ing", but "0ing" is spelled " 0ing", which leaves "ing".
    """
    closing_anchor = _ANCHOR if text[-1].isspace() else ""
    spelled = _spelled(tokenizer, _ANCHOR + text + closing_anchor, special_text)
    spelled_anchor = (_spelled(tokenizer, _ANCHOR, "text") or b"").rstrip(b" ")
    if not (spelled and spelled_anchor and spelled.startswith(spelled_anchor)):
        alone = _spelled(tokenizer, text, special_text)  # The tokenizer lacks the anchor, or changed it.
        return None if alone is None else alone.strip(b" ")

    needle = spelled.removeprefix(spelled_anchor).rstrip(b" ")
    needle = needle.removesuffix(closing_anchor.encode())
    return needle if text[0].isspace() else needle.lstrip(b" ")


class Search:
    def __init__(self, reader: SplitReader, tokenizer: Tokenizer, text: str) -> None:
        if not isinstance(text, str) or not 0 < len(text) <= LONGEST:
            raise OptionError(f"Search for a text of 1 to {LONGEST:,} characters; got {text!r:.60}.")
        if reader.index.sentences and "\n" in text:
            raise OptionError("This store keeps each line on its own, without its line break. Search for one line.")
        self.reader, self.tokenizer, self.spellings = reader, tokenizer, _spellings_of(tokenizer)
        sides = getattr(tokenizer, "sides", {"": tokenizer}).values()  # A composite tokenizer has two.
        found = [_needle(side, text, "text") for side in sides]
        if any(spelling in text for spelling in tokenizer.special_tokens):
            found += [_needle(side, text, "parse") for side in sides]
        self.needles = list(dict.fromkeys(filter(None, found)))
        if not self.needles:
            raise OptionError(
                f"The store's tokenizer has no tokens for {text!r:.60}, or for a part of it, so the store can't tell "
                "where that stood. Search for the text around it."
            )

    def _without_framing(self, block: Block, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts, stops = block.sequence_edges[:-1].copy(), block.sequence_edges[1:].copy()
        for token in self.reader.framing.prefix:
            starts += (starts < stops) & (ids.take(starts, mode="clip") == token)
        for token in reversed(self.reader.framing.suffix):
            stops -= (starts < stops) & (ids.take(stops - 1, mode="clip") == token)
        return starts, stops

    def documents_in(self, block: Block) -> np.ndarray:
        ids = block.ids()
        if not len(ids):
            return np.zeros(0, np.int64)
        starts, stops = self._without_framing(block, ids)
        try:
            found = [find_spelled(self.spellings, ids, starts, stops, needle) for needle in self.needles]
        except (IndexError, ValueError):
            raise StoreError(f"{self.reader.contents.path} has ids that its tokenizer lacks. Check -t.") from None
        return np.unique(block.documents_of(np.flatnonzero(np.any(found, axis=0))))

    def documents(self, progress: bool) -> np.ndarray:
        return np.concatenate(list(scan(self.reader, self.documents_in, "Searching", progress)))

    def _spelled_out(self, ids: np.ndarray) -> tuple[bytes, np.ndarray]:
        """Return the bytes of some ids, and where each id's bytes start."""
        spelled = spell(self.spellings, ids, np.array([0]), np.array([len(ids)]))
        return spelled.joined().tobytes(), offsets_of(self.spellings[ids.astype(np.int64)].sizes)

    def matches_in(self, ids: np.ndarray) -> list[tuple[int, int]]:
        """Return the first token of each match among a few ids, and the token after its last."""
        data, offsets = self._spelled_out(ids)
        spans = (match.span() for match in re.finditer(b"|".join(map(re.escape, self.needles)), data))
        return [
            (int(offsets.searchsorted(start, "right")) - 1, int(offsets.searchsorted(stop))) for start, stop in spans
        ]

    def first_match(self, document: int, width: int) -> tuple[int, str, str, str]:
        """Return the token of a document's first match, and the match between about `width` bytes on each side.

        In a preference pair, the token counts within its side.
        """
        boundaries = self.reader.boundaries
        origin = int(boundaries.document_edges(document, document + 1)[0])
        reach = max(map(len, self.needles)) + width  # in tokens, which have a byte or more
        for start, stop in map(boundaries.sequence_span, boundaries.sequences_of(document)):
            origin = start if self.reader.index.preferences else origin
            for first in range(start, stop, _WINDOW_TOKENS):
                ids = self.reader.stream.slice(first, min(first + _WINDOW_TOKENS + reach, stop))
                for needle in self.needles:
                    if find_spelled(self.spellings, ids, np.array([0]), np.array([len(ids)]), needle)[0]:
                        data, offsets = self._spelled_out(ids)
                        at = data.find(needle)
                        parts = data[max(at - width, 0) : at], needle, data[at + len(needle) :][:width]
                        before, match, after = map(self._readable, parts)
                        return first - origin + int(offsets.searchsorted(at, "right")) - 1, before, match, after
        return 0, "", "", ""

    def _readable(self, data: bytes) -> str:
        for spelling, token in self.tokenizer.special_tokens.items() if b"\xff" in data else ():
            data = data.replace(_mark(token), spelling.encode())
        return data.decode(errors="ignore")  # It may start or end within a character.
