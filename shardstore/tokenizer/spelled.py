"""Find the texts that spell a special token. A build asks this of every text, so it must cost next to nothing.

1. Find each byte that some special token starts with. Nearly always that is just "<".
2. Keep the places whose next eight bytes are those of a special token, or start with a shorter one.
3. Only at those few places, compare the whole spelling.
"""

import re
from functools import lru_cache

import numpy as np

from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer, any_of

_HEAD = 8  # bytes, which make one integer
_STEP = 1 << 21  # bytes that are searched at once, so that a huge text needs little memory


class SpecialSpellings:
    """The spellings of a tokenizer's special tokens.

    >>> spellings = SpecialSpellings(("<s>", "<|endoftext|>"))
    >>> spellings.found_in(Texts.of(["a <span>", "<|endoftext|>", "<", "s>", "<|endoftime|>"])).tolist()
    [False, True, False, False, False]
    """

    def __init__(self, spellings: tuple[str, ...]) -> None:
        encoded = [spelling.encode() for spelling in spellings]
        self._in_text = any_of(spellings)
        self._in_bytes = re.compile(self._in_text.pattern.encode())
        self._first_characters = {spelling[0] for spelling in spellings}
        self._first_bytes = {spelling[0] for spelling in encoded}
        heads = {spelling[:_HEAD] for spelling in encoded}
        self._heads_by_size = {
            size: np.array(sorted(int.from_bytes(head, "little") for head in heads if len(head) == size), np.uint64)
            for size in set(map(len, heads))
        }

    def occur_in(self, text: str) -> bool:
        return any(character in text for character in self._first_characters) and bool(self._in_text.search(text))

    def _likely_places(self, data: np.ndarray, first_byte: int) -> np.ndarray:
        """Return the places that have this byte, and go on as some special token does."""
        places = np.flatnonzero(data == first_byte)
        if not len(places):
            return places
        following = data.take(places[:, None] + np.arange(_HEAD), mode="clip").view("<u8")[:, 0]
        is_likely = np.zeros(len(places), bool)
        for size, heads in self._heads_by_size.items():
            starts = following & np.uint64((1 << 8 * size) - 1)
            is_likely |= heads.take(heads.searchsorted(starts), mode="clip") == starts
        return places[is_likely]

    def found_in(self, texts: Texts) -> np.ndarray:
        """Return for each text whether it spells a special token. The texts must stand in order in their buffer."""
        is_found = np.zeros(len(texts), bool)
        if not len(texts):
            return is_found
        for origin in range(int(texts.starts[0]), int(texts.stops[-1]), _STEP):
            data = texts.data[origin : min(origin + _STEP + _HEAD, texts.stops[-1])]
            for first_byte in self._first_bytes:
                places = origin + self._likely_places(data, first_byte)
                numbers = texts.starts.searchsorted(places, "right") - 1
                for place, number in zip(places.tolist(), numbers.tolist()):
                    if not is_found[number]:
                        is_found[number] = bool(self._in_bytes.match(texts.data.data, place, texts.stops[number]))
        return is_found


_remembered = lru_cache(maxsize=4)(SpecialSpellings)


def special_spellings(tokenizer: Tokenizer) -> SpecialSpellings:
    """Return the tokenizer's spellings, less any of a single character, which ordinary text can't avoid."""
    return _remembered(tuple(spelling for spelling in tokenizer.special_tokens if len(spelling) > 1))
