"""Make fsspec's client for a URL, set up for many small requests that must never hang."""

import base64
from typing import Any

from shardstore.checks import require
from shardstore.errors import StoreError
from shardstore.storage.secrets import scrubbed
from shardstore.storage.url import Url

REQUESTS_AT_ONCE = 64
SILENCE = 60  # seconds without a byte, after which a transfer counts as broken
_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "az": ("adlfs", "azure")}
_EXTRAS |= {"s3a": _EXTRAS["s3"], "gcs": _EXTRAS["gs"], "abfs": _EXTRAS["az"]}


def is_s3(url: Url) -> bool:
    return url.protocol in ("s3", "s3a")


def http_options(protocol: str) -> dict[str, Any]:
    """aiohttp's defaults end any transfer after five minutes, ignore proxies, and respell URLs, signed ones too."""
    import aiohttp
    import fsspec.config

    client = {
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=SILENCE, sock_read=SILENCE),
        "trust_env": True,
        "requote_redirect_url": False,
    }
    return {"encoded": True, "client_kwargs": client | fsspec.config.conf.get(protocol, {}).get("client_kwargs", {})}


def _for_http(url: Url) -> dict[str, Any]:
    usual, own = http_options(url.protocol), dict(url.options)
    own.pop("query", None)
    if login := own.pop("login", None):
        encoded = base64.b64encode(":".join(login).encode()).decode()
        own["headers"] = {"Authorization": f"Basic {encoded}", **own.get("headers", {})}
    return usual | own | {"client_kwargs": usual["client_kwargs"] | own.get("client_kwargs", {})}


def size_by_range(client: Any, address: str) -> int | None:
    """For an HTTP server that sends no Content-Length, or one that fsspec distrusts because of a Content-Encoding."""
    from fsspec.asyn import sync

    async def ask() -> int | None:
        session = await client.set_session()
        options = client.kwargs | {"headers": client.kwargs.get("headers", {}) | {"Range": "bytes=0-0"}}
        async with session.get(client.encode_url(address), **options) as reply:
            reply.raise_for_status()
            total = reply.headers.get("Content-Range", "").rpartition("/")[2]  # of "bytes 0-0/4096"
        return int(total) if total.isdecimal() else None

    return sync(client.loop, ask)


def _for_s3(url: Url) -> dict[str, Any]:
    import fsspec.config

    # Three layers would each retry, and their tries multiply. Only ours does.
    config = {"max_pool_connections": REQUESTS_AT_ONCE, "retries": {"total_max_attempts": 1}}
    config |= fsspec.config.conf.get("s3", {}).get("config_kwargs", {}) | url.options.get("config_kwargs", {})
    return {"max_concurrency": 1} | url.options | {"config_kwargs": config}


def new_client(url: Url) -> Any:
    """One for this process alone: a client doesn't outlive a fork."""
    import fsspec

    if url.protocol in _EXTRAS:
        require(*_EXTRAS[url.protocol])
    options = _for_s3(url) if is_s3(url) else _for_http(url) if url.protocol in ("http", "https") else url.options
    try:
        client, _ = fsspec.core.url_to_fs(str(url), skip_instance_cache=True, use_listings_cache=False, **options)
    except (ImportError, ValueError, TypeError, OSError) as error:
        raise StoreError(f"Can't open {url}: {scrubbed(str(error))}") from None
    if is_s3(url):
        client.retries = 1
    return client
