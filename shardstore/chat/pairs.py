"""Make conversations of a prompt and its answers. Each may be a text or a list of messages."""

from collections.abc import Collection, Sequence
from typing import Any

from shardstore.chat.canonical import read_conversation, read_messages
from shardstore.chat.messages import Conversation, Message
from shardstore.errors import RecordError
from shardstore.inputs.values import parse_nested_json


def looks_like_messages(value: Any) -> bool:
    turns = value if isinstance(value, list) else [value]
    return bool(turns) and all(isinstance(turn, dict) and ("role" in turn or "from" in turn) for turn in turns)


def _turns(value: Any, role: str) -> list[Any]:
    """A text is one message of this role, unless it is a table's cell that holds messages as JSON."""
    if isinstance(value, str) and value.startswith("["):
        try:
            decoded = parse_nested_json(value)
        except RecordError:
            decoded = None
        value = decoded if looks_like_messages(decoded) else value
    if isinstance(value, str):
        return [{"role": role, "content": value}] if value or role == "assistant" else []
    return value if isinstance(value, list) else [value]


def _shared_start(answers: list[list[Message]]) -> list[Message]:
    """The messages that both sides of a pair start with. Each keeps at least its last one."""
    shared = []
    for chosen, rejected in zip(*(answer[:-1] for answer in answers)):
        if chosen != rejected:
            break
        shared.append(chosen)
    return shared


def conversations_of(
    prompt: Any, answers: Sequence[Any], extras: dict[str, Any], own_roles: Collection[str]
) -> list[Conversation]:
    """One for each answer, in which only that is scored. `prompt` may be None."""
    prompt_turns = [] if prompt is None else _turns(prompt, "user")
    sides = [read_messages(_turns(answer, "assistant"), own_roles) for answer in answers]
    shared = _shared_start(sides) if len(sides) == 2 else []
    if shared and all(message in shared for message in read_messages(prompt_turns, own_roles)):
        prompt_turns = []  # UltraFeedback has the prompt in its own field, and again at the start of each side.
    elif prompt_turns and not any(message["role"] == "user" for message in shared):
        shared = []  # Both answers merely begin alike.
    conversations = []
    for side in sides:
        context = [turn | {"weight": 0} if isinstance(turn, dict) else turn for turn in prompt_turns + shared]
        conversations.append(read_conversation(context + side[len(shared) :], extras, own_roles))
    return conversations
