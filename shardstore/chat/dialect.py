"""Hand messages to a template in the form that it needs. Templates disagree, and most don't complain of a wrong one.

Given a call's arguments as a string, Qwen 2.5 prints them quoted and escaped; given an object, DeepSeek V3 fails.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from shardstore.chat.canonical import REASONING_KEYS
from shardstore.chat.messages import CALL_TEXT, REASONING, Message, function_of
from shardstore.chat.probes import ANSWER, KEY, QUESTION, REPLY, THOUGHT, USER, VALUE, attempt, calling
from shardstore.errors import RecordError

_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_PARTS = ("thinking", "reasoning")


def _text_of(part: Any) -> tuple[Any, Any]:
    """Return the type and the text of one part of a message's content."""
    if not isinstance(part, dict):
        return "text", part
    kind = part.get("type", "text")
    if kind not in _TEXT_PARTS + _REASONING_PARTS:
        raise RecordError(f"a message has a part of the type {kind!r:.40}, and only text can be stored")
    text = part.get(kind) if part.get("text") is None else part["text"]
    if kind in _REASONING_PARTS and isinstance(text, list):  # Mistral's thinking has parts of its own.
        texts = [inner for _, inner in map(_text_of, text)]
        text = "".join(texts) if all(isinstance(inner, str) for inner in texts) else None
    return kind, text


def with_parts_joined(message: Message) -> Message:
    """Return the message with its content as one string. Parts that hold reasoning go to the reasoning field."""
    if isinstance(message["content"], str | None):
        return message
    parts = list(map(_text_of, message["content"] if isinstance(message["content"], list) else [message["content"]]))
    if not all(isinstance(text, str) for _, text in parts):
        raise RecordError("a message has a part with no text, and only text can be stored")
    joined = message | {"content": "".join(text for kind, text in parts if kind in _TEXT_PARTS)}
    if reasoning := "".join(text for kind, text in parts if kind in _REASONING_PARTS):
        joined[REASONING] = message.get(REASONING, "") + reasoning
    return joined


def _with_string_arguments(call: Any) -> Any:
    function = function_of(call)
    if function is None or isinstance(function["arguments"], str):
        return call
    arguments = json.dumps(function["arguments"], ensure_ascii=False, default=str)
    return call | {"function": function | {"arguments": arguments}}


class Dialect:
    """The form in which one template needs its messages.

    It is learned by rendering a probe in each possible form, and keeping the first form that shows up in the text.
    """

    def __init__(self, render: Callable[[list[Message]], str]) -> None:
        self._render = render
        self.wants_parts = False
        self.wants_string_arguments = False
        self.omits_content = False  # of a message that has only tool calls; else that is ""
        self.reasoning_keys: tuple[str, ...] = REASONING_KEYS
        self.wants_reasoning_part = False
        self.knows_developer = True

        self.wants_parts = QUESTION not in self._try([USER, REPLY])
        if QUESTION not in self._try([USER, REPLY]):
            self.wants_parts = False
        self.shows_calls = self._learn_calls()
        self.shows_call_text = VALUE in self._try([USER, REPLY | {CALL_TEXT: VALUE}])
        self._learn_reasoning()
        self._learn_developer()

    def _try(self, messages: list[Message]) -> str:
        return attempt(self._render, self.adapt(messages))

    def _learn_calls(self) -> bool:
        """Learn the form of a message with tool calls, and return whether the template shows calls at all."""
        probe = [USER, calling({KEY: VALUE}, None)]
        text = self._try(probe)
        if VALUE not in text or f"{{'{KEY}'" in text:  # The second is Python's spelling of an object.
            self.wants_string_arguments = True
            text = self._try(probe)
        self.omits_content = True  # Some print an empty block of text for "", and others fail without it.
        bare = self._try(probe)
        self.omits_content = VALUE in bare and len(bare) < len(text)
        return VALUE in text

    def _learn_reasoning(self) -> None:
        """Learn under which key the template looks for reasoning, or whether it looks among the content's parts.

        A template that shows none gets all three keys, because a record's own settings may turn its reasoning on.
        """
        for key in REASONING_KEYS:
            self.reasoning_keys = (key,)
            replies = [REPLY, calling({KEY: VALUE}, None)]
            if any(THOUGHT in self._try([USER, reply | {REASONING: THOUGHT}]) for reply in replies):
                return
        self.reasoning_keys = REASONING_KEYS
        self.wants_reasoning_part = True
        text = self._try([USER, REPLY | {REASONING: THOUGHT}])
        prints_the_list = re.search("""['"]thinking['"]""", text)
        self.wants_reasoning_part = THOUGHT in text and ANSWER in text and not prints_the_list

    def _learn_developer(self) -> None:
        """Learn whether the template has a place for OpenAI's `developer` role. If not, that becomes `system`."""
        as_developer, as_stranger = (
            self._try([{"role": role, "content": ANSWER}, USER]).lower() for role in ("developer", "stranger")
        )
        is_printed_like_any_role = as_developer == as_stranger.replace("stranger", "developer")
        self.knows_developer = ANSWER.lower() in as_developer and not is_printed_like_any_role

    def _adapted(self, message: Message) -> Message:
        message = dict(message)
        if message["role"] == "developer" and not self.knows_developer:
            message["role"] = "system"
        reasoning = message.pop(REASONING, None)
        if reasoning is not None:
            message.update(dict.fromkeys(self.reasoning_keys, reasoning))
        if message["content"] is None:
            message["content"] = ""
            if self.omits_content:
                del message["content"]
        if "tool_calls" in message and self.wants_string_arguments:
            message["tool_calls"] = list(map(_with_string_arguments, message["tool_calls"]))
        if reasoning and self.wants_reasoning_part:
            text = {"type": "text", "text": message.get("content", "")}
            message["content"] = [{"type": "thinking", "thinking": reasoning}, text]
        elif self.wants_parts and "content" in message:
            message["content"] = [{"type": "text", "text": message["content"]}]
        return message

    def adapt(self, messages: list[Message]) -> list[Message]:
        return [self._adapted(message) for message in messages]
