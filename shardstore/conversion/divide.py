"""Divide a conversion's documents into parts, each of which writes its own shards."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from shardstore.read.store import Store

SMALLEST_PART = 1 << 25  # tokens
_EDGES_AT_ONCE = 1 << 16
_SHUFFLED_FILL = 0.98  # of a shard, on average, so that chance seldom overfills one


def _document_ends(stores: list[Store]) -> Iterator[np.ndarray]:
    """The token at which each document ends, with the stores laid end to end."""
    origin = 0
    for store in stores:
        for first in range(0, store.num_documents, _EDGES_AT_ONCE):
            stop = min(first + _EDGES_AT_ONCE, store.num_documents)
            yield origin + store.reader.boundaries.document_edges(first, stop)[1:]
        origin += store.num_tokens


def _shard_starts(stores: list[Store], capacity: int) -> Iterator[tuple[int, int]]:
    """The document and the token at which each full shard but the first starts.

    Documents of 4, 5, 3, 12 and 2 tokens, in shards of 10, give (2, 9), (3, 12) and (4, 24).
    """
    shard_document = shard_token = 0
    documents_before = tokens_before = 0
    for ends in _document_ends(stores):
        while True:
            fitting = int(ends.searchsorted(shard_token + capacity, "right"))
            fitting = max(fitting, shard_document + 1 - documents_before)  # A larger document gets its own shard.
            if fitting >= len(ends):
                break
            shard_document = documents_before + fitting
            shard_token = int(ends[fitting - 1]) if fitting else tokens_before
            yield shard_document, shard_token
        documents_before += len(ends)
        tokens_before = int(ends[-1])


def divide(stores: list[Store], capacity: int, *, is_shuffled: bool) -> list[range]:
    """Runs of positions in the order of the output. `capacity` is a shard's, in tokens."""
    documents = sum(store.num_documents for store in stores)
    tokens = sum(store.num_tokens for store in stores)
    cuts = [0]
    if is_shuffled and tokens > max(capacity, SMALLEST_PART):  # Only looking each document up would give exact cuts.
        count = min(int(tokens / max(capacity * _SHUFFLED_FILL, SMALLEST_PART)) + 1, documents)
        cuts = [documents * part // count for part in range(count)]
    elif tokens > SMALLEST_PART:
        last_token = 0
        for document, token in _shard_starts(stores, capacity):
            if token - last_token >= SMALLEST_PART:
                cuts.append(document)
                last_token = token
    return [range(first, stop) for first, stop in pairwise([*cuts, documents])]
