"""Decide whether to try a failed request again, and how long to wait first.

The waits double from half a second up to half a minute, until they add up to the *patience*. Each is stretched or
shortened at random, so that the ranks of a job don't all come back at the same moment.
"""

import logging
import os
import random
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from shardstore.errors import InputError, OptionError, ShardstoreError
from shardstore.storage.secrets import scrubbed, without_secrets
from shardstore.wording import one_line

log = logging.getLogger(__name__)

# These are in seconds.
PATIENCE = 600  # with a server that has answered before
FIRST_PATIENCE = 30  # with one that never has, whose address may be mistyped
LONGEST_ASKED_WAIT = 600  # that a server may ask for, unless the patience is longer
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30
_QUIET = 5  # A shorter outage isn't worth a word.
_BETWEEN_REPORTS = 25

T = TypeVar("T")
pause = time.sleep
_jitter = random.SystemRandom()  # It has no state for a fork to share, or for a trainer's seed to set.
_servers_that_answered: set[str] = set()
_next_report = 0.0


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _server_of(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])  # as "s3://bucket"


def note_answer(url: str) -> None:
    _servers_that_answered.add(_server_of(url))


def _patience_with(url: str) -> float:
    given = os.environ.get("SHARDSTORE_PATIENCE", "").strip()
    if not given:
        return PATIENCE if _server_of(url) in _servers_that_answered else FIRST_PATIENCE
    if not re.fullmatch(r"\d+(\.\d+)?", given):
        raise OptionError(f"SHARDSTORE_PATIENCE is a number of seconds, such as 3600; got {given!r:.60}.")
    return float(given)


def _status_in(error: BaseException) -> tuple[int | None, Any]:
    """Return the HTTP status and headers that an error holds. Each client keeps them in its own way."""
    reply = getattr(error, "response", None)
    if isinstance(reply, dict) and (facts := reply.get("ResponseMetadata", {})).get("HTTPStatusCode"):  # botocore
        return facts["HTTPStatusCode"], {"Retry-After": facts.get("HTTPHeaders", {}).get("retry-after", "")}
    if status := getattr(reply, "status_code", None):  # the Hub's client, and Azure's
        return status, getattr(reply, "headers", {})
    if isinstance(status := getattr(error, "status", None), int) and status:  # aiohttp
        return status, getattr(error, "headers", None) or {}
    if type(error).__name__ == "HttpError":  # gcsfs, which has only words for the last two
        return getattr(error, "code", None), {}
    return {"Forbidden": 403, "Bad Request": 400}.get(str(error).partition(": ")[0]), {}


def _reply_behind(error: BaseException | None) -> tuple[int | None, Any, BaseException | None]:
    """Return the HTTP status and headers behind an error, and the error in its chain of causes that has them.

    The chain matters because fsspec reports even a 503 as a missing file. The status is None if there was no reply.
    """
    while error is not None:
        status, headers = _status_in(error)
        if status:
            return status, headers, error
        error = error.__cause__
    return None, {}, None


def status_of(error: BaseException) -> int | None:
    return _reply_behind(error)[0]


def _is_wrapped(url: str, error: Exception) -> bool:
    """Return whether fsspec's HTTP client has raised this in place of another error, so that its type says nothing."""
    return is_http(url) and error.__cause__ is not None


def may_be_of_old_keys(error: Exception) -> bool:
    """Return whether S3 has refused a request in one of the ways in which it refuses keys that have expired."""
    return status_of(error) in (400, 401, 403)


def is_missing(url: str, error: Exception) -> bool:
    status = status_of(error)
    return status == 404 if status else isinstance(error, FileNotFoundError) and not _is_wrapped(url, error)


