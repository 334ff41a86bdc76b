"""The `bytes` tokenizer: PAD 0, BOS 1, EOS 2, then byte b as b + 3."""

import re
from collections.abc import Sequence

import numpy as np

from shardstore.texts import Texts
from shardstore.tokenizer.base import Flat, Tokenizer, encode_around

_PIECES = [b"<pad>", b"<bos>", b"<eos>", *(bytes([byte]) for byte in range(256))]


class ByteTokenizer(Tokenizer):
    kind = name = library = "bytes"
    vocab_size = len(_PIECES)
    cut_points = re.compile("[^<>a-z]")

    def __init__(self) -> None:
        self.special_tokens = {"<pad>": 0, "<bos>": 1, "<eos>": 2}
        self.special_ids = {"bos": 1, "eos": 2, "pad": 0}

    def files(self) -> dict[str, bytes]:
        return {}

    def encode_flat(self, texts: Sequence[str], parse: bool = False) -> Flat:
        if parse:
            return encode_around(self, texts)
        texts = Texts.of(texts)
        return np.add(texts.joined(), 3, dtype=np.uint16), texts.sizes

    def _decode(self, ids: list[int]) -> str:
        return b"".join(map(self.piece, ids)).decode(errors="replace")

    def piece(self, token: int) -> bytes:
        return _PIECES[token]

    def _vocabulary(self) -> str:
        return "bytes"
