"""Two layouts of tool calls that differ from the usual one in more than their keys: Anthropic's and OLMo 3's.

Anthropic has calls and results as parts of the content, and gives the results to the user:

    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "tide", "input": {"port": "Oban"}}]}
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "12:00"}]}

OLMo 3 has calls as lines of Python, and the tools' definitions within a message:

    {"role": "system", "content": "...", "functions": "[{\\"type\\": \\"function\\", ...}]"}
    {"role": "assistant", "content": null, "function_calls": "tide(port=\\"Oban\\")"}
    {"role": "environment", "content": "12:00"}
"""

import ast
import json
from typing import Any

from shardstore.chat.messages import CALL_TEXT, Message
from shardstore.errors import RecordError
from shardstore.inputs.parse.values import parse_nested_json

REDACTED = "redacted_thinking"  # The message keeps such parts under this key, so that they can be counted.
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}


def _kind_of(part: Any) -> str | None:
    """Return the type of a part that must leave the content, or None. A role spec's own parts always have a text."""
    is_moved = isinstance(part, dict) and part.get("text") is None
    return part["type"] if is_moved and part.get("type") in ("tool_use", "tool_result", REDACTED) else None


def _result_turn(part: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    call_id = part.get("tool_use_id")
    content = part.get("content") or ""
    return {"role": "tool", "content": content, "tool_call_id": call_id, "name": names.get(str(call_id))}


def from_anthropic(turn: dict[str, Any], names: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the turns that one turn stands for: any results of tools, and then the rest of it.

    `names` has the tool's name for the id of each call so far, and gains those of this turn.
    """
    parts = turn.get("content")
    if not isinstance(parts, list) or not any(map(_kind_of, parts)):
        return [turn]
    by_kind: dict[str | None, list[Any]] = {None: [], "tool_use": [], "tool_result": [], REDACTED: []}
    for part in parts:
        by_kind[_kind_of(part)].append(part)
    results = [_result_turn(part, names) for part in by_kind["tool_result"]]
    if len(results) == len(parts):
        return results
    uses = by_kind["tool_use"]
    names |= {str(use.get("id")): use.get("name") for use in uses}
    calls = [{key: use[key] for key in ("id", "name", "input") if use.get(key) is not None} for use in uses]
    rest = {"content": by_kind[None] or "", "tool_calls": calls or turn.get("tool_calls")}
    return [*results, turn | rest | {REDACTED: len(by_kind[REDACTED]) or None}]


def with_usual_schema(tool: Any) -> Any:
    """Return a tool's definition with Anthropic's `input_schema` named `parameters`, where templates look for it."""
    if not isinstance(tool, dict) or "parameters" in tool:
        return tool
    return {"parameters" if key == "input_schema" else key: value for key, value in tool.items()}


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_CONSTANTS[node.id]) if node.id in _JSON_CONSTANTS else node


def _parse_call(line: str) -> dict[str, Any]:
    """Return a call that is written as Python, with values in Python or in JSON. Nothing in it is run.

    >>> _parse_call("sea.tide(port='Oban', high=true)")["function"]
    {'name': 'sea.tide', 'arguments': {'port': 'Oban', 'high': True}}
    """
    name, _, rest = line.partition("(")
    try:
        call = _JsonConstants().visit(ast.parse(f"call({rest}", mode="eval").body)
        if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
            raise ValueError(line)
        arguments = json.dumps({keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords})
    except (SyntaxError, ValueError, TypeError, RecursionError):
        raise RecordError(
            f"its {CALL_TEXT} has {line!r:.80}, which isn't of the form name(key=value). Save it as tool_calls, or "
            f"give a --chat-template that prints {CALL_TEXT} as it is"
        ) from None
    return {"type": "function", "function": {"name": name.strip(), "arguments": parse_nested_json(arguments)}}


def from_olmo(messages: list[Message]) -> list[Any]:
    """Change OLMo 3's messages to the usual form, in place. Return the values of `functions` that they had."""
    has_calls = any(CALL_TEXT in message for message in messages)
    for message in messages:
        if has_calls and message["role"] == "environment":
            message["role"] = "tool"
        if CALL_TEXT in message:
            lines = [line for line in message.pop(CALL_TEXT).split("\n") if line.strip()]
            message["tool_calls"] = [*message.get("tool_calls", ()), *map(_parse_call, lines)]
    return [message.pop("functions") for message in messages if "functions" in message]
