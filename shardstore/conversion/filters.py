"""--where and --dedup: choose the documents that a conversion copies, and count the others."""

from collections import Counter

import numpy as np

from shardstore.conversion.sources import Splits
from shardstore.errors import OptionError, warn
from shardstore.read.choice import judge
from shardstore.read.explore.duplicates import hashes_of, later_copies
from shardstore.read.store import Store
from shardstore.texts import offsets_of


def _keeping(stores: list[Store], kept: list[np.ndarray]) -> list[Store]:
    return [store.without(~is_kept) for store, is_kept in zip(stores, kept) if is_kept.any()]


def _meeting(stores: list[Store], condition: str, left_out: Counter[str]) -> list[Store]:
    from shardstore.columns.condition import FAILED, UNDECIDED

    verdicts = [judge(condition, store.reader) for store in stores]
    for passes, is_open in verdicts:
        left_out[FAILED] += int((~passes & ~is_open).sum())
        left_out[UNDECIDED] += int(is_open.sum())
    return _keeping(stores, [passes for passes, _ in verdicts])


def _first_copies(stores: list[Store], progress: bool, left_out: Counter[str]) -> list[Store]:
    firsts = offsets_of(np.array([store.num_documents for store in stores]))
    is_kept = np.ones(firsts[-1], bool)
    is_kept[later_copies(np.concatenate([hashes_of(store.reader, progress) for store in stores]))] = False
    left_out["duplicates"] += int((~is_kept).sum())
    return _keeping(stores, np.split(is_kept, firsts[1:-1]))


def filtered(splits: Splits, where: str | None, dedup: bool, progress: bool) -> tuple[Splits, Counter[str]]:
    kept, left_out = {}, Counter[str]()
    for name, stores in splits.items():
        if where is not None:
            stores = _meeting(stores, where, left_out)
        if stores:
            kept[name] = _first_copies(stores, progress, left_out) if dedup else stores
    if not kept:
        raise OptionError(f"No document meets --where {where!r:.200}, and a store can't be empty.")
    for name in splits.keys() - kept.keys():
        warn(f"No document of the {name} split meets --where, so the output has no such split.")
    return kept, +left_out
