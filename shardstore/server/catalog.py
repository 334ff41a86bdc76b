"""What a server was given: stores, runs and tokenizers. A request can only choose among these, by name."""

import os
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from shardstore.errors import OptionError
from shardstore.format.index import BUILD, INDEX, METADATA_LIST, parse_index
from shardstore.format.metadata import with_metadata_files
from shardstore.format.stored import is_store, read_if_there, read_index
from shardstore.loader.loader import Loader
from shardstore.read.open import open as open_store
from shardstore.read.open import split_names
from shardstore.read.store import Store
from shardstore.storage.address import storage_at
from shardstore.storage.base import Storage
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.load import load_tokenizer
from shardstore.views.base import View
from shardstore.views.mixture_file import load_mixture
from shardstore.wording import join_names


class Served:
    """A store with all its splits. It follows the store when that is appended to or overwritten."""

    def __init__(self, storage: Storage, given: Store | None = None) -> None:
        self.storage = storage
        self.has_files = given is None and is_store(storage)  # whether others can open it over HTTP
        self.split_names = [given.split] if given else split_names(storage)
        self._opened = {given.split: given} if given else {}
        self._version: tuple[bytes | None, ...] = ()
        self.file_names = {INDEX, BUILD, METADATA_LIST}
        self._lock = threading.RLock()

    def refresh(self) -> None:
        """Read the index again. The names of former files stay, since a run that began earlier may still use them."""
        if not self.has_files:
            return
        with self._lock:
            version = read_if_there(self.storage, INDEX), read_if_there(self.storage, METADATA_LIST)
            if version == self._version:
                return
            index = parse_index(version[0], self.storage.locate(INDEX)) if version[0] else read_index(self.storage)
            self.file_names = self.file_names | with_metadata_files(index, self.storage).paths()
            self.split_names = sorted(index.splits)
            if self._version:
                self._opened = {}
            self._version = version

    def shows(self, store: Store) -> bool:
        shown = self.split(store.split)
        return shown is store or shown.reader.chosen is None

    def split(self, name: str) -> Store:
        with self._lock:
            if name not in self._opened:
                self._opened[name] = open_store(self.storage.root, name)
            return self._opened[name]


def _new_name(wanted: str, taken: Collection[str]) -> str:
    """Return a name that can stand in an address.

    >>> _new_name("my corpus", taken=["my-corpus"])
    'my-corpus-2'
    """
    base = re.sub(r"[^\w.-]+", "-", wanted, flags=re.ASCII).strip(".-") or "store"
    names = [base, *(f"{base}-{number}" for number in range(2, len(taken) + 2))]
    return next(name for name in names if name not in taken)


class Catalog:
    """A split is named "STORE/SPLIT". A *run* is a Loader or a view that was given, or else a split."""

    def __init__(self, things: Sequence[Any], tokenizers: Sequence[Any], storage_options: Any) -> None:
        self.stores: dict[str, Served] = {}
        self.runs: dict[str, Loader | View] = {}
        if not things:
            raise OptionError("Give something to serve: a store, a mixture's file, a view or a Loader.")
        for thing in things:
            self._add(thing, storage_options)
        if not self.stores:
            raise OptionError("This view doesn't say which store it reads. Give that store too.")
        self.tokenizers: list[Tokenizer] = list(map(load_tokenizer, tokenizers))

    def _add(self, thing: Any, storage_options: Any) -> None:
        if isinstance(thing, Loader | View):
            self.add_run(type(thing).__name__, thing)
        elif isinstance(thing, Store):
            self._add_opened(thing)
        elif not isinstance(thing, str | os.PathLike):
            raise OptionError(f"serve takes stores, mixtures' files, views and Loaders; got a {type(thing).__name__}.")
        elif str(thing).lower().endswith(".toml"):
            self.add_run(Path(thing).name, load_mixture(thing, storage_options=storage_options))
        else:
            self._add_path(storage_at(thing, storage_options))

    def add_run(self, name: str, run: Loader | View) -> None:
        self.runs[_new_name(name, self.runs)] = run
        for store in (run.view if isinstance(run, Loader) else run).backing_stores():
            self._add_opened(store.as_stored())

    def _add_opened(self, store: Store) -> None:
        """A selection is only shown, since its files hold other documents too."""
        is_changed = store.reader.chosen is not None or store.reader.muted is not None
        if store.format == "shardstore" and not is_changed:
            self._add_path(store.reader.storage)
        elif is_changed or self.name_of(store) is None:
            self._register(Served(store.reader.storage, store))

    def _add_path(self, storage: Storage) -> None:
        if not any(served.has_files and served.storage.root == storage.root for served in self.stores.values()):
            self._register(Served(storage))

    def _register(self, served: Served) -> None:
        self.stores[_new_name(str(served.storage.root).rpartition("/")[2], self.stores)] = served

    def split_names(self) -> Iterator[str]:
        for name, served in self.stores.items():
            yield from (f"{name}/{split}" for split in sorted(served.split_names, key=lambda split: split != "train"))

    def split(self, name: str) -> Store:
        names = list(self.split_names())
        if name not in names:
            raise OptionError(f"This server has no split {name!r:.80}. It has: {join_names(names)}.")
        store, _, split = name.partition("/")
        return self.stores[store].split(split)

    def name_of(self, store: Store) -> str | None:
        """Return the name under which a view's store is shown: as itself, or as the whole split that it reads."""
        for name, served in self.stores.items():
            is_there = served.storage.root == store.path and store.split in served.split_names
            if is_there and (served.has_files or served.shows(store)):
                return f"{name}/{store.split}"
        return None
