"""Conversations: whole ones, prompts with a completion, and preference pairs."""

from typing import Any

import numpy as np

from shardstore.chat.canonical import read_conversation
from shardstore.chat.messages import Conversation, Layout
from shardstore.chat.notes import NO_USER, Note
from shardstore.chat.pairs import conversations_of
from shardstore.errors import RecordError
from shardstore.inputs.tally import Tally
from shardstore.pipeline.encoders.base import Encoder
from shardstore.pipeline.encoders.extras import records_of
from shardstore.pipeline.options import BuildOptions
from shardstore.records.documents import DocumentBatch
from shardstore.records.tokens import TokenBatch
from shardstore.tokenizer.base import Tokenizer


def _has_no_user(conversation: Conversation) -> bool:
    return all(message["role"] in ("assistant", "system", "developer", "tool") for message in conversation.messages)


class ChatEncoder(Encoder):
    """Lays out each conversation by a template or a role spec, which also says which tokens are scored."""

    def __init__(self, tokenizer: Tokenizer, options: BuildOptions, tally: Tally, layout: Layout) -> None:
        super().__init__(tokenizer, options, tally, [layout.engine])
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

    def _tokenize(self, documents: DocumentBatch) -> tuple[TokenBatch, np.ndarray]:
        records, notes = records_of(documents, self.options)
        conversations: list[Conversation] = []
        for record in records:
            sides, record_notes = self._conversations(*record)
            conversations += sides
            notes += record_notes
        chats = self.layout.render_all(conversations)
        if not all(chat.mask[1:].any() for chat in chats):
            raise RecordError("the conversation has nothing to score: it needs a reply from the assistant")
        notes += [NO_USER for conversation in conversations if _has_no_user(conversation)]
        self._report(notes + [note for chat in chats for note in chat.notes])

        ids = np.concatenate([chat.ids for chat in chats]).astype(self.dtype)
        lengths = np.array([len(chat.ids) for chat in chats])
        mask = np.concatenate([chat.mask for chat in chats])
        sizes = np.array([chat.size for chat in chats]).reshape(len(records), -1)  # (documents, sides)
        sequence_counts = np.full(len(records), sizes.shape[1])
        return TokenBatch(ids, lengths, sequence_counts, mask), sizes.sum(axis=1)
