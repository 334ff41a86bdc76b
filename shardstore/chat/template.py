"""Lay out conversations by a chat template, to the text that `transformers` gives."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

from shardstore.chat import notes
from shardstore.chat.dialect import Dialect, with_parts_joined
from shardstore.chat.messages import Conversation, Message, Rendered, function_of, is_scored, map_strings
from shardstore.chat.replies import ReplyFinder
from shardstore.chat.sandbox import compile_template
from shardstore.chat.scoring import Scorer, scorer_for
from shardstore.chat.turns import Turns
from shardstore.errors import RecordError, TokenizerError
from shardstore.tokenizer.base import Tokenizer

_MARKER = re.compile(r"<\|[^<>\s]+\|>")
_KNOWN_ROLES = {"system", "developer", "user", "assistant", "tool", "ipython"}


def _token_variables(tokenizer: Tokenizer) -> dict[str, str]:
    """`eos_token` and the like."""
    by_role = {f"{role}_token": tokenizer.decode([token]) for role, token in tokenizer.special_ids.items()}
    return getattr(tokenizer, "config", by_role)


class _Template:
    """One template, and what has been learned about it."""

    def __init__(self, source: str, settings: dict[str, Any], scorer: Scorer, today: datetime) -> None:
        self.source, self.settings, self.scorer = source, settings, scorer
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

        turns = Turns(render_probe, self.scorer.added, self.scorer.special)
        return ReplyFinder(self.render, turns, self.dialect.shows_calls)

    def finder(self, settings: dict[str, Any] | None) -> ReplyFinder:
        """A row's own settings may change the generation prompt."""
        return self._finder_by_json(json.dumps(settings, default=str)) if settings else self.usual_finder

    def oddities(self, conversation: Conversation) -> Iterator[notes.Note]:
        for key, value in (conversation.settings or {}).items():
            if value and key not in self.source:
                yield notes.unused_setting(key)
        for message in conversation.messages:
            role = message["role"]
            if role not in _KNOWN_ROLES:
                yield notes.unknown_role(role)
            for function in map(function_of, message.get("tool_calls", ())):
                if function and not isinstance(function["arguments"], dict):
                    yield notes.ODD_ARGUMENTS
                elif function is None and not self.dialect.shows_calls:  # No flag looks for a call with no name.
                    yield notes.LEFT_OUT


class TemplateLayout:
    own_roles = ()

    def __init__(
        self, tokenizer: Tokenizer, source: str | None, settings: dict[str, Any], today: datetime, *, fast: bool
    ) -> None:
        """`source` takes the place of the tokenizer's own template."""
        name = "--chat-template" if source else f"the chat template of {tokenizer.name}"
        tool_source = None if source else tokenizer.tool_template
        source = source or tokenizer.chat_template
        if not source:
            raise TokenizerError(f"{tokenizer.name} has no chat template. Give --chat-template, or --roles.")
        self.scorer = scorer_for(tokenizer, fast=fast)
        self.engine = self.scorer.engine
        try:
            self.usual = _Template(source, settings, self.scorer, today)
        except RecordError as error:
            raise TokenizerError(f"Can't use {name}: {error}. Give another --chat-template, or --roles.") from None
        # Few rows need it, and such a template can't be probed without a list of tools.
        self._tool_source, self._today = tool_source, today
        self._for_tools: _Template | None = None

        self.warnings = [f"{name} never uses the setting {key!r}." for key in settings if key not in source]
        header = self.usual.usual_finder.turns.after_user.header
        if strangers := [marker for marker in _MARKER.findall(header) if not self.scorer.added.fullmatch(marker)]:
            self.warnings.append(
                f"{name} writes {strangers[0]}, which is no token of {tokenizer.name}. Is it this model's?"
            )
        if not self.usual.usual_finder.turns.has_end_marker:
            self.warnings.append(f"{name} puts no marker after a reply, so the last one doesn't teach a model to stop.")

    def _template_for(self, conversation: Conversation) -> _Template:
        if not (conversation.tools and self._tool_source):
            return self.usual
        if self._for_tools is None:
            source = "{%- set tools = tools or [] -%}" + self._tool_source
            self._for_tools = _Template(source, self.usual.settings, self.scorer, self._today)
        return self._for_tools

    def _prepared(self, conversation: Conversation) -> Conversation:
        defuse = self.scorer.defuse
        messages = [
            {key: map_strings(value, defuse) for key, value in with_parts_joined(message).items()}
            for message in conversation.messages
        ]
        return Conversation(
            messages, map_strings(conversation.tools, defuse), map_strings(conversation.settings, defuse)
        )

    def render_all(self, conversations: list[Conversation]) -> list[Rendered]:
        texts, scored_spans, all_notes = [], [], []
        for conversation in map(self._prepared, conversations):
            template, messages = self._template_for(conversation), conversation.messages
            text = template.render(conversation)
            spans, left_out = template.finder(conversation.settings).find(conversation, text)
            texts.append(text)
            scored_spans.append(
                [(start, stop) for at, start, stop in spans if start < stop and is_scored(messages[at])]
            )
            all_notes.append([*left_out, *template.oddities(conversation)])
        rendered = self.scorer.score(texts, scored_spans)
        return [Rendered(one.ids, one.mask, one.size, own) for one, own in zip(rendered, all_notes)]
