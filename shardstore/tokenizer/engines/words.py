"""Remember the reference's ids for each word, for the tokenizers that fastokens refuses: BERT's, T5's and the like.

This is exact where the normalizer never looks past a space, the pre-tokenizer cuts at each one and drops it, and no
added token holds one. The ids of a text are then those of its words, joined; and most words have been seen before.
"""

import re
import threading
from itertools import chain, filterfalse

import numpy as np

from shardstore.tokenizer.base import Accelerator, Flat, Tokenizer
from shardstore.tokenizer.engines.engine import LONGEST_UNCUT
from shardstore.tokenizer.engines.fast import agrees
from shardstore.tokenizer.structure import Spec, drops_spaces, is_bert, kinds, normalizes_locally, steps

CACHE_BYTES = 200_000_000
_PLAIN_BREAK = re.compile("[\n\t](?=[\0-\u02ff\u0400-\u0482\u3041-\u3096\u4e00-\u9fa5])")
_ENTRY_BYTES = 130  # a dict slot and the headers of two objects


def _bert_pieces(spec: Spec, parse: bool) -> re.Pattern[str] | None:
    """BERT also cuts around each punctuation mark and Chinese character, which leaves far fewer distinct words."""
    if not is_bert(spec):
        return None
    if any(parse or not token["special"] for token in spec["added_tokens"]):  # one could match across a mark
        return None
    alone = r"!-/:-@\[-`{-~" + "\u4e00-\u9fa5" * steps(spec, "normalizer")[0]["handle_chinese_chars"]
    return re.compile(f"[^{alone}]+|[{alone}]")


class WordCache:
    name = "word cache"

    def __init__(self, tokenizer: Tokenizer, spec: Spec, parse: bool) -> None:
        self.tokenizer, self.parse = tokenizer, parse
        self.graphemes, self.pieces = "Precompiled" in kinds(spec, "normalizer"), _bert_pieces(spec, parse)
        # To WordPiece a word past its limit is the unknown token however long it is, so the reference needn't hold it.
        limit = self.pieces and spec["model"].get("max_input_chars_per_word")
        self.overlong = limit and re.compile(f"([0-9A-Za-z]{{{limit + 1}}})[0-9A-Za-z]+")
        self.known: dict[str, bytes] = {}
        self.size = 0
        self.lock = threading.Lock()

    def accepts(self, text: str) -> bool:
        return len(text) <= LONGEST_UNCUT

    def _words(self, text: str) -> list[str]:
        # SentencePiece's normalizer works on graphemes, and a mark joins a space before it but not a line break.
        # So there a line break is left inside its word, unless what follows is sure to be no mark.
        if not self.graphemes or text.isascii():
            text = text.replace("\n", " ").replace("\t", " ")
        else:
            text = _PLAIN_BREAK.sub(" ", text)
        return list(filter(None, text.split(" ")))

    def _ask(self, words: list[str]) -> list[bytes]:
        if self.overlong:
            words = [self.overlong.sub(r"\1", word) if len(word) > 1000 else word for word in words]
        ids, lengths = self.tokenizer.encode_flat([" " + word for word in words], self.parse)
        data, ends = ids.tobytes(), (np.cumsum(lengths) * 4).tolist()
        return [data[start:end] for start, end in zip([0, *ends], ends)]

    def _look_up(self, rows: list[list[str]], *, divisible: bool) -> list[bytes]:
        """The joined ids of each row of words. A new word is put together from its pieces, where those are exact."""
        new = list(set(filterfalse(self.known.__contains__, chain.from_iterable(rows))))
        if divisible and self.pieces:
            found = self._look_up(list(map(self.pieces.findall, new)), divisible=False)
        else:
            found = self._ask(new)
        self.known.update(zip(new, found))
        self.size += sum(map(len, found)) + sum(map(len, new)) + _ENTRY_BYTES * len(new)
        return [b"".join(map(self.known.__getitem__, row)) for row in rows]

    def encode(self, texts: list[str]) -> Flat:
        rows = [self._words(text) for text in texts]
        # A word is learned with a space before it, which the first word of a text may not have.
        odd = [i for i, text in enumerate(texts) if self.graphemes and not text[:1].isascii()]
        firsts = [self.tokenizer.encode_flat([rows[i].pop(0)], self.parse)[0].tobytes() for i in odd]
        with self.lock:
            if self.size > CACHE_BYTES:
                self.known, self.size = {}, 0
            joined = self._look_up(rows, divisible=True)
        for i, first in zip(odd, firsts):
            joined[i] = first + joined[i]
        return np.frombuffer(b"".join(joined), np.uint32), np.fromiter(map(len, joined), np.int64, len(joined)) // 4


def load_word_cache(tokenizer: Tokenizer, spec: Spec, parse: bool) -> Accelerator | None:
    spaced = any(character.isspace() for token in spec["added_tokens"] for character in token["content"])
    if spaced or not normalizes_locally(spec) or not drops_spaces(spec):
        return None
    accelerator = WordCache(tokenizer, spec, parse)
    return accelerator if agrees(accelerator, tokenizer, spec, parse) else None
