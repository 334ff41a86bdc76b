"""The documents of several splits as one run, in order or shuffled: their ids a batch at a time, and their metadata."""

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

Located = tuple[Store, np.ndarray, np.ndarray]  # the start and stop of each sequence; how many each document has


def _in_order(stores: list[Store], positions: range) -> Iterator[Located]:
    documents_before = 0
    for store in stores:
        start = max(positions.start - documents_before, 0)
        stop = min(positions.stop - documents_before, store.num_documents)
        documents_before += store.num_documents
        for first in range(start, stop, STEP):
            firsts = store.reader.boundaries.document_firsts(first, min(first + STEP, stop))
            bounds = store.reader.boundaries.sequence_edges(int(firsts[0]), int(firsts[-1]))
            yield store, np.stack([bounds[:-1], bounds[1:]], 1), np.diff(firsts)


def documents_at(stores: list[Store], seed: int | None, positions: range) -> tuple[np.ndarray, np.ndarray]:
    """For each position of the run, which store its document is of, and its number there."""
    firsts = offsets_of(np.array([store.num_documents for store in stores]))
    numbers = np.arange(positions.start, positions.stop)
    if seed is not None:
        numbers = permute(numbers, int(firsts[-1]), hash64(seed))
    owners = firsts.searchsorted(numbers, "right") - 1
    return owners, numbers - firsts[owners]


def _shuffled(stores: list[Store], seed: int, positions: range) -> Iterator[list[tuple[Store, list[tuple[int, int]]]]]:
    for start in range(positions.start, positions.stop, STEP):
        owners, numbers = documents_at(stores, seed, range(start, min(start + STEP, positions.stop)))
        found = []
        for owner, number in zip(owners.tolist(), numbers.tolist()):
            boundaries = stores[owner].reader.boundaries
            found.append((stores[owner], list(map(boundaries.sequence_span, boundaries.sequences_of(number)))))
        yield found


def _read(store: Store, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    stream, starts, stops = store.reader.stream, spans[:, 0], spans[:, 1]
    if (starts[1:] == stops[:-1]).all():
        starts, stops = starts[:1], stops[-1:]
    ids = stream.gather(starts, stops)
    return ids, store.reader.takes_loss(starts, stops) if store.reader.has_mask else np.ones(len(ids), bool)


def _sized(sizes: np.ndarray) -> list[tuple[int, int]]:
    """The start and the stop of runs of items that add up to about a batch."""
    return runs_of_equal(np.cumsum(sizes) // BATCH)


def _batches(
    stores: list[Store], seed: int | None, positions: range
) -> Iterator[tuple[list[tuple[Store, np.ndarray]], np.ndarray]]:
    """Runs of sequences from one store each, and how many sequences each document has."""
    if seed is None:
        for store, spans, counts in _in_order(stores, positions):
            firsts = offsets_of(counts)
            for a, b in _sized(np.diff(offsets_of(spans[:, 1] - spans[:, 0])[firsts])):
                yield [(store, spans[firsts[a] : firsts[b]])], counts[a:b]
        return
    for found in _shuffled(stores, seed, positions):
        for a, b in _sized(np.array([spans[-1][1] - spans[0][0] if spans else 0 for _, spans in found])):
            runs: list[tuple[Store, list[tuple[int, int]]]] = []
            for store, listed in found[a:b]:
                if not runs or runs[-1][0] is not store:
                    runs.append((store, []))
                runs[-1][1].extend(listed)
            counts = np.array([len(listed) for _, listed in found[a:b]])
            yield [(store, np.array(listed, np.int64).reshape(-1, 2)) for store, listed in runs], counts


def checked(ids: np.ndarray, vocab_size: int, dtype: np.dtype, store: Store) -> np.ndarray:
    if len(ids) and not 0 <= ids.min() <= ids.max() < vocab_size:
        raise StoreError(
            f"{store.path} has ids from {ids.min()} to {ids.max()}; {vocab_size:,} fit. Check -t and --dtype."
        )
    return ids.astype(dtype, copy=False)


def documents(
    stores: list[Store], seed: int | None, vocab_size: int, dtype: np.dtype, positions: range | None = None
) -> Iterator[TokenBatch]:
    """Those at these `positions` of the run, or else all."""
    if positions is None:
        positions = range(sum(store.num_documents for store in stores))
    masked = any(store.reader.has_mask for store in stores)
    for runs, counts in _batches(stores, seed, positions):
        parts = [(store, *_read(store, spans)) for store, spans in runs if len(spans)]
        ids = np.concatenate([np.zeros(0, dtype), *(checked(ids, vocab_size, dtype, store) for store, ids, _ in parts)])
        mask = np.concatenate([np.zeros(0, bool), *(mask for _, _, mask in parts)]) if masked else None
        yield TokenBatch(ids, np.concatenate([spans[:, 1] - spans[:, 0] for _, spans in runs]), counts, mask)


def tokens(stores: list[Store], seed: int | None, vocab_size: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The ids alone. In order, this needs no document boundaries."""
    if seed is not None:
        yield from (batch.ids for batch in documents(stores, seed, vocab_size, dtype))
        return
    for store in stores:
        for start in range(0, store.num_tokens, BATCH):
            yield checked(store.tokens[start : start + BATCH], vocab_size, dtype, store)


def metadata_at(stores: list[Store], seed: int | None, positions: range) -> Metadata:
    readers = [store.reader.metadata for store in stores]
    if not any(reader.has_origins or reader.has_columns for reader in readers):
        return Metadata()
    owners, numbers = documents_at(stores, seed, positions)
    groups = [
        (readers[owner], stores[owner].reader.stored_numbers(numbers[owners == owner]))
        for owner in np.unique(owners).tolist()
    ]
    order = np.argsort(np.argsort(owners, kind="stable"), kind="stable")  # from the groups' order back to the part's
    origins = columns = None
    if any(reader.has_origins for reader, _ in groups):
        origins = Origins.joined([reader.origins(own) for reader, own in groups]).select(order)
    if any(reader.has_columns for reader in readers):
        import pyarrow as pa

        from shardstore.columns.tables import common_schema, conform

        schema = common_schema(reader.schema() for reader in readers)
        tables = [
            conform(reader.columns(own) if reader.has_columns else None, schema, len(own)) for reader, own in groups
        ]
        columns = pa.concat_tables(tables).take(order)
    return Metadata(origins, columns)
