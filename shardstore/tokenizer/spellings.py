"""A vocabulary's strings as arrays, and a quick way to find those that occur in a text.

A text can only be encoded with tokens that occur in it. So a model with just those tokens, and with their merges, gives
the text the same ids as the whole model does. Such a *reduced* model is made in milliseconds, and the audit uses it.
"""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from shardstore import native
from shardstore.ranges import numbers_in, offsets_of
from shardstore.texts import Texts
from shardstore.tokenizer.compiled import Contents

_HASHED_CHARACTERS = 16  # A longer string counts as occurring if so many of its first characters do.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TABLE_BITS = 20


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


class Spellings(NamedTuple):
    """Many strings as one array, for NumPy: a loop over 500,000 of them would take longer than a small build."""

    codes: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, strings: Collection[str]) -> Self:
        offsets = offsets_of(np.fromiter(map(len, strings), np.int64, len(strings)))
        return cls(code_points("".join(strings)), offsets[:-1], offsets[1:])

    @classmethod
    def of_merges(cls, merges: list[str]) -> Self:
        """Return the halves of merges that are each written "left right": the first left, its right, and so on."""
        codes = code_points(" ".join(merges))
        separators = np.flatnonzero(codes == ord(" "))
        count = len(separators) + bool(merges)
        return cls(codes, np.append(0, separators + 1)[:count], np.append(separators, len(codes))[:count])

    def _as_texts(self) -> Texts:
        return Texts(self.codes.view(np.uint8), 4 * self.starts, 4 * self.stops)

    def places_among(self, tokens: "Spellings") -> np.ndarray:
        """Return for each string its place among the tokens, or -1."""
        places = np.empty(len(self.starts), np.int32)
        native.extension.find_places(tokens._as_texts(), self._as_texts(), places)  # noqa: SLF001 - of this class
        return places

    def containing(self, is_marked: np.ndarray) -> np.ndarray:
        """Return for each string whether any of its characters is marked."""
        marks_before = offsets_of(is_marked)
        return marks_before[self.stops] > marks_before[self.starts]

    def strings(self, numbers: np.ndarray) -> list[str]:
        sizes = self.stops[numbers] - self.starts[numbers]
        joined = self.codes[numbers_in(self.starts[numbers], sizes)].tobytes().decode("utf-32-le")
        return [joined[start:stop] for start, stop in pairwise(offsets_of(sizes).tolist())]

    def hashes(self) -> np.ndarray:
        """Return a hash of each string, as `Substrings` makes them."""
        sizes = np.minimum(self.stops - self.starts, _HASHED_CHARACTERS).astype(np.uint8)
        by_size = np.argsort(sizes, kind="stable")
        starts, hashes = self.starts[by_size], np.zeros(len(sizes), np.uint64)
        for place in range(_HASHED_CHARACTERS):
            ended = np.count_nonzero(sizes <= place)
            hashes[ended:] += self.codes[place:].take(starts[ended:])
            hashes[ended:] *= _MULTIPLIER
        in_order = np.empty_like(hashes)
        in_order[by_size] = hashes
        return in_order


def _table_places(hashes: np.ndarray, table: int) -> np.ndarray:
    """Return where the hashes belong in the first or the second table, each of which takes other bits of them."""
    return (hashes >> np.uint64(64 - (table + 1) * _TABLE_BITS)).view(np.int64) & ((1 << _TABLE_BITS) - 1)


class Substrings:
    """All the short stretches of a text, as a Bloom filter. It may claim to have a few more, which does no harm."""

    def __init__(self, text: str) -> None:
        codes = code_points(text)
        self._tables = np.zeros((2, 1 << _TABLE_BITS), bool)
        hashes = np.zeros(len(codes), np.uint64)  # of the stretch that starts at each place
        for size in range(min(_HASHED_CHARACTERS, len(codes))):
            hashes = (hashes[: len(codes) - size] + codes[size:]) * _MULTIPLIER
            for number, table in enumerate(self._tables):
                table[_table_places(hashes, number)] = True

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Return the numbers of those hashes whose strings are in the text."""
        numbers = np.flatnonzero(self._tables[0].take(_table_places(hashes, 0)))
        return numbers[self._tables[1].take(_table_places(hashes[numbers], 1))]


def tokens_to_keep(vocab: dict[str, int]) -> Contents:
    """Return the arrays with which a compiled file keeps a vocabulary, for `find_kept_tokens`."""
    tokens = Spellings.of(vocab)
    return {
        "token codes": tokens.codes,
        "token offsets": np.append(tokens.starts, len(tokens.codes)),
        "token hashes": tokens.hashes(),
        "token ids": np.fromiter(vocab.values(), np.int32, len(vocab)),
    }


def kept_tokens(kept: Contents) -> Spellings:
    offsets = kept["token offsets"]
    return Spellings(kept["token codes"], offsets[:-1], offsets[1:])


def find_kept_tokens(kept: Contents, substrings: Substrings) -> tuple[np.ndarray, list[str]]:
    """Return the places in the vocabulary, and the spellings, of the tokens that occur in a text.

    >>> find_kept_tokens(tokens_to_keep({"the": 7, "ten": 8, "hen": 9}), Substrings("and then"))
    (array([0, 2]), ['the', 'hen'])
    """
    numbers = substrings.find(kept["token hashes"])
    return numbers, kept_tokens(kept).strings(numbers)
