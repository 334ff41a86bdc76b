"""Lay out a conversation by a role spec: a start and an end marker for each role, and what is scored."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from shardstore.chat import notes
from shardstore.chat.messages import CALL_TEXT, REASONING, SCORED_ELSEWHERE, Conversation, Message, Rendered, is_scored
from shardstore.errors import OptionError, RecordError
from shardstore.tokenizer.base import utf8_size
from shardstore.tokenizer.engines.engine import Engine
from shardstore.wording import join_names

_ALL = ["start", "text", "end"]
NANOCHAT: dict[str, Any] = {
    "start": "<|bos|>",
    "system": "merge",
    "roles": {
        "user": {"start": "<|user_start|>", "end": "<|user_end|>"},
        "assistant": {"start": "<|assistant_start|>", "end": "<|assistant_end|>", "scored": ["text", "end"]},
    },
    "parts": {
        "python": {"start": "<|python_start|>", "end": "<|python_end|>", "scored": _ALL},
        "python_output": {"start": "<|output_start|>", "end": "<|output_end|>"},
    },
}
_EXAMPLE = '{"start": "<s>", "roles": {"user": {"start": "<u>"}, "assistant": {"end": "</s>", "scored": ["text"]}}}'


def read_role_spec(source: Any) -> dict[str, Any]:
    """Return a checked role spec. `source` is a dict, the path of a JSON file, or "nanochat"."""
    spec = NANOCHAT if source == "nanochat" else source
    try:
        if isinstance(spec, str | os.PathLike):
            spec = orjson.loads(Path(spec).read_bytes().removeprefix(b"\xef\xbb\xbf"))
        if unknown := spec.keys() - {"start", "system", "roles", "parts"}:
            raise ValueError(f"unknown keys {join_names(unknown)}")
        if spec.get("system", "merge") != "merge" or not isinstance(spec.get("start", ""), str):
            raise ValueError('`system` can only be "merge", and `start` is a string')
        for name, entry in [*spec["roles"].items(), *spec.get("parts", {}).items()]:
            if entry.keys() - {"start", "end", "scored"} or set(entry.get("scored", [])) - set(_ALL):
                raise ValueError(f"{name} may have start, end and scored, which lists some of {_ALL}")
            if not all(isinstance(entry.get(key) or "", str) for key in ("start", "end")):
                raise ValueError(f"the markers of {name} must be strings")
        if not any(entry.get("scored") for entry in spec["roles"].values()):
            raise ValueError("no role is scored")
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise OptionError(f"Can't use the role spec {source!r:.80}: {error}. One looks like {_EXAMPLE}") from None
    return spec


def encode_plain(engine: Engine, text: str, markers: set[int]) -> np.ndarray:
    """Encode `text` so that no marker's id comes out, even where the vocabulary holds it as an ordinary token.

    If one does come out, the text is cut in the middle of each spelling of that marker, and the pieces are encoded
    separately. With the marker <human>, "a<human>b" is encoded as "a<hu" and "man>b".
    """
    ids = engine.encode([text])[0]
    for marker in markers.intersection(ids.tolist()):
        spelling = engine.tokenizer.decode([marker])
        if len(spelling) > 1 and spelling.strip() and spelling in text:
            half = len(spelling) // 2
            *pieces, last = text.split(spelling)
            pieces = [spelling[half:] * (i > 0) + piece + spelling[:half] for i, piece in enumerate(pieces)]
            pieces.append(spelling[half:] + last)
            return np.concatenate([encode_plain(engine, piece, markers) for piece in pieces])
    return ids


def _left_out(conversation: Conversation) -> list[notes.Note]:
    """Return a note for each tool call, reasoning and tool definition. A role spec has a place only for content."""
    messages = conversation.messages
    calls = [notes.LEFT_OUT for message in messages for _ in message.get("tool_calls", ())]
    calls += [notes.LEFT_OUT for message in messages if CALL_TEXT in message]
    uncounted = [message for message in messages if SCORED_ELSEWHERE not in message]
    reasoning = [notes.REASONING_LEFT_OUT for message in uncounted if message.get(REASONING)]
    return calls + reasoning + [notes.TOOL_LEFT_OUT for _ in conversation.tools or ()]


@dataclass(frozen=True)
class _Role:
    start: list[int]
    end: list[int]
    scored: list[str]


class RoleLayout:
    """The layout that puts a role spec's markers around each message.

    `resolve` turns a marker's spelling into its ids. By default, each marker must be one token of the vocabulary.
    With `parse`, a special token that a reply spells becomes its id.
    """

    def __init__(
        self,
        engine: Engine,
        spec: dict[str, Any],
        resolve: Callable[[str], list[int]] | None = None,
        *,
        parse: bool = False,
    ) -> None:
        self.engine = engine
        self._reply_engine = Engine(engine.tokenizer, parse=True, fast=engine.fast) if parse else None
        self.engines = [engine, self._reply_engine] if self._reply_engine else [engine]
        self.merge_system = "system" in spec
        self.resolve = resolve or (lambda spelling: [engine.tokenizer.token_id(spelling)])
        self.start = self._marker(spec.get("start"))
        self.roles = {name: self._role(entry) for name, entry in spec.get("roles", {}).items()}
        self.parts = {name: self._role(entry) for name, entry in spec.get("parts", {}).items()}
        self.own_roles = set(self.roles)
        self.reply_roles = {name for name, role in self.roles.items() if role.scored}
        self.warnings: list[str] = []
        layouts = [*self.roles.values(), *self.parts.values()]
        self.markers = {*self.start, *(token for role in layouts for token in role.start + role.end)}

    def _marker(self, spelling: str | None) -> list[int]:
        return self.resolve(spelling) if spelling else []

    def _role(self, entry: dict[str, Any]) -> _Role:
        return _Role(self._marker(entry.get("start")), self._marker(entry.get("end")), entry.get("scored", []))

    def _segments(self, role: _Role, content: str | list[Any]) -> list[tuple[list[int] | str, bool]]:
        """Return a message as a list of segments, each a marker's ids or a text, with whether it is scored."""
        inner: list[tuple[list[int] | str, bool]] = []
        for part in [{"text": content}] if isinstance(content, str) else content:
            kind = part.get("type", "text") if isinstance(part, dict) else None
            if kind not in ["text", *self.parts] or not isinstance(part.get("text"), str):
                raise RecordError(f"a message has a part of the type {kind!r}, or with no text; add it under `parts`")
            scored = "text" in role.scored
            inner += [(part["text"], scored)] if kind == "text" else self._segments(self.parts[kind], part["text"])
        return [(role.start, "start" in role.scored), *inner, (role.end, "end" in role.scored)]

    def _encode(self, run: list[int] | str, is_models: bool) -> np.ndarray:
        """Return the ids of a segment. `is_models` says whether it is the model that writes it."""
        if not isinstance(run, str):
            return np.array(run, np.uint32)
        if is_models and self._reply_engine:
            return self._reply_engine.encode([run])[0]
        return encode_plain(self.engine, run, self.markers)

    def render(self, messages: list[Message]) -> Rendered:
        if self.merge_system and messages and messages[0]["role"] == "system":
            system, user, *rest = messages if len(messages) > 1 else [*messages, {"role": None}]
            if user["role"] != "user" or not all(isinstance(turn["content"], str) for turn in (system, user)):
                raise RecordError("a system message must be followed by a user's text")
            messages = [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *rest]
        segments: list[tuple[list[int] | str, bool]] = [(self.start, False)]
        runs = [self._encode(self.start, is_models=False)]
        for message in messages:
            if message["role"] not in self.roles:
                raise RecordError(f"the role {message['role']!r} isn't in the role spec ({join_names(self.roles)})")
            turn = self._segments(self.roles[message["role"]], message["content"] or "")
            segments += [(run, scored and is_scored(message)) for run, scored in turn]
            runs += [self._encode(run, scored) for run, scored in turn]
        table = self.engine.tokenizer.token_bytes
        size = sum(utf8_size(run) if isinstance(run, str) else int(table[run].sum()) for run, _ in segments)
        mask = np.repeat([scored for _, scored in segments], [len(run) for run in runs])
        return Rendered(np.concatenate(runs), mask, size)

    def render_all(self, conversations: list[Conversation]) -> list[Rendered]:
        return [self.render(chat.messages)._replace(notes=_left_out(chat)) for chat in conversations]
