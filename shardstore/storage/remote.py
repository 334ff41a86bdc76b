"""A store in object storage or behind HTTP, through fsspec. Each request is retried, and none waits for ever."""

import errno
import os
import string
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np

from shardstore.errors import StoreError
from shardstore.storage.base import Storage
from shardstore.storage.clients import REQUESTS_AT_ONCE, SILENCE, is_s3, new_client, size_by_range
from shardstore.storage.daemon_pool import DaemonPool
from shardstore.storage.retries import Retries, is_http, is_missing
from shardstore.storage.url import Url

T = TypeVar("T")
LONGEST_READ = 8 << 20  # bytes in one request
PATIENCE = 120  # seconds for such a request
_clients: dict[tuple[int, str, str], Any] = {}
_making_client: dict[int, threading.Lock] = {}  # by process
_signed_readers: dict[int, Any] = {}  # by the id of a client
_pools: dict[int, DaemonPool] = {}


def request_pool() -> DaemonPool:
    """Return this process's pool of threads for requests. A forked process gets a new one."""
    if os.getpid() not in _pools:
        _pools[os.getpid()] = DaemonPool(REQUESTS_AT_ONCE, "shardstore-request")
    return _pools[os.getpid()]


class RemoteStorage(Storage):
    root: Url

    def __init__(self, root: Url) -> None:
        self.root = root

    @property
    def client(self) -> Any:
        key = os.getpid(), str(self.root), self.root.ticket
        if key not in _clients:
            # A worker's first requests come from many threads at once. A fork may have caught another's lock held.
            with _making_client.setdefault(os.getpid(), threading.Lock()):
                if key not in _clients:
                    _clients[key] = new_client(self.root)
        return _clients[key]

    def locate(self, name: str) -> str:
        return name if "://" in name else f"{self.root}/{name}"

    def _call(self, name: str, request: Callable[[str], T], action: str = "read") -> T:
        """Call `request` with the file's address, and retry it if it fails. `action` is the verb for an error."""
        url = address = self.locate(name)
        if is_http(url):
            query = self.root.options.get("query")
            address = quote(url, safe=string.punctuation) + (f"?{query}" if query else "")
        retries = Retries(url, StoreError, action)
        while True:
            try:
                return request(address)
            except FileExistsError:
                raise
            except Exception as error:
                if is_missing(url, error):
                    raise FileNotFoundError(errno.ENOENT, "No such file or bucket", url) from None
                retries.wait_after(error)

    def _fetch(self, address: str, **byte_range: int) -> bytes:
        client = self.client
        patience = {"timeout": PATIENCE} if client.async_impl else {}
        return client.cat_file(address, **byte_range, **patience)

    def _fetch_range(self, address: str, start: int, stop: int) -> bytes:
        if is_s3(self.root):
            from shardstore.storage.signed import SignedReader  # here, since TLS takes long to import

            client = self.client
            if id(client) not in _signed_readers:
                _signed_readers[id(client)] = SignedReader(client)
            data = _signed_readers[id(client)].read(address, start, stop, timeout=min(SILENCE, PATIENCE))
            if data is not None:
                return data
        return self._fetch(address, start=start, end=stop)

    def exists(self, name: str) -> bool:
        try:
            self._call(name, self.client.size)
        except FileNotFoundError:
            return False
        return True

    def size(self, name: str) -> int:
        size = self._call(name, self.client.size)
        if size is None and is_http(self.root):
            size = self._call(name, partial(size_by_range, self.client))
        if size is None:
            raise StoreError(f"The server of {self.root} tells no sizes. Use one that does, or download the store.")
        return size

    def read(self, name: str) -> bytes:
        return self._call(name, self._fetch)

    def read_range(self, name: str, start: int, size: int) -> bytes:
        parts = []
        for first in range(start, start + size, LONGEST_READ):
            stop = min(first + LONGEST_READ, start + size)
            parts.append(self._call(name, partial(self._fetch_range, start=first, stop=stop)))
            if len(parts[-1]) > stop - first:
                raise StoreError(f"The server of {self.root} ignores ranges. Use one that doesn't, or copy the store.")
        return b"".join(parts)

    def read_blocks(self, name: str) -> Iterator[bytes]:
        size = self.size(name)
        for start in range(0, size, LONGEST_READ):
            yield self.read_range(name, start, min(LONGEST_READ, size - start))

    def map(self, name: str) -> np.memmap:
        raise OSError(errno.ENODEV, "An object can't be mapped")

    def prefetch(self, name: str, start: int, size: int) -> None:
        """Do nothing. A bucket has no page cache to fetch into, so read/files/fetched.py fetches ahead instead."""

    def write(self, name: str, data: bytes) -> None:
        self._call(name, lambda address: self.client.pipe_file(address, data), "write")

    def put(self, file: Path, name: str) -> None:
        self._call(name, lambda address: self.client.put_file(str(file), address), "write")
        file.unlink()

    def replace(self, name: str, expected: bytes | None, data: bytes) -> bool:
        """Write `data` only if the file still holds `expected`, and return whether it now holds `data`.

        If `expected` is None, the file must not exist yet. Only S3's client can make a replacement conditional. Any
        other compares first and then writes, so another writer could come in between.
        """

        def request(address: str) -> None:
            if expected is None:
                return self.client.pipe_file(address, data, mode="create")
            tag = self.client.info(address).get("ETag")
            if self._fetch(address) != expected:
                raise FileExistsError
            condition = {"IfMatch": tag} if is_s3(self.root) else {}
            try:
                self.client.pipe_file(address, data, **condition)
            except OSError:
                if self._fetch(address) != expected:
                    raise FileExistsError from None
                raise

        try:
            self._call(name, request, "write")
        except FileExistsError:
            return self.read(name) == data  # It may be our own write, whose reply was lost.
        return True

    def list(self, folder: str) -> Sequence[str]:
        """Return the names of all files below a folder."""
        try:
            paths = self._call(folder, self.client.find)
        except FileNotFoundError:
            return []
        prefix = self.client._strip_protocol(str(self.root)) + "/"  # noqa: SLF001 - fsspec has no public name for it
        return [path.removeprefix(prefix) for path in paths]

    def move(self, moves: Sequence[Sequence[str]]) -> None:
        for source, target in moves:
            if self.exists(source) or not self.exists(target):  # else it was moved before a crash
                self.write(target, self.read(source))
                self.delete([source])

    def _delete(self, name: str) -> None:
        try:
            self._call(name, self.client.rm_file, "delete")
        except FileNotFoundError:
            return

    def delete(self, names: Collection[str]) -> None:
        for _ in request_pool().map(self._delete, names):
            pass
