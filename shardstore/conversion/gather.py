"""Read the documents of several splits as one run, in order or shuffled: their ids in batches, and their metadata.

1. Number the documents as if the stores were laid end to end. A position in the output holds the document of that
   number, or under a shuffle the one that a seeded permutation gives. So any range of positions can be read alone.
2. Look up the span of each sequence, which is its start and its stop in its store, for `STEP` documents at a time.
3. Cut those documents into batches of about `BATCH` tokens.
4. Read the ids of each batch. Spans that all follow one another take a single read.

For a store A of three documents and a store B of two:

    position           0    1    2    3    4
    in order           A0   A1   A2   B0   B1
    under some seed    B0   A2   A0   B1   A1
"""

from collections.abc import Iterator

import numpy as np

from shardstore.errors import StoreError
from shardstore.order import hash64, permute
from shardstore.ranges import offsets_of, runs_of_equal
from shardstore.read.store import Store
from shardstore.records.metadata import Metadata
from shardstore.records.origins import Origins
from shardstore.records.tokens import TokenBatch

STEP = 4096  # documents located at once
BATCH = 1 << 22  # tokens held at once, unless one document has more

_Span = tuple[int, int]  # the start and the stop of a sequence, in tokens
_Run = tuple[Store, np.ndarray]  # some spans of one store, as the rows of an array


def documents(
    stores: list[Store], seed: int | None, vocab_size: int, dtype: np.dtype, positions: range | None = None
) -> Iterator[TokenBatch]:
    """Yield the documents at these `positions` of the run, or else all of them, in batches."""
    if positions is None:
        positions = range(sum(store.num_documents for store in stores))
    has_mask = any(store.reader.has_mask for store in stores)
    for runs, counts in _batches(stores, seed, positions):
        # Each list starts with an empty array, since a batch may have only empty documents.
        id_parts = [np.zeros(0, dtype)]
        mask_parts = [np.zeros(0, bool)]
        for store, spans in runs:
            if len(spans):
                ids, mask = _read_spans(store, spans)
                id_parts.append(_checked(ids, vocab_size, dtype, store))
                mask_parts.append(mask)
        lengths = np.concatenate([spans[:, 1] - spans[:, 0] for _, spans in runs])
        batch_mask = np.concatenate(mask_parts) if has_mask else None
        yield TokenBatch(np.concatenate(id_parts), lengths, counts, batch_mask)


