"""Lay out a conversation by the tokenizer's own chat template, as `transformers` renders it, and derive the loss mask.

Few templates say which text is the assistant's. So each conversation is rendered a second time with invisible flags
around every message, and the flags show where it went. They count only if removing them gives the first rendering.
"""

import json
import re
import unicodedata
from datetime import datetime
from typing import Any, NoReturn

import jinja2.sandbox
import numpy as np

from shardstore.errors import RecordError, TokenizerError
from shardstore.tokenizer.base import Tokenizer, utf8_size
from shardstore.tokenizer.engine import Engine
from shardstore.tokenizer.huggingface import HuggingFaceTokenizer
from shardstore.tokenizer.messages import Message, Rendered, encode_plain
from shardstore.tokenizer.spec import is_byte_level, kinds

# Unicode sets these noncharacters aside for a program's internal use.
OPEN, CLOSE, OTHER, BREAK = "\ufdd0", "\ufdd1", "\ufdd2", "\ufdd3"
_FLAGS = re.compile(f"[{OPEN}{CLOSE}{OTHER}]")
_RESERVED = re.compile(f"[{OPEN}-{BREAK}]")
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
Span = tuple[int, int]


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _any_of(spellings: Any) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(spellings, key=len, reverse=True))) or '(?!)'})")


def _flagged(message: Message) -> Message:
    """Put flags inside the message's outer whitespace, which a template may trim."""
    text = message["content"]
    core = text.strip()
    start = len(text) - len(text.lstrip()) if core else len(text)
    before, after = (OPEN, CLOSE) if message["role"] == "assistant" else (OTHER if core else "", "")
    return message | {"content": text[:start] + before + core + after + text[start + len(core) :]}


