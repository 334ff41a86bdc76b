"""`Endpoint`: one client and its connections, which all the stores on a service share within a process.

A mixture may have hundreds of stores. With a client for each, their connections would use up the file descriptors.
"""

import os
import threading
from functools import partial
from typing import Any

from shardstore.storage.clients import is_s3, keys_of, new_client
from shardstore.storage.retries import may_be_of_old_keys
from shardstore.storage.url import Url

_endpoints: dict[tuple[Any, ...], "Endpoint"] = {}


class Endpoint:
    def __init__(self, url: Url) -> None:
        self._url = url  # of the first store that needed it
        self._lock = threading.Lock()  # A worker's first requests come from many threads at once.
        self._client: Any = None
        self._signed_reader: Any = None

    @property
    def client(self) -> Any:
        with self._lock:
            if self._client is None:
                self._client = new_client(self._url)
            return self._client

    @property
    def signed_reader(self) -> Any:
        from shardstore.storage.signed import SignedReader  # here, since TLS takes long to import

        client = self.client
        with self._lock:
            if self._signed_reader is None:
                self._signed_reader = SignedReader(client, partial(new_client, self._url))
            return self._signed_reader

    def has_new_keys(self, refused_client: Any, error: Exception) -> bool:
        """After a refusal on S3, look for the keys again. If they have changed, use them from now on, and say so.

        A client renews the keys of a role by itself, but reads a credentials file only once.
        """
        if not is_s3(self._url) or not may_be_of_old_keys(error):
            return False
        with self._lock:
            if self._client is refused_client:
                client = new_client(self._url)
                if keys_of(client) != keys_of(refused_client):
                    self._client, self._signed_reader = client, None
            return self._client is not refused_client


def endpoint_of(url: Url) -> Endpoint:
    """Return this process's endpoint for the URL's service and options. A client doesn't survive a fork."""
    if is_s3(url):  # One client serves all buckets.
        service: Any = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    else:
        service = url.split("/")[2]
    key = os.getpid(), url.protocol, service, repr(sorted(url.options.items()))
    return _endpoints.setdefault(key, Endpoint(url))
