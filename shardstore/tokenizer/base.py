"""`Tokenizer`: the interface that every kind of tokenizer has, and the flat form in which it returns many ids."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import orjson
import xxhash

from shardstore.checks import check_choice
from shardstore.errors import OptionError, TokenizerError
from shardstore.tokenizer.compiled import Contents, load_compiled
from shardstore.wording import join_names

Flat = tuple[np.ndarray, np.ndarray]  # the ids of many texts, joined, and how many each text has
_NOT_PICKLED = ("compiled", "compiled_path", "_spelled_bytes")  # They are found again where they are needed.
ROLES = ("bos", "eos", "pad", "unk", "cls", "sep", "mask")

# Part of the store format: its ids go into the fingerprint, so it can never change.
FINGERPRINT_TEXT = (
    "The QUICK brown fox's 1234567 den, isn't it?  I'LL see.\r\n\n\tdef f(x):\n    return x**2  # ok\n"
    "\u00c9cole e\u0301cole Stra\u00dfe \ufb01n \u2460 \u041f\u0440\u0438\u0432\u0435\u0442 "
    "\u65e5\u672c\u8a9e\u3067\u3059\u3002 \ud55c\uae00 \u0645\u0631\u062d\u0628\u0627 \U0001f98a camelCase end  "
)


def flatten(rows: Sequence[Sequence[int]]) -> Flat:
    """Return the ids of all rows as one array, and the length of each row.

    >>> [array.tolist() for array in flatten([[7, 8], [], [9]])]
    [[7, 8, 9], [2, 0, 1]]
    """
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(chain.from_iterable(rows), np.uint32, int(lengths.sum())), lengths


def unflatten(flat: Flat) -> list[np.ndarray]:
    ends = np.cumsum(flat[1]).tolist()
    return [flat[0][start:end] for start, end in zip([0, *ends], ends)]


def join_flat(parts: list[Flat]) -> Flat:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([ids for ids, _ in parts]), np.concatenate([lengths for _, lengths in parts])


def is_failure(error: BaseException) -> bool:
    """Return whether a library has failed. A panic in Rust counts, although it is a BaseException, as Ctrl-C is."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches any of the spellings, and prefers the longest. With none, it never matches."""
    return re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")


