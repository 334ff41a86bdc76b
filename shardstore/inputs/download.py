"""List and fetch URLs, through fsspec. A broken transfer goes on from where it stopped, if the file is the same."""

import glob
import re
import string
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import xxhash

from shardstore.checks import require
from shardstore.errors import InputError
from shardstore.inputs.raw import READ_BYTES
from shardstore.inputs.source import Source
from shardstore.storage.clients import http_options
from shardstore.storage.retries import Retries, is_http, with_retries
from shardstore.storage.secrets import scrubbed, without_secrets

_VERSION_KEYS = ("ETag", "blob_id", "md5Hash", "mtime")


def _filesystem(url: str) -> tuple[Any, str]:
    """Return fsspec's file system for the URL, and the path within it."""
    import fsspec

    if url.startswith("s3://"):
        require("s3fs", "s3")
    *outer, address = url.split("::") if not is_http(url) else [url]
    options: dict[str, Any] = {}
    if is_http(address):
        protocol = address.partition(":")[0]
        options = {protocol: http_options(protocol)} if outer else http_options(protocol)
        address = quote(address, safe=string.punctuation)  # only what can't be sent, such as a space
    try:
        return fsspec.core.url_to_fs("::".join([*outer, address]), **options)
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"Can't open {without_secrets(url)}: {scrubbed(str(error))}") from None


def _source(url: str, info: dict[str, Any]) -> Source:
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
    return Source(url, "url", info.get("size"), version, modified=info.get("Last-Modified"))


def _url_of(name: str, url: str, system: Any) -> str:
    """Return the whole URL of a bare path that a listing of `url` gave.

    This puts back what else `url` had: a host, a login, or the further links of a chain.
    """
    link, *further = url.split("::")
    if "://" not in link:  # a cache before the real file system
        return f"{link}::{_url_of(name, '::'.join(further), system.fs)}"
    server = re.match(r"\w+://[^/]+", link)
    is_outside_path = server and system.protocol != "memory" and name.startswith("/")  # as in sftp://me@host/name
    first_link = server[0] + name if server and is_outside_path else system.unstrip_protocol(name)
    return "::".join([first_link, *further])


def list_files(url: str) -> tuple[bool, dict[str, Source]]:
    """Return whether the URL is a folder's, and its files in order. A folder's are keyed by their paths within it."""
    system, path = _filesystem(url)
    if not is_http(path) and glob.has_magic(path):
        matches = with_retries(url, lambda: system.glob(path, detail=True))
        files = {name: info for name, info in sorted(matches.items()) if info["type"] == "file"}
        if not files:
            raise InputError(f"No file matches {without_secrets(url)}.")
        return False, {name: _source(_url_of(name, url, system), info) for name, info in files.items()}
    info = with_retries(url, lambda: system.info(path))
    if info["type"] != "directory":
        return False, {url: _source(url, info)}
    below = sorted(with_retries(url, lambda: system.find(path, detail=True)).items())
    root = info["name"].rstrip("/")
    sources = {}
    for name, file_info in below:
        relative_path = name.removeprefix(root).lstrip("/")
        sources[relative_path] = _source(_url_of(name, url, system), file_info)
    return True, sources


class _Download:
    """The state of one file's transfer, which lasts from one try to the next."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.system, self.path = _filesystem(source.path)
        self.done = 0  # bytes that have been handed on
        self.hasher = xxhash.xxh3_128()  # of those

    def _changed(self) -> InputError:
        return InputError(
            f"{without_secrets(self.source.path)} has changed since the build was planned. "
            "Run `build` or `plan` again, which reads it anew."
        )

    def _check_same(self, size: int | None, versions: list[str], modified: str | None = None) -> None:
        """Raise if the server now gives another size, version or date than it did when the source was listed."""
        source = self.source
        if None not in (size, source.size) and size != source.size:
            raise self._changed()
        if versions and source.version:
            if source.version.removeprefix("W/") not in [version.removeprefix("W/") for version in versions]:
                raise self._changed()
        elif modified and source.modified and modified != source.modified:
            raise self._changed()

    def _open_http(self) -> tuple[Any, int]:
        """Return the reply's body, and the offset at which it starts.

        The rest of a file is asked for as a range only if the file has a version or a date, which shows that it is the
        same.
        """
        headers = self.system.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"}
        if self.done and (self.source.version or self.source.modified):
            headers["Range"] = f"bytes={self.done}-"
        file = self.system.open(self.path, block_size=0, size=-1, headers=headers)  # A size saves asking for it.
        reply = file.r.headers
        ranged = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.get("Content-Range", ""))
        size = ranged[2] if ranged else reply.get("Content-Length", "")
        is_recoded = reply.get("Content-Encoding", "identity") != "identity"
        start = int(ranged[1]) if ranged else 0
        try:
            if file.r.status == 206 and (not ranged or start != self.done):
                raise OSError("the server sent another range than it was asked for")
            known_size = int(size) if size.isdecimal() and not is_recoded else None
            self._check_same(known_size, reply.getall("ETag", []), reply.get("Last-Modified"))
        except BaseException:
            file.close()
            raise
        return file, start

    def _check_listing(self) -> None:
        self.system.invalidate_cache(self.path)
        info = self.system.info(self.path)
        self._check_same(info.get("size"), [str(info[key]) for key in _VERSION_KEYS if info.get(key)])

    def _open_other(self) -> tuple[Any, int]:
        """Return the open file, and the offset at which it stands."""
        self._check_listing()
        file = self.system.open(self.path, "rb", block_size=16 * READ_BYTES)
        start = file.seek(self.done) if self.done and self.source.version else 0
        return file, start

    def _read_past_known(self, file: Any) -> None:
        """Skip the bytes that were handed on before the transfer started over. Raise if they now differ."""
        hasher = xxhash.xxh3_128()
        bytes_left = self.done
        while bytes_left and (chunk := file.read(min(bytes_left, READ_BYTES))):
            hasher.update(chunk)
            bytes_left -= len(chunk)
        if bytes_left:
            raise OSError(f"the transfer ended after {self.done - bytes_left:,} bytes")
        if hasher.digest() != self.hasher.digest():
            raise self._changed()

    def try_once(self) -> Iterator[bytes]:
        """Yield the bytes that haven't been handed on yet, until the file ends or the transfer breaks."""
        is_plain_http = is_http(self.source.path)
        file, start = self._open_http() if is_plain_http else self._open_other()
        with file:
            if start < self.done:
                self._read_past_known(file)
            while chunk := file.read(READ_BYTES):
                self.hasher.update(chunk)
                self.done += len(chunk)
                yield chunk
        if not is_plain_http:  # It came in many requests.
            self._check_listing()
        if self.source.size is not None and self.done < self.source.size:
            raise OSError(f"the transfer ended after {self.done:,} bytes of {self.source.size:,}")


def download(source: Source) -> Iterator[bytes]:
    """Yield the file's bytes in order, and try again wherever the transfer breaks."""
    transfer = _Download(source)
    retries = Retries(source.path)
    while True:
        try:
            for chunk in transfer.try_once():
                retries.failures = 0  # A try that gets further doesn't count.
                yield chunk
            return
        except Exception as error:
            retries.wait_after(error)
