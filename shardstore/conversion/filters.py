"""What a conversion leaves out: documents that fail a condition, hold test items, or copy an earlier one."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardstore.checks import check_flag, check_int
from shardstore.conversion.sources import Splits
from shardstore.errors import InputError, OptionError, warn
from shardstore.pipeline.documents import read_documents
from shardstore.ranges import offsets_of
from shardstore.read.choice import judge
from shardstore.read.explore.duplicates import hashes_of, later_copies
from shardstore.read.explore.near_duplicates import NearSearch
from shardstore.read.explore.overlap import ByWords, Overlap
from shardstore.read.explore.signatures import THRESHOLD
from shardstore.read.store import Store

RUN_WORDS = 13


def _keeping(stores: list[Store], kept: list[np.ndarray]) -> list[Store]:
    """Return each store with only the documents that `kept` flags, less any store that has none."""
    return [store.without(~is_kept) for store, is_kept in zip(stores, kept) if is_kept.any()]


def _without(stores: list[Store], documents: np.ndarray) -> list[Store]:
    """Leave out these documents, which are numbered through all the stores."""
    firsts = offsets_of(np.array([store.num_documents for store in stores]))
    is_kept = np.ones(firsts[-1], bool)
    is_kept[documents] = False
    return _keeping(stores, np.split(is_kept, firsts[1:-1]))


def _meeting(stores: list[Store], condition: str, left_out: Counter[str]) -> list[Store]:
    """Return the stores with only the documents that meet the condition, and count the others in `left_out`."""
    from shardstore.columns.condition import FAILED, UNDECIDED

    verdicts = [judge(condition, store.reader) for store in stores]
    for passes, is_undecided in verdicts:
        left_out[FAILED] += int((~passes & ~is_undecided).sum())
        left_out[UNDECIDED] += int(is_undecided.sum())
    return _keeping(stores, [passes for passes, _ in verdicts])


def _overlapping(stores: list[Store], items: Overlap, progress: bool) -> np.ndarray:
    firsts = offsets_of(np.array([store.num_documents for store in stores]))
    return np.concatenate([first + items.documents_in(store.reader, progress) for store, first in zip(stores, firsts)])


def _exact_copies(stores: list[Store], progress: bool) -> np.ndarray:
    hashes = np.concatenate([hashes_of(store.reader, progress) for store in stores])
    return later_copies(hashes, np.concatenate([store.reader.muted_documents() for store in stores]))


@dataclass(frozen=True)
class Filters:
    """These arguments of `convert`, which apply in this order."""

    where: str | None
    without_overlap: Iterable[str] | str | os.PathLike[str] | None
    words: int | None
    boilerplate: int | None
    dedup: bool
    near_dedup: bool
    threshold: float | None
    within: str | None

    def __post_init__(self) -> None:
        check_flag("dedup", self.dedup)
        if not check_flag("near_dedup", self.near_dedup) and (self.threshold, self.within) != (None, None):
            raise OptionError("--threshold and --within are settings of --near-dedup. Give that too.")
        if self.without_overlap is None and (self.words, self.boilerplate) != (None, None):
            raise OptionError("--words and --boilerplate are settings of --without-overlap. Give that too.")

    @property
    def compares_documents(self) -> bool:
        return self.dedup or self.near_dedup or self.without_overlap is not None

    def _test_items(self, store: Store) -> Overlap | None:
        texts = self.without_overlap
        if texts is None:
            return None
        words = RUN_WORDS if self.words is None else check_int("words", self.words)
        texts = read_documents(texts) if isinstance(texts, str | os.PathLike) else texts
        items = Overlap(texts, ByWords(store.tokenizer), words, self.boilerplate)
        if items.runs is None:
            raise InputError(
                f"No test item has {words} words, so nothing could be left out. Check the items and --text-field, or "
                "lower --words. In Python, give several files as read_documents(files)."
            )
        return items

    def apply(self, splits: Splits, workers: int | None, progress: bool) -> tuple[Splits, Counter[str]]:
        """Return the splits that remain, and how many documents were left out, by cause."""
        threshold = THRESHOLD if self.threshold is None else self.threshold
        near_search = NearSearch(threshold, self.within, workers, progress=progress)
        items = self._test_items(next(iter(splits.values()))[0])
        left_out = Counter[str]()

        def leave_out(cause: str, stores: list[Store], documents: np.ndarray) -> list[Store]:
            left_out[cause] += len(documents)
            return _without(stores, documents)

        kept = {}
        for name, stores in splits.items():
            if self.where is not None:
                stores = _meeting(stores, self.where, left_out)
            if stores and items:
                stores = leave_out("documents that overlap test items", stores, _overlapping(stores, items, progress))
            if stores and self.dedup:
                stores = leave_out("duplicates", stores, _exact_copies(stores, progress))
            if stores and self.near_dedup:
                stores = leave_out("near duplicates", stores, near_search.later_copies(stores).copies)
            if stores:
                kept[name] = stores

        demands = [f"meets --where {self.where!r:.200}"] * (self.where is not None)
        demands += ["is free of the test items"] * (items is not None)
        if not kept:
            raise OptionError(f"No document {' and '.join(demands)}, and a store can't be empty.")
        for name in splits.keys() - kept.keys():
            warn(f"No document of the {name} split {' and '.join(demands)}, so the output has no such split.")
        return kept, +left_out  # The plus drops the counts of zero.
