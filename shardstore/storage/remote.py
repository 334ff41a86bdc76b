"""A store in object storage or behind HTTP, through fsspec. Each request is retried, and none waits for ever."""

import contextlib
import errno
import os
import string
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np

from shardstore.errors import BuildError, StoreError, warn
from shardstore.storage.base import Storage
from shardstore.storage.clients import REQUESTS_AT_ONCE, SILENCE, as_http, is_s3, size_by_range
from shardstore.storage.daemon_pool import DaemonPool
from shardstore.storage.endpoint import Endpoint, endpoint_of
from shardstore.storage.retries import Retries, is_http, is_missing, note_answer, status_of
from shardstore.storage.url import Url

T = TypeVar("T")
LONGEST_READ = 8 << 20  # bytes in one request
LONGEST_REQUEST = 120  # seconds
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
        self._endpoint_in_process: dict[int, Endpoint] = {}
        self._served_from: Url | None = None if root.protocol == "hf" else root

    @property
    def served_from(self) -> Url:
        """The address that requests go to. It differs from `root` only on the Hub."""
        if self._served_from is None:
            self._served_from = as_http(self.root)
        return self._served_from

    @property
    def endpoint(self) -> Endpoint:
        if os.getpid() not in self._endpoint_in_process:
            self._endpoint_in_process = {os.getpid(): endpoint_of(self.served_from)}
        return self._endpoint_in_process[os.getpid()]

    @property
    def client(self) -> Any:
        return self.endpoint.client

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStorage, (self.root,)

    def locate(self, name: str) -> str:
        return name if "://" in name else f"{self.root}/{name}"

    def _call(self, name: str, request: Callable[[str], T], action: str = "read") -> T:
        """Call `request` with the file's address, and retry it if it fails. `action` is the verb for an error."""
        url = address = self.served_from + self.locate(name).removeprefix(self.root)
        if is_http(url):
            query = self.root.options.get("query")
            address = quote(url, safe=string.punctuation) + (f"?{query}" if query else "")
        retries = Retries(url, StoreError, action)
        while True:
            client = self.client
            try:
                result = request(address)
            except FileExistsError:
                raise
            except Exception as error:
                if is_missing(url, error):
                    note_answer(url)
                    raise FileNotFoundError(errno.ENOENT, "No such file or bucket", self.locate(name)) from None
                if not self.endpoint.has_new_keys(client, error):
                    retries.wait_after(error)
            else:
                note_answer(url)
                return result

    def _fetch(self, address: str, **byte_range: int) -> bytes:
        client = self.client
        timeout = {"timeout": LONGEST_REQUEST} if client.async_impl else {}
        return client.cat_file(address, **byte_range, **timeout)

    def _check_whole(self, address: str, end: int) -> None:
        """Raise if a reply ended before the file does. Without a Content-Length, no client can tell that it was cut."""
        size = self.client.size(address)
        if size is not None and end < size:
            raise ConnectionError(f"the reply ended at byte {end:,} of {size:,}")

    def _fetch_whole(self, address: str) -> bytes:
        data = self._fetch(address)
        if is_http(address):
            self._check_whole(address, len(data))
        return data

    def _fetch_range(self, address: str, start: int, stop: int) -> bytes:
        data = None
        if is_s3(self.root):
            data = self.endpoint.signed_reader.read(address, start, stop, timeout=min(SILENCE, LONGEST_REQUEST))
        if data is None:
            data = self._fetch(address, start=start, end=stop)
        if len(data) < stop - start:
            self._check_whole(address, start + len(data))
        return data

    def _fetch_size(self, address: str) -> int | None:
        return self.client.size(address)

    def exists(self, name: str) -> bool:
        try:
            self._call(name, self._fetch_size)
        except FileNotFoundError:
            return False
        return True

    def size(self, name: str) -> int:
        size = self._call(name, self._fetch_size)
        if size is None and is_http(self.served_from):
            size = self._call(name, partial(size_by_range, self.client))
        if size is None:
            raise StoreError(f"The server of {self.root} tells no sizes. Use one that does, or download the store.")
        return size

    def read(self, name: str) -> bytes:
        return self._call(name, self._fetch_whole)

    def read_range(self, name: str, start: int, size: int) -> bytes:
        parts = []
        for first in range(start, start + size, LONGEST_READ):
            stop = min(first + LONGEST_READ, start + size)
            parts.append(self._call(name, partial(self._fetch_range, start=first, stop=stop)))
            if len(parts[-1]) > stop - first:
                raise StoreError(f"The server of {self.root} ignores ranges. Use one that doesn't, or copy the store.")
            if len(parts[-1]) < stop - first:
                break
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

    def _write_if(self, address: str, data: bytes, **condition: str) -> None:
        """Write under a condition, and raise FileExistsError if it doesn't hold. s3fs does that only for Amazon."""
        try:
            self.client.pipe_file(address, data, **condition)
        except OSError as error:
            if status_of(error) == HTTPStatus.PRECONDITION_FAILED:
                raise FileExistsError from None
            if status_of(error) == HTTPStatus.NOT_IMPLEMENTED:
                raise BuildError(
                    f"The server of {self.root} has no conditional writes, which a commit needs. Write the store to a "
                    "disk, and upload that folder with the service's own tool, index.json last."
                ) from None
            raise

    def try_conditions(self, name: str, *, replaces: bool) -> None:
        """Try the kind of write that `replace` will make, on a scratch file. Raise or warn if the server can't."""
        if not is_s3(self.root):
            return
        self.write(name, b"")
        condition = {"IfMatch": '"0"'} if replaces else {"mode": "create"}  # Neither holds.
        with contextlib.suppress(FileExistsError, FileNotFoundError):  # Another writer may have cleared the file away.
            self._call(name, partial(self._write_if, data=b"", **condition), "write")
            warn(f"The server of {self.root} ignores the conditions of writes. Run only one build at a time there.")
        self.delete([name])

    def replace(self, name: str, expected: bytes | None, data: bytes) -> bool:
        """Write `data` only if the file still holds `expected`, and return whether it now holds `data`.

        If `expected` is None, the file must not exist yet. Only S3's client can make a replacement conditional. Any
        other compares first and then writes, so another writer could come in between.
        """

        def request(address: str) -> None:
            if expected is None:
                return self._write_if(address, data, mode="create")
            tag = self.client.info(address).get("ETag")
            if self._fetch(address) != expected:
                raise FileExistsError
            self._write_if(address, data, **({"IfMatch": tag} if is_s3(self.root) else {}))

        try:
            self._call(name, request, "write")
        except FileExistsError:
            return self.read(name) == data  # It may be our own write, whose reply was lost.
        return True

    def list(self, folder: str) -> Sequence[str]:
        """Return the names of all files below a folder."""
        try:
            paths = self._call(folder, lambda address: self.client.find(address))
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
            self._call(name, lambda address: self.client.rm_file(address), "delete")
        except FileNotFoundError:
            return

    def delete(self, names: Collection[str]) -> None:
        for _ in request_pool().map(self._delete, names):
            pass
