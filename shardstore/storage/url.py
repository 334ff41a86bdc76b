"""`Url`: the address of a store in object storage, with the options that open it.

It is a string with no secret in it, so it is safe in a message, a state or a file. A pickle keeps only the options that
say where the store is. The others stay in this process, and reach only the processes that it starts.
"""

import os
from collections.abc import Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from shardstore.errors import OptionError
from shardstore.storage.secrets import without_secrets

Options = dict[str, Any]
_PUBLIC = {"anon", "endpoint_url", "endpoint", "region_name", "profile", "project", "account_name", "requester_pays"}
_known_options: dict[str, Options] = {}  # by the ticket that a pickle holds


def _public(options: Mapping[str, Any]) -> Options:
    public = {name: value for name, value in options.items() if name in _PUBLIC}
    public = {name: without_secrets(value) if isinstance(value, str) else value for name, value in public.items()}
    if "client_kwargs" in options:
        public["client_kwargs"] = _public(options["client_kwargs"])
    return public


def storage_options_for_workers() -> dict[str, Options]:
    """Return the options of every `Url` in this process, for a worker to pass to `register_storage_options`."""
    return dict(_known_options)


def register_storage_options(options: dict[str, Options]) -> None:
    _known_options.update(options)


def _unpickled(address: str, ticket: str, options: Options) -> "Url":
    return Url(address, _known_options.get(ticket, options), ticket)


class Url(str):
    options: Options
    ticket: str

    def __new__(cls, address: str, options: Options, ticket: str | None = None) -> Self:
        url = super().__new__(cls, address)
        url.options = options
        url.ticket = ticket or (os.urandom(8).hex() if options else "")
        _known_options[url.ticket] = options
        return url

    @property
    def protocol(self) -> str:
        return self.partition("://")[0]

    def __reduce__(self) -> tuple[Any, ...]:
        is_for_own_worker = get_spawning_popen() is not None
        options = self.options if is_for_own_worker else _public(self.options)
        return _unpickled, (str(self), self.ticket, options)


def _with_secrets_as_options(url: str) -> Options:
    """Return the login and the query of an HTTP URL as options. Raise if another kind of URL holds a password."""
    parts = urlsplit(url)
    options: Options = {}
    if not url.startswith(("http://", "https://")):
        if url != without_secrets(url):
            raise OptionError(f"Give the credentials for {without_secrets(url)} as storage_options, not in the URL.")
        return options
    if parts.username is not None:
        options["login"] = unquote(parts.username), unquote(parts.password or "")
    if parts.query:
        options["query"] = parts.query  # such as a token that opens the whole folder
    return options


def address_of(path: Any, storage_options: Mapping[str, Any] | None = None) -> Any:
    """Return a `Url` if `path` is a URL. Return a local path as it is, and a file:// URL as a local path."""
    if not isinstance(storage_options, Mapping | None):
        raise OptionError(f"storage_options must be a dict; got a {type(storage_options).__name__}.")
    if isinstance(path, Url):
        return Url(path, dict(storage_options)) if storage_options else path
    if not isinstance(path, str) or "://" not in path:
        return path
    if path.startswith("file://"):
        return unquote(urlsplit(path).path)
    return Url(without_secrets(path).rstrip("/"), _with_secrets_as_options(path) | dict(storage_options or {}))
