"""What is left of --max-documents and --max-tokens."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardstore.errors import warn
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.records import Records
from shardstore.pipeline.encode import Encoded, Encoder

UNLIMITED = 1 << 62


class Budget(NamedTuple):
    documents: int = UNLIMITED
    tokens: int = UNLIMITED

    @classmethod
    def of(cls, options: ReadOptions) -> "Budget":
        return cls(options.max_documents or UNLIMITED, options.max_tokens or UNLIMITED)

    def less(self, documents: int, tokens: int) -> "Budget":
        return Budget(self.documents - documents, self.tokens - tokens)

    def warn_if_unfilled(self, documents: int, tokens: int, filled: bool) -> None:
        if not filled and self != Budget():
            asked = " or ".join(f"{limit:,} {name}" for name, limit in self._asdict().items() if limit < UNLIMITED)
            warn(f"The budget was {asked}, but the input has only {documents:,} documents ({tokens:,} tokens).")


class Spender:
    """Encodes documents while they fit, and hardly any beyond. `filled` says whether the budget ended it."""

    def __init__(self, encoder: Encoder, budget: Budget) -> None:
        self.encoder, self.left, self.filled = encoder, budget, False

    def _steps(self, records: Records) -> Iterator[Records]:
        start = 0
        while start < len(records.values):
            stop = min(start + self.left.documents, len(records.values))
            if self.left.tokens < 1 << 24:  # near the end: no more text than could fit at a token a character
                sizes = np.cumsum([len(str(value)) for value in records.values[start : min(stop, start + 256)]])
                stop = start + max(int(np.searchsorted(sizes, self.left.tokens)), 1)
            yield Records(records.values[start:stop], records.places[start:stop], records.first)
            start = stop

    def spend(self, runs: Iterable[Records]) -> Iterator[Encoded]:
        for records in runs:
            for step in self._steps(records):
                for encoded in self.encoder.encode(step):
                    fits = encoded.documents.starts[1:] <= self.left.tokens
                    encoded = encoded.where(fits)
                    self.left = self.left.less(len(encoded.documents), len(encoded.documents.ids))
                    self.filled = not fits.all() or min(self.left) <= 0
                    yield encoded
                    if self.filled:
                        return
