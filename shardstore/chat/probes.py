"""Probes: small conversations whose texts are easy to find again. Rendering them shows how a template behaves."""

from collections.abc import Callable
from typing import Any

from shardstore.chat.messages import Message
from shardstore.errors import RecordError

QUESTION, ANSWER, THOUGHT, RESULT = "ProbeQuestion", "ProbeAnswer", "ProbeThought", "ProbeResult"
TOOL, KEY, VALUE = "ProbeTool", "ProbeKey", "ProbeValue"
_CALL_ID = "probe0001"  # Mistral's templates want nine characters.

USER: Message = {"role": "user", "content": QUESTION}
REPLY: Message = {"role": "assistant", "content": ANSWER}
TOOL_RESULT: Message = {"role": "tool", "name": TOOL, "tool_call_id": _CALL_ID, "content": RESULT}


def calling(arguments: Any, content: Any) -> Message:
    """Return an assistant's message that calls the probe's tool."""
    call = {"id": _CALL_ID, "type": "function", "function": {"name": TOOL, "arguments": arguments}}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def attempt(render: Callable[..., str], *arguments: Any) -> str:
    """Return `render(*arguments)`, or "" if the template refuses the conversation."""
    try:
        return render(*arguments)
    except RecordError:
        return ""
