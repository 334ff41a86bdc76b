"""`Speller`: the text that ids stand for, from their bytes alone. That is far quicker than a library's decoder."""

import weakref

import numpy as np

from shardstore.native.arrays import spell
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer


class Speller:
    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = tokenizer.all_pieces()
        self.pieces = Texts.of_bytes(pieces)
        self.adds_space = b"".join(pieces[token] for token in tokenizer.encode("a")) == b" a"  # before each text

    def spell(self, ids: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Texts:
        """Return the bytes of each range of ids, just as its tokens spell them."""
        return spell(self.pieces, ids, starts, stops)

    def texts(self, ids: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Texts:
        """Return the text of each range of ids, without the space that the tokenizer has put before it."""
        spelled = self.spell(ids, starts, stops)
        if not self.adds_space or not len(spelled.data):
            return spelled
        has_space = (spelled.sizes > 0) & (spelled.data.take(spelled.starts, mode="clip") == ord(" "))
        return Texts(spelled.data, spelled.starts + has_space, spelled.stops)


_spellers: weakref.WeakKeyDictionary[Tokenizer, Speller] = weakref.WeakKeyDictionary()


def speller_of(tokenizer: Tokenizer) -> Speller:
    """Return the tokenizer's speller, which is made only once."""
    if tokenizer not in _spellers:
        _spellers[tokenizer] = Speller(tokenizer)
    return _spellers[tokenizer]
