"""A tiktoken `Encoding`. It is saved as JSON, because loading its own pickle could run any code."""

import base64
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import orjson

from shardstore.checks import require
from shardstore.errors import RecordError, TokenizerError
from shardstore.tokenizer.base import Flat, Tokenizer, flatten, is_failure
from shardstore.tokenizer.compiled import Contents, path_for
from shardstore.tokenizer.markers import assign_roles
from shardstore.tokenizer.spellings import Substrings, find_kept_tokens, tokens_to_keep


def _encoding(pattern: str, ranks: dict[bytes, int], special_tokens: dict[str, int]) -> Any:
    tiktoken = require("tiktoken", "tiktoken")
    return tiktoken.Encoding("shardstore", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special_tokens)


def _encode_with(encoding: Any, texts: Sequence[str], parse: bool) -> Flat:
    encode = partial(encoding.encode, allowed_special="all") if parse else encoding.encode_ordinary
    try:
        return flatten([encode(text) for text in texts])
    except BaseException as error:  # its regular expressions give up on a run of a million spaces
        if not is_failure(error):
            raise
        raise RecordError(f"tiktoken failed on the text: {error}") from None


class TiktokenTokenizer(Tokenizer):
    kind = library = "tiktoken"

    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        facts = self.compiled["facts"] if self.compiled else self._load_facts()
        self.pattern = facts["pattern"]
        self.special_tokens = facts["special tokens"]
        self.vocab_size = facts["vocab size"]
        self.special_ids = assign_roles(self.special_tokens, {})

    def _load_facts(self) -> dict[str, Any]:
        """Load the whole vocabulary, and return the few things that a build needs to know of it."""
        special_tokens = self.encoding._special_tokens
        vocab_size = max([*self.ranks.values(), *special_tokens.values()]) + 1
        return {"pattern": self.encoding._pat_str, "special tokens": special_tokens, "vocab size": vocab_size}

    @cached_property
    def encoding(self) -> Any:
        saved = orjson.loads(self.data)
        ranks = {base64.b64decode(piece): token for piece, token in saved["ranks"].items()}
        return _encoding(saved["pattern"], ranks, saved["special_tokens"])

    @property
    def ranks(self) -> dict[bytes, int]:
        return self.encoding._mergeable_ranks

    @cached_property
    def pattern(self) -> str:
        return self.encoding._pat_str  # A pickle of version 0.2.0 lacks the attribute.

    @cached_property
    def pieces(self) -> dict[int, bytes]:
        pieces = {token: piece for piece, token in self.ranks.items()}
        return pieces | {token: spelling.encode() for spelling, token in self.special_tokens.items()}

    @cached_property
    def compiled_path(self) -> Path:
        return path_for(self.data, require("tiktoken", "tiktoken"))

    def to_compile(self) -> Contents:
        vocabulary = tokens_to_keep({piece.decode("latin-1"): token for piece, token in self.ranks.items()})
        return super().to_compile() | vocabulary | {"facts": self._load_facts()}

    def encode_reduced(self, texts: Sequence[str], parse: bool) -> Flat | None:
        if "encoding" in vars(self) or not self.compiled:
            return None
        spelled = "".join(texts).encode().decode("latin-1") + " "  # tiktoken refuses an empty vocabulary.
        numbers, tokens = find_kept_tokens(self.compiled, Substrings(spelled))
        ids = self.compiled["token ids"][numbers].tolist()
        ranks = {spelling.encode("latin-1"): token for spelling, token in zip(tokens, ids)}
        return _encode_with(_encoding(self.pattern, ranks, self.special_tokens if parse else {}), texts, parse)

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

    def files(self) -> dict[str, bytes]:
        return {"tiktoken.json": self.data}

    def encode_flat(self, texts: Sequence[str], parse: bool = False) -> Flat:
        return _encode_with(self.encoding, texts, parse)

    def _decode(self, ids: list[int]) -> str:
        return b"".join(map(self.piece, ids)).decode(errors="replace")

    def piece(self, token: int) -> bytes:
        return self.pieces.get(token, b"")

    def _vocabulary(self) -> list[str]:
        return [self.piece(token).hex() for token in range(self.vocab_size)]
