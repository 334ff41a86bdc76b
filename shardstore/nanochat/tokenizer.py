"""Stand-ins for nanochat's tokenizer and its table of bytes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson

from shardstore.chat.canonical import read_messages
from shardstore.chat.roles import NANOCHAT, RoleLayout, read_role_spec
from shardstore.device import import_torch
from shardstore.errors import OptionError, RecordError, TokenizerError
from shardstore.storage.address import storage_at
from shardstore.tokenizer.base import unflatten
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.load import load_tokenizer
from shardstore.wording import join_names
from shardstore.write.chat_format import stored_chat_format

_ROLES = "roles.json"
_ALIASES = "aliases.json"


def _default_folder() -> Path:
    return Path(os.environ.get("NANOCHAT_BASE_DIR") or Path.home() / ".cache" / "nanochat") / "tokenizer"


def _own_role_spec(source: Any) -> dict[str, Any] | None:
    """Return the role spec of the store or the saved tokenizer at `source`, unless that is nanochat's own."""
    if not isinstance(source, str | os.PathLike) or not Path(source).expanduser().is_dir():
        return None
    if (saved := Path(source, _ROLES).expanduser()).is_file() and saved.with_name(_ALIASES).is_file():
        return read_role_spec(saved)
    spec = (stored_chat_format(storage_at(source)) or {}).get("role spec")
    return None if spec == NANOCHAT else spec


def _saved_aliases(source: Any) -> dict[str, str | None]:
    """Return the aliases that `save` has left at `source`, if any."""
    if not isinstance(source, str | os.PathLike):
        return {}
    saved = Path(source, _ALIASES).expanduser()
    return orjson.loads(saved.read_bytes()) if saved.is_file() else {}


def _aliases_of(spec: dict[str, Any]) -> dict[str, str | None]:
    """Return what stands in a role spec where nanochat has each of its special tokens."""
    aliases = {"<|bos|>": spec["start"]} if spec.get("start") else {}
    for group in ("roles", "parts"):
        for name, usual in NANOCHAT[group].items():
            role = spec.get(group, {}).get(name, {})
            aliases |= {usual[side]: role.get(side) for side in ("start", "end")}
    return aliases


