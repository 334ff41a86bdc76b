"""Decide whether to try a failed request again, and how long to wait first."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from shardstore.errors import InputError, ShardstoreError
from shardstore.storage.secrets import scrubbed, without_secrets

WAITS = (0.5, 1, 2, 4, 8, 16)  # seconds before each retry
LONGEST_WAIT = 600  # seconds that a server may ask for
T = TypeVar("T")


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _reply_behind(error: BaseException | None) -> tuple[int | None, Any, BaseException | None]:
    """Return the HTTP status and headers behind an error, and the error in its chain of causes that has them.

    The chain matters because fsspec reports even a 503 as a missing file. The status is None if there was no reply.
    """
    while error is not None:
        reply = getattr(error, "response", None)  # the Hub's client; aiohttp's error is its own reply
        if isinstance(reply, dict) and (facts := reply.get("ResponseMetadata", {})).get("HTTPStatusCode"):  # botocore's
            return facts["HTTPStatusCode"], {"Retry-After": facts.get("HTTPHeaders", {}).get("retry-after", "")}, error
        if status := getattr(reply, "status_code", None):
            return status, getattr(reply, "headers", {}), error
        if isinstance(status := getattr(error, "status", None), int) and status:
            return status, getattr(error, "headers", None) or {}, error
        error = error.__cause__
    return None, {}, None


def is_missing(url: str, error: Exception) -> bool:
    status, _, _ = _reply_behind(error)
    is_wrapped = is_http(url) and error.__cause__ is not None
    return status == 404 if status else isinstance(error, FileNotFoundError) and not is_wrapped


def _asked_wait(retry_after: str) -> float:
    """Return the seconds that a Retry-After header asks for, as a number or as a date. Return 0 if it is neither."""
    if retry_after.strip().isdecimal():
        return int(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0


class Retries:
    """The count of one request's failures. Giving up raises an `error_class` that says "Can't ACTION URL"."""

    def __init__(self, url: str, error_class: type[ShardstoreError] = InputError, action: str = "read") -> None:
        self.url = url
        self.error_class = error_class
        self.action = action
        self.failures = 0

    def _give_up(self, reason: str, fix: str) -> ShardstoreError:
        what = f"Can't {self.action} {without_secrets(self.url)}"
        return self.error_class(f"{what}: {scrubbed(reason).rstrip('.')}. {fix}.")

    def wait_after(self, error: Exception) -> None:
        """Sleep until it is time for another try. Raise if another try can't help, or if the tries are used up."""
        if isinstance(error, ShardstoreError):
            raise error
        status, headers, reply_error = _reply_behind(error)
        if status:
            is_final = status < 500 and status not in (408, 409, 429) and "RequestTimeout" not in str(reply_error)
            reason = f"HTTP status {status}"
            if not is_http(self.url):
                reason += f". The {'Hub' if self.url.startswith('hf://') else 'server'} says: {reply_error}"
        else:
            is_wrapped = is_http(self.url) and error.__cause__ is not None
            is_final = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError) and not is_wrapped
            cause = error.__cause__ or error
            reason = f"{type(cause).__name__} {cause}"
            is_final |= "Credentials" in type(cause).__name__
        if is_final:
            raise self._give_up(reason, "Check the address and your access") from None
        if self.failures >= len(WAITS):
            raise self._give_up(reason, f"Gave up after {self.failures + 1} tries; run it again") from None
        asked = _asked_wait(headers.get("Retry-After", ""))
        if asked > LONGEST_WAIT:
            raise self._give_up(reason, f"The server asks for a wait of {asked:,.0f} s; run it again then") from None
        time.sleep(max(WAITS[self.failures], asked))
        self.failures += 1


def with_retries(url: str, call: Callable[[], T]) -> T:
    retries = Retries(url)
    while True:
        try:
            return call()
        except Exception as error:
            retries.wait_after(error)
