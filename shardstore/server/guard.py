"""Who may ask: every request needs the token, and must be meant for this machine.

The check of `Host` stops DNS rebinding, by which a web page has its own name lead to 127.0.0.1. It ignores the port,
which a tunnel may change.
"""

import hashlib
import hmac
import os
import re
import secrets
import socket
from collections.abc import Iterable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from shardstore.errors import OptionError

LOOPBACK = "127.0.0.1"
_LOCAL_NAMES = {"localhost", LOOPBACK, "::1"}
_HOST = re.compile(r"\[([^\]]*)\](?::\d*)?|([^:]*)(?::\d*)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def _token_in(file: Path) -> str:
    """Read a token's file. If there is none, make one that only its owner can read."""
    try:
        if not file.exists():
            with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as new:
                new.write(secrets.token_hex(24) + "\n")
        return file.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise OptionError(f"Can't use {file} for the token: {error.strerror}.") from None


def chosen_token(file: str | os.PathLike[str] | None) -> str:
    """Return the token in the file, or else that of SHARDSTORE_TOKEN, or else a new one."""
    if file is not None:
        token, place = _token_in(Path(file).expanduser()), str(file)
    else:
        token, place = os.environ.get("SHARDSTORE_TOKEN") or secrets.token_hex(24), "SHARDSTORE_TOKEN"
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,256}", token.strip()):
        raise OptionError(
            f"The token in {place} must be 16 to 256 letters, digits, - and _, in plain ASCII. "
            "`openssl rand -hex 24` makes one."
        )
    return token.strip()


def _name_in(host: str) -> str:
    """Return a Host header without its port.

    >>> [_name_in(host) for host in ("GPU-7:8000", "[::1]:80", "localhost.", "::1")]
    ['gpu-7', '::1', 'localhost', '::1']
    """
    match = _HOST.fullmatch(host)
    return ((match[1] or match[2] or "") if match else host).lower().removesuffix(".")


class Guard:
    def __init__(self, token: str, bound_to: str, further_names: Iterable[str]) -> None:
        self.token = token
        self.is_shared = bound_to not in _LOCAL_NAMES
        own_names = {bound_to, socket.gethostname(), socket.getfqdn()} if self.is_shared else set()
        self.names = _LOCAL_NAMES | set(map(_name_in, [*own_names, *further_names]))
        # A browser shares cookies among ports, so each server's has a name of its own.
        self.cookie = f"shardstore-{hashlib.sha256(token.encode()).hexdigest()[:12]}"

    def _is_meant_for_us(self, request: web.Request) -> bool:
        name = _name_in(request.headers.get("Host", ""))
        reached_at = request.get_extra_info("sockname", [None])[0]
        return name in self.names or (self.is_shared and name == reached_at)

    def _has_token(self, request: web.Request) -> bool:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        given = (request.query.get("token", ""), bearer, request.cookies.get(self.cookie, ""))
        return any(token.isascii() and hmac.compare_digest(token, self.token) for token in given)

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_meant_for_us(request):
            raise web.HTTPForbidden(text="This server doesn't answer to that name. Start it with --allow-host NAME.")
        if not self._has_token(request):
            raise web.HTTPForbidden(text="The token is missing or wrong. Use the address that the server has printed.")
        return await handler(request)

    def remember(self, response: web.Response) -> None:
        """Have the browser send the token with the page's later requests. With no Path, that suits any prefix."""
        response.headers.add("Set-Cookie", f"{self.cookie}={self.token}; HttpOnly; SameSite=Strict")


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
