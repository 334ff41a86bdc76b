"""Bring a conversation to one form, whichever of the usual layouts it was stored in.

These three become the same message:

    {"role": "Assistant", "tool_calls": [{"name": "tide", "arguments": {"port": "Oban"}}]}
    {"role": "assistant", "function_call": {"name": "tide", "arguments": "{\\"port\\": \\"Oban\\"}"}}
    {"from": "function_call", "value": "{\\"name\\": \\"tide\\", \\"arguments\\": {\\"port\\": \\"Oban\\"}}"}

    {"role": "assistant", "content": None,
     "tool_calls": [{"type": "function", "function": {"name": "tide", "arguments": {"port": "Oban"}}}]}
"""

import contextlib
import json
from collections.abc import Collection
from typing import Any

from shardstore.chat.agents import from_anthropic, from_olmo, with_usual_schema
from shardstore.chat.marks import follow_marks
from shardstore.chat.messages import CALL_TEXT, OLMO_ROLE, REASONING, Conversation, Message, function_of
from shardstore.errors import RecordError
from shardstore.inputs.parse.values import parse_nested_json, without_nulls
from shardstore.wording import join_names

REASONING_KEYS = (REASONING, "reasoning", "thinking")
_ALIASES = {
    "human": "user",
    **dict.fromkeys(["gpt", "chatgpt", "bot", "model", "ai", "bing", "bard"], "assistant"),
    **dict.fromkeys(["observation", "function", "function_response", "tool_response"], "tool"),
    "tool_call": "function_call",
}
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_PART_TYPES = (
    "text",
    "input_text",
    "output_text",
    "image",
    "image_url",
    "input_image",
    "audio",
    "input_audio",
    "video",
)
_SET_BY_THE_BUILD = {"messages", "tools", "add_generation_prompt"}


def _decoded(value: Any, what: str) -> Any:
    """Parse `value` as JSON if it is a string. Tables, and files that must keep one schema, store nested values so.

    `what` names the value in an error.
    """
    if not isinstance(value, str):
        return value
    try:
        return parse_nested_json(value) if value.strip() else None
    except RecordError as error:
        raise RecordError(f"{what} can't be read: {error}") from None


def _listed(value: Any, what: str) -> list[Any]:
    """Return a list of decoded items, from None, a single item, a list, or any of these as JSON."""
    value = _decoded(value, what)
    if value is None:
        return []
    return [_decoded(item, what) for item in value] if isinstance(value, list) else [value]


def _wrapped(item: Any) -> Any:
    """Return a tool call or a tool definition with its name under `function`, even if it had the name at the top."""
    if function_of(item):
        return item if "type" in item else {"type": "function", **item}
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        return item
    outer = {"id": item["id"]} if "id" in item else {}
    function = {key: value for key, value in item.items() if key not in ("id", "type")}
    return outer | {"type": "function", "function": function}


def _read_call(call: Any) -> Any:
    """Return a tool call in the one form, with its arguments as a dict if they are a JSON object."""
    call = _wrapped(call)
    function = function_of(call)
    if function is None:
        return call
    key = next((key for key in _ARGUMENT_KEYS if key in function), None)
    if key is None and (unknown := function.keys() - {"name", "id", "index"}):
        raise RecordError(f"a tool call has {join_names(sorted(unknown))}, but no `arguments`")
    function = dict(function)
    arguments = function.pop(key, None) if key else None
    with contextlib.suppress(RecordError):  # Some tools take bare text. The layout counts those.
        decoded = _decoded(arguments, "the arguments")
        if decoded is None or isinstance(decoded, dict):
            arguments = decoded or {}
    return call | {"function": function | {"arguments": arguments}}


def _read_role(name: str, own_roles: Collection[str]) -> str:
    """Return the usual name of a role, such as "user" for "Human", unless `own_roles` has the name as it is."""
    plain = name.strip().lower()
    usual = _ALIASES.get(plain, plain)
    if own_roles:
        return next((role for role in (name, usual, plain) if role in own_roles), usual)
    return usual


def _move_reasoning(message: Message) -> None:
    texts = [message.pop(key) for key in REASONING_KEYS if key in message]
    if not all(isinstance(text, str) for text in texts) or len(set(texts) - {""}) > 1:
        raise RecordError(f"it needs one text among {', '.join(REASONING_KEYS)}; it has {texts!r:.80}")
    if texts:
        message[REASONING] = max(texts)


def _move_calls(message: Message) -> None:
    calls = _listed(message.pop("tool_calls", None), "its tool_calls")
    calls = calls or _listed(message.pop("function_call", None), "its function_call")
    if not (message.get(CALL_TEXT) and isinstance(message[CALL_TEXT], str)):  # It is no text of OLMo's, but a list.
        calls += _listed(message.pop(CALL_TEXT, None), f"its {CALL_TEXT}")
    if calls:
        message["tool_calls"] = list(map(_read_call, calls))


def _move_refusal(message: Message) -> None:
    """Move OpenAI's `refusal` into the content, if the message has no other."""
    if message.get("refusal") and not message.get("content"):
        message["content"] = message.pop("refusal")


def _read_call_turn(message: Message) -> None:
    """Turn ShareGPT's `function_call` turn into an assistant's message. The turn may start with a thought."""
    message["role"] = "assistant"
    calls = message.pop("content", None)
    if isinstance(calls, str) and calls.lstrip().startswith("<think>"):
        thought, _, calls = calls.strip().removeprefix("<think>").partition("</think>")
        message[REASONING] = thought.strip()
    message["tool_calls"] = calls


