"""Open what a conversion reads, check that it can stand in one place, and apply --where and --dedup."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from shardstore.conversion import gather
from shardstore.errors import HOW_TO_MEND, OptionError, StoreError, warn
from shardstore.format.index import Index
from shardstore.format.stored import is_store
from shardstore.ranges import offsets_of
from shardstore.read.choice import judge
from shardstore.read.explore.duplicates import hashes_of, later_copies
from shardstore.read.open import open as open_store
from shardstore.read.open import split_names
from shardstore.read.store import Store
from shardstore.read.verify import unchecked_shards, verify
from shardstore.storage.address import storage_at
from shardstore.storage.url import Url
from shardstore.wording import differences
from shardstore.write.chat_format import ChatFormat, common_chat_format, stored_chat_format

Splits = dict[str, list[Store]]


def _verify_first(path: Any, *, trusts_blocks: bool) -> None:
    """Refuse a damaged store, because its copy would get new checksums that vouch for the damage.

    With `trusts_blocks`, the checks of each block as it is read will do, provided that every shard has them. That
    saves reading a bucket twice, or a whole store for a few of its documents.
    """
    if trusts_blocks and not unchecked_shards(path):
        return
    if faults := verify(path):
        raise StoreError(f"{faults[0].rstrip('.')}. {HOW_TO_MEND}")


def _checked(store: Store) -> Store:
    """Return an open store, once it is sure that no damage in it can reach the copy."""
    store.reader.forget_metadata()
    if store.format == "shardstore":
        is_read_sparingly = isinstance(store.path, Url) or store.reader.chosen is not None
        _verify_first(store.path, trusts_blocks=is_read_sparingly and store.reader.checks_blocks)
    return store


def _open_splits(source: Any, split: str | None, storage_options: Any, known: dict[str, Any]) -> list[Store]:
    if isinstance(source, Store):
        return [_checked(source)]
    storage = storage_at(source, storage_options)
    if is_store(storage):
        _verify_first(storage.root, trusts_blocks=isinstance(storage.root, Url))
    names = [name for name in split_names(storage) if split in (None, name)]
    return [open_store(storage.root, name, **known) for name in names]


def _warn_of_other_splits(stores: list[Store], splits: Splits) -> None:
    """Warn if an open store, which is one split, has another that the output won't have."""
    for store in stores:
        names = split_names(store.reader.storage) if store.format == "shardstore" else []
        if absent := [name for name in names if name not in splits]:
            warn(
                f"An open store is a single split, so the output lacks the {absent[0]} split of {store.path}. Add "
                f"shardstore.open(path, {absent[0]!r}) to the sources, or give split={store.split!r} if you mean that."
            )
            return


def open_all(sources: list[Any], split: str | None, storage_options: Any, **known: Any) -> Splits:
    """Open and check the sources, and return them by split. `known` has the further arguments of `open`."""
    splits: Splits = {}
    for source in sources:
        for store in _open_splits(source, split, storage_options, known):
            splits.setdefault(store.split, []).append(store)
    if not splits:
        raise OptionError(f"No source has a split {split!r}." if split else "Give at least one source.")
    if split is None:
        _warn_of_other_splits([source for source in sources if isinstance(source, Store)], splits)
    return dict(sorted(splits.items()))


def common_index(stores: list[Store]) -> Index:
    """Return the first source's index. Raise if the sources differ in their tokenizer or their framing."""
    first = stores[0]
    for store in stores[1:]:
        expected = first.reader.index.layout() | {"dtype": None}
        found = store.reader.index.layout() | {"dtype": None}
        if found != expected:
            changes = differences(expected, found, ("one has", "the other"))
            raise OptionError(
                f"Can't merge {first.path} and {store.path}:",
                *changes,
                "They need the same tokenizer and framing. For another tool's files, give -t, --eos-id or --bos-id.",
            )
    return first.reader.index


def vocab_size_of(store: Store) -> int:
    """Return the size of the store's vocabulary. If it records none, that is one more than its largest id."""
    if store.vocab_size:
        return store.vocab_size
    framing = store.reader.framing
    chunks = gather.tokens([store], vocab_size=1 << 31, dtype=np.dtype("<i4"))
    largest_ids = [int(ids.max()) for ids in chunks]
    return max([*largest_ids, *framing.prefix, *framing.suffix]) + 1


def chat_format_of(folders: list[Path]) -> ChatFormat | None:
    """Return the chat format that the stores in these folders share, if any. Raise if two of them differ."""
    return common_chat_format({str(folder): stored_chat_format(storage_at(folder)) for folder in folders})


def _keeping(stores: list[Store], kept: list[np.ndarray]) -> list[Store]:
    """Return each store with only the documents that `kept` flags, less any store that has none."""
    return [store.without(~is_kept) for store, is_kept in zip(stores, kept) if is_kept.any()]


def _meeting(stores: list[Store], condition: str, left_out: Counter[str]) -> list[Store]:
    """Return the stores with only the documents that meet the condition, and count the others in `left_out`."""
    from shardstore.columns.condition import FAILED, UNDECIDED

    verdicts = [judge(condition, store.reader) for store in stores]
    for passes, is_undecided in verdicts:
        left_out[FAILED] += int((~passes & ~is_undecided).sum())
        left_out[UNDECIDED] += int(is_undecided.sum())
    return _keeping(stores, [passes for passes, _ in verdicts])


def _first_copies(stores: list[Store], progress: bool, left_out: Counter[str]) -> list[Store]:
    """Return the stores with only the first copy of each document, and count the others in `left_out`."""
    firsts = offsets_of(np.array([store.num_documents for store in stores]))
    is_kept = np.ones(firsts[-1], bool)
    hashes = np.concatenate([hashes_of(store.reader, progress) for store in stores])
    is_muted = np.concatenate([store.reader.muted_documents() for store in stores])
    is_kept[later_copies(hashes, is_muted)] = False
    left_out["duplicates"] += int((~is_kept).sum())
    return _keeping(stores, np.split(is_kept, firsts[1:-1]))


def filtered(splits: Splits, where: str | None, dedup: bool, progress: bool) -> tuple[Splits, Counter[str]]:
    """Apply --where and --dedup. Return the splits that remain, and how many documents were left out, by cause."""
    kept = {}
    left_out = Counter[str]()
    for name, stores in splits.items():
        if where is not None:
            stores = _meeting(stores, where, left_out)
        if stores:
            kept[name] = _first_copies(stores, progress, left_out) if dedup else stores
    if not kept:
        raise OptionError(f"No document meets --where {where!r:.200}, and a store can't be empty.")
    for name in splits.keys() - kept.keys():
        warn(f"No document of the {name} split meets --where, so the output has no such split.")
    return kept, +left_out  # The plus drops the counts of zero.
