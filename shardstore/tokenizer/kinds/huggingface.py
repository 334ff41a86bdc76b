"""A tokenizer.json, run by Hugging Face `tokenizers`."""

import multiprocessing
import re
import threading
from collections.abc import Iterable, Sequence, Sized
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import tokenizers

from shardstore.errors import RecordError, TokenizerError
from shardstore.tokenizer import structure
from shardstore.tokenizer.base import ROLES, Flat, Tokenizer, flatten, is_failure
from shardstore.tokenizer.compiled import Contents, path_for
from shardstore.tokenizer.kinds.huggingface_file import ADDED_FLAGS, added_token, check_library, load
from shardstore.tokenizer.kinds.huggingface_reduced import outline_reference, reduced_reference, vocabulary_to_keep
from shardstore.tokenizer.markers import assign_roles

_MOST_REDUCED = 20  # About this many reduced models take as long to make as the whole one.
_SMALL_VOCABULARY = 1 << 16  # Its whole model takes little memory, even if every worker has one.
_loading = threading.Lock()  # Two threads would each load a reference.
_MADE_AGAIN = ("_read_piece", "renamed", "merges", "outline", "_model", "vocab")  # and so not pickled


def spelling_of(value: Any) -> Any:
    return value.get("content") if isinstance(value, dict) else value


def _templates_by_name(config: dict[str, Any]) -> dict[str, Any]:
    template = config.get("chat_template")
    if isinstance(template, list):
        return {entry["name"]: entry["template"] for entry in template}
    return template if isinstance(template, dict) else {"default": template}


