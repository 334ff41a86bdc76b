"""`SignedReader`: a shortcut for reading ranges from S3.

S3's client spends milliseconds of Python on each request, and the trainer shares that interpreter. So the client only
signs a URL for each file, and the ranges are plain GETs of that URL, which cost far less.

The shortcut raises no errors. If anything goes wrong, it steps aside for a while and the client makes the request.
"""

import contextlib
import functools
import http.client
import logging
import re
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable
from typing import Any
from urllib.parse import SplitResult, urlsplit

from shardstore.storage.clients import REQUESTS_AT_ONCE

log = logging.getLogger(__name__)

PERIOD = 300  # seconds for which a URL is used. It is valid for twice as long.
PAUSE = 60  # seconds without the shortcut, after a failure
_KEPT_URLS = 1024


def _keep_version_4(signature_version: Any, **_: Any) -> str | None:
    """Make the client sign URLs by version 4. Left to itself it would use version 2, which newer buckets refuse."""
    return "s3v4-query" if signature_version in ("v4-query", "s3v4-query") else None


def _region_in(reply: http.client.HTTPResponse) -> str | None:
    """Return the bucket's region, if the reply refuses a URL for naming another. A header or the XML has it."""
    if reply.status not in (301, 307, 400):
        return None
    named = re.search(rb"<Region>([\w-]+)</Region>", reply.read(4096))
    return reply.getheader("x-amz-bucket-region") or (named[1].decode() if named else None)


class _Connections:
    """The idle connections, of which the longest unused is closed when there are too many. Each bucket is a host."""

    def __init__(self) -> None:
        self._idle: list[tuple[str, http.client.HTTPConnection]] = []
        self._lock = threading.Lock()

    def take(self, host: str, tls: ssl.SSLContext | None, timeout: float) -> http.client.HTTPConnection:
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place][0] == host:
                    return self._idle.pop(place)[1]
        if tls is None:
            return http.client.HTTPConnection(host, timeout=timeout)
        return http.client.HTTPSConnection(host, timeout=timeout, context=tls)

    def give_back(self, host: str, connection: http.client.HTTPConnection) -> None:
        with self._lock:
            self._idle.append((host, connection))
            if len(self._idle) > REQUESTS_AT_ONCE:
                self._idle.pop(0)[1].close()


class SignedReader:
    """A reader of ranges through the URLs that an s3fs client signs, in one process.

    A URL is good in one region only. `client_in` makes a client for another, once a bucket says that it lies there.
    """

    def __init__(self, client: Any, client_in: Callable[[str], Any]) -> None:
        self._client = client
        self._client_in = functools.cache(client_in)
        self._regions: dict[str, str] = {}  # by bucket
        self._signed = functools.lru_cache(_KEPT_URLS)(self._sign)
        self._signing = threading.Lock()
        self._connections = _Connections()
        self._paused_until = 0.0
        self._has_told_of_refusal = False

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        """The TLS context, which trusts the certificates that the client was told to trust, or else the system's."""
        bundle = self._client.client_kwargs.get("verify") or self._client.session.get_config_variable("ca_bundle")
        return ssl.create_default_context(cafile=bundle if isinstance(bundle, str) else None)

    def _sign(self, address: str, region: str | None, period: int) -> tuple[SplitResult, ssl.SSLContext | None] | None:
        """Return a signed URL and its TLS context, or None if a request needs more, such as a proxy or a header.

        `period` is only a part of the cache's key, so that each period gets a new URL.
        """
        client = self._client_in(region) if region else self._client
        meta = client.s3.meta
        if client.req_kw or client.s3_additional_kwargs or meta.config.proxies or meta.config.client_cert:
            return None
        meta.events.register("choose-signer.s3.GetObject", _keep_version_4, unique_id="shardstore-version-4")
        url = urlsplit(client.url(address, expires=2 * PERIOD))
        if url.scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(url.netloc):
            return None
        return url, self._tls if url.scheme == "https" else None

    def _get(self, address: str, start: int, stop: int, timeout: float) -> bytes | None:
        bucket = urlsplit(address).netloc
        region = self._regions.get(bucket)
        with self._signing:
            signed = self._signed(address, region, int(time.time() // PERIOD))
        if signed is None:
            return None
        url, tls = signed
        connection = self._connections.take(url.netloc, tls, timeout)

        def ask() -> http.client.HTTPResponse:
            connection.request("GET", f"{url.path}?{url.query}", headers={"Range": f"bytes={start}-{stop - 1}"})
            return connection.getresponse()

        with contextlib.ExitStack() as unless_whole:
            unless_whole.callback(connection.close)  # The rest of a reply may still be on its way.
            try:
                reply = ask()
            except (ConnectionError, ssl.SSLEOFError):  # A server closes a connection that has been idle.
                connection.close()
                reply = ask()
            if reply.status == http.HTTPStatus.PARTIAL_CONTENT and reply.length == stop - start:
                data = reply.read()
                unless_whole.pop_all()
                self._connections.give_back(url.netloc, connection)
                return data
            true_region = _region_in(reply)
        if region is None and true_region:
            self._regions[bucket] = true_region
            return self._get(address, start, stop, timeout)
        self._tell_of_refusal(bucket, reply.status)
        return None

    def _tell_of_refusal(self, bucket: str, status: int) -> None:
        if 300 <= status <= 403 and not self._has_told_of_refusal:
            self._has_told_of_refusal = True
            log.warning(
                "shardstore: %r refused a signed URL (HTTP status %d). While it does, reading is slower.",
                bucket,
                status,
            )

    def read(self, address: str, start: int, stop: int, timeout: float) -> bytes | None:
        """Return the bytes from `start` up to `stop`, or None if the caller must ask the client for them instead.

        `timeout` is the longest silence to wait through, in seconds.
        """
        if time.monotonic() < self._paused_until:
            return None
        try:
            data = self._get(address, start, stop, timeout)
        except Exception:
            data = None
        if data is None:
            self._paused_until = time.monotonic() + PAUSE
            self._signed.cache_clear()  # The credentials behind the URLs may have expired.
        return data
