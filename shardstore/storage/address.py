"""Choose the storage for a store's address, which is a local path or a URL."""

from collections.abc import Mapping
from typing import Any

from shardstore.storage.base import Storage
from shardstore.storage.local import LocalStorage
from shardstore.storage.remote import RemoteStorage
from shardstore.storage.url import Url, address_of


def storage_at(path: Any, storage_options: Mapping[str, Any] | None = None) -> Storage:
    address = address_of(path, storage_options)
    return RemoteStorage(address) if isinstance(address, Url) else LocalStorage(address)