def tokens(stores: list[Store], seed: int | None, vocab_size: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yield only the ids of the run. Without a shuffle, this needs no document boundaries."""
    if seed is not None:
        yield from (batch.ids for batch in documents(stores, seed, vocab_size, dtype))
        return
    for store in stores:
        for start in range(0, store.num_tokens, BATCH):
            yield _checked(store.tokens[start : start + BATCH], vocab_size, dtype, store)


def metadata_at(stores: list[Store], seed: int | None, positions: range) -> Metadata:
    """Return the origins and the columns of the documents at these `positions` of the run."""
    readers = [store.reader.metadata for store in stores]
    if not any(reader.has_origins or reader.has_columns for reader in readers):
        return Metadata()
    owners, numbers = _documents_at(stores, seed, positions)
    # Each store is asked once, for all of its documents.
    groups = [
        (readers[owner], stores[owner].reader.stored_numbers(numbers[owners == owner]))
        for owner in np.unique(owners).tolist()
    ]
    order = np.argsort(np.argsort(owners, kind="stable"), kind="stable")  # from the groups' order back to the run's
    origins = columns = None
    if any(reader.has_origins for reader, _ in groups):
        origins = Origins.joined([reader.origins(stored) for reader, stored in groups]).select(order)
    if any(reader.has_columns for reader in readers):
        import pyarrow as pa

        from shardstore.columns.tables import common_schema, conform

        schema = common_schema(reader.schema() for reader in readers)
        tables = []
        for reader, stored in groups:
            table = reader.columns(stored) if reader.has_columns else None
            tables.append(conform(table, schema, len(stored)))
        columns = pa.concat_tables(tables).take(order)
    return Metadata(origins, columns)


def _documents_at(stores: list[Store], seed: int | None, positions: range) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays: the number of the store that each position's document is in, and its number there."""
    firsts = offsets_of(np.array([store.num_documents for store in stores]))
    numbers = np.arange(positions.start, positions.stop)
    if seed is not None:
        numbers = permute(numbers, int(firsts[-1]), hash64(seed))
    owners = firsts.searchsorted(numbers, "right") - 1
    return owners, numbers - firsts[owners]


def _batches(stores: list[Store], seed: int | None, positions: range) -> Iterator[tuple[list[_Run], np.ndarray]]:
    """Yield where each batch's ids are, as runs of spans, and how many sequences each of its documents has."""
    if seed is None:
        for store, spans, counts in _in_order(stores, positions):
            firsts = offsets_of(counts)
            token_offsets = offsets_of(spans[:, 1] - spans[:, 0])[firsts]
            for start, stop in _batch_bounds(np.diff(token_offsets)):
                yield [(store, spans[firsts[start] : firsts[stop]])], counts[start:stop]
        return
    for found in _shuffled(stores, seed, positions):
        sizes = np.array([spans[-1][1] - spans[0][0] if spans else 0 for _, spans in found])
        for start, stop in _batch_bounds(sizes):
            counts = np.array([len(spans) for _, spans in found[start:stop]])
            yield _runs_of(found[start:stop]), counts


def _runs_of(found: list[tuple[Store, list[_Span]]]) -> list[_Run]:
    """Join the spans of consecutive documents that are in the same store."""
    runs: list[tuple[Store, list[_Span]]] = []
    for store, spans in found:
        if not runs or runs[-1][0] is not store:
            runs.append((store, []))
        runs[-1][1].extend(spans)
    return [(store, np.array(spans, np.int64).reshape(-1, 2)) for store, spans in runs]


def _batch_bounds(sizes: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and the stop of each batch, for documents with these numbers of tokens."""
    return runs_of_equal(np.cumsum(sizes) // BATCH)


def _in_order(stores: list[Store], positions: range) -> Iterator[tuple[Store, np.ndarray, np.ndarray]]:
    """Yield a store, the spans of its next documents' sequences, and how many sequences each document has."""
    documents_before = 0
    for store in stores:
        start = max(positions.start - documents_before, 0)
        stop = min(positions.stop - documents_before, store.num_documents)
        documents_before += store.num_documents
        for first in range(start, stop, STEP):
            firsts = store.reader.boundaries.document_firsts(first, min(first + STEP, stop))
            bounds = store.reader.boundaries.sequence_edges(int(firsts[0]), int(firsts[-1]))
            spans = np.stack([bounds[:-1], bounds[1:]], axis=1)
            yield store, spans, np.diff(firsts)


def _shuffled(stores: list[Store], seed: int, positions: range) -> Iterator[list[tuple[Store, list[_Span]]]]:
    """Yield the next `STEP` documents of the shuffled order, each as its store and the spans of its sequences."""
    for start in range(positions.start, positions.stop, STEP):
        owners, numbers = _documents_at(stores, seed, range(start, min(start + STEP, positions.stop)))
        found = []
        for owner, number in zip(owners.tolist(), numbers.tolist()):
            store = stores[owner]
            boundaries = store.reader.boundaries
            spans = list(map(boundaries.sequence_span, boundaries.sequences_of(number)))
            found.append((store, spans))
        yield found


def _read_spans(store: Store, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the spans, and their loss mask. A store with no mask scores every token."""
    starts, stops = spans[:, 0], spans[:, 1]
    if (starts[1:] == stops[:-1]).all():
        starts, stops = starts[:1], stops[-1:]
    ids = store.reader.stream.gather(starts, stops)
    mask = store.reader.takes_loss(starts, stops) if store.reader.has_mask else np.ones(len(ids), bool)
    return ids, mask


def _checked(ids: np.ndarray, vocab_size: int, dtype: np.dtype, store: Store) -> np.ndarray:
    """Return the ids in `dtype`. Raise if one of them is outside the vocabulary."""
    if len(ids) and not 0 <= ids.min() <= ids.max() < vocab_size:
        raise StoreError(
            f"{store.path} has ids from {ids.min()} to {ids.max()}; {vocab_size:,} fit. Check -t and --dtype."
        )
    return ids.astype(dtype, copy=False)
