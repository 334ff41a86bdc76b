"""Plain texts: whole, or line by line."""

from collections.abc import Sequence

import numpy as np

from shardstore.pipeline.encoders.base import Encoder
from shardstore.ranges import offsets_of
from shardstore.records.documents import DocumentBatch
from shardstore.records.tokens import TokenBatch
from shardstore.texts import Texts


class TextEncoder(Encoder):
    """Encodes each text as one sequence."""

    def _tokenize(self, documents: DocumentBatch) -> DocumentBatch:
        texts = Texts.of(documents.values)
        tokens, sizes = self._tokenize_texts(texts)
        self._report(self._notes_on_spelling(texts))
        return documents.with_tokens(tokens, sizes)

    def _tokenize_texts(self, values: Sequence[str]) -> tuple[TokenBatch, np.ndarray]:
        texts = Texts.of(values)
        ids, lengths = self.engines[0].encode(texts)
        return TokenBatch.from_lengths(ids.astype(self.dtype, copy=False), lengths), texts.sizes


class LineEncoder(TextEncoder):
    """Encodes each line that isn't blank as a sequence of its document, for --sentences."""

    def _tokenize(self, documents: DocumentBatch) -> DocumentBatch:
        texts = documents.values
        all_lines = [[line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] for text in texts]
        kept_lines = [[line for line in lines if line and not line.isspace()] for lines in all_lines]
        tokens, line_sizes = self._tokenize_texts([line for lines in kept_lines for line in lines])
        has_tokens = tokens.lengths > 0
        self.tally.count("blank lines", sum(map(len, all_lines)) - int(has_tokens.sum()))
        first_lines = offsets_of(np.array([len(lines) for lines in kept_lines]))[:-1]
        sequence_counts = np.add.reduceat(has_tokens, first_lines, dtype=np.int64)
        text_sizes = np.add.reduceat(line_sizes, first_lines)
        self._report(self._notes_on_spelling(Texts.of(texts)))
        return documents.with_tokens(TokenBatch(tokens.ids, tokens.lengths[has_tokens], sequence_counts), text_sizes)
