"""`serve` and `Server`: start the server on a thread of its own, and stop it."""

import asyncio
import contextlib
import errno
import os
import re
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

from aiohttp import web

from shardstore.checks import check_flag, check_int
from shardstore.errors import OptionError, ShardstoreError
from shardstore.server import overview
from shardstore.server.api import LARGEST_QUESTION, Viewer
from shardstore.server.catalog import Catalog
from shardstore.server.files import send_file
from shardstore.server.guard import LOOPBACK, Guard, add_headers, chosen_token
from shardstore.server.question import Question
from shardstore.server.runs import loader_from_state
from shardstore.tokenizer.speller import speller_of

USUAL_PORT = 7427


def _listen(host: str, port: int | None) -> socket.socket:
    """Bind to the port. If none was given and the usual one is taken, any free one will do."""
    if port is not None and check_int("port", port, 0) > 65535:
        raise OptionError(f"A port is at most 65535; got {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, USUAL_PORT if port is None else port), family=family, backlog=1024)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(host, 0)
        raise OptionError(
            f"Can't listen on {host}, port {port or USUAL_PORT}: {error.strerror}. Check --host and --port."
        ) from None


def _checked_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[\w./~@-]*", prefix, re.ASCII):
        raise OptionError(f"A path prefix is like /user/ada/data; got {prefix!r:.80}.")
    return f"/{prefix.strip('/')}".rstrip("/")


def _application(catalog: Catalog, guard: Guard, viewer: Viewer, prefix: str) -> web.Application:
    async def add_slash(request: web.Request) -> web.Response:
        raise web.HTTPFound(request.rel_url.with_path(f"{prefix}/").with_query(request.query))

    app = web.Application(middlewares=[guard.check], client_max_size=LARGEST_QUESTION)
    app.on_response_prepare.append(add_headers)
    app.router.add_get(prefix + "/stores/{store}/{name:.+}", partial(send_file, catalog))
    app.router.add_get(prefix + "/", viewer.page)
    app.router.add_get(prefix + "/static/{name}", viewer.static)
    app.router.add_post(prefix + "/api/{name}", viewer.answer)
    if prefix:
        app.router.add_get(prefix, add_slash)
    return app


def _warm_up(catalog: Catalog) -> None:
    """Read what the first pages need, while the user is still on the way to them. Any fault shows there."""
    with contextlib.suppress(ShardstoreError):
        first = Question({"data": overview.contents(catalog, Question({}))["splits"][0]})
        overview.charts(catalog, first)
        speller_of(catalog.split(first.text("data")).tokenizer)


class Server:
    """A running server, as `serve` returns it. It ends with the program, with `close`, or with a `with` block."""

    url: str  # the viewer's address, with the token
    store_urls: dict[str, str]  # each store's address by its name, for `shardstore.open`

    def __init__(self, catalog: Catalog, guard: Guard, listener: socket.socket, prefix: str) -> None:
        host, port = listener.getsockname()[:2]
        host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        base, query = f"http://{host}:{port}{prefix}/", f"?token={guard.token}"
        self.url = base + query
        self.store_urls = {
            name: f"{base}stores/{name}{query}" for name, served in catalog.stores.items() if served.has_files
        }

        self._viewer = Viewer(catalog, guard)
        app = _application(catalog, guard, self._viewer, prefix)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="shardstore-server", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(listener), self._loop).result()
        self._viewer.pool.submit(_warm_up, catalog)

    async def _start(self, listener: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listener, backlog=1024).start()

    def wait(self) -> None:
        """Block until the server is closed, or until Ctrl-C."""
        while not self._loop.is_closed():
            time.sleep(0.2)  # A wait on a lock misses Ctrl-C, once some libraries have been imported.

    def close(self) -> None:
        """Stop the server, and free its port."""
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Server at {self.url}>"

    def __str__(self) -> str:
        stores = [f"To train from {name}, open {url}" for name, url in self.store_urls.items()]
        return "\n".join([f"See the data at {self.url}", *stores])


def serve(
    *things: Any,
    host: str = LOOPBACK,
    port: int | None = None,
    token_file: str | os.PathLike[str] | None = None,
    allow_hosts: Sequence[str] = (),
    path_prefix: str = "",
    tokenizers: Sequence[Any] = (),
    state: str | os.PathLike[str] | None = None,
    world_size: int = 1,
    storage_options: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Server:
    """Start a read-only server in the background, print its addresses unless `quiet`, and return it.

    Each of the `things` is a store, a store's path, a mixture's TOML file, a view or a Loader. A Loader is followed as
    it runs, and is never moved. `state` is a JSON file with a loader state, of a run on `world_size` ranks. The viewer
    compares the `tokenizers` with each store's own.

    Every request needs a token. That is random, unless `token_file` or the variable SHARDSTORE_TOKEN fixes it. Behind
    a proxy, `allow_hosts` has its names, and `path_prefix` the part of the path that it doesn't remove.
    """
    if not isinstance(host, str) or not host:
        raise OptionError(f"host is an address, such as 0.0.0.0 for all of this machine's; got {host!r}.")
    if state is None and world_size != 1:
        raise OptionError("--world-size says how many ranks share the batches of a --state. Give that too.")
    quiet, prefix = check_flag("quiet", quiet), _checked_prefix(path_prefix)
    allow_hosts = [allow_hosts] if isinstance(allow_hosts, str) else allow_hosts
    catalog = Catalog(things, tokenizers if isinstance(tokenizers, list | tuple) else [tokenizers], storage_options)
    if state is not None:
        catalog.runs = {"state": loader_from_state(catalog, state, world_size)} | catalog.runs
    guard = Guard(chosen_token(token_file), host, allow_hosts)
    server = Server(catalog, guard, _listen(host, port), prefix)
    if not quiet:
        print(server, flush=True)
    return server
