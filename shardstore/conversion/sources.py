"""Open what a conversion reads, and check that it can stand in one place."""

from pathlib import Path
from typing import Any

import numpy as np

from shardstore.conversion import gather
from shardstore.errors import OptionError, StoreError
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


def open_all(sources: Any, split: str | None, storage_options: Any, **known: Any) -> Splits:
    splits: Splits = {}
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, Store):
            splits.setdefault(source.split, []).append(source)
            continue
        storage = storage_at(source, storage_options)
        path = storage.root
        # A copy gets new checksums, which would vouch for damaged ids. A bucket is read only once, if the
        # blocks' checksums will do.
        must_verify = is_store(storage) and (not isinstance(path, Url) or unchecked_shards(path))
        if must_verify and (faults := verify(path)):
            raise StoreError(f"{faults[0]}. Restore it first; `shardstore verify` lists all faults.")
        for name in split_names(storage):
            if split in (None, name):
                splits.setdefault(name, []).append(open_store(path, name, io="pread", **known))
    if not splits:
        raise OptionError(f"No source has a split {split!r}." if split else "Give at least one source.")
    return dict(sorted(splits.items()))


def common_index(stores: list[Store]) -> Index:
    """What the sources share, or a refusal."""
    first = stores[0]
    for store in stores[1:]:
        one, other = (source.reader.index.layout() | {"dtype": None} for source in (first, store))
        if one != other:
            raise OptionError(
                f"Can't merge {first.path} and {store.path}:\n{differences(one, other, ('one has', 'the other'))}\n"
                "They need the same tokenizer and framing. For another tool's files, give -t, --eos-id or --bos-id."
            )
    return first.reader.index


def vocab_size_of(store: Store) -> int:
    """The tokenizer's; or, where there is none, one more than the largest id."""
    framing, chunks = store.reader.framing, gather.tokens([store], None, 1 << 31, np.dtype("<i4"))
    return store.vocab_size or max([*(int(ids.max()) for ids in chunks), *framing.prefix, *framing.suffix]) + 1


def chat_format_of(folders: list[Path]) -> ChatFormat | None:
    return common_chat_format({str(folder): stored_chat_format(storage_at(folder)) for folder in folders})
