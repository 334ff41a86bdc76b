"""Near copies: documents that share most of their runs of words.

signatures.py gives each document keys, and clusters.py joins the documents that share one. As in FineWeb, a match isn't
checked, and matches chain: if A is like B and B is like C, all three are one cluster.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from shardstore.checks import check_int
from shardstore.errors import OptionError, warn
from shardstore.order import hash64
from shardstore.read.choice import tables_of
from shardstore.read.explore import signatures
from shardstore.read.explore.clusters import Clusters, matches
from shardstore.read.explore.scan import blocks_of
from shardstore.read.explore.words import spelled_sequences, spellings_for_words, words_of
from shardstore.read.split import SplitReader
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer
from shardstore.workers.pool import Pool

_SUSPICIOUS_SHARE, _SUSPICIOUS_SIZE = 0.1, 100  # of one cluster


class Store(Protocol):
    """What a search needs of a store."""

    reader: SplitReader

    @property
    def tokenizer(self) -> Tokenizer: ...


class NearCopies(NamedTuple):
    """What a search has found. Documents are numbered through all its stores."""

    copies: np.ndarray  # the documents to leave out, in ascending order
    originals: np.ndarray  # for each of them, the document that stays
    firsts: np.ndarray | None = None  # for every document, the first one of its cluster


def _groups_of(stores: Sequence[Store], column: str) -> np.ndarray:
    """Return a number for each document's value in the column. Null is a value too."""
    from shardstore.columns.tables import as_text

    numbers: dict[Any, int] = {}
    parts = []
    for store in stores:
        for _, table in tables_of(store.reader, [column]):
            values = table[column].combine_chunks()
            values = as_text(values.to_pylist()) if values.type.num_fields else values
            encoded = values.dictionary_encode(null_encoding="encode")
            known = [numbers.setdefault(repr(value), len(numbers)) for value in encoded.dictionary.to_pylist()]
            parts.append(np.array(known, np.uint32)[encoded.indices.to_numpy()])
    return np.concatenate(parts)


def _warn_of_large_cluster(firsts: np.ndarray) -> None:
    sizes = np.bincount(firsts)
    if sizes.max() >= max(_SUSPICIOUS_SHARE * len(firsts), _SUSPICIOUS_SIZE):
        warn(
            f"One cluster of near copies has {sizes.max():,} of the {len(firsts):,} documents, starting with document "
            f"{sizes.argmax():,}. If they only share a template or a long prompt, raise the threshold."
        )


@dataclass(frozen=True)
class NearSearch:
    """The settings of a search for near copies. Without an executor or a scheduler, threads make the signatures."""

    threshold: float = signatures.THRESHOLD
    within: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    executor: Executor | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        signatures.band_width_for(self.threshold)
        if self.workers is not None:
            check_int("workers", self.workers)
        if self.executor is not None and self.scheduler:
            raise OptionError("Give only one of executor and scheduler.")

    @property
    def _band_width(self) -> int:
        return signatures.band_width_for(self.threshold)

    def _keys(self, stores: Sequence[Store], pool: Pool) -> Iterator[np.ndarray]:
        groups = None if self.within is None else _groups_of(stores, self.within)
        done = 0
        for store in stores:
            arguments = store.reader, spellings_for_words(store.tokenizer), self._band_width
            if pool.kind:
                parts = signatures.keys_on_pool(*arguments, pool, self.progress)
            else:
                parts = signatures.keys_on_threads(*arguments, self.workers, self.progress)
            for keys in parts:
                yield keys if groups is None else keys + hash64(groups[done : done + len(keys), None])
                done += len(keys)

    def _matches(self, stores: Sequence[Store]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        bands = signatures.SIGNATURE_SIZE // self._band_width
        with Pool() as pool:
            if self.executor is not None:
                pool.borrow(self.executor, self.workers)
            elif self.scheduler:
                pool.start_dask(self.scheduler, self.workers or 1)
            yield from matches(self._keys(stores, pool), bands * sum(store.reader.documents for store in stores))

    def later_copies(self, stores: Sequence[Store]) -> NearCopies:
        """Find all but the first document of each cluster. A muted one comes first only if all of them are."""
        count = sum(store.reader.documents for store in stores)
        clusters = Clusters(count)
        for earlier, later in self._matches(stores):
            clusters.join(earlier, later)
        firsts = clusters.firsts()
        _warn_of_large_cluster(firsts)

        is_muted = np.concatenate([store.reader.muted_documents() for store in stores])
        staying = firsts
        if is_muted.any():
            first_unmuted = np.full(count, count)
            np.minimum.at(first_unmuted, firsts[~is_muted], np.flatnonzero(~is_muted))
            staying = np.where(first_unmuted[firsts] < count, first_unmuted[firsts], firsts)
        copies = np.flatnonzero(staying != np.arange(count))
        return NearCopies(copies, staying[copies], firsts)

    def copies_of(self, store: Store, other: Store) -> NearCopies:
        """Find the documents of `store` that match one of `other` directly. Each is numbered in its own store."""
        others = other.reader.documents
        originals = np.full(store.reader.documents, others)
        for earlier, later in self._matches([other, store]):
            is_across = (earlier < others) & (later >= others)
            np.minimum.at(originals, later[is_across] - others, earlier[is_across])
        copies = np.flatnonzero(originals < others)
        return NearCopies(copies, originals[copies])


def similarity(*documents: tuple[Store, Texts, int]) -> float:
    """Return the exact share of their runs that two documents both have."""
    runs = []
    for store, spellings, document in documents:
        [block] = blocks_of(store.reader, range(document, document + 1))
        words = words_of(spelled_sequences(block, spellings), merges_numbers=True)
        runs.append(np.unique(signatures.run_hashes(words.hashes)))
    total = len(np.union1d(*runs))
    return (sum(map(len, runs)) - total) / total if total else 1.0
