"""The one form of a conversation, and the interface that the two layouts share: a chat template and a role spec."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from shardstore.chat.notes import Note
from shardstore.tokenizer.engines.engine import Engine

# A message has a `role` and a `content`, and perhaps `reasoning_content`, `tool_calls`, `weight` and the user's keys.
Message = dict[str, Any]
REASONING = "reasoning_content"
CALL_TEXT = "function_calls"  # OLMo 3's tool calls, which are one text
OLMO_ROLE = "environment"  # A layout that has this among its own roles takes OLMo 3's messages as they are.
SCORED_ELSEWHERE = "is scored in another document"  # a key that --per-reply gives to the earlier replies


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None = None  # the definitions of the tools that the assistant may call
    settings: dict[str, Any] | None = None  # for the template, such as enable_thinking


class Rendered(NamedTuple):
    ids: np.ndarray
    mask: np.ndarray  # whether each token is scored
    size: int  # of the text, in UTF-8 bytes, without the control tokens
    notes: Sequence[Note] = ()  # one for each thing that the layout left out, or doesn't know


class Layout(Protocol):
    """A way to turn conversations into ids."""

    engines: list[Engine]
    warnings: list[str]  # about the layout itself
    own_roles: set[str]  # the names that it defines. They are kept as they are, even if they are aliases of others.
    reply_roles: set[str]  # those whose messages the model writes
    markers: set[int]  # the ids that can end a reply, as no ordinary text can

    def render_all(self, conversations: list[Conversation]) -> list[Rendered]: ...


def is_scored(message: Message) -> bool:
    """Return whether the message may take loss. The weight 0 marks a reply that is only context."""
    return message.get("weight", 1) != 0


def function_of(call: Any) -> dict[str, Any] | None:
    """Return the `function` dict of a tool call or a tool definition, or None if it has no such dict with a name."""
    function = call.get("function") if isinstance(call, dict) else None
    return function if isinstance(function, dict) and isinstance(function.get("name"), str) else None


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value, with `change` applied to each string in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value
