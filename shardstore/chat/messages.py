"""Conversations as people store them, and what the two ways of laying one out have in common."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from shardstore.errors import RecordError
from shardstore.tokenizer.engines.engine import Engine

Message = dict[str, Any]
_SHAREGPT = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant", "model": "assistant"}


class Rendered(NamedTuple):
    ids: np.ndarray
    mask: np.ndarray  # whether each token is scored
    size: int  # of the text, in UTF-8 bytes, without the control tokens
    omitted: int = 0  # messages that the layout has no place for


class Layout(Protocol):
    """A way to turn a conversation into ids."""

    engine: Engine
    marks_end_of_reply: bool

    def render(self, messages: list[Message]) -> Rendered: ...


def read_messages(value: Any) -> list[Message]:
    """Take a list of role/content or from/value turns, or a dict with one under `messages`; give role/content."""
    if isinstance(value, dict) and "messages" in value:
        value = value["messages"]
    if not isinstance(value, list | tuple) or not all(isinstance(turn, dict) for turn in value):
        raise RecordError("a conversation must be a list of messages, each with role and content, or from and value")
    messages = []
    for number, turn in enumerate(value, 1):
        message = {key: item for key, item in turn.items() if item is not None}  # Arrow fills absent keys with null
        if "role" not in message and isinstance(message.get("from"), str):
            speaker = message.pop("from")
            message |= {"role": _SHAREGPT.get(speaker.lower(), speaker.lower()), "content": message.pop("value", None)}
        if message.get("tool_calls"):
            message.setdefault("content", "")
        if not isinstance(message.get("role"), str) or not isinstance(message.get("content"), str | list):
            raise RecordError(f"message {number} needs a role and a text; it has the keys {', '.join(turn)}")
        messages.append(message)
    return messages


def is_scored(message: Message) -> bool:
    """Chat data marks a reply that is only context with the weight 0."""
    return message.get("weight", 1) != 0


def encode_plain(engine: Engine, text: str, markers: set[int]) -> np.ndarray:
    """Encode `text` so that no marker's id comes out, even where the vocabulary holds it as an ordinary token."""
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