class HuggingFaceTokenizer(Tokenizer):
    kind = "huggingface"
    library = "tokenizers"
    listed_added_tokens: int | None = None  # in the file; a pickle from version 0.1.0 doesn't say
    _reduced_count = 0

    def __init__(self, data: bytes, config: dict[str, Any], name: str) -> None:
        """Load the tokenizer.json in `data`.

        `config` has keys in the style of tokenizer_config.json, such as `eos_token`, `eos_token_id` or `chat_template`.
        """
        check_library()
        self.data = data
        self.name = name
        self._references: dict[bool, Any] = {}
        facts = self._facts = self.compiled["facts"] if self.compiled else self._load_facts()
        self.spec = facts["spec"]  # the file, less its vocabulary and its merges
        self.listed_added_tokens = facts["listed added tokens"]
        self.vocab_size = facts["vocab size"]
        self.added = {token["id"]: added_token(token) for token in self.spec["added_tokens"]}
        self.special_tokens = {added.content: token for token, added in self.added.items() if added.special}
        self.config = self._portable(config)
        self.chat_template = self.config.get("chat_template")
        self.tool_template = _templates_by_name(config).get("tool_use")
        self.special_ids = self._roles(config)
        self.adds_bos = config.get("add_bos_token") is True or facts["starts with marker"]

    def _load_facts(self) -> dict[str, Any]:
        """Load the whole file, and return the few things that a build needs to know of it."""
        try:
            whole = orjson.loads(self.data)
        except orjson.JSONDecodeError as error:
            raise TokenizerError(f"{self.name} is not a valid tokenizer.json: {error}") from None
        reference = self._references[False] = load(self.data, self.name, whole)
        reference.encode_special_tokens = True
        self._model = whole["model"]
        model = {key: value for key, value in self._model.items() if key not in ("vocab", "merges", "dropout")}
        model["type"] = type(reference.model).__name__
        # The library renumbers added tokens as it loads them, so its word counts, not the file's.
        added = dict(sorted(reference.get_added_tokens_decoder().items()))
        added_tokens = [
            {"id": token, "content": value.content, **{flag: getattr(value, flag) for flag in ADDED_FLAGS}}
            for token, value in added.items()
        ]
        vocab_size = max([len(self._model["vocab"]) - 1, *self.vocab.values(), *added]) + 1
        if not 0 < vocab_size <= 1 << 31:
            raise TokenizerError(f"{self.name} has {vocab_size:,} ids; a store takes 1 to 2^31.")
        switched_off = {"truncation": None, "padding": None, "post_processor": None}
        return {
            "spec": whole | switched_off | {"model": model, "added_tokens": added_tokens},
            "listed added tokens": sum(bool(token["content"]) for token in whole.get("added_tokens", [])),
            "vocab size": vocab_size,
            "unknown id": model.get("unk_id", self.vocab.get(model.get("unk_token", ""))),
            "starts with marker": structure.starts_with_marker(whole),
        }

    @cached_property
    def _model(self) -> structure.Spec:
        """The file's model, with its vocabulary and its merges."""
        return orjson.loads(self.data)["model"]

    @cached_property
    def vocab(self) -> dict[str, int]:
        listed = self._model["vocab"]
        return listed if isinstance(listed, dict) else {row[0]: i for i, row in enumerate(listed)}

    @cached_property
    def compiled_path(self) -> Path:
        return path_for(self.data, tokenizers)

    def to_compile(self) -> Contents:
        facts = getattr(self, "_facts", None) or self._load_facts()  # A pickle of version 0.2.0 lacks them.
        vocabulary = vocabulary_to_keep(self._model, self.vocab, self.merges) if self._can_be_reduced() else {}
        return super().to_compile() | vocabulary | {"facts": facts}

    def _can_be_reduced(self) -> bool:
        return self.spec["model"]["type"] in ("BPE", "Unigram")  # No WordPiece vocabulary is large enough to need it.

    @cached_property
    def outline(self) -> Any:
        """A `tokenizers.Tokenizer` that has this one's steps and settings, but may lack its vocabulary."""
        return outline_reference(self.spec) if self.compiled else self.reference(parse=False)

    def encode_reduced(self, texts: Sequence[str], parse: bool) -> Flat | None:
        if parse in self._references or not self.compiled or not self._can_be_reduced():
            return None
        self._reduced_count += 1
        has_room = self.vocab_size <= _SMALL_VOCABULARY or multiprocessing.parent_process() is None
        if has_room and self._reduced_count > _MOST_REDUCED:
            return None
        reference, true_ids = reduced_reference(self.spec, self.compiled, self.outline.normalizer, texts)
        reference.encode_special_tokens = not parse
        ids, lengths = self._encode_with(reference, texts)
        return true_ids[ids], lengths

    def id_of(self, spelling: str) -> int | None:
        added_ids = (token for token, added in self.added.items() if added.content == spelling)
        token = next(added_ids, None)
        return self.reference(parse=False).token_to_id(spelling) if token is None else token

    @staticmethod
    def _portable(config: dict[str, Any]) -> dict[str, Any]:
        """Return the part of the configuration that a chat template can see."""
        kept = {key: spelling_of(value) for key, value in config.items() if key.endswith("_token")}
        kept["chat_template"] = _templates_by_name(config).get("default")
        return {key: value for key, value in sorted(kept.items()) if isinstance(value, str)}

    def _among(self, role: str, ids: Any) -> int | None:
        """Choose the special token for a role from config.json's `ids`, or return None if none of them is special.

        `ids` is one id, or a list of all those at which generating stops. The role's usual spelling is preferred.
        """
        listed = ids if isinstance(ids, list) else [ids]
        usual = assign_roles(self.special_tokens, {}).get(role)
        if usual is not None and usual in listed:
            return usual
        return next((token for token in listed if token in list(self.special_tokens.values())), None)

    def _roles(self, config: dict[str, Any]) -> dict[str, int]:
        """Return the id of each role: by its declared spelling, or else its declared id, or else by convention."""
        declared = {}
        for role in ROLES:
            spelling = self.config.get(f"{role}_token")
            token = self.id_of(spelling) if spelling else None
            if token is None:
                token = self._among(role, config.get(f"{role}_token_id"))
            if token is not None and role != "unk":  # GPT-2 declares an unknown token that it never emits
                declared[role] = token
        added = {added.content: token for token, added in self.added.items()}
        roles = assign_roles(added, declared)
        unknown = self._facts["unknown id"]
        return roles if unknown is None or unknown in roles.values() else roles | {"unk": unknown}

    def _load(self, parse: bool) -> Any:
        reference = load(self.data, self.name)
        reference.encode_special_tokens = not parse
        return reference

    def reference(self, parse: bool) -> Any:
        """Return our own `tokenizers.Tokenizer`. Each value of `parse` has one, so that threads can share them."""
        with _loading:
            if parse not in self._references:
                self._references[parse] = self._load(parse)
        return self._references[parse]

    @cached_property
    def renamed(self) -> tuple[Any, dict[str, str], dict[int, int]]:
        """A reference that knows the special tokens only by private names, and treats their spellings as text.

        Two dicts come with it: the private name of each spelling, and the true id for each private name's id.
        """
        reference = self._load(parse=False)
        names = {key: f"\ufdd3{i}\ufdd3" for key, i in self.special_tokens.items()}
        flags = {
            key: {flag: getattr(self.added[i], flag) for flag in ADDED_FLAGS if flag != "special"}
            for key, i in self.special_tokens.items()
        }
        reference.add_tokens([tokenizers.AddedToken(names[key], **flags[key]) for key in names])
        true_ids = {reference.token_to_id(names[key]): i for key, i in self.special_tokens.items()}
        return reference, names, true_ids

    def __getstate__(self) -> dict[str, Any]:
        # A pickled reference forgets `encode_special_tokens`, so it is loaded anew.
        kept = {name: value for name, value in super().__getstate__().items() if name not in _MADE_AGAIN}
        return kept | {"_references": {}}

    def files(self) -> dict[str, bytes]:
        config = orjson.dumps(self.config, option=orjson.OPT_INDENT_2)
        return {"tokenizer.json": self.data, "tokenizer_config.json": config}

    def encode_flat(self, texts: Sequence[str], parse: bool = False) -> Flat:
        return self._encode_with(self.reference(parse), texts)

    def _encode_with(self, reference: Any, texts: Sequence[str]) -> Flat:
        try:
            encodings = reference.encode_batch_fast(list(texts), add_special_tokens=False)
        except BaseException as error:
            if not is_failure(error):
                raise
            raise RecordError(f"{self.name} failed on the text: {error}") from error
        return flatten([encoding.ids for encoding in encodings])

    @cached_property
    def cut_points(self) -> re.Pattern[str] | None:  # type: ignore[override]
        return structure.cut_points(self.spec)

    def _decode(self, ids: list[int]) -> str:
        if structure.is_byte_level(self.spec):  # also right for a tokenizer that was saved without a decoder
            return b"".join(map(self.piece, ids)).decode(errors="replace")
        return self.reference(False).decode(ids, skip_special_tokens=False)

    @cached_property
    def _read_piece(self) -> Any:
        return structure.piece_reader(self.spec)

    def piece(self, token: int) -> bytes:
        if token in self.added and self.added[token].special:
            return self.added[token].content.encode()
        spelling = self.reference(False).id_to_token(token)
        if spelling is None:
            return b""
        # An added token is matched as it is spelled, unless it only repeats a token that the model has anyway.
        if token in self.added and self.vocab.get(spelling) != token:
            return spelling.encode()
        return self._read_piece(spelling)

    @cached_property
    def merges(self) -> list[str]:
        """The BPE merges, each as the string "left right", even if the file has them as pairs."""
        merges = self._model.get("merges", [])
        return merges if not merges or isinstance(merges[0], str) else list(map(" ".join, merges))

    def _has_a_character_for_each_byte(self) -> bool:
        marks = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
        return structure.is_byte_level(self.spec) and not any(self.spec["model"].get(key) for key in marks)

    def all_pieces(self) -> list[bytes]:
        ids = list(self.vocab.values())
        if len(set(ids)) != len(self._model["vocab"]):
            return super().all_pieces()
        read: Iterable[bytes] = map(self._read_piece, self.vocab)
        if self._has_a_character_for_each_byte() and (data := structure.bytes_of("".join(self.vocab))):
            offsets = list(accumulate(map(len, self.vocab), initial=0))
            read = (data[start:stop] for start, stop in pairwise(offsets))
        pieces = dict(zip(ids, read)) | {token: self.piece(token) for token in self.added}
        return [pieces.get(token, b"") for token in range(self.vocab_size)]

    def _byte_lengths(self) -> np.ndarray:
        ids = list(self.vocab.values())
        if self._has_a_character_for_each_byte():
            return self._lengths_of(ids, self.vocab)
        if len(set(ids)) == len(self._model["vocab"]):
            return self._lengths_of(ids, map(self._read_piece, self.vocab))
        return super()._byte_lengths()  # An id or a spelling stands twice, and the library says which counts.

    def _lengths_of(self, ids: list[int], pieces: Iterable[Sized]) -> np.ndarray:
        table = np.zeros(self.vocab_size, np.int32)
        table[ids] = list(map(len, pieces))
        table[list(self.added)] = [len(self.piece(token)) for token in self.added]
        return table

    def _vocabulary(self) -> Any:
        spellings = [""] * self.vocab_size
        for spelling, token in self.vocab.items():
            spellings[token] = spelling
        for token, added in self.added.items():
            spellings[token] = added.content
        return [spellings, self.merges]
