"""A tiktoken `Encoding`. It is saved as JSON, because loading its own pickle could run any code."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import orjson

from shardstore.checks import require
from shardstore.errors import RecordError, TokenizerError
from shardstore.tokenizer.base import Flat, Tokenizer, flatten, is_failure
from shardstore.tokenizer.markers import assign_roles


class TiktokenTokenizer(Tokenizer):
    kind = library = "tiktoken"

    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        saved = orjson.loads(data)
        self.special_tokens = saved["special_tokens"]
        self.special_ids = assign_roles(self.special_tokens, {})
        ranks = {base64.b64decode(piece): token for piece, token in saved["ranks"].items()}
        self.encoding = require("tiktoken", "tiktoken").Encoding(
            "shardstore", pat_str=saved["pattern"], mergeable_ranks=ranks, special_tokens=self.special_tokens
        )
        self.pieces = {token: piece for piece, token in ranks.items()}
        self.pieces |= {token: spelling.encode() for spelling, token in self.special_tokens.items()}
        self.vocab_size = max(self.pieces) + 1

    @classmethod
    def from_encoding(cls, encoding: Any) -> Self:
        ranks = sorted(encoding._mergeable_ranks.items(), key=lambda pair: pair[1])
        saved = {
            "pattern": encoding._pat_str,
            "special_tokens": dict(sorted(encoding._special_tokens.items())),
            "ranks": {base64.b64encode(piece).decode(): token for piece, token in ranks},
        }
        return cls(orjson.dumps(saved), f"tiktoken:{encoding.name}")

    @classmethod
    def from_name(cls, name: str) -> Self:
        tiktoken = require("tiktoken", "tiktoken")
        try:
            return cls.from_encoding(tiktoken.get_encoding(name))
        except (OSError, ValueError) as error:
            known = ", ".join(tiktoken.list_encoding_names())
            reason = str(error).splitlines()[0]
            raise TokenizerError(f"Can't load tiktoken:{name}: {reason} tiktoken knows: {known}.") from None

    def pattern_and_ranks(self) -> tuple[str, dict[bytes, int]]:
        return self.encoding._pat_str, self.encoding._mergeable_ranks

    def files(self) -> dict[str, bytes]:
        return {"tiktoken.json": self.data}

    def encode_flat(self, texts: Sequence[str], parse: bool = False) -> Flat:
        encode = partial(self.encoding.encode, allowed_special="all") if parse else self.encoding.encode_ordinary
        try:
            return flatten([encode(text) for text in texts])
        except BaseException as error:  # its regular expressions give up on a run of a million spaces
            if not is_failure(error):
                raise
            raise RecordError(f"tiktoken failed on the text: {error}") from None

    def _decode(self, ids: list[int]) -> str:
        return b"".join(map(self.piece, ids)).decode(errors="replace")

    def piece(self, token: int) -> bytes:
        return self.pieces.get(token, b"")

    def _vocabulary(self) -> list[str]:
        return [self.piece(token).hex() for token in range(self.vocab_size)]
