"""Which documents the caller means: by a boolean array, by indices, or by a condition."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardstore.errors import OptionError, OutOfRangeError, RecordError
from shardstore.read.split import SplitReader
from shardstore.wording import join_names


def _known_names(reader: SplitReader) -> tuple[list[str], list[str]]:
    """Return the store's columns, and the names that every store can answer unless a column has taken them."""
    columns = reader.metadata.schema().names
    others = ["tokens", "input"] if reader.metadata.has_origins else ["tokens"]
    return columns, [name for name in others if name not in columns]


def tables_of(
    reader: SplitReader, names: Sequence[str], batches: list[range] | None = None
) -> Iterator[tuple[range, Any]]:
    """Yield runs of documents, each with an Arrow table of these columns. They are `batches`, or cover the split."""
    import pyarrow as pa

    if batches is None:
        reader.forget_metadata()  # A column may have been added since.
    metadata, (columns, others) = reader.metadata, _known_names(reader)
    if unknown := [name for name in names if name not in columns + others]:
        raise OptionError(
            f"The {reader.contents.name} split of {reader.contents.path} has no column {unknown[0]!r}. "
            f"It has: {join_names(columns + others, 30)}. Build with --keep, or use add_column."
        )
    stored_names = [name for name in names if name in columns]
    if stored_names:
        metadata.warn_of_missing_columns()
    for documents in batches or reader.batches_of_documents():
        numbers, arrays = reader.stored_numbers(documents), {}
        if stored_names:
            table = metadata.columns(numbers, stored_names)
            arrays = dict(zip(table.column_names, table.columns))
        if "tokens" in names and "tokens" in others:
            arrays["tokens"] = np.diff(reader.boundaries.document_edges(documents.start, documents.stop))
        if "input" in names and "input" in others:
            origins = metadata.origins(numbers)
            paths = [place.as_input()["input"].encode(errors="replace") or None for place in origins.inputs]
            arrays["input"] = pa.array(paths, pa.large_string()).take(origins.input_numbers)
        yield documents, pa.table(arrays)


def judge(text: str, reader: SplitReader, batches: list[range] | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return two flags for each document: whether it meets the condition, and whether a null leaves that open."""
    from shardstore.columns.condition import condition_of

    condition = condition_of(text)
    try:
        passes, is_open = zip(*(condition.judge(table) for _, table in tables_of(reader, condition.names, batches)))
    except RecordError as error:
        raise OptionError(f"In {reader.contents.path}, {error}.") from None
    return np.concatenate(passes), np.concatenate(is_open)


def _flat_array(documents: Any) -> np.ndarray:
    if isinstance(documents, set | frozenset):
        documents = sorted(documents)
    if isinstance(documents, tuple) and len(documents) == 1:  # as `np.where` gives
        documents = documents[0]
    try:
        given = np.atleast_1d(documents.cpu() if hasattr(documents, "cpu") else documents)
    except ValueError:
        given = np.array([None])
    if given.ndim != 1 or (len(given) and given.dtype.kind not in "biu"):
        raise OptionError(
            "Give the documents as a flat list of indices, as a boolean array with no nulls, or as a condition; "
            f"got {documents!r:.80}."
        )
    return given


def numbers_of(documents: Any, reader: SplitReader) -> np.ndarray:
    if isinstance(documents, str):
        return np.flatnonzero(judge(documents, reader)[0])
    given, count = _flat_array(documents), reader.documents
    if given.dtype != bool and len(given) == count > 2 and 0 <= given.min() <= given.max() <= 1:
        raise OptionError("These are all 0 or 1, one for each document. If they are a mask, give `values == 1`.")
    if given.dtype == bool:
        if len(given) != count:
            raise OptionError(f"A boolean array needs a value for each of the {count:,} documents; got {len(given):,}.")
        return np.flatnonzero(given)
    if len(given) and not -count <= int(given.min()) <= int(given.max()) < count:
        raise OutOfRangeError(f"Documents run from 0 to {count - 1:,}; got {given.min():,} to {given.max():,}.")
    return given.astype(np.int64) % count