def _asked_wait(status: int | None, headers: Any) -> float:
    """Return the seconds that a reply asks us to wait, or 0.

    >>> _asked_wait(503, {"Retry-After": "7"}), _asked_wait(429, {"RateLimit": '"api";r=0;t=55'})
    (7, 55)
    """
    if status == 429 and (until_reset := re.search(r"\bt\s*=\s*(\d+)", headers.get("RateLimit", ""))):
        return int(until_reset[1])
    retry_after = headers.get("Retry-After", "")
    if retry_after.strip().isdecimal():
        return int(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0


def _report(message: str) -> None:
    """Say that we are waiting, though not for each of the many requests that are."""
    global _next_report
    if time.monotonic() >= _next_report:
        _next_report = time.monotonic() + _BETWEEN_REPORTS
        log.warning("shardstore: %s", one_line(message))


class Retries:
    """The count of one request's failures. Giving up raises an `error_class` that says "Can't ACTION URL"."""

    def __init__(self, url: str, error_class: type[ShardstoreError] = InputError, action: str = "read") -> None:
        self.url = url
        self.error_class = error_class
        self.action = action
        self.start_afresh()

    def start_afresh(self) -> None:
        self.failures = 0
        self._waited = 0.0  # in seconds since the first failure, which includes tries that stall
        self._last_try = 0.0

    def _described(self, reason: str) -> str:
        return f"Can't {self.action} {without_secrets(self.url)}: {scrubbed(reason).rstrip('.')}"

    def _judge(self, error: Exception) -> tuple[str, bool]:
        """Return what went wrong, and whether another try may help."""
        status, _, reply_error = _reply_behind(error)
        if not status:
            is_wrapped = _is_wrapped(self.url, error)
            is_final = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError) and not is_wrapped
            cause = error.__cause__ or error
            return f"{type(cause).__name__} {cause}", not is_final and "Credentials" not in type(cause).__name__

        reason = f"HTTP status {status}"
        if not is_http(self.url):
            reason += f". The {'Hub' if self.url.startswith('hf:') else 'server'} says: {reply_error}"
        is_passing = status in (408, 409, 429) or (status >= 500 and status != 501) or "RequestTimeout" in reason
        may_be_renewed = "ExpiredToken" in reason and _server_of(self.url) in _servers_that_answered
        return reason, is_passing or may_be_renewed

    def wait_after(self, error: Exception) -> None:
        """Sleep until it is time for another try. Raise if another try can't help, or if the patience is used up."""
        if isinstance(error, ShardstoreError):
            raise error
        reason, may_pass = self._judge(error)
        fault = self._described(reason)
        if not may_pass:
            raise self.error_class(f"{fault}. Check the address and your access.") from None
        if self.failures:
            self._waited += time.monotonic() - self._last_try
        patience = _patience_with(self.url)
        if self._waited >= patience:
            raise self.error_class(
                f"{fault}. Gave up after {self.failures + 1} tries; run it again. To wait longer than {patience:,.0f} "
                "seconds, set SHARDSTORE_PATIENCE."
            ) from None
        status, headers, _ = _reply_behind(error)
        asked = _asked_wait(status, headers)
        if asked > max(LONGEST_ASKED_WAIT, patience):
            raise self.error_class(
                f"{fault}. The server asks for a wait of {asked:,.0f} s; run it again then."
            ) from None

        usual = min(_FIRST_WAIT * 2 ** min(self.failures, 10), _LONGEST_WAIT)
        if self._waited + asked >= _QUIET:
            _report(f"{fault}. Trying again for up to {max(patience - self._waited, asked):,.0f} more seconds.")
        pause(max(usual * _jitter.uniform(0.5, 1.5), asked * _jitter.uniform(1, 1.1)))
        self._waited += usual  # A wait that the server asked for is no sign that it is down.
        self._last_try = time.monotonic()
        self.failures += 1


def with_retries(url: str, call: Callable[[], T], error_class: type[ShardstoreError] = InputError) -> T:
    retries = Retries(url, error_class)
    while True:
        try:
            result = call()
        except Exception as error:
            retries.wait_after(error)
        else:
            note_answer(url)
            return result
