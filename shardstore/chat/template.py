"""Lay out a conversation by the tokenizer's own chat template, to the text that `transformers` gives."""

import json
import re
from datetime import datetime
from typing import Any, NoReturn

import jinja2.sandbox
import numpy as np

from shardstore.chat.messages import Message, Rendered, is_scored
from shardstore.chat.offsets import TokenOffsets, character_offsets
from shardstore.chat.replies import REPLY, ReplyFinder, Span, any_of, unflag
from shardstore.errors import RecordError, TokenizerError
from shardstore.tokenizer.base import Tokenizer, utf8_size
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer

_BREAK = "\ufdd2"
_RESERVED = re.compile("[\ufdd0-\ufdd3]")  # the noncharacters that serve as flags here and in finding the replies
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _touching(starts: np.ndarray, ends: np.ndarray, spans: list[Span]) -> np.ndarray:
    mask = np.zeros(len(starts), bool)
    for start, end in spans:
        if start < end:
            mask |= (starts < end) & (ends > start)
    return mask


class TemplateLayout:
    def __init__(self, tokenizer: Tokenizer, today: datetime, *, fast: bool) -> None:
        if not isinstance(tokenizer, HuggingFaceTokenizer):
            raise TokenizerError(
                f"A chat template needs a tokenizer.json, and {tokenizer.name} has none. Give --roles."
            )
        if not tokenizer.chat_template:
            raise TokenizerError(f"{tokenizer.name} has no chat template. Use one that has, or give --roles.")
        self.tokenizer, self.engine = tokenizer, Engine(tokenizer, parse=True, fast=fast)
        self.special = any_of(spelling for spelling in tokenizer.special_tokens if len(spelling) > 1)
        self.offsets = TokenOffsets(tokenizer)
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(tokenizer.config, raise_exception=_refuse, strftime_now=today.strftime)
        source = _GENERATION_TAG.sub(lambda m: m[1] + ("endif" if m[2] else "if true") + m[3], tokenizer.chat_template)
        added = any_of(token.content for token in tokenizer.added.values() if token.content.strip())
        try:
            self.template = sandbox.from_string(source)
            self.replies = ReplyFinder(self._text, added)
        except (jinja2.TemplateError, RecordError) as error:
            raise TokenizerError(f"Can't use the chat template of {tokenizer.name}: {error}. Give --roles.") from None
        self.marks_end_of_reply = bool(self.replies.markers)

    def _text(self, messages: list[Message], prompt: bool = False) -> str:
        try:
            return self.template.render(messages=messages, add_generation_prompt=prompt, tools=None, documents=None)
        except Exception as error:  # a template is a program, and can raise anything
            raise RecordError(f"the chat template refuses the conversation: {error}") from None

    def _defuse(self, value: Any) -> Any:
        """Break each special token that a message spells, so that only the template's own are found later."""
        if isinstance(value, str):
            if match := _RESERVED.search(value):
                raise RecordError(f"a message holds the noncharacter U+{ord(match[0]):04X}; remove it")
            return self.special.sub(lambda match: _BREAK.join(match[0]), value)
        if isinstance(value, dict):
            return {self._defuse(key): self._defuse(item) for key, item in value.items()}
        return [self._defuse(item) for item in value] if isinstance(value, list) else value

    def _with_reference(self, text: str, spans: list[Span], *, renamed: bool) -> tuple[list[int], np.ndarray]:
        ids, offsets = character_offsets(self.tokenizer, text, renamed)
        self.engine.characters[self.tokenizer.library] += len(text)
        return ids, _touching(offsets[:, 0], offsets[:, 1], spans)

    def _encode(self, text: str, spans: list[Span]) -> tuple[Any, np.ndarray]:
        """The ids of the whole text. A token is scored if it touches a span."""
        if self.offsets.may_follow_from_sizes(text):
            ids = self.engine.encode([text])[0]
            offsets = self.offsets.from_sizes(ids, utf8_size(text))
            if offsets is not None:
                in_bytes = [(utf8_size(text[:start]), utf8_size(text[:end])) for start, end in spans]
                return ids, _touching(*offsets, in_bytes)
        return self._with_reference(text, spans, renamed=False)

    def _encode_spelled(self, text: str, spans: list[Span]) -> tuple[Any, np.ndarray]:
        """Where a message spells a special token: the template's own go by other names, and the rest is text."""
        _, names, originals = self.tokenizer.renamed
        places = [0, *(place for span in spans for place in span), len(text)]
        text = REPLY.join(text[start:end] for start, end in zip(places, places[1:]))
        text, flags = unflag(self.special.sub(lambda match: names[match[0]], text).replace(_BREAK, ""))
        spans = [(start, end) for (_, start), (_, end) in zip(flags[::2], flags[1::2])]
        ids, mask = self._with_reference(text, spans, renamed=True)
        if set(ids).intersection(originals.values()) - {self.tokenizer.special_ids.get("unk")}:
            raise RecordError("a message spells a special token, and this tokenizer can't keep that as text")
        return [originals.get(token, token) for token in ids], mask

    def render(self, messages: list[Message]) -> Rendered:
        messages = self._defuse(messages)
        text = self._text(messages)
        spans, omitted = self.replies.find(messages, text)
        replies = [message for message in messages if message["role"] == "assistant"]
        for reply, (start, end) in zip(replies, spans):
            omitted += (
                bool(reply.get("tool_calls")) and self.replies.marker.sub("", text[start:end]) == reply["content"]
            )
        spans = [span for reply, span in zip(replies, spans) if is_scored(reply)]
        ids, mask = self._encode_spelled(text, spans) if _BREAK in text else self._encode(text, spans)
        size = utf8_size(self.special.sub("", text).replace(_BREAK, ""))
        return Rendered(np.asarray(ids, np.uint32), mask, size, omitted)
