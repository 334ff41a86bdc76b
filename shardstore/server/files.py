"""The data service: a store's files by range, which is all that `ss.open` needs of a server. It keeps no state."""

import asyncio
from http import HTTPStatus

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

from shardstore.errors import StoreError
from shardstore.server.catalog import Catalog
from shardstore.storage.remote import LONGEST_READ, RemoteStorage, request_pool

_BYTES = {"Content-Type": "application/octet-stream"}


class _OnlyThisFile(web.FileResponse):
    """aiohttp would send a `.gz` or a `.br` that lies beside the file, if the client accepts one."""

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        headers = request.headers.copy()
        headers.popall("Accept-Encoding", None)
        return await super().prepare(request.clone(headers=headers))


async def _relay(request: web.Request, storage: RemoteStorage, name: str) -> web.StreamResponse:
    """Pass on a file of a bucket, a few megabytes at a time."""
    size = await asyncio.wrap_future(request_pool().submit(storage.size, name))
    try:
        wanted = range(size)[request.http_range]
    except ValueError:
        wanted = range(0)
    response = web.StreamResponse(headers=_BYTES | {"Accept-Ranges": "bytes"})
    if "Range" in request.headers:
        if not wanted:
            raise web.HTTPRequestRangeNotSatisfiable(headers={"Content-Range": f"bytes */{size}"})
        response.set_status(HTTPStatus.PARTIAL_CONTENT)
        response.headers["Content-Range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{size}"
    response.content_length = len(wanted)
    for start in wanted[::LONGEST_READ] if request.method == "GET" else ():
        reading = request_pool().submit(storage.read_range, name, start, min(LONGEST_READ, wanted.stop - start))
        data = await asyncio.wrap_future(reading)
        await response.prepare(request)
        await response.write(data)
    return response


async def send_file(catalog: Catalog, request: web.Request) -> web.StreamResponse:
    """Send a file, if a store's index lists it. The request's words only choose among those names."""
    served, name = catalog.stores.get(request.match_info["store"]), request.match_info["name"]
    if served is None or not served.has_files:
        raise web.HTTPNotFound(text="This server has no such store.")
    try:
        if name not in served.file_names:
            await asyncio.wrap_future(request_pool().submit(served.refresh))
        if name not in served.file_names:
            raise FileNotFoundError
        if isinstance(served.storage, RemoteStorage):
            return await _relay(request, served.storage, name)
    except FileNotFoundError:
        raise web.HTTPNotFound(text="The store has no such file.") from None
    except StoreError as error:
        raise web.HTTPBadGateway(text=str(error)) from None
    return _OnlyThisFile(served.storage.locate(name), headers=_BYTES)
