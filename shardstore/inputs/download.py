"""List and fetch URLs, through fsspec. A broken transfer goes on from where it stopped, if the file is the same."""

import contextlib
import glob
import io
import re
import string
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import xxhash

from shardstore.errors import InputError
from shardstore.inputs.hub import pinned_path
from shardstore.inputs.raw import READ_BYTES, UnreadableError
from shardstore.inputs.source import Source
from shardstore.storage.clients import http_options, keys_of, require_s3fs
from shardstore.storage.retries import Retries, is_http, may_be_of_old_keys, note_answer, with_retries
from shardstore.storage.secrets import scrubbed, without_secrets

T = TypeVar("T")
_VERSION_KEYS = ("ETag", "blob_id", "md5Hash", "mtime", "etag")  # The first that a listing has counts.
_BLOCK_BYTES = 16 * READ_BYTES


def _filesystem(url: str) -> tuple[Any, str]:
    """Return fsspec's file system for the URL, and the path within it."""
    import fsspec

    if url.startswith("s3://"):
        require_s3fs()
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


def _is_placeholder(name: str, info: dict[str, Any]) -> bool:
    """Return whether this is the empty object with which a cloud's console stands for a folder."""
    return name.endswith("/") and info.get("size") == 0 and not is_http(name)


def _is_file(name: str, info: dict[str, Any]) -> bool:
    return info["type"] != "directory" and not _is_placeholder(name, info)


def list_files(url: str) -> tuple[bool, dict[str, Source]]:
    """Return whether the URL is a folder's, and its files in order. A folder's are keyed by their paths within it."""
    system, path = _filesystem(url)
    system.invalidate_cache()  # fsspec keeps its listings for as long as the process lives.
    if not is_http(path) and glob.has_magic(path):
        matches = with_retries(url, lambda: system.glob(path, detail=True))
        files = {name: info for name, info in sorted(matches.items()) if _is_file(name, info)}
        if not files:
            raise InputError(f"No file matches {without_secrets(url)}.")
        return False, {name: _source(_url_of(name, url, system), info) for name, info in files.items()}
    info = with_retries(url, lambda: system.info(path))
    if info["type"] != "directory" and not _is_placeholder(info["name"], info):
        return False, {url: _source(url, info)}
    below = sorted(with_retries(url, lambda: system.find(path, detail=True)).items())
    root = info["name"].rstrip("/")
    sources = {}
    for name, file_info in below:
        if not _is_file(name, file_info):
            continue
        relative_path = name.removeprefix(root).lstrip("/")
        sources[relative_path] = _source(_url_of(name, url, system), file_info)
    return True, sources