def _read_message(turn: dict[str, Any], own_roles: Collection[str]) -> Message:
    message = {key: item for key, item in turn.items() if item is not None}
    if "role" not in message and "from" in message:  # ShareGPT
        message["role"] = message.pop("from")
        if "value" in message:
            message["content"] = message.pop("value")
    if not isinstance(message.get("role"), str):
        raise RecordError(f"it needs a role and a text; it has the keys {', '.join(turn)}")
    message["role"] = _read_role(message["role"], own_roles)
    if message["role"] == "function_call" and "function_call" not in own_roles:
        _read_call_turn(message)
    if message.keys() != {"role", "content"}:
        _move_reasoning(message)
        _move_calls(message)
        _move_refusal(message)
        follow_marks(message)

    if "tool_calls" in message:
        message.setdefault("content", None)
    elif REASONING in message or CALL_TEXT in message:
        message.setdefault("content", "")
    elif message["role"] == "tool" and "content" in message and not _is_text(message["content"]):
        message["content"] = json.dumps(message["content"], ensure_ascii=False, default=str)
    elif not isinstance(message.get("content"), str | list):
        raise RecordError(f"it needs a role and a text; it has the keys {', '.join(turn)}")
    return message


def _is_text(result: Any) -> bool:
    """Return whether a tool's result is a string or a list of parts, and not other JSON, such as a list of records."""
    if isinstance(result, list) and result:
        return all(isinstance(part, dict) and part.get("type") in _PART_TYPES for part in result)
    return isinstance(result, str)


def _name_results(messages: list[Message]) -> None:
    """Add the tool's name to each result that names neither its tool nor its call. Results answer calls in order."""
    open_calls: list[Any] = []
    for message in messages:
        if message["role"] != "tool":
            open_calls = list(message.get("tool_calls", ()))
        elif open_calls:
            function = function_of(open_calls.pop(0))
            if function and "tool_call_id" not in message:
                message.setdefault("name", function["name"])


def _was_filled_with_nulls(turns: list[dict[str, Any]]) -> bool:
    """Return whether the turns were saved from a table, which gives every row all keys and fills the gaps with null.

    Nothing else gives a user's turn the key `tool_calls`.
    """
    return any(turn.get("role") == "user" and turn.get("tool_calls", ()) is None for turn in turns)


def _turns_of(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, dict) and "messages" in value:
        value = value["messages"]
    if isinstance(value, list | tuple):
        turns = [_decoded(turn, "a message") if isinstance(turn, str) and turn[:1] == "{" else turn for turn in value]
        if all(isinstance(turn, dict) for turn in turns):
            return turns
    raise RecordError("a conversation must be a list of messages, each with role and content, or from and value")


def read_messages(value: Any, own_roles: Collection[str] = ()) -> list[Message]:
    """Return the messages in the one form. `value` is a list of turns, or a dict that has one under `messages`.

    >>> read_messages([{"from": "human", "value": "Hi"}])
    [{'role': 'user', 'content': 'Hi'}]
    """
    turns = _turns_of(value)
    if _was_filled_with_nulls(turns):
        turns = without_nulls(turns)
    messages: list[Message] = []
    tool_names: dict[str, Any] = {}
    for number, turn in enumerate(turns, 1):
        try:
            messages += [_read_message(usual, own_roles) for usual in from_anthropic(turn, tool_names)]
        except RecordError as error:
            raise RecordError(f"message {number}: {error}") from None
    _name_results(messages)
    return messages


def read_settings(value: Any) -> dict[str, Any] | None:
    """Return the checked settings for a template, such as a record's `chat_template_kwargs`, or None if empty."""
    settings = _decoded(value, "chat_template_kwargs")
    if settings and (not isinstance(settings, dict) or _SET_BY_THE_BUILD & settings.keys()):
        raise RecordError(f"a template's settings are an object with none of the keys {sorted(_SET_BY_THE_BUILD)}")
    return settings or None


def _with_system(messages: list[Message], system: Any) -> list[Message]:
    if isinstance(system, list) and all(isinstance(part, dict) and "text" in part for part in system):  # Anthropic's
        system = "".join(str(part["text"]) for part in system)
    if not isinstance(system, str | None):
        raise RecordError(f"its system field holds {system!r:.60}, not text. To pass over it, give --system-field ''")
    message = {"role": "system", "content": system}
    if not system or system.isspace() or (messages and message.items() <= messages[0].items()):
        return messages
    return [message, *messages]


def read_conversation(value: Any, extras: dict[str, Any], own_roles: Collection[str] = ()) -> Conversation:
    """Return a record's conversation in the one form, with its tools and its settings.

    `extras` are the record's other fields: `tools` or `functions`, `system` and `chat_template_kwargs`.
    """
    if isinstance(value, dict):  # They may also stand beside its `messages`.
        extras = value | {name: extra for name, extra in extras.items() if extra is not None}
    messages = _with_system(read_messages(value, own_roles), extras.get("system"))
    tools = _listed(extras.get("tools") or extras.get("functions"), "its tools (to pass over them: --tools-field '')")
    if OLMO_ROLE not in own_roles and any(CALL_TEXT in message or "functions" in message for message in messages):
        within_messages = [tool for listed in from_olmo(messages) for tool in _listed(listed, "a message's functions")]
        tools = tools or within_messages
        _name_results(messages)
    if tools and _was_filled_with_nulls(_turns_of(value)):
        tools = without_nulls(tools)
    tools = [_wrapped(with_usual_schema(tool)) for tool in tools]
    settings = read_settings(extras.get("chat_template_kwargs"))
    return Conversation(messages, tools or None, settings)
