"""The origins and the columns that go with a part of a conversion."""

import numpy as np

from shardstore.conversion.gather import documents_at
from shardstore.read.store import Store
from shardstore.records.details import Details
from shardstore.records.origins import Origins


def details_at(stores: list[Store], seed: int | None, positions: range) -> Details:
    readers = [store.reader.details for store in stores]
    if not any(reader.has_origins or reader.has_columns for reader in readers):
        return Details()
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
    return Details(origins, columns)
