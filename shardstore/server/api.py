"""The pages and their questions. A few threads work out the answers, so that sending files never waits for one."""

import asyncio
import json
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from aiohttp import web

from shardstore.errors import ShardstoreError
from shardstore.server import batches, documents, overview, tokens
from shardstore.server.catalog import Catalog
from shardstore.server.guard import Guard
from shardstore.server.question import Question
from shardstore.storage.daemon_pool import DaemonPool

LARGEST_QUESTION = 1 << 18  # bytes
THREADS, MOST_WAITING = 4, 32
ANSWERS: dict[str, Callable[[Catalog, Question], dict[str, Any]]] = {
    "contents": overview.contents,
    "store": overview.store_facts,
    "charts": overview.charts,
    "shares": overview.shares,
    "documents": documents.listing,
    "document": documents.document,
    "batch": batches.batch,
    "steps": batches.steps,
    "cuts": tokens.cuts,
}
_STATIC = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def _static(name: str) -> web.Response:
    if name not in _STATIC:
        raise web.HTTPNotFound
    return web.Response(text=_STATIC[name].read_text("utf-8"), content_type=_TYPES[_STATIC[name].suffix])


def _refusal(status: HTTPStatus, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


class Viewer:
    def __init__(self, catalog: Catalog, guard: Guard) -> None:
        self.catalog, self.guard = catalog, guard
        self.pool = DaemonPool(THREADS, "shardstore-viewer")  # A wait for a bucket mustn't keep the program alive.
        self._waiting = 0

    async def page(self, request: web.Request) -> web.Response:
        response = _static("index.html")
        self.guard.remember(response)
        return response

    async def static(self, request: web.Request) -> web.Response:
        return _static(request.match_info["name"])

    def _work_out(self, name: str, values: Any) -> str:
        return json.dumps(ANSWERS[name](self.catalog, Question(values)), separators=(",", ":"))

    async def answer(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in ANSWERS:
            raise web.HTTPNotFound
        try:
            values = json.loads(await request.read())
        except web.HTTPRequestEntityTooLarge:
            message = f"A question can have at most {LARGEST_QUESTION:,} bytes. Shorten the text."
            return _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        except (ValueError, RecursionError):
            return _refusal(HTTPStatus.BAD_REQUEST, "A question is a JSON object of texts.")
        if self._waiting >= MOST_WAITING:
            return _refusal(
                HTTPStatus.SERVICE_UNAVAILABLE, "The server is busy with other pages. Try again in a moment."
            )
        self._waiting += 1
        try:
            return web.json_response(text=await asyncio.wrap_future(self.pool.submit(self._work_out, name, values)))
        except ShardstoreError as error:
            return _refusal(HTTPStatus.BAD_REQUEST, str(error))
        finally:
            self._waiting -= 1
