"""Make fsspec's client for a URL, set up for many small requests that must never hang."""

import base64
import os
import sys
from typing import Any

from shardstore.checks import require
from shardstore.errors import MissingExtraError, StoreError
from shardstore.storage.retries import with_retries
from shardstore.storage.secrets import scrubbed
from shardstore.storage.url import Url

REQUESTS_AT_ONCE = 64
SILENCE = 60  # seconds without a byte, after which a transfer counts as broken
_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "az": ("adlfs", "azure")}
_EXTRAS |= {"s3a": _EXTRAS["s3"], "gcs": _EXTRAS["gs"], "abfs": _EXTRAS["az"]}
_OLDEST_S3FS = (2025, 3)


def _forget_event_loop() -> None:
    """Before version 2025.5, fsspec has a forked process wait for ever on its parent's thread."""
    if asyn := sys.modules.get("fsspec.asyn"):
        asyn.reset_lock()


os.register_at_fork(after_in_child=_forget_event_loop)


def require_s3fs() -> None:
    """Raise unless s3fs is installed and recent. Beside a new boto3, pip may pick one from 2020."""
    version = require("s3fs", "s3").__version__
    if tuple(int(part) for part in version.split(".")[:2] if part.isdecimal()) < _OLDEST_S3FS:
        raise MissingExtraError(
            f'This needs s3fs 2025.3 or later, and {version} is installed. Run: pip install "s3fs>=2025.3.0" boto3'
        )


def is_s3(url: Url) -> bool:
    return url.protocol in ("s3", "s3a")


def http_options(protocol: str) -> dict[str, Any]:
    """Return the options for fsspec's HTTP client.

    They replace aiohttp's defaults, which end any transfer after five minutes, ignore proxies, and respell URLs, even
    signed ones.
    """
    import aiohttp
    import fsspec.config

    client = {
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=SILENCE, sock_read=SILENCE),
        "trust_env": True,
        "requote_redirect_url": False,
    }
    return {"encoded": True, "client_kwargs": client | fsspec.config.conf.get(protocol, {}).get("client_kwargs", {})}


def _for_http(url: Url) -> dict[str, Any]:
    defaults = http_options(url.protocol)
    given = dict(url.options)
    given.pop("query", None)
    if login := given.pop("login", None):
        encoded = base64.b64encode(":".join(login).encode()).decode()
        given["headers"] = {"Authorization": f"Basic {encoded}", **given.get("headers", {})}
    return defaults | given | {"client_kwargs": defaults["client_kwargs"] | given.get("client_kwargs", {})}


def size_by_range(client: Any, address: str) -> int | None:
    """Return a file's size by asking an HTTP server for its first byte, or None if the reply doesn't give the size.

    This helps if the server sends no Content-Length, or one that fsspec distrusts because of a Content-Encoding.
    """
    from fsspec.asyn import sync

    async def ask() -> int | None:
        session = await client.set_session()
        options = client.kwargs | {"headers": client.kwargs.get("headers", {}) | {"Range": "bytes=0-0"}}
        async with session.get(client.encode_url(address), **options) as reply:
            reply.raise_for_status()
            total = reply.headers.get("Content-Range", "").rpartition("/")[2]  # of "bytes 0-0/4096"
        return int(total) if total.isdecimal() else None

    return sync(client.loop, ask)


def as_http(url: Url) -> Url:
    """Return the HTTP address from which the Hub serves the files of an hf:// store, with the user's token.

    The Hub's own client would list the folder for each range, and fetch megabytes more than it is asked for.
    """
    from huggingface_hub import HfFileSystem
    from huggingface_hub.utils import build_hf_headers

    hub = HfFileSystem(**url.options)
    address = with_retries(url, lambda: hub.url(f"{url}/index.json"), StoreError).removesuffix("/index.json")
    return Url(address, {"headers": build_hf_headers(token=hub.token)})


def _for_s3(url: Url) -> dict[str, Any]:
    import fsspec.config

    # Three layers would each retry, and their tries multiply. Only ours does.
    config = {"max_pool_connections": REQUESTS_AT_ONCE, "retries": {"total_max_attempts": 1}}
    config |= fsspec.config.conf.get("s3", {}).get("config_kwargs", {}) | url.options.get("config_kwargs", {})
    return {"max_concurrency": 1} | url.options | {"config_kwargs": config}


def keys_of(client: Any) -> Any:
    """Return the keys that an s3fs client has found for itself, or None if it was given its keys or needs none."""
    from fsspec.asyn import sync

    async def find() -> Any:
        await client.set_session()
        credentials = await client.session.get_credentials()
        return credentials and await credentials.get_frozen_credentials()

    is_given = client.anon or client.key or "aws_access_key_id" in client.client_kwargs
    return None if is_given else sync(client.loop, find)


def new_client(url: Url, region: str | None = None) -> Any:
    """Return a new fsspec client for `url`. Use it only in this process, because a client doesn't survive a fork."""
    import fsspec

    if is_s3(url):
        require_s3fs()
    elif url.protocol in _EXTRAS:
        require(*_EXTRAS[url.protocol])
    if is_s3(url):
        options = _for_s3(url)
        if region:
            options["client_kwargs"] = options.get("client_kwargs", {}) | {"region_name": region}
    elif url.protocol in ("http", "https"):
        options = _for_http(url)
    else:
        options = url.options
    try:
        client, _ = fsspec.core.url_to_fs(str(url), skip_instance_cache=True, use_listings_cache=False, **options)
    except (ImportError, ValueError, TypeError, OSError) as error:
        raise StoreError(f"Can't open {url}: {scrubbed(str(error))}") from None
    if is_s3(url):
        client.retries = 1
    return client
