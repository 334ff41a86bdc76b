"""Count documents and tokens against the budget that --max-documents and --max-tokens set."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardstore.errors import warn
from shardstore.inputs.options import ReadOptions
from shardstore.records.documents import DocumentBatch

UNLIMITED = 1 << 62


class Amount(NamedTuple):
    """A number of documents and a number of tokens: a budget, or what was spent of one."""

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
    """Warn that the input ended before the budget was reached, unless there was no budget."""
    if budget != NO_LIMIT:
        asked = " or ".join(f"{limit:,} {name}" for name, limit in budget._asdict().items() if limit < UNLIMITED)
        warn(f"The budget was {asked}, but the input has only {taken.documents:,} documents ({taken.tokens:,} tokens).")


class BudgetLimit:
    """Lets whole documents through until the next one wouldn't fit in the budget."""

    def __init__(self, budget: Amount) -> None:
        self.remaining = budget
        self.is_filled = False

    def take(self, batches: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
        """Yield the encoded documents that fit. At the end of the budget, set `is_filled` and ask for no more."""
        for documents in batches:
            token_offsets = documents.encoded.token_offsets
            fitting = int(np.searchsorted(token_offsets, self.remaining.tokens, "right")) - 1
            count = min(fitting, self.remaining.documents)
            self.remaining = self.remaining.minus(Amount(count, int(token_offsets[count])))
            self.is_filled = count < len(documents) or not self.remaining.has_room
            yield documents.between(0, count) if self.is_filled else documents
            if self.is_filled:
                return
