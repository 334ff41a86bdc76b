"""A real S3 server on loopback, moto or MinIO, behind a proxy that counts requests and plays other servers' faults."""

import collections
import contextlib
import http.client
import http.server
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import unquote

from support.helpers import free_port

SECRET = "dummy-secret-1f"
MINIO = shutil.which("minio", path=f"{sys.prefix}/minio/bin{os.pathsep}{os.environ['PATH']}")
CONDITIONS = ("if-match", "if-none-match")


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, headers, body, cut_at=None):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "transfer-encoding", "content-length"):
                self.send_header(name, value)
        self.send_header("Content-Length", dict(headers).get("Content-Length", len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[:cut_at])
        self.close_connection = cut_at is not None

    def refuse(self, status, code, headers=()):
        self.reply(status, headers, f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode())

    def is_refused_by_rule(self):
        """Refuse a request that breaks one of the rules that a test has set, and return whether it did."""
        proxy, signing = self.server, unquote(self.path) + str(self.headers)
        if proxy.token and proxy.token not in signing:
            self.refuse(400, "ExpiredToken")
        elif proxy.region and f"/{proxy.region}/s3/" not in signing:
            self.refuse(301, "PermanentRedirect", [("x-amz-bucket-region", proxy.region)])
        elif proxy.conditions == "refused" and any(name in self.headers for name in CONDITIONS):
            self.refuse(501, "NotImplemented")
        else:
            return False
        return True

    def relay(self):
        proxy = self.server
        log = proxy.log  # Taken now, so that a request from before a reset stays out of the next log.
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.is_refused_by_rule():
            return None
        fault = proxy.fault(self.command, self.path)
        if isinstance(fault, int):
            return self.refuse(fault, {503: "SlowDown", 403: "AccessDenied"}.get(fault, "InternalError"))
        if fault == "stall":
            time.sleep(1.5)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream)) as connection:
            dropped = ["expect", *(CONDITIONS if proxy.conditions == "ignored" else ())]
            headers = {name: value for name, value in self.headers.items() if name.lower() not in dropped}
            connection.request(self.command, self.path, body, headers)
            answer = connection.getresponse()
            data = answer.read()
        log.append((self.command, self.path, len(data)))
        if fault == "lose reply":
            self.close_connection = True
            return None
        if fault == "cut unnoticed":  # as a proxy does that streams the reply, and so sends no length
            self.close_connection = True
            return self.wfile.write(b"HTTP/1.1 %d OK\r\n\r\n%s" % (answer.status, data[: len(data) // 2]))
        return self.reply(answer.status, answer.getheaders(), data, len(data) // 2 if fault == "cut" else None)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, kind, upstream):
        super().__init__(("127.0.0.1", 0), Relay)
        self.kind = kind
        self.upstream, self.endpoint = upstream, f"http://127.0.0.1:{self.server_port}"
        self.options = {"endpoint_url": self.endpoint, "key": "dummy", "secret": SECRET}
        self._names = itertools.count()
        self.reset()

    def handle_error(self, request, client_address):
        pass  # A client that was killed, or that gave up waiting.

    def reset(self):
        self.fault, self.log = lambda method, path: None, []
        self.token = self.region = None  # that each request must be signed with
        self.conditions = "kept"  # of writes; or "refused", or "ignored"

    def new_url(self):
        return f"s3://bucket/store-{next(self._names)}"

    def fail_at_first(self, faults):
        """Each request for a file meets these faults, one after another, and then none."""
        tries = collections.Counter()

        def fault(method, path):
            tries[method, path] += 1
            return dict(enumerate(faults, 1)).get(tries[method, path])

        self.fault = fault


def _start_moto(port, folder):
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _start_minio(port, folder):
    """These settings keep it on loopback, and from asking its makers for updates."""
    settings = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": "dummy",
        "MINIO_ROOT_PASSWORD": SECRET,
    }
    Path(folder, "data/bucket").mkdir(parents=True)
    command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}", f"{folder}/data"]
    return subprocess.Popen(
        command, env=settings | {"HOME": folder}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def _is_ready(kind, port):
    """Return whether the server answers. For moto, this also makes the bucket."""
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        if kind == "moto":
            connection.request("PUT", "/bucket", headers={"x-amz-acl": "public-read"})
        else:
            connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


@contextlib.contextmanager
def running_proxy(kind):
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        {"moto": _start_moto, "minio": _start_minio}[kind](port, folder) as server,
    ):
        try:
            while not _is_ready(kind, port):
                assert server.poll() is None, f"{kind} didn't start."
                time.sleep(0.05)
            with Proxy(kind, port) as proxy:
                threading.Thread(target=proxy.serve_forever, daemon=True).start()
                yield proxy
                proxy.shutdown()
        finally:
            server.kill()
