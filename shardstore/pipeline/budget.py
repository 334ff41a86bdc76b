"""What is left of --max-documents and --max-tokens."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardstore.errors import warn
from shardstore.inputs.options import ReadOptions
from shardstore.records.documents import DocumentBatch

UNLIMITED = 1 << 62


class Amount(NamedTuple):
    documents: int = 0
    tokens: int = 0

    def plus(self, other: "Amount") -> "Amount":
        return Amount(self.documents + other.documents, self.tokens + other.tokens)

    def minus(self, other: "Amount") -> "Amount":
        return Amount(self.documents - other.documents, self.tokens - other.tokens)

    @property
    def has_room(self) -> bool:
        return self.documents > 0 and self.tokens > 0


NO_LIMIT = Amount(UNLIMITED, UNLIMITED)


def budget_of(options: ReadOptions) -> Amount:
    return Amount(options.max_documents or UNLIMITED, options.max_tokens or UNLIMITED)


def warn_unfilled(budget: Amount, taken: Amount) -> None:
    if budget != NO_LIMIT:
        asked = " or ".join(f"{limit:,} {name}" for name, limit in budget._asdict().items() if limit < UNLIMITED)
        warn(f"The budget was {asked}, but the input has only {taken.documents:,} documents ({taken.tokens:,} tokens).")


class BudgetLimit:
    """Lets whole documents through until the next wouldn't fit. Then `is_filled` is set, and no more are asked for."""

    def __init__(self, budget: Amount) -> None:
        self.left = budget
        self.is_filled = False

    def take(self, batches: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
        for documents in batches:
            token_offsets = documents.encoded.token_offsets
            count = min(int(np.searchsorted(token_offsets, self.left.tokens, "right")) - 1, self.left.documents)
            self.left = self.left.minus(Amount(count, int(token_offsets[count])))
            self.is_filled = count < len(documents) or not self.left.has_room
            yield documents.between(0, count) if self.is_filled else documents
            if self.is_filled:
                return