class NanochatTokenizer:
    """The interface that nanochat's scripts call. Make one with `get_tokenizer`."""

    _roles: dict[str, Any] | None = None  # a role spec other than nanochat's

    def __init__(self, source: Any, aliases: Mapping[str, str | None]) -> None:
        self.tokenizer, self._roles = load_tokenizer(source), _own_role_spec(source)
        self.aliases = (_aliases_of(self._roles) if self._roles else {}) | dict(aliases)
        self._engine = Engine(self.tokenizer)
        for spelling in filter(None, self.aliases.values()):
            self.tokenizer.token_id(spelling)  # a misspelled alias fails now

    @property
    def vocab_size(self) -> int:
        return self.tokenizer.vocab_size

    def get_vocab_size(self) -> int:
        """Return the number of ids."""
        return self.tokenizer.vocab_size

    def get_special_tokens(self) -> set[str]:
        """Return the spellings of the special tokens."""
        return set(self.tokenizer.special_tokens)

    def encode_special(self, text: str) -> int:
        """Return the id of a special token, or of its alias. One aliased to None gets -1, which no model emits."""
        if text in self.aliases:
            alias = self.aliases[text]
            return self.tokenizer.token_id(alias) if alias else -1
        try:
            return self.tokenizer.token_id(text)
        except TokenizerError:
            raise TokenizerError(
                f"{self.tokenizer.name} has no {text!r}. Name a stand-in with aliases={{{text!r}: ...}}, or None to do "
                f"without. Its special tokens are: {join_names(self.tokenizer.special_tokens, 20)}."
            ) from None

    def get_bos_token_id(self) -> int:
        """Return the id that starts each document."""
        ids = self.tokenizer.special_ids
        named = "<|bos|>" in self.aliases or "bos" not in ids
        return self.encode_special("<|bos|>") if named else ids["bos"]

    def get_pad_token_id(self) -> int:
        """Return the tokenizer's PAD, or else BOS, with which nanochat pads."""
        ids = self.tokenizer.special_ids
        return ids["pad"] if "pad" in ids else max(self.get_bos_token_id(), 0)

    def get_user_start_id(self) -> int:
        """Return the id that starts a user's message."""
        return self.encode_special("<|user_start|>")

    def get_assistant_start_id(self) -> int:
        """Return the id that starts a reply."""
        return self.encode_special("<|assistant_start|>")

    def _marker(self, marker: Any) -> list[int]:
        if marker == "<|bos|>":
            marker = self.get_bos_token_id()
        token = self.encode_special(marker) if isinstance(marker, str) else marker
        return [] if token is None or token < 0 else [int(token)]

    def encode(self, text: str | list[str], prepend: Any = None, append: Any = None, num_threads: int = 8) -> Any:
        """Return the ids of a text, or of each text in a list. `num_threads` is accepted, and left to the engine."""
        if isinstance(text, str):
            return self.encode([text], prepend, append)[0]
        if not isinstance(text, list) or not all(isinstance(item, str) for item in text):
            raise OptionError(f"encode takes a str or a list of them; got {text!r:.60}.")
        before, after = self._marker(prepend), self._marker(append)
        return [before + ids.tolist() + after for ids in unflatten(self._engine.encode(text))]

    __call__ = encode

    def decode(self, ids: Any) -> str:
        """Return the text of `ids`, with special tokens spelled out."""
        return self.tokenizer.decode(ids)

    def id_to_token(self, token: int) -> str:
        """Return the text of one id."""
        return self.decode([token])

    def decode_single_token_bytes(self, token: int) -> bytes:
        """Return the bytes of one id."""
        return self.tokenizer.piece(token)

    @staticmethod
    def _spec(messages: list[Any]) -> dict[str, Any]:
        """Return the role spec. A vocabulary needs the markers of tool use only for a conversation that has some."""
        parts = [part for message in messages if isinstance(message["content"], list) for part in message["content"]]
        used = {part.get("type") for part in parts if isinstance(part, dict)}
        return NANOCHAT | {"parts": {name: part for name, part in NANOCHAT["parts"].items() if name in used}}

    def _layout(self, messages: list[Any]) -> RoleLayout:
        if self._roles:
            return RoleLayout(self._engine, self._roles)
        roles = [message["role"] for message in messages]
        turns = roles[1:] if roles[:1] == ["system"] else roles
        if not turns or turns != (["user", "assistant"] * len(turns))[: len(turns)]:
            raise RecordError(f"Roles must alternate, user first, after any system message; got {join_names(roles)}.")
        return RoleLayout(self._engine, self._spec(messages), self._marker)

    def render_conversation(self, conversation: Any, max_tokens: int | None = 2048) -> tuple[list[int], list[int]]:
        """Return the ids and an unshifted loss mask, for a dict with `messages` or a bare list of turns."""
        messages = read_messages(conversation, self._roles["roles"] if self._roles else ())
        rendered = self._layout(messages).render(messages)
        return rendered.ids[:max_tokens].tolist(), rendered.mask[:max_tokens].astype(int).tolist()

    def render_for_completion(self, conversation: Any) -> list[int]:
        """Return the ids of the conversation less its last reply, and then the marker that starts one."""
        messages = read_messages(conversation)
        if not messages or messages[-1]["role"] != "assistant":
            raise RecordError("render_for_completion needs a conversation that ends with the assistant's message.")
        return self.render_conversation(messages[:-1])[0] + self._marker("<|assistant_start|>")

    def save(self, tokenizer_dir: str | os.PathLike[str]) -> None:
        """Write the files that `get_tokenizer(tokenizer_dir)` loads, with the aliases and any role spec."""
        folder = Path(tokenizer_dir).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in (self.tokenizer.files() | {_ALIASES: orjson.dumps(self.aliases)}).items():
            (folder / name).write_bytes(data)
        if self._roles:
            (folder / _ROLES).write_bytes(orjson.dumps(self._roles))


def get_tokenizer(path: Any = None, aliases: Mapping[str, str | None] | None = None) -> NanochatTokenizer:
    """Wrap anything that `shardstore.load_tokenizer` takes: by default, nanochat's tokenizer folder.

    `aliases` maps nanochat's special tokens to those of this vocabulary, or to None to leave one out. A store that
    was built with a role spec supplies them, and its conversations are rendered by that spec.
    """
    source = _default_folder() if path is None else path
    return NanochatTokenizer(source, _saved_aliases(source) if aliases is None else aliases)


def get_token_bytes(device: Any = "cpu", path: Any = None) -> Any:
    """Return an int32 tensor of each id's length in bytes, or 0 if it is special. `path` is as for `get_tokenizer`."""
    wrapped = path if isinstance(path, NanochatTokenizer) else get_tokenizer(path)
    table = wrapped.tokenizer.token_bytes.copy()
    return import_torch().from_numpy(table).to(device)
