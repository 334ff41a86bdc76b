"""Talk to a `shardstore serve` that a test has started."""

import contextlib
import http.client
import json
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

ARABIC = "مرحبا بالعالم"
HOSTILE = "<img src=x onerror=alert(1)>"


def request(url, path="", *, method="GET", body=None, headers=None, with_token=True):
    """Ask for a path below a printed address, which goes out just as it is spelled."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, parts.path + path + f"?{parts.query}" * with_token, body, headers or {})
        reply = connection.getresponse()
        return SimpleNamespace(status=reply.status, headers=reply.headers, data=reply.read())


def ask(server, name, status=200, **values):
    body = json.dumps({key.rstrip("_"): str(value) for key, value in values.items()})
    reply = request(server.url, f"api/{name}", method="POST", body=body)
    assert reply.status == status, reply.data
    return json.loads(reply.data)


@contextlib.contextmanager
def running(command, **options):
    """Start the command, and yield its process with the first two addresses that it prints."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            url, store_url = (process.stdout.readline().split()[-1] for _ in range(2))
            yield SimpleNamespace(process=process, url=url, store_url=store_url)
        finally:
            process.kill()