class _Download:
    """The state of one file's transfer, which lasts from one try to the next."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.system, self.path = _filesystem(source.path)
        self.is_on_hub = source.path.startswith("hf://")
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

    def _open_http(self, wanted: range | None = None) -> tuple[Any, int]:
        """Return the reply's body, and the offset at which it starts. Without `wanted`, it has the rest of the file.

        That rest is asked for as a range only if the file has a version or a date, which shows that it is the same.
        """
        headers = self.system.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"}
        if wanted:
            headers["Range"] = f"bytes={wanted.start}-{wanted[-1]}"
        elif self.done and (self.source.version or self.source.modified):
            headers["Range"] = f"bytes={self.done}-"
        file = self.system.open(self.path, block_size=0, size=-1, headers=headers)  # A size saves asking for it.
        reply = file.r.headers
        ranged = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.get("Content-Range", ""))
        size = ranged[2] if ranged else reply.get("Content-Length", "")
        is_recoded = reply.get("Content-Encoding", "identity") != "identity"
        start = int(ranged[1]) if ranged else 0
        try:
            if file.r.status == 206 and (not ranged or start != (wanted.start if wanted else self.done)):
                raise OSError("the server sent another range than it was asked for")
            known_size = int(size) if size.isdecimal() and not is_recoded else None
            self._check_same(known_size, reply.getall("ETag", []), reply.get("Last-Modified"))
        except BaseException:
            file.close()
            raise
        return file, start

    def _check_info(self) -> None:
        info = self.system.info(self.path)
        self._check_same(info.get("size"), [str(info[key]) for key in _VERSION_KEYS if info.get(key)])
        settings = info.get("content_settings") or {}  # Azure's. The other name is Google's.
        if (info.get("contentEncoding") or settings.get("content_encoding")) == "gzip":
            raise InputError(
                f"{without_secrets(self.source.path)} is stored with Content-Encoding: gzip, so its client would stop "
                "at the compressed size, and lose the rest. Download it, or clear that setting of the object: "
                "shardstore decompresses it by itself."
            )

    def check_listing(self) -> None:
        """Raise if the file isn't the one that was listed. An HTTP reply shows that by itself."""
        if self.is_on_hub:
            _, path = _filesystem(self.source.path)
            with contextlib.suppress(InputError, FileNotFoundError):  # This process may know only an earlier commit.
                self.path = pinned_path(self.system, path, asks_again=False)
                return self._check_info()
            self.path = pinned_path(self.system, path, asks_again=True)
            self._check_info()
        elif not is_http(self.source.path):
            self.system.invalidate_cache(self.path)
            self._check_info()

    def _open_other(self) -> tuple[Any, int]:
        """Return the open file, and the offset at which it stands."""
        self.check_listing()
        file = self.system.open(self.path, "rb", block_size=_BLOCK_BYTES)
        start = file.seek(self.done) if self.done and self.source.version else 0
        return file, start

    def read_range(self, wanted: range) -> bytes | None:
        """Return these bytes of the file, or None if its server ignores ranges."""
        if is_http(self.source.path):
            file, _ = self._open_http(wanted)
            with file:
                if file.r.status != 206:
                    return None
                data = file.read()
        else:
            options = {"cache_type": "none"} if self.is_on_hub else {}  # Its client would fetch megabytes more.
            data = self.system.cat_file(self.path, start=wanted.start, end=wanted.stop, **options)
        if len(data) != len(wanted):
            self.check_listing()
            raise OSError(f"a reply had {len(data):,} bytes in place of {len(wanted):,}")
        return data

    def wait_after(self, error: Exception, retries: Retries) -> None:
        """Wait until it is time for another try. S3's keys may have been renewed, and only a new client sees that."""
        if self.source.path.startswith("s3://") and may_be_of_old_keys(error):
            refused = self.system
            refused.clear_instance_cache()
            self.system, _ = _filesystem(self.source.path)
            if keys_of(self.system) != keys_of(refused):
                return
        retries.wait_after(error)

    def retried(self, call: Callable[[], T]) -> T:
        retries = Retries(self.source.path)
        while True:
            try:
                return call()
            except Exception as error:
                self.wait_after(error, retries)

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
        file, start = self._open_http() if is_http(self.source.path) else self._open_other()
        with file:
            if start < self.done:
                self._read_past_known(file)
            while chunk := file.read(READ_BYTES):
                self.hasher.update(chunk)
                self.done += len(chunk)
                yield chunk
        self.check_listing()  # It may have come in many requests.
        if self.source.size is not None and self.done < self.source.size:
            raise OSError(f"the transfer ended after {self.done:,} bytes of {self.source.size:,}")


def download(source: Source) -> Iterator[bytes]:
    """Yield the file's bytes in order, and try again wherever the transfer breaks."""
    transfer = _Download(source)
    retries = Retries(source.path)
    while True:
        try:
            for chunk in transfer.try_once():
                note_answer(source.path)
                retries.start_afresh()  # A try that gets further doesn't count.
                yield chunk
            return
        except Exception as error:
            transfer.wait_after(error, retries)


class _RangedFile(io.RawIOBase):
    """A remote file, of which each read is one request."""

    def __init__(self, transfer: _Download, size: int) -> None:
        self._transfer = transfer
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        wanted = range(self._size)[self._position :][: None if size < 0 else size]
        data = self._transfer.retried(lambda: self._transfer.read_range(wanted)) if wanted else b""
        if data is None:
            raise InputError(
                f"The server of {without_secrets(self._transfer.source.path)} has stopped honouring ranges."
            )
        self._position += len(data)
        return data


@contextlib.contextmanager
def opened_by_range(source: Source) -> Iterator[_RangedFile | None]:
    """Yield the source as a file that can seek. Yield None if it has no ranges, or if nothing would show a change."""
    transfer = _Download(source)
    if not source.size or not (source.version or source.modified):
        yield None
        return
    transfer.retried(transfer.check_listing)
    if is_http(source.path) and transfer.retried(lambda: transfer.read_range(range(1))) is None:
        yield None
        return
    try:
        yield _RangedFile(transfer, source.size)
    except UnreadableError:
        transfer.retried(transfer.check_listing)  # A file that was replaced midway looks damaged.
        raise
    transfer.retried(transfer.check_listing)
