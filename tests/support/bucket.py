"""A real S3 server on loopback, behind a proxy that counts requests and injects faults."""

import collections
import contextlib
import http.client
import http.server
import itertools
import socket
import subprocess
import sys
import threading
import time

from support.helpers import free_port

SECRET = "dummy-secret-1f"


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

    def relay(self):
        proxy = self.server
        log = proxy.log  # Taken now, so that a request from before a reset stays out of the next log.
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = proxy.fault(self.command, self.path)
        if isinstance(fault, int):
            code = {503: "SlowDown", 403: "AccessDenied"}.get(fault, "InternalError")
            return self.reply(fault, [], f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode())
        if fault == "stall":
            time.sleep(1.5)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream)) as connection:
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            connection.request(self.command, self.path, body, headers)
            answer = connection.getresponse()
            data = answer.read()
        log.append((self.command, self.path, len(data)))
        if fault == "lose reply":
            self.close_connection = True
            return None
        return self.reply(answer.status, answer.getheaders(), data, len(data) // 2 if fault == "cut" else None)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, self.endpoint = upstream, f"http://127.0.0.1:{self.server_port}"
        self.options = {"endpoint_url": self.endpoint, "key": "dummy", "secret": SECRET}
        self._names = itertools.count()
        self.reset()

    def handle_error(self, request, client_address):
        pass  # A client that was killed, or that gave up waiting.

    def reset(self):
        self.fault, self.log = lambda method, path: None, []

    def new_url(self):
        return f"s3://bucket/store-{next(self._names)}"

    def fail_at_first(self, faults):
        """Each request for a file meets these faults, one after another, and then none."""
        tries = collections.Counter()

        def fault(method, path):
            tries[method, path] += 1
            return dict(enumerate(faults, 1)).get(tries[method, path])

        self.fault = fault


@contextlib.contextmanager
def running_proxy():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("PUT", "/bucket", headers={"x-amz-acl": "public-read"})
            assert connection.getresponse().status == 200
            with Proxy(port) as proxy:
                threading.Thread(target=proxy.serve_forever, daemon=True).start()
                yield proxy
                proxy.shutdown()
        finally:
            server.kill()
