"""Read the documents of several splits as one run, in order: their ids in batches, and their metadata.

1. Number the documents as if the stores were laid end to end. Any range of those positions can be read alone.
2. Look up where the sequences start, for `STEP` documents at a time.
3. Cut those documents into batches of about `BATCH` tokens, and read each batch's ids at once.

shuffle.py reads them in a shuffled order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardstore.errors import StoreError
from shardstore.ranges import runs_of_equal
from shardstore.read.store import Store
from shardstore.records.metadata import Metadata
from shardstore.records.origins import Origins
from shardstore.records.tokens import TokenBatch

STEP = 4096  # documents located at once
BATCH = 1 << 22  # tokens held at once, unless one document has more


@dataclass(frozen=True)
class InOrder:
    stores: list[Store]

    def _by_store(self, positions: range) -> Iterator[tuple[Store, range]]:
        """Yield each store that has some of these positions, and the numbers of its documents there."""
        documents_before = 0
        for store in self.stores:
            start = max(positions.start - documents_before, 0)
            stop = min(positions.stop - documents_before, store.num_documents)
            documents_before += store.num_documents
            if start < stop:
                yield store, range(start, stop)

    def documents(self, positions: range, vocab_size: int, dtype: np.dtype) -> Iterator[TokenBatch]:
        """Yield the documents at these positions, in batches."""
        has_mask = any(store.reader.has_mask for store in self.stores)
        for store, numbers in self._by_store(positions):
            boundaries = store.reader.boundaries
            for first in numbers[::STEP]:
                firsts = boundaries.document_firsts(first, min(first + STEP, numbers.stop))
                edges = boundaries.sequence_edges(int(firsts[0]), int(firsts[-1]))
                firsts = firsts - firsts[0]
                for start, stop in batch_bounds(np.diff(edges[firsts])):
                    batch_edges = edges[firsts[start] : firsts[stop] + 1]
                    ids, mask = _read_span(store, batch_edges, has_mask)
                    ids = checked_ids(ids, vocab_size, dtype, store)
                    yield TokenBatch(ids, np.diff(batch_edges), np.diff(firsts[start : stop + 1]), mask)

    def metadata(self, positions: range) -> Metadata:
        """Return the origins and the columns of the documents at these positions."""
        groups = [(store, store.reader.stored_numbers(numbers)) for store, numbers in self._by_store(positions)]
        origins = columns = None
        if any(store.reader.metadata.has_origins for store, _ in groups):
            origins = Origins.joined([store.reader.metadata.origins(stored) for store, stored in groups])
        if (schema := common_columns(self.stores)) is not None:
            import pyarrow as pa

            columns = pa.concat_tables([columns_of(store, stored, schema) for store, stored in groups])
        return Metadata(origins, columns)


def tokens(stores: list[Store], vocab_size: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yield only the ids of the stores, which needs no document boundaries."""
    for store in stores:
        for start in range(0, store.num_tokens, BATCH):
            yield checked_ids(store.tokens[start : start + BATCH], vocab_size, dtype, store)


def common_columns(stores: list[Store]) -> Any:
    """Return the Arrow schema that holds the columns of all the stores, or None if none has any."""
    readers = [store.reader.metadata for store in stores]
    if not any(reader.has_columns for reader in readers):
        return None
    from shardstore.columns.tables import common_schema

    return common_schema(reader.schema() for reader in readers)


def columns_of(store: Store, stored_numbers: np.ndarray, schema: Any) -> Any:
    """Return the columns of some documents as a table of this schema, with nulls for those that the store lacks."""
    from shardstore.columns.tables import conform

    metadata = store.reader.metadata
    return conform(metadata.columns(stored_numbers) if metadata.has_columns else None, schema, len(stored_numbers))


def batch_bounds(sizes: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and the stop of each batch, for documents with these numbers of tokens."""
    return runs_of_equal(np.cumsum(sizes) // BATCH)


def _read_span(store: Store, edges: np.ndarray, has_mask: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the ids from the first edge to the last, and with `has_mask` their loss mask."""
    starts, stops = edges[:1], edges[-1:]
    if edges[0] == edges[-1]:  # A batch may have only empty documents.
        return np.zeros(0, store.dtype), np.zeros(0, bool) if has_mask else None
    return store.reader.stream.gather(starts, stops), store.reader.takes_loss(starts, stops) if has_mask else None


def checked_ids(ids: np.ndarray, vocab_size: int, dtype: np.dtype, store: Store) -> np.ndarray:
    """Return the ids in `dtype`. Raise if one of them is outside the vocabulary."""
    if len(ids) and not 0 <= ids.min() <= ids.max() < vocab_size:
        raise StoreError(
            f"{store.path} has ids from {ids.min()} to {ids.max()}; {vocab_size:,} fit. Check -t and --dtype."
        )
    return ids.astype(dtype, copy=False)
