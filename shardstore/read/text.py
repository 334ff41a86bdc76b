"""`StoredText`: the text of a store's documents, for whatever takes a store as its input."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardstore.errors import InputError, warn
from shardstore.ranges import runs_of_equal
from shardstore.read.store import Store
from shardstore.records.documents import DocumentBatch
from shardstore.texts import Texts
from shardstore.tokenizer.speller import speller_of

_BATCH_TOKENS = 1 << 19
_DOCUMENTS_AT_ONCE = 1 << 17  # whose origins and columns are in memory


def why_not_text(store: Store) -> str | None:
    """Return why the store's ids don't give its text back, or None if nothing speaks against that."""
    reader = store.reader
    if reader.stream.has_mask or reader.index.preferences:
        return "it has a loss mask, as chats and pairs do, and their roles and fields aren't kept"
    if reader.muted is not None:
        return "some of its documents are muted, and a text has no loss mask. Use `without` in place of `mute`"
    if reader.index.sentences:
        return "it was built with --sentences, which keeps no line breaks"
    whole = reader.stored_contents.split
    if whole.bytes is None or whole.table_bytes is None:
        return None
    decoded = whole.table_bytes - speller_of(store.tokenizer).adds_space * whole.documents
    if decoded != whole.bytes:
        return (
            f"its text had {whole.bytes:,} bytes, and its ids spell {decoded:,}. Its tokenizer changed the text, or "
            "special tokens in it were parsed"
        )
    return None


def warn_of_changes(store: Store) -> None:
    """Warn if the text may differ from what it was, although its size doesn't show it."""
    tokenizer = store.tokenizer
    if tokenizer.kind == "sentencepiece" or getattr(tokenizer, "spec", {}).get("normalizer"):
        warn(f"The tokenizer of {store.path} has a normalizer, so the text is read as that has left it.")
    elif store.reader.stored_contents.split.bytes is None:
        warn(f"{store.path} doesn't record the size of its text, so nothing shows whether its ids spell all of it.")


class StoredText:
    """One split of a store, or a selection of one, as texts with their origins and columns."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def __len__(self) -> int:
        return self.store.num_documents

    @property
    def column_names(self) -> list[str]:
        metadata = self.store.reader.metadata
        return metadata.schema().names if metadata.has_columns else []

    def _texts(self, edges: np.ndarray) -> Texts:
        """Return the texts of the documents between these tokens, without their framing."""
        reader = self.store.reader
        ids = reader.stream.slice(int(edges[0]), int(edges[-1]))
        starts, stops = edges[:-1] - edges[0], edges[1:] - edges[0]
        for token in reader.framing.prefix:  # Another tool's first or last document may lack it.
            starts = starts + ((starts < stops) & (ids.take(starts, mode="clip") == token))
        for token in reversed(reader.framing.suffix):
            stops = stops - ((starts < stops) & (ids.take(stops - 1, mode="clip") == token))
        texts = speller_of(self.store.tokenizer).texts(ids, starts, stops)
        if reader.stored_contents.split.bytes is None:  # These ids may never have been a text.
            try:
                return Texts.of(list(texts))
            except UnicodeDecodeError:
                raise InputError(
                    f"Some ids of {self.store.path} don't spell valid UTF-8, so it holds no text."
                ) from None
        return texts

    def batches(self, documents: range, columns: Sequence[str]) -> Iterator[tuple[DocumentBatch, Any]]:
        """Yield these documents, each batch with an Arrow table of the named columns, or with None if none is named."""
        reader = self.store.reader
        for first in documents[::_DOCUMENTS_AT_ONCE]:
            group = range(first, min(first + _DOCUMENTS_AT_ONCE, documents.stop))
            numbers = reader.stored_numbers(group)
            origins = reader.metadata.origins(numbers)
            table = reader.metadata.columns(numbers, columns) if columns else None
            edges = reader.boundaries.document_edges(group.start, group.stop)
            for start, stop in runs_of_equal((edges[:-1] - edges[0]) // _BATCH_TOKENS):
                batch = DocumentBatch(self._texts(edges[start : stop + 1]), origins.select(slice(start, stop)))
                yield batch, None if table is None else table.slice(start, stop - start)
