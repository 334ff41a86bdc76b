"""Lay out conversations by a chat template. The rendered text is the same as `transformers` gives."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

from shardstore.chat import notes
from shardstore.chat.dialect import Dialect, with_parts_joined
from shardstore.chat.messages import (
    OLMO_ROLE,
    REASONING,
    Conversation,
    Message,
    Rendered,
    function_of,
    is_scored,
    map_strings,
)
from shardstore.chat.probes import attempt
from shardstore.chat.replies import ReplyFinder
from shardstore.chat.sandbox import compile_template
from shardstore.chat.scoring import Scorer, check_unreserved, scorer_for
from shardstore.chat.turns import Turns
from shardstore.errors import RecordError, TokenizerError
from shardstore.tokenizer.base import Tokenizer

_MARKER = re.compile(r"<\|[^<>\s]+\|>")
_KNOWN_ROLES = {"system", "developer", "user", "assistant", "tool", "ipython"}


def _token_variables(tokenizer: Tokenizer) -> dict[str, str]:
    """Return the variables by which a template names special tokens, such as `eos_token`."""
    by_role = {f"{role}_token": tokenizer.decode([token]) for role, token in tokenizer.special_ids.items()}
    return getattr(tokenizer, "config", by_role)


class _Template:
    """One template, and what has been learned about it."""

    def __init__(self, source: str, settings: dict[str, Any], scorer: Scorer, today: datetime) -> None:
        self.source = source
        self.settings = settings
        self.scorer = scorer
        self.compiled = compile_template(source, _token_variables(scorer.tokenizer), today)
        self.dialect = Dialect(lambda messages: self._render_as_given(Conversation(messages)))
        self._finder_by_json = lru_cache(maxsize=64)(self._make_finder)
        self.usual_finder = self._make_finder("null")

    def _render_as_given(self, conversation: Conversation, prompt: bool = False) -> str:
        variables = {"messages": conversation.messages, "tools": conversation.tools, "add_generation_prompt": prompt}
        return self.compiled(self.settings | (conversation.settings or {}) | variables)

    def render(self, conversation: Conversation, prompt: bool = False) -> str:
        messages, tools, settings = conversation
        return self._render_as_given(Conversation(self.dialect.adapt(messages), tools, settings), prompt)

    def _make_finder(self, settings_json: str) -> ReplyFinder:
        def render_probe(messages: list[Message], prompt: bool) -> str:
            return self.render(Conversation(messages, None, json.loads(settings_json)), prompt)

        eos = _token_variables(self.scorer.tokenizer).get("eos_token", "")
        turns = Turns(render_probe, self.scorer.added, self.scorer.special, eos)
        return ReplyFinder(self.render, turns, self.dialect.shows_calls)

    def finder(self, settings: dict[str, Any] | None) -> ReplyFinder:
        """Return the reply finder for a record's own settings, which may change the generation prompt."""
        return self._finder_by_json(json.dumps(settings, default=str)) if settings else self.usual_finder

    def oddities(self, conversation: Conversation) -> Iterator[notes.Note]:
        """Yield a note for each unused setting, unknown role and oddly shaped tool call."""
        for key, value in (conversation.settings or {}).items():
            if value and key not in self.source:
                yield notes.unused_setting(key)
        for message in conversation.messages:
            role = message["role"]
            if role not in _KNOWN_ROLES and not (role == OLMO_ROLE and self.dialect.shows_call_text):
                yield notes.unknown_role(role)
            for function in map(function_of, message.get("tool_calls", ())):
                if function and not isinstance(function["arguments"], dict):
                    yield notes.ODD_ARGUMENTS
                elif function is None and not self.dialect.shows_calls:  # No flag looks for a call with no name.
                    yield notes.LEFT_OUT

    def changes_earlier_context(self, conversation: Conversation, text: str) -> bool:
        """Return whether the first scored reply follows its true prompt only when it is the conversation's last.

            in use           <user>Q1<bot><think></think>
            in this `text`   <user>Q1<bot>First.<end><user>Q2<bot><think></think>Second.<end>

        The first reply is the farthest from the end, so if any reply is changed in this way, it is.
        """
        messages = conversation.messages
        first = next((i for i, turn in enumerate(messages) if turn["role"] == "assistant" and is_scored(turn)), 0)
        if first in (0, len(messages) - 1):
            return False
        prompt = attempt(self.render, conversation._replace(messages=messages[:first]), True)
        if text.startswith(prompt):
            return False
        return attempt(self.render, conversation._replace(messages=messages[: first + 1])).startswith(prompt)


