"""Read the documents of several splits in a shuffled order, in time that grows only with their number.

Each part of the output has documents from all over the sources. Their boundaries, origins and columns are stored in
forms that must be read a whole shard at a time, so every part would read them all. Instead:

1. `catalog_of` goes through the sources once, and writes those facts to scratch files in which any row can be
   looked up at once.
2. A part permutes its positions to get the numbers of its documents, and looks them up in the mapped files.
3. It gathers their ids from the sources.

For a store A of three documents and a store B of two:

    position           0    1    2    3    4
    in order           A0   A1   A2   B0   B1
    under some seed    B0   A2   A0   B1   A1
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from shardstore.conversion.gather import batch_bounds, checked_ids, columns_of, common_columns
from shardstore.order import hash64, permute
from shardstore.ranges import numbers_in, offsets_of, runs_of_equal
from shardstore.read.rows import RowShape, Runs, read_rows
from shardstore.read.store import Store
from shardstore.records.metadata import Metadata
from shardstore.records.origins import Origins, Place
from shardstore.records.tokens import TokenBatch

_AT_ONCE = 1 << 18  # documents
_UNSCORED = -1
_DOCUMENT = np.dtype(
    [
        ("store", "i4"),
        ("is_muted", "?"),
        ("start", "i8"),  # the token, in the store as it is on disk
        ("tokens", "i8"),
        ("first_sequence", "i8"),  # its place in the file "lengths"
        ("sequences", "i4"),
        ("input", "i8"),  # its place in the file "inputs"
        ("number", "i8"),  # its line or row in that input
    ]
)
_FILES: dict[str, Any] = {
    "documents": _DOCUMENT,  # in the order in which they are stored. The file "columns" has the same rows.
    "rows": np.int64,  # for each document in the sources' own order, its row there. A selection may have any order.
    "lengths": np.int64,  # of the sequences
    "inputs": np.uint8,  # each `Place`, as JSON
    "input edges": np.int64,
}


@dataclass(frozen=True)
class Catalog:
    """The scratch files of one shuffled split. It is small, so that each part can take it to its worker."""

    prefix: Path
    stores: list[Store]  # as they are on disk, with nothing selected or muted
    seed: int
    has_mask: bool
    has_origins: bool
    has_columns: bool

    def path(self, name: str) -> Path:
        return self.prefix.with_name(f"{self.prefix.name} {name}")

    def _mapped(self, name: str) -> np.ndarray:
        return np.asarray(np.memmap(self.path(name), _FILES[name], "r"))

    def _rows_at(self, positions: range) -> np.ndarray:
        rows = self._mapped("rows")
        return rows[permute(np.arange(positions.start, positions.stop), len(rows), hash64(self.seed))]

    def documents(self, positions: range, vocab_size: int, dtype: np.dtype) -> Iterator[TokenBatch]:
        """Yield the documents at these positions of the shuffled order, in batches."""
        for first in range(0, len(positions), _AT_ONCE):
            documents = self._mapped("documents")[self._rows_at(positions[first : first + _AT_ONCE])]
            for start, stop in batch_bounds(documents["tokens"]):
                yield self._batch(documents[start:stop], vocab_size, dtype)

    def _batch(self, documents: np.ndarray, vocab_size: int, dtype: np.dtype) -> TokenBatch:
        offsets = offsets_of(documents["tokens"])
        ids = np.empty(offsets[-1], dtype)
        mask = np.repeat(~documents["is_muted"], documents["tokens"]) if self.has_mask else None
        for number in np.unique(documents["store"]).tolist():
            store = self.stores[number]
            is_own = (documents["store"] == number) & (documents["tokens"] > 0)
            if not is_own.any():
                continue
            own = documents[is_own]
            places = slice(None) if is_own.all() else numbers_in(offsets[:-1][is_own], own["tokens"])
            own_ids, is_scored = _gathered(store, own["start"], own["tokens"])
            ids[places] = checked_ids(own_ids, vocab_size, dtype, store)
            if mask is not None and is_scored is not None:
                mask[places] &= is_scored
        counts = documents["sequences"].astype(np.int64)
        lengths = self._mapped("lengths")[numbers_in(documents["first_sequence"], counts)]
        return TokenBatch(ids, lengths, counts, mask)

    def metadata(self, positions: range) -> Metadata:
        """Return the origins and the columns of the documents at these positions."""
        rows = self._rows_at(positions)
        origins = self._origins(self._mapped("documents")[rows]) if self.has_origins else None
        return Metadata(origins, self._columns(rows) if self.has_columns else None)

    def _origins(self, documents: np.ndarray) -> Origins:
        used, input_numbers = np.unique(documents["input"], return_inverse=True)
        inputs, edges = self._mapped("inputs"), self._mapped("input edges")
        spans = zip(edges[used].tolist(), edges[used + 1].tolist())
        places = [Place(*json.loads(inputs[start:stop].tobytes())) for start, stop in spans]
        return Origins(places, input_numbers, documents["number"])

    def _columns(self, rows: np.ndarray) -> Any:
        """Take the rows from each record batch in turn. Asked for all at once, Arrow would copy the whole file."""
        import pyarrow as pa

        with pa.memory_map(str(self.path("columns"))) as file:
            batches = list(pa.ipc.open_stream(file))
            firsts = offsets_of(np.array([len(batch) for batch in batches]))
            order = np.argsort(rows)
            ascending = rows[order]
            cuts = pairwise(ascending.searchsorted(firsts).tolist())
            taken = [
                batch.take(ascending[low:high] - first) for batch, first, (low, high) in zip(batches, firsts, cuts)
            ]
            return pa.Table.from_batches(taken).take(np.argsort(order))


def _gathered(store: Store, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the ids of some spans, joined, and their mask if the store has one. The gather takes them as one row."""
    runs = Runs(np.zeros(len(starts), np.int64), starts.copy(), starts + sizes, np.zeros(len(starts), bool))
    fields = ("input_ids", "labels") if store.reader.has_mask else ("input_ids",)
    row = read_rows([store.reader.row_reader(runs, pad_id=0)], fields, 1, RowShape(int(sizes.sum()), _UNSCORED))
    return row["input_ids"][0], row["labels"][0] != _UNSCORED if "labels" in row else None


