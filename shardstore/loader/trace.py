"""From a batch's rows back to the documents that they hold, for `Loader.inspect`."""

from typing import Any

import numpy as np

from shardstore.read.store import Store
from shardstore.views.base import View


def _described(store: Store, numbers: np.ndarray, with_origins: bool) -> list[dict[str, Any]]:
    described = store.reader.with_origins(numbers) if with_origins else [{"document": n} for n in numbers.tolist()]
    if store.reader.chosen is not None:
        for document, stored_number in zip(described, store.reader.stored_numbers(numbers).tolist()):
            document["stored_document"] = stored_number
    return described


def documents_of_rows(view: View, located: np.ndarray, *, with_origins: bool) -> list[list[dict[str, Any]]]:
    """Return, for each located row, a description of each document that it holds, in order."""
    documents: list[list[dict[str, Any]]] = [[] for _ in located]
    if not documents:
        return documents
    for source, store, rows, starts, stops in view.spans(located):
        where = {"source": source, "store": str(store.path), "split": store.split}
        for row, start, stop in zip(rows.tolist(), starts.tolist(), stops.tolist()):
            first, later_starts = store.reader.boundaries.documents_in(start, max(stop, start + 1))
            numbers = np.arange(first, first + len(later_starts) + 1)
            found = [where | document for document in _described(store, numbers, with_origins)]
            # Two spans in a row may be of one document.
            documents[row] += [document for document in found if document not in documents[row][-1:]]
    return documents
