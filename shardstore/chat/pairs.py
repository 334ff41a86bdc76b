"""Make conversations from a prompt and its answers. Each of those may be a text or a list of messages."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

from shardstore.chat.canonical import read_conversation, read_messages
from shardstore.chat.messages import CALL_TEXT, Conversation, Message
from shardstore.chat.notes import TWO_PROMPTS, Note
from shardstore.errors import RecordError
from shardstore.inputs.parse.values import parse_nested_json

_SAID = ("content", "tool_calls", CALL_TEXT)


def _is_turn(value: Any) -> bool:
    has_role = isinstance(value, dict) and "role" in value and not value.keys().isdisjoint(_SAID)
    return has_role or (isinstance(value, dict) and value.keys() >= {"from", "value"})


def decoded_turns(value: Any) -> Any:
    """Return the messages that a string holds as JSON, as a table's cell may. Return any other value as it is."""
    if isinstance(value, str) and value.startswith("["):
        with contextlib.suppress(RecordError):
            turns = parse_nested_json(value)
            if turns and all(map(_is_turn, turns)):
                return turns
    return value


def _messages(value: Any, role: str, own_roles: Collection[str]) -> list[Message]:
    """Return a prompt or an answer as a list of messages. A plain text becomes one message with this role."""
    value = decoded_turns(value)
    if isinstance(value, str):
        return [{"role": role, "content": value}] if value or role == "assistant" else []
    return read_messages([value] if isinstance(value, dict) and "messages" not in value else value, own_roles)


def _gist(message: Message) -> Any:
    """Return the role, the stripped text and the tool calls, which decide whether two messages are the same."""
    content = message["content"]
    if isinstance(content, list):
        content = "".join(str(part.get("text", part) if isinstance(part, dict) else part) for part in content)
    return message["role"], (content or "").strip(), message.get("tool_calls"), message.get(CALL_TEXT)


def _own_prompt(sides: list[list[Message]]) -> list[Message]:
    """Return the prompt that is inside the answers: the messages that all of them start with.

    Those count only if one of them is neither the assistant's nor a tool's, and each answer keeps at least its last
    message. A single answer may go on for several turns, so only what comes before its first reply is its prompt.
    """
    shared = []
    for first, *others in zip(*(side[:-1] for side in sides)):
        if any(other != first for other in others) or (not others and first["role"] == "assistant"):
            break
        shared.append(first)
    return shared if any(message["role"] not in ("assistant", "tool") for message in shared) else []


def conversations_of(
    prompt: Any, answers: Sequence[Any], extras: dict[str, Any], own_roles: Collection[str]
) -> tuple[list[Conversation], list[Note]]:
    """Return a conversation for each answer, in which only the answer is scored, and any notes about the record.

    `prompt` may be None, if the answers hold their own.
    """
    if isinstance(prompt, dict) and "messages" in prompt:  # as in OpenAI's files, with the tools beside them
        extras = prompt | extras
    given = [] if prompt is None else _messages(prompt, "user", own_roles)
    sides = [_messages(answer, "assistant", own_roles) for answer in answers]
    shared = _own_prompt(sides)
    # UltraFeedback has the prompt in its own field, and again at the start of each answer.
    repeated = list(map(_gist, shared))
    given = [message for message in given if _gist(message) not in repeated]
    has_two_prompts = shared and any(message["role"] == "user" for message in given)
    context = [message | {"weight": 0} for message in given + shared]
    conversations = [read_conversation(context + side[len(shared) :], extras, own_roles) for side in sides]
    return conversations, [TWO_PROMPTS] if has_two_prompts else []
