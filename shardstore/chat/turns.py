"""Learn from probes how a template opens and ends a reply.

    <|im_end|>\\n<|im_start|>assistant\\n<think>\\n ... <|im_end|>\\n
                ^header                 ^prefill       ^end marker

The header and the prefill are the generation prompt. The model is given those, and writes the rest, through the marker.

1. Render a few probes, and cut out the template's own text around each reply.
2. The header is what stands before every kind of reply. The prefill is whatever the generation prompt adds to it.
3. The end marker is the added token that follows a reply. If there is none, a reply ends where the next turn starts.

>>> def render(messages, adds_prompt):
...     text = "".join(f"<{message['role']}>{message['content']}<end>" for message in messages)
...     return text + "<assistant><think>" if adds_prompt else text
>>> tokens = any_of(["<user>", "<assistant>", "<end>"])
>>> turns = Turns(render, added=tokens, special=tokens)
>>> turns.after_user, turns.end.pattern
(Opening(header='<assistant>', prefill='<think>'), '<end>')
"""

import os
import re
from collections.abc import Callable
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
from shardstore.tokenizer.base import any_of

Render = Callable[[list[Message], bool], str]  # The second argument asks for the generation prompt.
_CALL = calling({KEY: VALUE}, None)
_OPEN_TAG = re.compile(r"[<\[][^<>\[\]]*\Z")


def common_start(*texts: str) -> str:
    """Return the longest start that the texts share, but never stop within a tag.

    >>> common_start("<bot><think>", "<bot></think>")
    '<bot>'
    """
    return _OPEN_TAG.sub("", os.path.commonprefix(texts))  # noqa: RUF071 - characters are what is meant


def _between(text: str, first: str, second: str = "") -> str | None:
    """Return the text after the last `first`, up to `second` or to the end. Return None if either is missing."""
    _, found, rest = text.rpartition(first)
    if not found or second not in rest:
        return None
    return rest.partition(second)[0] if second else rest


class Opening(NamedTuple):
    header: str  # which every reply starts with; "" if there is none
    prefill: str  # which only some do


class Turns:
    """The ways in which one template opens and ends a reply.

    `added` matches the tokenizer's added tokens, and `special` matches the special ones among them. `eos` is
    the spelling of its EOS.
    """

    def __init__(self, render: Render, added: re.Pattern[str], special: re.Pattern[str], eos: str = "") -> None:
        self._render = render
        self._eos = eos
        self._added = added
        self._special = special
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
            markers = self._markers(after_last_reply, after_reply, before_reply)
            self.end = any_of(markers)
            if not self.end.search(after_last_call or ""):
                self.end = self._or_end_of_call(self.end, after_last_call or "", after_call or "")
        else:
            before_result = (after_call or "").removeprefix(after_last_call or "")
            self.end = re.compile("|".join(map(self._next_turn, filter(None, [after_reply, before_result]))) or "(?!)")
        # If added tokens open and end a reply, no message can spell them, and a reply can be found by them alone.
        self.is_unmistakable = bool(added.search(self.after_user.header) and added.search(after_reply))

    def _opening(self, earlier: list[Message], last_text: str, leads: list[str]) -> Opening:
        """Return how a reply opens after the `earlier` messages, the last of which has the text `last_text`.

        A *lead* is all that stands between that text and the first text of a reply. The header is what the leads of
        all kinds of reply share, less whatever only closes the earlier turn.
        """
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
        prefill = prompt.removeprefix(lead) if prompt.startswith(lead) else ""
        return Opening(header if header.strip() else "", prefill)

    def _markers(self, after_last: str, after_earlier: str, after_user: str) -> list[str]:
        """Return the spellings that end a reply, given the text after the last reply, an earlier one and a user's turn.

        The two replies may end differently. If they share a marker, what follows only the earlier one starts the
        user's turn. But some templates always go on to the next header, so both replies share the start of a turn too.
        There the marker is the EOS, or else the token that also ends the user's turn:

            after the last reply   <said><end><turn><bot>
            after an earlier one   <said><end><turn><user>
            after the user's turn        <end><turn><bot>
        """
        if not self._added.search(after_last):
            return [after_last.strip() or after_last]
        header = self.after_user.header
        always_prompts = header and header in after_last
        shared = self._added.findall(common_start(after_last, after_earlier))
        if shared and not always_prompts:
            return shared[-1:]
        if self._eos in shared:
            return [self._eos]
        if end_of_turn := [token for token in self._added.findall(after_user)[:1] if token in shared[:-1]]:
            return end_of_turn
        return self._added.findall(after_last)[:1] + self._added.findall(after_earlier)[:1]

    def _or_end_of_call(self, end: re.Pattern[str], after_last: str, after_earlier: str) -> re.Pattern[str]:
        """Return a pattern that matches `end`, or else the token that ends a tool call.

        gpt-oss and Gemma 4 end a call with a token of its own. DeepSeek may add two more, of which the second is `end`.
        """
        tokens = self._added.findall(common_start(after_last, after_earlier) or after_last)
        if not tokens:
            return end
        return re.compile(f"{end.pattern}|{re.escape(tokens[-1])}(?:(?:{self._added.pattern})?(?:{end.pattern}))?")

    def _next_turn(self, opening: str) -> str:
        """Return an expression for the start of the next turn, where a reply with no end marker ends.

        GLM stops by writing that turn's first token, so the match then includes the token.
        """
        token = self._special.match(opening)
        if token and token[0] not in self.after_user.header:
            return re.escape(token[0])
        return f"(?={re.escape(opening)})"
