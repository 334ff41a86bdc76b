"""Normalized words, by which texts are compared whatever their tokenizer, letter case, accents and line breaks.

    text     Déjà-vu, at  3.14 PM:  今日
    words    deja vu at 3 14 pm 今 日
    or       deja vu at 0 pm 今 日             where numbers are merged

In a script that has no spaces, each character is a word. A word is handled as a hash of 64 bits.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from shardstore import native
from shardstore.errors import StoreError
from shardstore.native.arrays import spell
from shardstore.ranges import offsets_of
from shardstore.read.explore.scan import Block
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer

_FOLDED_CODES = 0x20000  # Nearly all later characters are Chinese ones.
_FIRST_IGNORED = 0xE0000  # From here on they are invisible tags, variation selectors, or for private use.
_WITHOUT_SPACES = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf"  # Thai, Lao, Burmese, Khmer and Tai
    "\u3005-\u312f\u31a0-\u31ff\u3400-\u9fff\ua000-\ua4cf\ua980-\ua9df\uf900-\ufaff]"  # Chinese, Japanese, Yi, Javanese
)
_NUMBER = re.compile("[0-9]+(?:[.,][0-9]+)*")
_FNV_START, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


class Words(NamedTuple):
    hashes: np.ndarray  # uint64, of the words of all texts
    edges: np.ndarray  # each text's first word, and then the number of words


def _folded_part(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Mn", "Me", "Cf"):  # accents, and invisible marks such as the soft hyphen
        return ""
    if category[0] not in "LMN":
        return " "
    if category == "Nd":
        return str(unicodedata.decimal(character))
    return f" {character} " if _WITHOUT_SPACES.match(character) else character


def folded(character: str) -> str:
    """Return what a character turns into. A space stands between words.

    >>> [folded(character) for character in "É,ß٣今"]
    ['e', ' ', 'ss', '3', ' 今 ']
    """
    if ord(character) >= _FIRST_IGNORED:
        return ""
    if ord(character) >= _FOLDED_CODES:
        return f" {character} "
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return _folded_part(parts) if len(parts) == 1 else "".join(map(_folded_part, parts))


@functools.cache
def _folded_table() -> Texts:
    return Texts.of(map(folded, map(chr, range(_FOLDED_CODES))))


def plain_words(text: str, *, merges_numbers: bool) -> list[str]:
    """Return a text's words. This is the slow twin of native/c/words.c."""
    if merges_numbers:
        text = _NUMBER.sub("0", text)
    text = text.translate({ord(character): folded(character) for character in set(text)})
    return (re.sub("[0-9]+", "0", text) if merges_numbers else text).split()


@functools.lru_cache(1 << 16)
def _hash_of(word: str) -> int:
    state = _FNV_START
    for byte in word.encode():
        state = (state ^ byte) * _FNV_PRIME % (1 << 64)
    return state


def words_of(texts: Texts, *, merges_numbers: bool) -> Words:
    if not native.IS_COMPILED:
        lists = [plain_words(str(text, "utf-8", "replace"), merges_numbers=merges_numbers) for text in texts.views()]
        hashes = [_hash_of(word) for words in lists for word in words]
        return Words(np.array(hashes, np.uint64), offsets_of(np.array(list(map(len, lists)), np.int64)))
    edges = np.zeros(len(texts) + 1, np.int64)
    data = native.extension.hash_words(_folded_table(), texts, merges_numbers, edges[1:])
    return Words(np.frombuffer(data, np.uint64), edges)


def spellings_for_words(tokenizer: Tokenizer) -> Texts:
    """Return each id's bytes. A special token is a space, so that it ends a word and is none itself."""
    _folded_table()  # before several threads would each make it
    pieces = tokenizer.all_pieces()
    for token in [*tokenizer.special_tokens.values(), tokenizer.special_ids.get("unk")]:
        if token is not None:
            pieces[token] = b" "
    return Texts.of_bytes(pieces)


def spelled_sequences(block: Block, spellings: Texts) -> Texts:
    """Return the bytes of each of a block's sequences. Only in those are the characters whole that span tokens."""
    try:
        return spell(spellings, block.ids(), block.sequence_edges[:-1], block.sequence_edges[1:])
    except (IndexError, ValueError):
        raise StoreError(f"{block.reader.contents.path} has ids that its tokenizer lacks. Check -t.") from None