class TemplateLayout:
    def __init__(self, tokenizer: Tokenizer, today: datetime, *, fast: bool) -> None:
        if not isinstance(tokenizer, HuggingFaceTokenizer) or not tokenizer.chat_template:
            raise TokenizerError(f"{tokenizer.name} has no chat template. Use one that has, or give --roles.")
        self.tokenizer = tokenizer
        self.engine, self.plain = Engine(tokenizer, parse=True, fast=fast), Engine(tokenizer, fast=False)
        self.plain.characters = self.engine.characters
        self.special = _any_of(spelling for spelling in tokenizer.special_tokens if len(spelling) > 1)
        self.spelled_bytes = tokenizer.token_bytes.copy()
        self.spelled_bytes[list(tokenizer.special_tokens.values())] = list(map(utf8_size, tokenizer.special_tokens))
        self.byte_level = is_byte_level(tokenizer.spec) and set(kinds(tokenizer.spec, "normalizer")) <= {"NFC"}
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(tokenizer.config, raise_exception=_refuse, strftime_now=today.strftime)
        source = _GENERATION_TAG.sub(lambda m: m[1] + ("endif" if m[2] else "if true") + m[3], tokenizer.chat_template)
        try:
            self.template = sandbox.from_string(source)
            self.end_marker = self._find_end_marker()
        except (jinja2.TemplateError, RecordError) as error:
            raise TokenizerError(f"Can't use the chat template of {tokenizer.name}: {error}. Give --roles.") from None

    def _text(self, messages: list[Message], prompt: bool = False) -> str:
        try:
            return self.template.render(messages=messages, add_generation_prompt=prompt, tools=None, documents=None)
        except Exception as error:  # a template is a program, and can raise anything
            raise RecordError(f"the chat template refuses the conversation: {error}") from None

    def _find_end_marker(self) -> str:
        """What follows a last reply, up to the first added token; without one, a model is taught no way to stop."""
        text = self._text([{"role": "user", "content": "Question"}, {"role": "assistant", "content": "Reply"}])
        _, reply, tail = text.rpartition("Reply")
        if not reply:
            raise RecordError("no loss mask can be derived, because it doesn't show the assistant's text as it is")
        match = _any_of(added.content for added in self.tokenizer.added.values() if added.content.strip()).search(tail)
        return match[0] if match else tail.strip() or tail

    def _through_end(self, text: str, start: int, limit: int) -> int:
        found = text.find(self.end_marker, start, limit)
        return start if found < 0 else found + len(self.end_marker)

    def _spans_by_flags(self, messages: list[Message], text: str) -> list[Span] | None:
        if not all(isinstance(message["content"], str) for message in messages):
            return None
        flagged = self._text([_flagged(message) for message in messages])
        flags = [(match[0], match.start() - i) for i, match in enumerate(_FLAGS.finditer(flagged))]
        replies = [message["content"] for message in messages if message["role"] == "assistant"]
        order = "".join(flag for flag, _ in flags)
        if _FLAGS.sub("", flagged) != text or order.replace(OPEN + CLOSE, "").strip(OTHER):
            return None
        if order.count(OPEN) != len(replies):
            return None
        places = [place for _, place in flags] + [len(text)]
        spans = []
        for reply, i in zip(replies, (i for i, flag in enumerate(order) if flag == OPEN)):
            lead = reply[: len(reply) - len(reply.lstrip())]
            start = places[i] - (len(lead) if text.endswith(lead, 0, places[i]) else 0)
            spans.append((start, self._through_end(text, places[i + 1], places[i + 2])))
        return spans

    def _spans_by_prefixes(self, messages: list[Message], text: str) -> list[Span]:
        """For templates that rewrite a reply: it starts where the prompt for it ends."""
        spans = []
        for i, message in enumerate(messages):
            if message["role"] == "assistant":
                prompt = self._text(messages[:i], prompt=True)
                end = self._through_end(text, len(prompt), len(text))
                if not text.startswith(prompt) or end == len(prompt) or not self.end_marker.strip():
                    raise RecordError(f"no loss mask can be derived for message {i + 1}; describe the turns in --roles")
                spans.append((len(prompt), end))
        return spans

    def _defuse(self, value: Any) -> Any:
        """Break each special token that a message spells, so that only the template's own are found later."""
        if isinstance(value, str):
            if match := _RESERVED.search(value):
                raise RecordError(f"a message holds the noncharacter U+{ord(match[0]):04X}; remove it")
            return self.special.sub(lambda match: BREAK.join(match[0]), value)
        if isinstance(value, dict):
            return {key: self._defuse(item) for key, item in value.items()}
        return [self._defuse(item) for item in value] if isinstance(value, list) else value

    def _encode(self, text: str, spans: list[Span]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the whole text, as `transformers` gives them. A token is scored if it touches a span."""
        if self.byte_level and (text.isascii() or unicodedata.is_normalized("NFC", text)):
            ids = self.engine.encode([text])[0]
            sizes = self.spelled_bytes[ids]
            if sizes.sum() == utf8_size(text):  # no byte was added or lost, so the lengths give the offsets
                ends = np.cumsum(sizes)
                in_bytes = [(utf8_size(text[:start]), utf8_size(text[:end])) for start, end in spans]
                return ids, _touching(ends - sizes, ends, in_bytes)
        encoding = self.tokenizer.reference(parse=True).encode(text, add_special_tokens=False)
        self.engine.characters[self.tokenizer.library] += len(text)
        offsets = np.array(encoding.offsets).reshape(-1, 2)
        return np.array(encoding.ids, np.uint32), _touching(offsets[:, 0], offsets[:, 1], spans)

    def _encode_in_runs(self, text: str, spans: list[Span]) -> tuple[np.ndarray, np.ndarray]:
        """For a conversation that spells a special token: encode the text between the template's own, as text."""
        markers = set(self.tokenizer.special_tokens.values()) - {self.tokenizer.special_ids.get("unk")}
        bounds = [place for span in [*spans, *(m.span() for m in self.special.finditer(text))] for place in span]
        places = sorted({0, len(text), *bounds})
        runs = [
            np.array([self.tokenizer.special_tokens[run]], np.uint32)
            if run in self.tokenizer.special_tokens
            else encode_plain(self.plain, run.replace(BREAK, ""), markers)
            for run in (text[start:end] for start, end in zip(places, places[1:]))
        ]
        scored = _touching(np.array(places[:-1]), np.array(places[1:]), spans)
        return np.concatenate(runs), np.repeat(scored, [len(run) for run in runs])

    def render(self, messages: list[Message]) -> Rendered:
        messages = self._defuse(messages)
        text = self._text(messages)
        spans = self._spans_by_flags(messages, text)
        if spans is None:
            spans = self._spans_by_prefixes(messages, text)
        ids, mask = self._encode_in_runs(text, spans) if BREAK in text else self._encode(text, spans)
        return Rendered(ids, mask, utf8_size(self.special.sub("", text).replace(BREAK, "")))


def _touching(starts: np.ndarray, ends: np.ndarray, spans: list[Span]) -> np.ndarray:
    mask = np.zeros(len(starts), bool)
    for start, end in spans:
        if start < end:
            mask |= (starts < end) & (ends > start)
    return mask
