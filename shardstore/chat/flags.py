"""Show where a template puts each piece of a conversation, by rendering it again with a flag around each.

With # for the flag's character:

    text      <user>Hi<bot><think>Hm.</think>Hello<end>
    flagged   <user>#0#Hi#0#<bot><think>#1#Hm.#1#</think>#2#Hello#2#<end>

The flags count only if removing them gives the first text.
"""

import re
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from shardstore.chat.messages import REASONING, Conversation, Message, function_of, map_strings

FLAG = "\ufdd0"  # Unicode sets this noncharacter aside for a program's internal use.
_ESCAPED_FLAG = "\\ufdd0"  # as a template's `tojson` may spell it
_THINK_TAG = re.compile("(</?think>)")
Kind = Literal["text", "reasoning", "call", "argument", "tool"]
NO_MESSAGE = -1


class Choice(NamedTuple):
    """What gets flags. A template may test or rewrite a text, and then flags would change what it prints."""

    replies: bool
    others: bool
    empty_replies: bool = False


class Piece(NamedTuple):
    message: int  # its number; NO_MESSAGE for a tool's definition
    kind: Kind
    text: str
    is_flagged: bool


class Zone(NamedTuple):
    piece: int
    start: int
    stop: int


class Flagged:
    """A conversation with flags in it, and the list of its pieces."""

    def __init__(self, conversation: Conversation, choice: Choice, end: re.Pattern[str], shows_calls: bool) -> None:
        """`end` matches what ends a reply."""
        self.choice, self.end, self.shows_calls = choice, end, shows_calls
        self.pieces: list[Piece] = []
        messages = [self._message(number, message) for number, message in enumerate(conversation.messages)]
        tools = conversation.tools and [self._named(tool, NO_MESSAGE, "tool") for tool in conversation.tools]
        self.conversation = Conversation(messages, tools, conversation.settings)

    def _add(self, text: str, message: int, kind: Kind, is_flagged: bool) -> str:
        """The flags go inside the outer whitespace, which a template may trim."""
        core = text.strip()
        flag = f"{FLAG}{len(self.pieces)}{FLAG}"
        self.pieces.append(Piece(message, kind, core, is_flagged))
        if not is_flagged:
            return text
        start = len(text) - len(text.lstrip())
        return f"{text[:start]}{flag}{core}{flag}{text[start + len(core) :]}"

    def _add_to_reply(self, text: str, message: int, kind: Kind) -> str:
        return self._add(text, message, kind, self.choice.replies) if text and not text.isspace() else text

    def _named(self, item: Any, message: int, kind: Kind) -> Any:
        """A tool's definition or a call is found by its name."""
        function = function_of(item)
        if function is None:
            return item
        is_flagged = self.choice.others if kind == "tool" else self.choice.replies
        function = function | {"name": self._add(function["name"], message, kind, is_flagged)}
        if kind == "call":
            function["arguments"] = map_strings(function["arguments"], partial(self._argument, message))
        return item | {"function": function}

    def _argument(self, message: int, text: str) -> str:
        """One that spells the end of a reply mustn't be taken for that."""
        return self._add_to_reply(text, message, "argument") if self.end.search(text) else text

    def _reply_text(self, text: str, number: int) -> str:
        """Templates cut a reply at its think tags, so each stretch between them is a piece."""
        if "think>" not in text:
            return self._add_to_reply(text, number, "text")
        parts = _THINK_TAG.split(text)
        for i in range(0, len(parts), 2):
            parts[i] = self._add_to_reply(parts[i], number, "reasoning" if "</think>" in parts[i:] else "text")
        return "".join(parts)

    def _message(self, number: int, message: Message) -> Message:
        text, message = message["content"] or "", dict(message)
        is_blank = not text or text.isspace()
        if message["role"] != "assistant":
            if not is_blank:
                message["content"] = self._add(text, number, "text", self.choice.others)
            return message
        if REASONING in message:
            message[REASONING] = self._add_to_reply(message[REASONING], number, "reasoning")
        if "tool_calls" in message:
            message["tool_calls"] = [self._named(call, number, "call") for call in message["tool_calls"]]
        if not is_blank:
            message["content"] = self._reply_text(text, number)
        elif self.choice.empty_replies and not (self.shows_calls and "tool_calls" in message):
            message["content"] = self._add(text, number, "text", is_flagged=True)
        return message

    def zones(self, flagged_text: str, text: str) -> list[Zone] | None:
        """Where the pieces lie in `text`, in its order. None if the flags changed anything else."""
        parts = flagged_text.replace(_ESCAPED_FLAG, FLAG).split(FLAG)
        stretches, openings, closings = parts[::2], parts[1::4], parts[3::4]
        if openings != closings or "".join(stretches) != text:
            return None
        places = list(accumulate(map(len, stretches)))
        zones, seen = [], set()
        for piece, start, stop in zip(map(int, openings), places[::2], places[1::2]):
            if piece not in seen or self.pieces[piece].kind != "call":  # A result may repeat its call's name.
                zones.append(Zone(piece, start, stop))
            seen.add(piece)
        return zones
