"""Learn from probes how a template opens and ends a reply.

    <|im_end|>\\n<|im_start|>assistant\\n<think>\\n ... <|im_end|>\\n
                ^header                 ^prefill       ^end marker

The header and the prefill are the generation prompt. The model is given those, and writes the rest, through the marker.
"""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shardstore.chat.messages import REASONING, Message
from shardstore.chat.probes import (
    ANSWER,
    KEY,
    QUESTION,
    REPLY,
    RESULT,
    THOUGHT,
    TOOL,
    TOOL_RESULT,
    USER,
    VALUE,
    attempt,
    calling,
)
from shardstore.errors import RecordError

Render = Callable[[list[Message], bool], str]  # The second argument asks for the generation prompt.
_CALL = calling({KEY: VALUE}, None)
_OPEN_TAG = re.compile(r"[<\[][^<>\[\]]*\Z")


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")


def common_start(*texts: str) -> str:
    """It never stops within a tag, as it would for <think> and </think>."""
    return _OPEN_TAG.sub("", os.path.commonprefix(texts))  # noqa: RUF071 - characters are what is meant


def _between(text: str, first: str, second: str = "") -> str | None:
    """What follows the last `first`, up to `second` or the end. None if either is missing."""
    _, found, rest = text.rpartition(first)
    if not found or second not in rest:
        return None
    return rest.partition(second)[0] if second else rest


class Opening(NamedTuple):
    header: str  # which every reply starts with; "" if there is none
    prefill: str  # which only some do


class Turns:
    def __init__(self, render: Render, added: re.Pattern[str], special: re.Pattern[str]) -> None:
        """`added` and `special` match the tokenizer's added tokens, and the special ones among them."""
        self._render, self._added, self._special = render, added, special
        parts = re.split(f"{QUESTION}|{ANSWER}", render([USER, REPLY, USER, REPLY], False))
        if len(parts) != 5:
            raise RecordError("no loss mask can be derived, because it doesn't show each message once and as it is")
        _, before_reply, after_reply, _, after_last_reply = parts

        self.after_user = self._opening([USER], QUESTION, [before_reply])
        self.after_tool = self._opening([USER, _CALL, TOOL_RESULT], RESULT, [])
        self.has_end_marker = bool(after_last_reply)
        after_last_call = _between(attempt(render, [USER, _CALL], False), VALUE)
        after_call = _between(attempt(render, [USER, _CALL, TOOL_RESULT], False), VALUE, RESULT)
        if self.has_end_marker:
            markers = self._markers(after_last_reply, after_reply)
            self.end = any_of(markers)
            if not self.end.search(after_last_call or ""):
                self.end = self._or_end_of_call(self.end, after_last_call or "", after_call or "")
        else:
            before_result = (after_call or "").removeprefix(after_last_call or "")
            self.end = re.compile("|".join(map(self._next_turn, filter(None, [after_reply, before_result]))) or "(?!)")
        # Then no message can spell either, and a reply can be found by them alone.
        self.is_unmistakable = bool(added.search(self.after_user.header) and added.search(after_reply))

    def _opening(self, earlier: list[Message], last_text: str, leads: list[str]) -> Opening:
        """A lead is all between the last text and a reply's first one. The header is the end that all leads share."""
        for reply, first_text in ((REPLY, ANSWER), (REPLY | {REASONING: THOUGHT}, THOUGHT), (_CALL, TOOL)):
            lead = _between(attempt(self._render, [*earlier, reply], False), last_text, first_text)
            if lead is not None:
                leads = [*leads, lead]
        closing, prompt = (_between(attempt(self._render, earlier, asks), last_text) or "" for asks in (False, True))
        lead = common_start(*leads)
        if prompt != closing or lead.rstrip() == closing:  # else it has a header, but no generation prompt
            lead = common_start(lead, prompt)
        # Mistral has no header, and so the end of the user's turn stands in for one.
        header = lead.removeprefix(common_start(lead, closing)) or lead
        return Opening(header if header.strip() else "", prompt.removeprefix(lead) if prompt.startswith(lead) else "")

    def _markers(self, after_last: str, after_earlier: str) -> list[str]:
        """The last reply may end otherwise than the earlier ones. What follows only those starts the user's turn."""
        if not self._added.search(after_last):
            return [after_last.strip() or after_last]
        header = self.after_user.header
        always_prompts = header and header in after_last
        shared = self._added.findall(common_start(after_last, after_earlier))
        if shared and not always_prompts:
            return shared[-1:]
        return self._added.findall(after_last)[:1] + self._added.findall(after_earlier)[:1]

    def _or_end_of_call(self, end: re.Pattern[str], after_last: str, after_earlier: str) -> re.Pattern[str]:
        """gpt-oss and Gemma 4 end a call with a token of its own. DeepSeek may add two more: the second is `end`."""
        tokens = self._added.findall(common_start(after_last, after_earlier) or after_last)
        if not tokens:
            return end
        return re.compile(f"{end.pattern}|{re.escape(tokens[-1])}(?:(?:{self._added.pattern})?(?:{end.pattern}))?")

    def _next_turn(self, opening: str) -> str:
        """With no marker, a reply ends where the next turn starts. GLM stops by writing that turn's first token."""
        token = self._special.match(opening)
        if token and token[0] not in self.after_user.header:
            return re.escape(token[0])
        return f"(?={re.escape(opening)})"
