"""Stand-ins for nanochat's tokenizer, byte table and data loader. docs/migrating.md shows the lines to change."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson

from shardstore.chat.canonical import read_messages
from shardstore.chat.roles import NANOCHAT, RoleLayout
from shardstore.device import import_torch
from shardstore.errors import OptionError, RecordError, StateError, TokenizerError
from shardstore.loader import Loader
from shardstore.read.open import open as open_store
from shardstore.tokenizer.base import unflatten
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.load import load_tokenizer
from shardstore.views.chunks import Chunks
from shardstore.views.packed import Packed
from shardstore.wording import join_names

__all__ = ["NanochatTokenizer", "data_loader", "data_loader_with_state", "get_token_bytes", "get_tokenizer"]


def _default_folder() -> Path:
    return Path(os.environ.get("NANOCHAT_BASE_DIR") or Path.home() / ".cache" / "nanochat") / "tokenizer"


class NanochatTokenizer:
    """The interface that nanochat's scripts call. Make one with `get_tokenizer`."""

    def __init__(self, source: Any, aliases: Mapping[str, str | None]) -> None:
        self.tokenizer, self.aliases = load_tokenizer(source), dict(aliases)
        self._engine = Engine(self.tokenizer)
        for spelling in filter(None, self.aliases.values()):
            self.tokenizer.token_id(spelling)  # a misspelled alias fails now

    def get_vocab_size(self) -> int:
        return self.tokenizer.vocab_size

    def get_special_tokens(self) -> set[str]:
        return set(self.tokenizer.special_tokens)

    def encode_special(self, text: str) -> int:
        """The id of a special token, or of its alias. One aliased to None gets -1, which no model ever emits."""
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
        ids = self.tokenizer.special_ids
        named = "<|bos|>" in self.aliases or "bos" not in ids
        return self.encode_special("<|bos|>") if named else ids["bos"]

    def get_pad_token_id(self) -> int:
        """The tokenizer's PAD, or else BOS, with which nanochat pads."""
        ids = self.tokenizer.special_ids
        return ids["pad"] if "pad" in ids else max(self.get_bos_token_id(), 0)

    def get_user_start_id(self) -> int:
        return self.encode_special("<|user_start|>")

    def get_assistant_start_id(self) -> int:
        return self.encode_special("<|assistant_start|>")

    def _marker(self, marker: Any) -> list[int]:
        if marker == "<|bos|>":
            marker = self.get_bos_token_id()
        token = self.encode_special(marker) if isinstance(marker, str) else marker
        return [] if token is None or token < 0 else [int(token)]

    def encode(self, text: str | list[str], prepend: Any = None, append: Any = None, num_threads: int = 8) -> Any:
        """Ids for a text, or a list of them for a list. `num_threads` is taken, and left to the engine."""
        if isinstance(text, str):
            return self.encode([text], prepend, append)[0]
        if not isinstance(text, list) or not all(isinstance(one, str) for one in text):
            raise OptionError(f"encode takes a str or a list of them; got {text!r:.60}.")
        before, after = self._marker(prepend), self._marker(append)
        return [before + ids.tolist() + after for ids in unflatten(self._engine.encode(text))]

    __call__ = encode

    def decode(self, ids: Any) -> str:
        return self.tokenizer.decode(ids)

    def id_to_token(self, token: int) -> str:
        return self.decode([token])

    def decode_single_token_bytes(self, token: int) -> bytes:
        return self.tokenizer.piece(token)

    @staticmethod
    def _spec(messages: list[Any]) -> dict[str, Any]:
        """A vocabulary needs the markers of tool use only for a conversation that has some."""
        parts = [part for message in messages if isinstance(message["content"], list) for part in message["content"]]
        used = {part.get("type") for part in parts if isinstance(part, dict)}
        return NANOCHAT | {"parts": {name: part for name, part in NANOCHAT["parts"].items() if name in used}}

    def render_conversation(self, conversation: Any, max_tokens: int | None = 2048) -> tuple[list[int], list[int]]:
        """Ids and an unshifted loss mask, for a dict with `messages` or a bare list of turns."""
        messages = read_messages(conversation)
        roles = [message["role"] for message in messages]
        turns = roles[1:] if roles[:1] == ["system"] else roles
        if not turns or turns != (["user", "assistant"] * len(turns))[: len(turns)]:
            raise RecordError(f"Roles must alternate, user first, after any system message; got {join_names(roles)}.")
        rendered = RoleLayout(self._engine, self._spec(messages), self._marker).render(messages)
        return rendered.ids[:max_tokens].tolist(), rendered.mask[:max_tokens].astype(int).tolist()

    def render_for_completion(self, conversation: Any) -> list[int]:
        """The conversation less its last reply, and then the marker that starts one."""
        messages = read_messages(conversation)
        if not messages or messages[-1]["role"] != "assistant":
            raise RecordError("render_for_completion needs a conversation that ends with the assistant's message.")
        return self.render_conversation(messages[:-1])[0] + self._marker("<|assistant_start|>")

    def save(self, tokenizer_dir: str | os.PathLike[str]) -> None:
        """Write the files that `get_tokenizer(tokenizer_dir)` loads, with the aliases."""
        folder = Path(tokenizer_dir)
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in (self.tokenizer.files() | {"aliases.json": orjson.dumps(self.aliases)}).items():
            (folder / name).write_bytes(data)


