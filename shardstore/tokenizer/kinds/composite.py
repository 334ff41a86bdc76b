"""Two tokenizers in one id space, for pairs whose sides are in different languages."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
import orjson

from shardstore.errors import TokenizerError
from shardstore.tokenizer.base import Flat, Tokenizer
from shardstore.tokenizer.single import COMPOSITE_SIDE, load_single

PAD, SEP, EOS = 0, 1, 2


class CompositeTokenizer(Tokenizer):
    """Two tokenizers in one space of ids, one for prompts and one for completions.

    The ids are PAD 0, SEP 1, EOS 2, then the completion's ids, then the prompt's.

    With `completion="bytes"`, byte b is b + 3 and the prompt's ids start at 259. Each side is anything that
    `load_tokenizer` takes. `encode` reads its text as a prompt.
    """

    kind = library = "composite"

    def __init__(self, prompt: object, completion: object = "bytes") -> None:
        self.sides = {"prompt": load_single(prompt), "completion": load_single(completion)}  # the two tokenizers
        if any(side.kind == self.kind for side in self.sides.values()):
            raise TokenizerError(COMPOSITE_SIDE)
        first = self.sides["completion"]  # Its ids come before the prompt's.
        start = 0 if first.kind == "bytes" else 3  # the byte tokenizer already leaves three ids free
        self.offsets = {"completion": start, "prompt": start + first.vocab_size}  # what is added to each side's ids
        self.name = f"{self.sides['prompt'].name} + {first.name}"
        self.vocab_size = self.offsets["prompt"] + self.sides["prompt"].vocab_size
        self.special_tokens = {"<pad>": PAD, "<sep>": SEP, "<eos>": EOS}
        self.special_ids = {"eos": EOS, "pad": PAD, "sep": SEP}

    def _side(self, token: int) -> str | None:
        """Return the side that an id belongs to, or None for PAD, SEP and EOS."""
        if token <= EOS:
            return None
        return "completion" if token < self.offsets["prompt"] else "prompt"

    def _encode_side(self, side: str, text: str) -> list[int]:
        return [token + self.offsets[side] for token in self.sides[side].encode(text)]

    def encode_prompt(self, prompt: str) -> list[int]:
        """Return the ids of the prompt and the separator, which is what a model is given at inference."""
        return [*self._encode_side("prompt", prompt), SEP]

    def encode_pair(self, prompt: str, completion: str) -> tuple[list[int], int]:
        """Return the ids that a build stores for this pair, and the separator's position in them."""
        ids = self.encode_prompt(prompt)
        return [*ids, *self._encode_side("completion", completion), EOS], len(ids) - 1

    def decode_prompt(self, ids: Iterable[int]) -> str:
        """Return the text of the prompt's ids among `ids`."""
        return self.decode([token for token in map(int, ids) if self._side(token) == "prompt"])

    def decode_completion(self, ids: Iterable[int]) -> str:
        """Return the text of the completion's ids among `ids`, up to the first EOS."""
        tokens = [*map(int, ids), EOS]
        return self.decode([token for token in tokens[: tokens.index(EOS)] if self._side(token) == "completion"])

    def files(self) -> dict[str, bytes]:
        sides = {name: {"kind": side.kind, "special_ids": side.special_ids} for name, side in self.sides.items()}
        files = {f"{name}.{file}": data for name, side in self.sides.items() for file, data in side.files().items()}
        return files | {"composite.json": orjson.dumps(sides, option=orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS)}

    def encode_flat(self, texts: Sequence[str], parse: bool = False) -> Flat:
        ids, lengths = self.sides["prompt"].encode_flat(texts, parse)
        return ids.astype(np.uint32) + self.offsets["prompt"], lengths

    def _decode(self, ids: list[int]) -> str:
        return "".join(
            b"".join(map(self.piece, run)).decode()
            if side is None
            else self.sides[side].decode([token - self.offsets[side] for token in run])
            for side, run in groupby(ids, self._side)
        )

    def piece(self, token: int) -> bytes:
        side = self._side(token)
        if side is None:
            return list(self.special_tokens)[token].encode()
        return self.sides[side].piece(token - self.offsets[side])

    def _byte_lengths(self) -> np.ndarray:
        free = np.zeros(self.offsets["completion"], np.int32)
        return np.concatenate([free, self.sides["completion"].token_bytes, self.sides["prompt"].token_bytes])

    def _vocabulary(self) -> list[str]:
        return [side.fingerprint for side in self.sides.values()]
