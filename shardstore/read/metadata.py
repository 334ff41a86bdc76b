"""`MetadataReader`: the origins and the columns of a split's documents, by their numbers in the whole split."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from shardstore.errors import StoreError, warn
from shardstore.format.foreign import TokenFile
from shardstore.format.index import MetadataFiles
from shardstore.format.metadata import read_metadata_file, read_metadata_list, stem_of
from shardstore.format.origins import parse_origins
from shardstore.ranges import offsets_of
from shardstore.records.origins import NOWHERE, Origins
from shardstore.storage.base import Storage

_MOST_HELD = 10_000_000  # origins, of 12 bytes each


class MetadataReader:
    def __init__(self, storage: Storage, shards: list[TokenFile], *, is_store: bool) -> None:
        self.storage = storage
        root = storage.locate("")
        self.stems = [stem_of(shard.path.removeprefix(root)) for shard in shards]
        recorded = {stem: shard.has for stem, shard in zip(self.stems, shards)}
        listed = read_metadata_list(storage, recorded) if is_store else {}
        self.files = [listed.get(stem, MetadataFiles()) for stem in self.stems]
        self.first_documents = offsets_of(np.array([shard.documents or 0 for shard in shards]))
        self.has_origins = any(files.origins for files in self.files)
        self.has_columns = any(files.columns for files in self.files)
        if listed and not listed.keys() & set(self.stems) and not storage.exists(shards[0].path):
            raise StoreError(f"{storage.root} was overwritten since it was opened. Open it again.")
        self._held: OrderedDict[int, Origins] = OrderedDict()
        self._lock = threading.Lock()

    def _by_shard(self, documents: np.ndarray) -> tuple[Iterator[tuple[int, np.ndarray]], np.ndarray]:
        """Group the documents by shard, numbered within each. Also return the order that puts them back as given."""
        order = np.argsort(documents, kind="stable")
        ascending = documents[order]
        cuts = pairwise(ascending.searchsorted(self.first_documents).tolist())
        groups = (
            (shard, ascending[first:stop] - self.first_documents[shard])
            for shard, (first, stop) in enumerate(cuts)
            if first < stop
        )
        return groups, np.argsort(order, kind="stable")

    def _origins_in(self, shard: int, documents: np.ndarray) -> Origins:
        files = self.files[shard]
        if not files.origins:
            return Origins.within(NOWHERE, np.zeros(len(documents), np.int64))
        with self._lock:
            if shard not in self._held:
                data = read_metadata_file(self.storage, f"{self.stems[shard]}.{files.origins}")
                while sum(len(held.numbers) + 20 * len(held.inputs) for held in self._held.values()) > _MOST_HELD:
                    self._held.popitem(last=False)
                self._held[shard] = parse_origins(data, files.lines_before)
            return self._held[shard].select(documents)

    def origins(self, documents: np.ndarray) -> Origins:
        if not self.has_origins or not len(documents):
            return Origins.within(NOWHERE, np.zeros(len(documents), np.int64))
        groups, order = self._by_shard(documents)
        return Origins.joined([self._origins_in(*group) for group in groups]).select(order)

    def schema(self) -> Any:
        from shardstore.columns.tables import common_schema, parse_schema

        return common_schema(map(parse_schema, dict.fromkeys(files.schema for files in self.files if files.schema)))

    def documents_without_columns(self) -> int:
        counts = np.diff(self.first_documents).tolist()
        return sum(count for count, files in zip(counts, self.files) if self.has_columns and not files.columns)

    def warn_of_missing_columns(self) -> None:
        if count := self.documents_without_columns():
            warn(
                f"{count:,} documents of {self.storage.root} were added by version 0.1.0 or without --keep, so "
                "their columns are null, and they meet no comparison."
            )

    def columns_file(self, shard: int) -> str:
        return f"{self.stems[shard]}.{self.files[shard].columns}"

    def columns(self, documents: np.ndarray, names: Sequence[str] | None = None) -> Any:
        """Return an Arrow table with a row for each of the documents, of which there must be at least one."""
        import pyarrow as pa

        from shardstore.columns.tables import conform, parse_parquet

        schema = pa.schema(field for field in self.schema() if names is None or field.name in names)
        groups, order = self._by_shard(documents)
        parts = []
        for shard, in_shard in groups:
            table = None
            if self.files[shard].columns:
                table = parse_parquet(read_metadata_file(self.storage, self.columns_file(shard)), names)
            parts.append(conform(table.take(in_shard) if table and table.num_columns else None, schema, len(in_shard)))
        return pa.concat_tables(parts).take(order)