class _CatalogWriter:
    def __init__(self, catalog: Catalog, files: dict[str, BinaryIO], columns: Any, schema: Any) -> None:
        self.catalog = catalog
        self.files = files
        self.columns = columns  # an Arrow writer, or None
        self.schema = schema
        self._append("input edges", [0])

    def _append(self, name: str, values: Any) -> None:
        self.files[name].write(np.asarray(values, _FILES[name]).tobytes())

    def _count(self, name: str) -> int:
        return self.files[name].tell() // np.dtype(_FILES[name]).itemsize

    def add_store(self, number: int, store: Store) -> None:
        """Add a store's documents, a shard at a time."""
        reader = store.reader
        if reader.chosen is None:
            for documents in reader.batches_of_documents():
                self._append("rows", self._count("documents") + np.arange(len(documents)))
                self._add_documents(number, store, reader.stored_numbers(documents))
            return
        order = np.argsort(reader.chosen, kind="stable")
        self._append("rows", self._count("documents") + np.argsort(order))
        ascending = reader.chosen[order]
        batch_starts = np.array([batch.start for batch in self.catalog.stores[number].reader.batches_of_documents()])
        for start, stop in runs_of_equal(batch_starts.searchsorted(ascending, "right")):
            self._add_documents(number, store, ascending[start:stop])

    def _add_documents(self, number: int, store: Store, ascending: np.ndarray) -> None:
        boundaries = self.catalog.stores[number].reader.boundaries
        firsts = boundaries.document_firsts(int(ascending[0]), int(ascending[-1]) + 1)
        edges = boundaries.sequence_edges(int(firsts[0]), int(firsts[-1]))
        first_sequences = firsts[ascending - ascending[0]] - firsts[0]
        counts = np.diff(firsts)[ascending - ascending[0]]

        documents = np.zeros(len(ascending), _DOCUMENT)
        documents["store"] = number
        if store.reader.muted is not None:
            documents["is_muted"] = np.isin(ascending, store.reader.muted)
        documents["start"] = edges[first_sequences]
        documents["tokens"] = edges[first_sequences + counts] - edges[first_sequences]
        documents["first_sequence"] = self._count("lengths") + offsets_of(counts)[:-1]
        documents["sequences"] = counts
        if self.catalog.has_origins:
            origins = store.reader.metadata.origins(ascending)
            documents["input"] = self._add_inputs(origins) + origins.input_numbers.astype(np.int64)
            documents["number"] = origins.numbers
        self._append("documents", documents)
        self._append("lengths", np.diff(edges)[numbers_in(first_sequences, counts)])
        if self.columns is not None:
            self.columns.write_table(columns_of(store, ascending, self.schema))

    def _add_inputs(self, origins: Origins) -> int:
        """Add the inputs of these origins, and return the number of the first."""
        first = self._count("input edges") - 1
        texts = [json.dumps(place).encode() for place in origins.inputs]
        self._append("input edges", self._count("inputs") + np.cumsum(list(map(len, texts))))
        self.files["inputs"].write(b"".join(texts))
        return first


@contextlib.contextmanager
def catalog_of(stores: list[Store], seed: int, prefix: Path, *, with_metadata: bool) -> Iterator[Catalog]:
    """Write the catalog of these stores to files whose paths start with `prefix`, and delete them afterwards."""
    schema = common_columns(stores) if with_metadata else None
    catalog = Catalog(
        prefix,
        [store.as_stored() for store in stores],
        seed,
        has_mask=any(store.reader.has_mask for store in stores),
        has_origins=with_metadata and any(store.reader.metadata.has_origins for store in stores),
        has_columns=schema is not None,
    )
    try:
        with contextlib.ExitStack() as opened:
            files: dict[str, BinaryIO] = {name: opened.enter_context(catalog.path(name).open("wb")) for name in _FILES}
            columns = None
            if schema is not None:
                import pyarrow as pa

                columns = opened.enter_context(pa.ipc.new_stream(str(catalog.path("columns")), schema))
            writer = _CatalogWriter(catalog, files, columns, schema)
            for number, store in enumerate(stores):
                writer.add_store(number, store)
        yield catalog
    finally:
        for name in (*_FILES, "columns"):
            catalog.path(name).unlink(missing_ok=True)
