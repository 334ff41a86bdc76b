"""Find where a template puts each *piece* of a conversation: a message's text, its reasoning, or a tool's name.

1. Put a numbered *flag* before and after each piece, and render the conversation a second time.
2. Check that removing the flags gives the first text. If it doesn't, the flags have changed what the template prints.
3. Read each piece's *zone*, which is its start and stop in the first text, from the places of its flags.

With # for the flag's character:

    text      <user>Hi<bot><think>Hm.</think>Hello<end>
    flagged   <user>#0#Hi#0#<bot><think>#1#Hm.#1#</think>#2#Hello#2#<end>
"""

import re
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from shardstore.chat.messages import CALL_TEXT, REASONING, Conversation, Message, function_of, map_strings

FLAG = "\ufdd0"  # Unicode sets this noncharacter aside for a program's internal use.
_ESCAPED_FLAG = "\\ufdd0"  # as a template's `tojson` may spell it
_THINK_TAG = re.compile("(</?think>)")
Kind = Literal["text", "reasoning", "call", "argument", "tool"]
NO_MESSAGE = -1


class Choice(NamedTuple):
    """A choice of which pieces get flags. If a template tests or rewrites a text, flags change what it prints."""

    replies: bool
    others: bool
    empty_replies: bool = False


class Piece(NamedTuple):
    message: int  # its number; NO_MESSAGE for a tool's definition
    kind: Kind
    text: str
    is_flagged: bool


class Zone(NamedTuple):
    """The place of one piece in the rendered text."""

    piece: int
    start: int
    stop: int


class Flagged:
    """A conversation with flags in it, and the list of its pieces. `end` matches what ends a reply."""

    def __init__(self, conversation: Conversation, choice: Choice, end: re.Pattern[str], shows_calls: bool) -> None:
        self.choice = choice
        self.end = end
        self.shows_calls = shows_calls
        self.pieces: list[Piece] = []
        messages = [self._message(number, message) for number, message in enumerate(conversation.messages)]
        tools = conversation.tools and [self._named(tool, NO_MESSAGE, "tool") for tool in conversation.tools]
        self.conversation = Conversation(messages, tools, conversation.settings)

    def _add(self, text: str, message: int, kind: Kind, is_flagged: bool) -> str:
        """Record `text` as a piece, and return it with flags if `is_flagged`.

        The flags go inside the outer whitespace, which a template may trim.
        """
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
        """Return a tool definition or a tool call with flags around its name, which stands for the whole of it."""
        function = function_of(item)
        if function is None:
            return item
        is_flagged = self.choice.others if kind == "tool" else self.choice.replies
        function = function | {"name": self._add(function["name"], message, kind, is_flagged)}
        if kind == "call":
            function["arguments"] = map_strings(function["arguments"], partial(self._argument, message))
        return item | {"function": function}

    def _argument(self, message: int, text: str) -> str:
        """Flag a string among a call's arguments if it spells the end of a reply, so that it isn't taken for that."""
        return self._add_to_reply(text, message, "argument") if self.end.search(text) else text

    def _reply_text(self, text: str, number: int) -> str:
        """Flag a reply's text. Templates cut it at its think tags, so each stretch between those is its own piece."""
        if "think>" not in text:
            return self._add_to_reply(text, number, "text")
        parts = _THINK_TAG.split(text)
        for i in range(0, len(parts), 2):
            parts[i] = self._add_to_reply(parts[i], number, "reasoning" if "</think>" in parts[i:] else "text")
        return "".join(parts)

    def _message(self, number: int, message: Message) -> Message:
        message = dict(message)
        text = message["content"] or ""
        is_blank = not text or text.isspace()
        if message["role"] != "assistant":
            if not is_blank:
                message["content"] = self._add(text, number, "text", self.choice.others)
            if isinstance(message.get("functions"), str):  # OLMo 3's definitions of tools
                message["functions"] = self._add(message["functions"], number, "tool", self.choice.others)
            return message
        if CALL_TEXT in message:
            message[CALL_TEXT] = self._add_to_reply(message[CALL_TEXT], number, "text")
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
        """Return the zones of the pieces, in the order of `text`, or None if the flags changed what was printed."""
        parts = flagged_text.replace(_ESCAPED_FLAG, FLAG).split(FLAG)
        stretches, openings, closings = parts[::2], parts[1::4], parts[3::4]
        if openings != closings or "".join(stretches) != text:
            return None
        places = list(accumulate(map(len, stretches)))
        zones = []
        seen = set()
        for piece, start, stop in zip(map(int, openings), places[::2], places[1::2]):
            if piece not in seen or self.pieces[piece].kind != "call":  # A result may repeat its call's name.
                zones.append(Zone(piece, start, stop))
            seen.add(piece)
        return zones
