"""`SignedReader`: a shortcut for reading ranges from S3.

S3's client spends milliseconds of Python on each request, and the trainer shares that interpreter. So the client only
signs a URL for each file, and the ranges are plain GETs of that URL, which cost far less.

The shortcut reports no errors. If anything goes wrong, it steps aside for a while and the client makes the request.
"""

import functools
import http.client
import ssl
import threading
import time
import urllib.request
from typing import Any
from urllib.parse import SplitResult, urlsplit

PERIOD = 300  # seconds for which a URL is used. It is valid for twice as long.
PAUSE = 60  # seconds without the shortcut, after a failure
_KEPT_URLS = 1024


def _keep_version_4(signature_version: Any, **_: Any) -> str | None:
    """Make the client sign URLs by version 4. Left to itself it would use version 2, which newer buckets refuse."""
    return "s3v4-query" if signature_version in ("v4-query", "s3v4-query") else None


class SignedReader:
    """A reader of ranges through the URLs that one s3fs client signs, in one process, with a connection per thread."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._signed = functools.lru_cache(_KEPT_URLS)(self._sign)
        self._signing = threading.Lock()
        self._of_thread = threading.local()
        self._paused_until = 0.0

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        """The TLS context, which trusts the certificates that the client was told to trust, or else the system's."""
        bundle = self._client.client_kwargs.get("verify") or self._client.session.get_config_variable("ca_bundle")
        return ssl.create_default_context(cafile=bundle if isinstance(bundle, str) else None)

    def _sign(self, address: str, period: int) -> tuple[SplitResult, ssl.SSLContext | None] | None:
        """Return a signed URL and its TLS context, or None if a request needs more, such as a proxy or a header.

        `period` is only a part of the cache's key, so that each period gets a new URL.
        """
        client = self._client
        meta = client.s3.meta
        if client.req_kw or client.s3_additional_kwargs or meta.config.proxies or meta.config.client_cert:
            return None
        meta.events.register("choose-signer.s3.GetObject", _keep_version_4, unique_id="shardstore-version-4")
        url = urlsplit(client.url(address, expires=2 * PERIOD))
        if url.scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(url.netloc):
            return None
        return url, self._tls if url.scheme == "https" else None

    def _connection(self, host: str, tls: ssl.SSLContext | None, timeout: float) -> http.client.HTTPConnection:
        connections = vars(self._of_thread)
        if host not in connections:
            if tls is None:
                connections[host] = http.client.HTTPConnection(host, timeout=timeout)
            else:
                connections[host] = http.client.HTTPSConnection(host, timeout=timeout, context=tls)
        return connections[host]

    def _get(self, address: str, start: int, stop: int, timeout: float) -> bytes | None:
        with self._signing:
            signed = self._signed(address, int(time.time() // PERIOD))
        if signed is None:
            return None
        url, tls = signed
        connection = self._connection(url.netloc, tls, timeout)

        def ask() -> http.client.HTTPResponse:
            connection.request("GET", f"{url.path}?{url.query}", headers={"Range": f"bytes={start}-{stop - 1}"})
            return connection.getresponse()

        data = None
        try:
            try:
                reply = ask()
            except (ConnectionError, ssl.SSLEOFError):  # A server closes a connection that has been idle.
                connection.close()
                reply = ask()
            if reply.status == http.HTTPStatus.PARTIAL_CONTENT and reply.length == stop - start:
                data = reply.read()
        finally:
            if data is None:  # The rest of a reply may still be on its way.
                connection.close()
        return data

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
