"""From the documents' keys to clusters, in little memory.

The keys wait in a file. They are divided into parts by their value, so equal keys are in the same part, and one part
fits in memory. Each part is sorted, which brings equal keys together, and their documents are joined.
"""

import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from shardstore.cache import cache_folder
from shardstore.errors import StoreError
from shardstore.ranges import offsets_of

_RECORD = np.dtype([("key", "u8"), ("document", "i8")])
_PART_RECORDS = 1 << 22
_BATCH_RECORDS = 1 << 22  # that are divided and written at once


def _batches(keys: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Join rows of keys until they are worth a write."""
    held, count = [], 0
    for rows in keys:
        held.append(rows)
        count += rows.size
        if count >= _BATCH_RECORDS:
            yield np.concatenate(held)
            held, count = [], 0
    if held:
        yield np.concatenate(held)


def _spill(keys: Iterable[np.ndarray], parts: int, file: BinaryIO) -> list[np.ndarray]:
    """Write each batch in the order of the parts. Return for each the bytes at which its parts start and end."""
    edges, first_document = [], 0
    for rows in _batches(keys):
        part_of_key = ((rows.ravel() >> 32) * parts >> 32).astype(np.min_scalar_type(parts))
        order = np.argsort(part_of_key, kind="stable")
        records = np.empty(rows.size, _RECORD)
        records["key"] = rows.ravel()[order]
        records["document"] = first_document + order // rows.shape[1]
        edges.append(file.tell() + offsets_of(np.bincount(part_of_key, minlength=parts)) * _RECORD.itemsize)
        file.write(records.data)
        first_document += len(rows)
    return edges


def _read_part(file: BinaryIO, edges: list[np.ndarray], part: int) -> np.ndarray:
    data = bytearray()
    for batch_edges in edges:
        file.seek(batch_edges[part])
        data += file.read(batch_edges[part + 1] - batch_edges[part])
    return np.frombuffer(data, _RECORD)


def _matches_in(records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each document with the first one that has the same key.

    The keys [7, 3, 7, 7] of the documents [0, 1, 2, 3] give the earlier ones [0, 0] and the later ones [2, 3].
    """
    order = np.argsort(np.ascontiguousarray(records["key"]))
    keys = records["key"][order]
    repeats = np.append(False, keys[1:] == keys[:-1])
    is_shared = repeats | np.append(repeats[1:], False)
    documents = records["document"][order[is_shared]]
    starts = np.flatnonzero(~repeats[is_shared])
    firsts = np.minimum.reduceat(documents, starts).repeat(np.diff(starts, append=len(documents)))
    is_later = documents != firsts
    return firsts[is_later], documents[is_later]


def matches(keys: Iterable[np.ndarray], key_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the earlier and the later documents of pairs that share a key. `keys` gives a row for each document."""
    folder, parts = cache_folder(), -(-key_count // _PART_RECORDS)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:  # It has no name, so even a kill leaves nothing behind.
            edges = _spill(keys, parts, file)
            for part in range(parts):
                if len(records := _read_part(file, edges, part)):
                    yield _matches_in(records)
    except OSError as error:
        raise StoreError(
            f"Can't keep {key_count * _RECORD.itemsize / 1e6:,.0f} MB of signatures in {folder}: {error.strerror}. "
            "Set SHARDSTORE_CACHE to a folder with room."
        ) from error


class Clusters:
    """A union-find that takes many pairs at once. Each document points to an earlier one, and the first to itself."""

    def __init__(self, documents: int) -> None:
        self._parents = np.arange(documents)

    def _firsts_of(self, documents: np.ndarray | slice) -> np.ndarray:
        """Point these documents straight at their clusters' first ones, and return those."""
        while True:
            parents = self._parents[documents]
            grandparents = self._parents[parents]
            if np.array_equal(parents, grandparents):
                return grandparents
            self._parents[documents] = grandparents  # Where the parents do so too, that halves each chain.

    def join(self, ones: np.ndarray, others: np.ndarray) -> None:
        while len(ones):
            firsts = self._firsts_of(np.concatenate([ones, others])).reshape(2, -1)
            firsts = firsts[:, firsts[0] != firsts[1]]
            ones, others = firsts.min(axis=0), firsts.max(axis=0)
            np.minimum.at(self._parents, others, ones)  # If several want one cluster, the rest wait for the next round.

    def firsts(self) -> np.ndarray:
        """Return, for each document, the first one of its cluster."""
        return self._firsts_of(slice(None))
