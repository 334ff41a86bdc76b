"""`DocumentBatch`: the one record that every step of a build takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from shardstore.records.origins import Origins
from shardstore.records.tokens import TokenBatch
from shardstore.texts import Texts


@dataclass(frozen=True)
class DocumentBatch:
    """A batch of documents, in order. Parsing makes the first three fields, and encoding adds the last two."""

    values: Sequence[Any]  # each a text, a (prompt, completion) or a conversation. Texts may be one `Texts`.
    origins: Origins
    columns: dict[str, Sequence[Any]] = field(default_factory=dict)  # other fields of the records, by name
    tokens: TokenBatch | None = None  # framing included
    text_sizes: np.ndarray | None = None  # in UTF-8 bytes; None for documents that came as ids

    def __len__(self) -> int:
        return len(self.values)

    @property
    def encoded(self) -> TokenBatch:
        assert self.tokens is not None, "These documents haven't been encoded yet."
        return self.tokens

    def with_tokens(self, tokens: TokenBatch, text_sizes: np.ndarray | None) -> "DocumentBatch":
        return replace(self, tokens=tokens, text_sizes=text_sizes)

    def repeated(self, counts: Sequence[int]) -> "DocumentBatch":
        """Return the documents, which have no tokens yet, each as often as `counts` says."""
        numbers = np.repeat(np.arange(len(self)), counts)
        listed = numbers.tolist()
        columns: dict[str, Any] = {name: [column[i] for i in listed] for name, column in self.columns.items()}
        return DocumentBatch([self.values[i] for i in listed], self.origins.select(numbers), columns)

    def where(self, keep: np.ndarray) -> "DocumentBatch":
        """Return the documents whose flag in `keep` is set."""
        if keep.all():
            return self
        return DocumentBatch(
            _kept(self.values, keep),
            self.origins.select(keep),
            {name: _kept(column, keep) for name, column in self.columns.items()},
            None if self.tokens is None else self.tokens.where(keep),
            None if self.text_sizes is None else self.text_sizes[keep],
        )

    def between(self, start: int, stop: int) -> "DocumentBatch":
        """Return the documents from `start` up to `stop`."""
        stop = min(stop, len(self))
        return DocumentBatch(
            self.values[start:stop],
            self.origins.select(slice(start, stop)),
            {name: column[start:stop] for name, column in self.columns.items()},
            None if self.tokens is None else self.tokens.between(start, stop),
            None if self.text_sizes is None else self.text_sizes[start:stop],
        )


def _kept(values: Sequence[Any], keep: np.ndarray) -> Sequence[Any]:
    return values[keep] if isinstance(values, Texts) else list(compress(values, keep.tolist()))
