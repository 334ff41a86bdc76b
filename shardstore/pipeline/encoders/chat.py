"""Conversations: whole ones, prompts with a completion, and preference pairs."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from shardstore.chat import notes
from shardstore.chat.agents import REDACTED
from shardstore.chat.canonical import read_conversation
from shardstore.chat.marks import unfollowed_marks
from shardstore.chat.messages import REASONING, Conversation, Layout, Message, Rendered
from shardstore.chat.notes import Note
from shardstore.chat.pairs import conversations_of
from shardstore.chat.per_reply import one_for_each_reply
from shardstore.errors import RecordError
from shardstore.inputs.tally import Tally
from shardstore.pipeline.encoders.base import Encoder
from shardstore.pipeline.encoders.extras import records_of
from shardstore.pipeline.encoders.pairs import notes_on_preferences
from shardstore.pipeline.options import BuildOptions
from shardstore.records.documents import DocumentBatch
from shardstore.records.tokens import TokenBatch
from shardstore.tokenizer.base import Tokenizer


def _has_no_user(conversation: Conversation) -> bool:
    return all(message["role"] in ("assistant", "system", "developer", "tool") for message in conversation.messages)


class ChatEncoder(Encoder):
    """Lays out each conversation by a template or a role spec, which also says which tokens are scored."""

    def __init__(self, tokenizer: Tokenizer, options: BuildOptions, tally: Tally, layout: Layout) -> None:
        super().__init__(tokenizer, options, tally, layout.engines)
        self.layout = layout
        self.warnings = layout.warnings

    def describe_markers(self) -> str:
        return f"those of the {'role spec' if self.options.roles else 'chat template'}"

    def _conversations(self, value: Any, extras: dict[str, Any]) -> tuple[list[Conversation], list[Note]]:
        """Return a record's conversation, or the two of a preference pair, and any notes on them."""
        if self.options.messages_field:
            return [read_conversation(value, extras, self.layout.own_roles)], []
        prompt, *answers = value if self.options.prompt_field else (None, *value)
        return conversations_of(prompt, answers, extras, self.layout.own_roles)

    def _notes_on_message(self, message: Message) -> Iterator[Note]:
        spelling_keys = {key for key, value in message.items() if self.spellings.occur_in(str(value))}
        reply_keys = {"content", REASONING} if message["role"] in self.layout.reply_roles else set()
        if spelling_keys & reply_keys and not self.options.parses_special_text:
            yield notes.SPELLED_IN_REPLY
        if spelling_keys - reply_keys:
            yield notes.SPELLED_IN_OTHERS
        if len(message) > 2:  # It has more than a role and a content.
            yield from map(notes.unfollowed_mark, unfollowed_marks(message))
        if REDACTED in message:
            yield notes.REDACTED

    def _notes_on(self, conversation: Conversation) -> Iterator[Note]:
        if _has_no_user(conversation):
            yield notes.NO_USER
        for message in conversation.messages:
            yield from self._notes_on_message(message)

    def _render_each_reply(self, conversations: list[Conversation]) -> tuple[list[Rendered], list[int]]:
        """Return a document for each scored reply, and how many each conversation has.

        The last document has the notes on the whole conversation. Each has the note on its own reply's reasoning.
        """
        cuts = [one_for_each_reply(conversation, self.layout.reply_roles) for conversation in conversations]
        counts = list(map(len, cuts))
        whole = self.layout.render_all([conversation for cut in cuts for conversation in cut])
        chats = [chat._replace(notes=[n for n in chat.notes if n == notes.REASONING_LEFT_OUT]) for chat in whole]
        for conversation, cut, stop in zip(conversations, cuts, accumulate(counts)):
            left_out = [notes.AFTER_LAST_REPLY] * (len(conversation.messages) - len(cut[-1].messages))
            chats[stop - 1] = whole[stop - 1]._replace(notes=[*whole[stop - 1].notes, *left_out])
        return chats, counts

    def _ends_in_a_marker(self, chat: Rendered) -> bool:
        last_scored = len(chat.mask) - 1 - int(chat.mask[::-1].argmax())
        return int(chat.ids[last_scored]) in self.layout.markers

    def _tokenize(self, documents: DocumentBatch) -> DocumentBatch:
        records, found = records_of(documents, self.options)
        conversations: list[Conversation] = []
        for record in records:
            sides, record_notes = self._conversations(*record)
            conversations += sides
            found += record_notes
        if self.options.per_reply:
            chats, counts = self._render_each_reply(conversations)
            documents = documents.repeated(counts)
        else:
            chats = self.layout.render_all(conversations)
        if not all(chat.mask[1:].any() for chat in chats):
            raise RecordError("the conversation has nothing to score: it needs a reply from the assistant")

        ids = np.concatenate([chat.ids for chat in chats]).astype(self.dtype)
        lengths = np.array([len(chat.ids) for chat in chats])
        mask = np.concatenate([chat.mask for chat in chats])
        sizes = np.array([chat.size for chat in chats]).reshape(len(documents), -1)  # (documents, sides)
        tokens = TokenBatch(ids, lengths, np.full(len(documents), sizes.shape[1]), mask)

        found += [note for conversation in conversations for note in self._notes_on(conversation)]
        found += [note for chat in chats for note in chat.notes]
        found += [notes.NO_STOP for chat in chats if not self._ends_in_a_marker(chat)]
        found += notes_on_preferences(tokens) if self.options.is_preferences else []
        self._report(found)
        return documents.with_tokens(tokens, sizes.sum(axis=1))
