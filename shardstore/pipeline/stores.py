"""Open the stores among the inputs, so that their text is read like that of any other input."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from shardstore.errors import InputError
from shardstore.inputs.find.find import Found, find
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.source import Source, Validation
from shardstore.read.open import open as open_store
from shardstore.read.open import split_names
from shardstore.read.store import Store
from shardstore.read.text import StoredText, warn_of_changes, why_not_text
from shardstore.storage.address import storage_at


def _source_of(store: Store) -> Source:
    if reason := why_not_text(store):
        raise InputError(
            f"The store {store.path} can't be read as text: {reason}. Use the inputs that it was built from."
        )
    warn_of_changes(store)
    path = str(store.path) if "://" in str(store.path) else os.path.abspath(store.path)
    if store.reader.chosen is not None or store.format != "shardstore":  # Only this process knows how to open it.
        path = f"<{store.num_documents:,} documents of {path}, {store.fingerprint}>"
    size = store.num_bytes or 4 * store.num_tokens
    return Source(path, "store", size, store.fingerprint, store.split, dataset=StoredText(store))


class _Stores:
    """What `find` needs to know of stores, which it can't open by itself."""

    def is_open(self, item: Any) -> bool:
        return isinstance(item, Store)

    def splits(self, path: str) -> list[str]:
        return split_names(storage_at(path))

    def source(self, item: Any, split: str | None = None) -> Source:
        return _source_of(item if isinstance(item, Store) else open_store(item, split))


def find_with_stores(
    inputs: Any, options: ReadOptions, output: Path | None = None, validation: Validation = "leave"
) -> Found:
    """List the sources of `inputs`, as `find` does. Each store among them gives its text."""
    return find(inputs, options, output, validation, _Stores())


def can_be_opened_again(source: Source) -> bool:
    return source.kind != "store" or not source.path.startswith("<")


def opened_again(source: Source) -> Source:
    """Give a loaded plan's source its store again, if it is one."""
    if source.kind != "store":
        return source
    store = open_store(source.path, source.split)
    if store.fingerprint != source.version:
        raise InputError(f"{source.path} has changed since the build was planned. Plan it again.")
    return dataclasses.replace(source, dataset=StoredText(store))