class TemplateLayout:
    """The layout that renders a chat template: `source` if that is given, and otherwise the tokenizer's own.

    With `parse`, a special token that a reply spells becomes its id.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        source: str | None,
        settings: dict[str, Any],
        today: datetime,
        *,
        fast: bool,
        parse: bool,
    ) -> None:
        name = "--chat-template" if source else f"the chat template of {tokenizer.name}"
        tool_source = None if source else tokenizer.tool_template
        source = source or tokenizer.chat_template
        if not source:
            raise TokenizerError(f"{tokenizer.name} has no chat template. Give --chat-template, or --roles.")
        self.scorer = scorer_for(tokenizer, fast=fast)
        self.engines = [self.scorer.engine]
        self.reply_roles = {"assistant"}
        self._parses_replies = parse
        try:
            self.usual = _Template(source, settings, self.scorer, today)
        except RecordError as error:
            raise TokenizerError(f"Can't use {name}: {error}. Give another --chat-template, or --roles.") from None
        self.own_roles = {OLMO_ROLE} if self.usual.dialect.shows_call_text else set()
        end = self.usual.usual_finder.turns.end
        added_ends = [token for token, added in getattr(tokenizer, "added", {}).items() if end.match(added.content)]
        self.markers = {*tokenizer.special_tokens.values(), *added_ends}
        # The template for tools is made on first use. Few records need it, and it can't be probed without tools.
        self._tool_source = tool_source
        self._today = today
        self._for_tools: _Template | None = None

        self.warnings = [f"{name} never uses the setting {key!r}." for key in settings if key not in source]
        header = self.usual.usual_finder.turns.after_user.header
        unknown = [marker for marker in _MARKER.findall(header) if not self.scorer.added.fullmatch(marker)]
        if unknown:
            warning = f"{name} writes {unknown[0]}, which is no token of {tokenizer.name}. Is it this model's?"
            self.warnings.append(warning)
        if not self.usual.usual_finder.turns.has_end_marker:
            self.warnings.append(f"{name} puts no marker after a reply, so the last one doesn't teach a model to stop.")

    def _template_for(self, conversation: Conversation) -> _Template:
        if not (conversation.tools and self._tool_source):
            return self.usual
        if self._for_tools is None:
            source = "{%- set tools = tools or [] -%}" + self._tool_source
            self._for_tools = _Template(source, self.usual.settings, self.scorer, self._today)
        return self._for_tools

    def _prepared_message(self, message: Message) -> Message:
        parsed = ("content", REASONING) if self._parses_replies and message["role"] == "assistant" else ()
        return {
            key: map_strings(value, check_unreserved if key in parsed else self.scorer.defuse)
            for key, value in with_parts_joined(message).items()
        }

    def _prepared(self, conversation: Conversation) -> Conversation:
        """Return the conversation with each content as one string, and with all that must stay text defused."""
        defuse = self.scorer.defuse
        messages = list(map(self._prepared_message, conversation.messages))
        tools = map_strings(conversation.tools, defuse)
        settings = map_strings(conversation.settings, defuse)
        return Conversation(messages, tools, settings)

    def render_all(self, conversations: list[Conversation]) -> list[Rendered]:
        texts, scored_spans, all_notes = [], [], []
        for conversation in map(self._prepared, conversations):
            template = self._template_for(conversation)
            messages = conversation.messages
            text = template.render(conversation)
            spans, left_out = template.finder(conversation.settings).find(conversation, text)
            texts.append(text)
            scored = [(start, stop) for number, start, stop in spans if start < stop and is_scored(messages[number])]
            scored_spans.append(scored)
            all_notes.append([*left_out, *template.oddities(conversation)])
            if template.changes_earlier_context(conversation, text):
                all_notes[-1].append(notes.OTHER_CONTEXT)
        rendered = self.scorer.score(texts, scored_spans)
        return [Rendered(chat.ids, chat.mask, chat.size, chat_notes) for chat, chat_notes in zip(rendered, all_notes)]
