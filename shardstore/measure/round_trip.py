"""Count the texts that decode to themselves. A decoder is slow, so it is asked only where spelling can't tell."""

from shardstore.ranges import offsets_of
from shardstore.texts import Texts
from shardstore.tokenizer.base import Flat, Tokenizer
from shardstore.tokenizer.speller import speller_of
from shardstore.tokenizer.structure import is_byte_level, kinds

_PLAIN_DECODERS = {"Replace", "ByteFallback", "Fuse", "Strip", "Metaspace"}  # They only take off the added space.


class RoundTrip:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.speller = speller_of(tokenizer)
        spec = getattr(tokenizer, "spec", {})
        self._only_joins = tokenizer.kind in ("bytes", "tiktoken") or is_byte_level(spec)
        decoders = set(kinds(spec, "decoder"))
        is_plain = tokenizer.kind == "sentencepiece" or (bool(decoders) and decoders <= _PLAIN_DECODERS)
        self._is_plain = is_plain and tokenizer.decode(tokenizer.encode("a b")) == "a b"
        self._changes_only_spaces = self._is_plain or decoders == {"WordPiece"}

    def _verdict(self, text: bytes, spelled: bytes) -> bool | None:
        """Return whether the text decodes to itself, or None if only the decoder can tell."""
        if self._only_joins:
            return spelled == text
        if self._is_plain and not text.startswith(b" ") and spelled == b" " * self.speller.adds_space + text:
            return True
        if self._is_plain and self.speller.adds_space and text.startswith(b" ") and spelled == text:
            return False  # The text's own space stood in for the added one, and the decoder takes it off.
        if self._changes_only_spaces and spelled.translate(None, b" ") != text.translate(None, b" "):
            return False
        return None

    def count(self, texts: Texts, flat: Flat) -> int:
        """Return how many of the texts come back from their ids."""
        ids, lengths = flat
        edges = offsets_of(lengths)
        spelled = self.speller.spell(ids, edges[:-1], edges[1:])
        same = 0
        for i, (text, spelling) in enumerate(zip(texts.views(), spelled.views())):
            verdict = self._verdict(bytes(text), bytes(spelling))
            same += self.tokenizer.decode(ids[edges[i] : edges[i + 1]]) == texts[i] if verdict is None else verdict
        return same
