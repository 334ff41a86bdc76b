"""The chat templates that `trl` ships, and conversations to try them with. Run this to print the manual's table."""

import importlib.util
import itertools
import re
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tokenizers

import shardstore as ss
from support.helpers import build, write

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
ALL = sorted(path.stem for path in FOLDER.glob("*.jinja"))
STOCK = [name for name in ALL if not name.endswith("_training")]
# What looks like a control token becomes one, as in the model's own vocabulary. The others are added, but not special.
SPECIAL = r"<[|｜][^<>\s'\"{]+>|<[a-z_]+\|>|<(?:start|end)_of_\w+>|\[/?(?:INST|TOOL_\w+|ARGS|THINK|SYSTEM_PROMPT)\]"
ADDED = r"</?(?:think|tool_call|tool_response|assistant|function_calls)>"

PARAMETERS = {"type": "object", "properties": {"port": {"type": "string", "description": "where"}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Defined.", "parameters": PARAMETERS}}]


def user(number):
    return {"role": "user", "content": f"Asked{number}?"}


def reply(number, **more):
    return {"role": "assistant", "content": f"Said{number} é.", **more}


def calls(*numbers, content="", **more):
    functions = [{"name": "tide", "arguments": {"port": f"Called{number}"}} for number in numbers]
    listed = [{"id": f"call0000{n}", "type": "function", "function": one} for n, one in zip(numbers, functions)]
    return {"role": "assistant", "content": content, "tool_calls": listed, **more}


def result(number):
    return {"role": "tool", "name": "tide", "tool_call_id": f"call0000{number}", "content": f"Returned{number}"}


def thought(number):
    return {"reasoning_content": f"Thought{number}"}


def inline(number):
    return {"role": "assistant", "content": f"<think>\nThought{number}\n</think>\n\nSaid{number}."}


CASES = {
    "plain": [user(1), reply(1), user(2), reply(2)],
    "system": [{"role": "system", "content": "Told."}, user(1), reply(1)],
    "reasoning": [user(1), reply(1, **thought(1)), user(2), reply(2, **thought(2))],
    "inline reasoning": [user(1), inline(1), user(2), inline(2)],
    "call": [user(1), calls(1), result(1), reply(1)],
    "last call": [user(1), reply(1), user(2), calls(2)],
    "reasoned call": [user(1), calls(1, **thought(1)), result(1), calls(2, **thought(2))],
    "two calls": [user(1), calls(1, 2, content="Said0."), result(1), result(2), reply(1), user(2), reply(2)],
    "empty reply": [user(1), {"role": "assistant", "content": ""}, user(2), reply(2)],
}


def tools_for(messages):
    return TOOLS if any("tool_calls" in message for message in messages) else None


@cache
def tokenizer_for(name):
    """Each byte is a token, so that a mask can be read off character by character."""
    from transformers import PreTrainedTokenizerFast

    source = (FOLDER / f"{name}.jinja").read_text()
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>", *sorted(set(re.findall(SPECIAL, source)))])
    backend.add_tokens(sorted(set(re.findall(ADDED, source))))
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=source)


class Stored(NamedTuple):
    ids: list
    mask: list
    runs: list  # of (text, whether it is scored)
    counts: dict

    @property
    def text(self):
        return "".join(text for text, _ in self.runs)

    @property
    def scored(self):
        return [text for text, is_scored in self.runs if is_scored]


def stored(tokenizer, record, **options):
    """Build one record. If that is refused, return the error's message."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.ShardstoreWarning)
        source, options = write(Path(folder, "in.jsonl"), [record]), {"messages_field": "messages"} | options
        try:
            summary = build(source, Path(folder, "out"), tokenizer, engine="reference", **options)
        except ss.InputError as error:
            return str(error)
        store = ss.open(Path(folder, "out"))
        row = ss.Padded(store, store.num_tokens, fields=["input_ids", "labels"])[0]
        ids, mask = row["input_ids"].tolist(), (row["labels"] >= 0).tolist()
        groups = itertools.groupby(zip(ids, mask), lambda pair: pair[1])
        runs = [(store.tokenizer.decode([token for token, _ in group]), is_scored) for is_scored, group in groups]
        return Stored(ids, mask, runs, summary.counts)


@cache
def outcomes(name):
    tokenizer = ss.load_tokenizer(tokenizer_for(name))
    return {case: stored(tokenizer, {"messages": turns, "tools": tools_for(turns)}) for case, turns in CASES.items()}


def verdicts(name):
    """What the template keeps of a system message, reasoning, tool calls, tool results and tool definitions."""
    texts = {case: None if isinstance(one, str) else one.text for case, one in outcomes(name).items()}

    def kept(case, word):
        return "refused" if texts[case] is None else "yes" if word in texts[case] else "no"

    reasoning = "no"
    if kept("reasoning", "Thought1") == "yes":
        reasoning = "yes"
    elif kept("reasoning", "Thought2") == "yes":
        reasoning = "last turn"
    elif kept("reasoned call", "Thought2") == "yes":
        reasoning = "before calls"
    tool_calls = kept("call", "Called1")
    if tool_calls == "yes" and kept("two calls", "Called2") != "yes":
        tool_calls = "one a turn"
    return kept("system", "Told."), reasoning, tool_calls, kept("call", "Returned1"), kept("call", "Defined.")


def table():
    by_verdicts = {}
    for name in STOCK:
        by_verdicts.setdefault(verdicts(name), []).append(name)
    head = ["Templates", "System message", "Reasoning field", "Tool calls", "Tool results", "Tool definitions"]
    rows = [head, ["---"] * len(head), *([", ".join(names), *cells] for cells, names in by_verdicts.items())]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    print(table())