class Tokenizer(ABC):
    """A tokenizer with nothing switched on: no framing, padding, truncation or dropout. See `load_tokenizer`."""

    kind: ClassVar[str]  # "huggingface", "tiktoken", "sentencepiece", "bytes" or "composite"
    library: ClassVar[str]  # the library that defines the ids
    name: str  # the name or the path that it was loaded by
    vocab_size: int  # the largest id, plus one
    special_tokens: dict[str, int]  # the control tokens, by spelling
    special_ids: dict[str, int]  # the id for each role that it has, such as "bos" or "eos"
    chat_template: str | None = None  # in Jinja, if it has one
    tool_template: str | None = None  # for conversations with tools, if the model has one. No store keeps it.
    adds_bos: bool | None = None  # whether the model's own configuration puts a BOS before a text, if it says
    cut_points: re.Pattern[str] | None = None  # a text may be cut after each match without changing its ids

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """Return the files, by name, that a store keeps in order to load this tokenizer again."""

    @abstractmethod
    def encode_flat(self, texts: Sequence[str], parse: bool = False) -> Flat:
        """Encode the texts with the tokenizer's own library. Return all their ids, and how many each text has.

        With `parse`, text that spells a special token becomes its id.
        """

    @abstractmethod
    def _decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def piece(self, token: int) -> bytes:
        """Return the bytes of text that an id stands for. The result means nothing for a control token."""

    @abstractmethod
    def _vocabulary(self) -> Any:
        """Return what the ids mean, as JSON that doesn't depend on how the tokenizer was saved."""

    @cached_property
    def compiled_path(self) -> Path | None:
        """Where this tokenizer's compiled file belongs, or None if its kind has no use for one."""
        return None

    @cached_property
    def compiled(self) -> Contents | None:
        """What the compiled file holds, if there was one when this was first asked."""
        return None if self.compiled_path is None else load_compiled(self.compiled_path)

    def to_compile(self) -> Contents:
        """Return all that this tokenizer needs from a compiled file, in order to run a build without its vocabulary."""
        return {"fingerprint": self.fingerprint, "token bytes": self._spelled_bytes}

    def encode_reduced(self, texts: Sequence[str], parse: bool) -> Flat | None:
        """Encode the texts with a reduced model (see spellings.py), or return None if `encode_flat` costs no more."""
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def all_pieces(self) -> list[bytes]:
        return list(map(self.piece, range(self.vocab_size)))

    def _byte_lengths(self) -> np.ndarray:
        return np.array([len(self.piece(token)) for token in range(self.vocab_size)], np.int32)

    def encode(self, text: str, *, special_text: str = "text") -> list[int]:
        """Return the ids of `text`, unframed. `special_text="parse"` turns a spelled special token into its id."""
        check_choice("special_text", special_text, ("text", "parse"))
        if not isinstance(text, str):
            raise OptionError(f"encode takes one str; got {type(text).__name__}.")
        try:
            utf8_size(text)
        except UnicodeEncodeError as error:
            raise TokenizerError(f"The text has a lone surrogate at character {error.start}. Remove it.") from None
        return self.encode_flat([text], special_text == "parse")[0].tolist()

    def decode(self, ids: Iterable[int], *, skip_special: bool = False) -> str:
        """Return the text of a list, an array or a tensor of ids. Special tokens are spelled out unless skipped."""
        tokens = ids.tolist() if hasattr(ids, "tolist") else [int(token) for token in ids]
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.vocab_size:
            raise TokenizerError(
                f"Ids run from 0 to {self.vocab_size - 1}; got {min(tokens)} to {max(tokens)}. "
                "Leave out ignored targets before decoding."
            )
        if skip_special:
            control = set(self.special_tokens.values()) - {self.special_ids.get("unk")}
            tokens = [token for token in tokens if token not in control]
        return self._decode(tokens)

    @cached_property
    def _spelled_bytes(self) -> np.ndarray:
        return self.compiled["token bytes"] if self.compiled else self._byte_lengths()

    @cached_property
    def token_bytes(self) -> np.ndarray:
        """The number of UTF-8 bytes that each id stands for: 0 for control tokens and gaps, 1 for the unknown token."""
        table = self._spelled_bytes.copy()
        table[list(self.special_tokens.values())] = 0
        if "unk" in self.special_ids:
            table[self.special_ids["unk"]] = 1
        table.flags.writeable = False
        return table

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the vocabulary, the merges and the ids of a test text. Tokenizers that agree on those share it."""
        if self.compiled:
            return self.compiled["fingerprint"]
        return xxhash.xxh3_64_hexdigest(orjson.dumps([self._vocabulary(), self.encode(FINGERPRINT_TEXT)]))

    def token_id(self, spelling: str) -> int:
        """Return the id of a special token, or of a text that is exactly one token."""
        if spelling in self.special_tokens:
            return self.special_tokens[spelling]
        ids = self.encode(spelling)
        if len(ids) != 1 or ids[0] == self.special_ids.get("unk"):
            raise TokenizerError(
                f"{spelling!r} is not a single token of {self.name}. "
                f"Its special tokens are: {join_names(self.special_tokens, 20)}."
            )
        return ids[0]

    def with_special_ids(self, special_ids: dict[str, int]) -> Self:
        other = copy.copy(self)
        other.special_ids = {role: special_ids[role] for role in ROLES if role in special_ids}
        return other

    def __repr__(self) -> str:
        return f"<shardstore tokenizer {self.name}: {self.kind}, {self.vocab_size:,} ids>"


def encode_around(tokenizer: Tokenizer, texts: Sequence[str]) -> Flat:
    """Encode texts with their special tokens parsed, for a library that can't, by encoding the text between those."""
    pattern = re.compile(f"({any_of(tokenizer.special_tokens).pattern})")
    rows = []
    for text in texts:
        row: list[int] = []
        for i, part in enumerate(pattern.split(text)):
            row += [tokenizer.special_tokens[part]] if i % 2 else tokenizer.encode_flat([part])[0].tolist()
        rows.append(row)
    return flatten(rows)
