"""Open what a conversion reads, and check that it can stand in one place."""

from pathlib import Path
from typing import Any

import numpy as np

from shardstore.conversion import gather
from shardstore.errors import HOW_TO_MEND, OptionError, StoreError, warn
from shardstore.format.index import Index
from shardstore.format.stored import is_store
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
