"""URLs, through fsspec. A broken transfer goes on from where it stopped."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from shardstore.checks import require
from shardstore.errors import InputError
from shardstore.inputs.raw import BLOCK

WAITS = (0.5, 1, 2, 4, 8, 16)  # seconds before each retry
T = TypeVar("T")


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def without_secrets(url: str) -> str:
    """The URL less its password and its query, which may be a signature: for messages and build.json."""
    if not is_http(url):
        return url
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("?")[0].partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    if url.startswith("s3://"):
        require("s3fs", "s3")
    try:
        return fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise InputError(f"Can't open {without_secrets(url)}: {error}") from None


def _pause(url: str, error: Exception, attempt: int) -> None:
    """Wait for another attempt, or give up. fsspec reports an HTTP 503 as a missing file, with the cause behind it."""
    cause = error.__cause__ or error
    status = getattr(cause, "status", None)
    if status:
        final = status < 500 and status not in (408, 429)
    else:
        final = isinstance(error, FileNotFoundError | PermissionError) and not (is_http(url) and error.__cause__)
    if final or attempt >= len(WAITS):
        reason = f"HTTP status {status}" if status else f"{type(cause).__name__} {cause}"
        fix = "Check the address and your access" if final else f"Gave up after {attempt + 1} tries; run it again"
        raise InputError(f"Can't read {without_secrets(url)}: {reason}. {fix}.") from None
    time.sleep(WAITS[attempt])


def with_retries(url: str, call: Callable[[], T]) -> T:
    attempt = 0
    while True:
        try:
            return call()
        except Exception as error:
            _pause(url, error, attempt)
            attempt += 1


def download(url: str, size: int | None) -> Iterator[bytes]:
    system, path = filesystem(url)
    done = attempt = 0
    while True:
        try:
            # Many web servers can't serve a range, so there the file is one stream, and a retry reads past what it has.
            with system.open(path, "rb", block_size=0 if is_http(url) else 16 * BLOCK) as file:
                at = 0 if is_http(url) else file.seek(done)
                while chunk := file.read(BLOCK):
                    at += len(chunk)
                    if at > done:
                        yield chunk[max(len(chunk) - (at - done), 0) :]
                        done, attempt = at, 0
            if size is not None and done < size:
                raise OSError(f"the transfer ended after {done:,} bytes of {size:,}")
            return
        except Exception as error:
            _pause(url, error, attempt)
            attempt += 1
