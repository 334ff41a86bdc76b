"""hf: and hf:// inputs, against a server on loopback that answers as the Hub does."""

import http.server
import json
import os
import re
import subprocess
import threading
from urllib.parse import unquote, urlparse

import pytest
from support.helpers import COMMAND, jsonl, texts_of

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
FILES = ["data/train.jsonl", "data/validation.jsonl", "data/test.jsonl"]


def content(commit, path):
    return jsonl([f"{commit[0]} {path}"])


class Hub(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, data=b"", **headers):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def send_file(self, path, commit, name):
        if "/gated/" in path:
            self.server.refusals += 1
            return self.reply(401, X_Error_Code="GatedRepo", X_Error_Message="Ask the authors for access.")
        if name not in FILES:
            return self.reply(404, X_Error_Code="EntryNotFound")
        first, last = map(int, (self.headers["Range"] or "bytes=0-999")[6:].split("-"))
        self.reply(200, content(commit, name)[first : last + 1], ETag=f'"{commit}"', X_Repo_Commit=commit)

    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        path, query = unquote(urlparse(self.path).path), urlparse(self.path).query
        revision = re.search(r"/(?:resolve|tree|revision|paths-info)/([^/]+)/?(.*)", path)
        commit = COMMITS.get(revision[1], revision[1]) if revision else COMMITS["main"]
        files = [{"type": "file", "path": name, "size": len(content(commit, name)), "oid": commit} for name in FILES]
        folder = [{"type": "directory", "path": "data", "oid": commit}]
        if "/resolve/" in path:
            self.send_file(path, commit, revision[2])
        elif "/tree/" in path:
            self.reply(200, files if revision[2] else folder + (files if "recursive=true" in query.lower() else []))
        elif "/paths-info/" in path:
            self.reply(200, [])
        else:
            self.reply(200, {"id": "owner/name", "sha": commit, "siblings": [{"rfilename": name} for name in FILES]})

    do_HEAD = do_POST = do_GET


@pytest.fixture
def hub(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}

        def build(source):
            command = [*COMMAND, "build", source, "-o", tmp_path / "out", "-t", "bytes", "--workers", "1"]
            return subprocess.run(command, env=environment, capture_output=True, text=True)

        server.build, server.refusals = build, 0
        yield server
        server.shutdown()


@pytest.mark.hub
@pytest.mark.parametrize(("source", "commit"), [("hf:owner/name@v1", "b"), ("hf://datasets/owner/name", "a")])
def test_a_dataset_at_a_revision_with_its_splits(tmp_path, hub, source, commit):
    result = hub.build(source)
    assert "split test" in result.stdout, result.stderr
    assert texts_of(tmp_path / "out") + texts_of(tmp_path / "out", "val") == [f"{commit} {name}" for name in FILES[:2]]


@pytest.mark.hub
def test_a_gated_dataset_fails_at_once_in_the_hubs_words(hub):
    assert "Ask the authors for access." in hub.build("hf://datasets/owner/gated/data/train.jsonl").stderr
    assert hub.refusals == 1