def get_tokenizer(path: Any = None, aliases: Mapping[str, str | None] | None = None) -> NanochatTokenizer:
    """Wrap anything that `shardstore.load_tokenizer` takes: by default, nanochat's tokenizer folder.

    `aliases` maps nanochat's special tokens to those of this vocabulary, or to None to leave one out.
    """
    source = _default_folder() if path is None else path
    if aliases is None and isinstance(source, str | os.PathLike) and (saved := Path(source, "aliases.json")).is_file():
        aliases = orjson.loads(saved.read_bytes())
    return NanochatTokenizer(source, aliases or {})


def get_token_bytes(device: Any = "cpu", path: Any = None) -> Any:
    """An int32 tensor of each id's length in bytes, with 0 for special tokens. `path` is as for `get_tokenizer`."""
    wrapped = path if isinstance(path, NanochatTokenizer) else get_tokenizer(path)
    table = wrapped.tokenizer.token_bytes.copy()
    return import_torch().from_numpy(table).to(device)


def data_loader_with_state(
    store: Any,
    B: int,
    T: int,
    split: str = "train",
    *,
    device: Any = "cuda",
    resume_state_dict: dict[str, Any] | None = None,
    seed: int = 0,
) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """Yield (inputs, targets, state) for ever. Ignored targets are -1. Resuming from a state gives the next batch.

    Text is read as `Chunks`, so every token is a target once an epoch; chat and pairs are `Packed`. The val split isn't
    shuffled. In the state, `pq_idx` is the step, `rg_idx` the row within the epoch, and `epoch` counts from 1.
    """
    opened = open_store(store, split)
    view = (
        Packed(opened, T, ignore_index=-1) if opened.reader.has_mask else Chunks(opened, T, tail="pad", ignore_index=-1)
    )
    loader = Loader(view, B, shuffle=split == "train", seed=seed, epochs=None, tail="pad", device=device)
    if resume_state_dict is not None:
        if "shardstore" not in resume_state_dict:
            raise StateError("This state is from nanochat's own loader, whose place a store can't tell. Pass None.")
        loader.load_state_dict(resume_state_dict["shardstore"])

    def batches() -> Iterator[tuple[Any, Any, dict[str, Any]]]:
        for batch in loader:
            state = loader.state_dict()
            shown = {"pq_idx": state["step"], "rg_idx": state["position"], "epoch": state["epoch"] + 1}
            yield batch["input_ids"], batch["targets"], shown | {"shardstore": state}

    return batches()


def data_loader(
    store: Any,
    B: int,
    T: int,
    split: str = "train",
    *,
    device: Any = "cuda",
    resume_state_dict: dict[str, Any] | None = None,
    seed: int = 0,
) -> Iterator[tuple[Any, Any]]:
    """The same, without the state: what `evaluate_bpb` takes."""
    batches = data_loader_with_state(store, B, T, split, device=device, resume_state_dict=resume_state_dict, seed=seed)
    return ((inputs, targets) for inputs, targets, _ in batches)
