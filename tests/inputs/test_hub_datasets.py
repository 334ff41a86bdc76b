"""hf: and hf:// addresses, against a server on loopback that answers as the Hub does."""

import collections
import hashlib
import http.server
import json
import os
import posixpath
import re
import subprocess
import sys
import threading
from urllib.parse import unquote, urlparse

import pytest
from support.helpers import contents, jsonl, real_texts, store_of, texts_of

pytestmark = pytest.mark.slow

OLD, NEW = "a" * 40, "b" * 40
SPLITS = ["data/train.jsonl", "data/validation.jsonl", "data/test.jsonl"]
TO_OUT = ["-o", "out", "-t", "bytes"]
PRELUDE = """
import sys, datasets, shardstore as ss
from shardstore.cli.main import run
from shardstore.storage import retries
datasets.config.USE_PARQUET_EXPORT = False  # It would ask a second host.
retries.pause = lambda seconds: print("waits", int(seconds))
"""


def files_named(names, label=""):
    return {name: jsonl([label + name]) for name in names}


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

    def send_file(self, data, commit):
        if "/gated/" in self.path:
            return self.reply(401, X_Error_Code="GatedRepo", X_Error_Message="Ask the authors for access.")
        if data is None:
            return self.reply(404, X_Error_Code="EntryNotFound")
        self.server.tokens.add(self.headers["Authorization"])
        first, last = map(int, (self.headers["Range"] or f"bytes=0-{len(data)}")[6:].split("-"))
        self.server.counts["bytes"] += len(data[first : last + 1]) * (self.command == "GET")
        self.reply(
            206 if self.headers["Range"] else 200, data[first : last + 1], ETag=f'"{commit}"', X_Repo_Commit=commit
        )

    def send_listing(self, files, folder, is_deep):
        entries = [
            {"type": "directory", "path": path, "oid": "0"} for path in set(map(posixpath.dirname, files)) - {""}
        ]
        for path, data in files.items():
            entries.append({"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()})
        below = [entry for entry in entries if entry["path"].startswith(posixpath.join(folder, ""))]
        listed = [entry for entry in below if is_deep or posixpath.dirname(entry["path"]) == folder]
        self.reply(200, listed) if listed else self.reply(404, X_Error_Code="EntryNotFound")

    def do_GET(self):
        hub, url = self.server, urlparse(self.path)
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        if hub.limits and url.path.startswith("/api/datasets"):
            return self.reply(429, RateLimit=f'"api";r=0;t={hub.limits.pop()}')
        asked = re.search(r"/(resolve|tree|revision|paths-info)/([^/]+)/?(.*)", unquote(url.path))
        kind, revision, name = asked.groups() if asked else ("revision", "main", "")
        commit = hub.branches.get(revision, revision)
        files = hub.commits[commit]
        hub.counts[kind] += 1
        if kind == "resolve":
            self.send_file(files.get(name), commit)
        elif kind == "tree":
            self.send_listing(files, name, "recursive=true" in url.query.lower())
        elif kind == "paths-info":
            self.reply(200, [])
        else:
            self.reply(200, {"id": "owner/name", "sha": commit, "siblings": [{"rfilename": name} for name in files]})

    do_HEAD = do_POST = do_GET


@pytest.fixture
def hub(tmp_path):
    """`hub.python(code)` and `hub.cli(*words)` run in a new process, since the Hub's client reads its address once."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hf")}
        environment |= {"HF_HUB_DISABLE_XET": "1", "HF_TOKEN": "hf_dummy", "USE_TORCH": "0", "USE_JAX": "0"}

        def python(code, *words, status=0):
            command = [sys.executable, "-c", PRELUDE + code, *map(str, words)]
            result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
            assert result.returncode == status, result.stderr
            return result.stdout + result.stderr

        hub.python = python
        hub.cli = lambda *words, **options: python("sys.exit(run(sys.argv[1:]))", *words, **options)
        hub.build = lambda source, *more, **options: hub.cli("build", source, *TO_OUT, *more, "--workers", 1, **options)
        hub.commits = {OLD: files_named(SPLITS, "old "), NEW: files_named(SPLITS, "new ")}
        hub.branches, hub.counts, hub.limits, hub.tokens = {"main": OLD, "v1": NEW}, collections.Counter(), [], set()
        yield hub
        hub.shutdown()


@pytest.mark.parametrize(("source", "label"), [("hf:owner/name@v1", "new "), ("hf://datasets/owner/name", "old ")])
def test_a_dataset_at_a_revision_with_its_splits(tmp_path, hub, source, label):
    hub.limits = [45]
    printed = hub.build(source)
    assert "split test" in printed
    assert re.search("waits 4[5-9]", printed)
    assert texts_of(tmp_path / "out") + texts_of(tmp_path / "out", "val") == [label + name for name in SPLITS[:2]]


def test_a_gated_dataset_fails_at_once_in_the_hubs_words(hub):
    assert "Ask the authors for access." in hub.build("hf://datasets/owner/gated/data/train.jsonl", status=1)
    assert hub.counts["resolve"] == 1


def run_rank(hub, rank, **options):
    return hub.cli("run", "out", "--rank", rank, "--world-size", 2, "--workers", 1, **options)


def test_a_push_during_a_job_array_changes_nothing_and_a_resume_fetches_nothing(tmp_path, hub, cli):
    names = [f"data/train-{letter}.jsonl" for letter in "abcde"]
    hub.commits = {OLD: files_named(names[1:]), NEW: files_named(names[:-1])}
    hub.cli("plan", "hf:owner/name", *TO_OUT)
    hub.branches["main"] = NEW
    run_rank(hub, 0)
    run_rank(hub, 1)
    hub.counts.clear()
    run_rank(hub, 0)
    assert not hub.counts
    cli("commit", tmp_path / "out")
    assert texts_of(tmp_path / "out") == names[1:]


def test_a_commit_that_leaves_the_data_alone_is_not_appended_again(tmp_path, hub):
    hub.commits[NEW] = hub.commits[OLD] | {"notes.md": b"More."}
    hub.build("hf:owner/name", "--append")
    hub.branches["main"] = NEW
    assert "nothing was done" in hub.build("hf:owner/name", "--append")


def test_files_are_listed_a_few_times_and_a_change_is_noticed(tmp_path, hub):
    names = [f"data/part-{number:02}.jsonl" for number in range(40)]
    hub.commits = {OLD: files_named(names), NEW: files_named(names[:1], "new ")}
    hub.build("hf://datasets/owner/name/data/*.jsonl")
    assert texts_of(tmp_path / "out") == names
    assert hub.counts["tree"] + hub.counts["revision"] + hub.counts["paths-info"] < 10
    hub.cli("plan", "hf://datasets/owner/name/data/*.jsonl", *TO_OUT, "--overwrite")
    hub.branches["main"] = NEW
    assert "has changed" in run_rank(hub, 0, status=1)


def test_a_store_on_the_hub_fetches_about_what_it_uses(tmp_path, hub):
    store = store_of(tmp_path / "store", real_texts(1000, 2000))
    hub.commits[OLD] = {f"my corpus/{name}": data for name, data in contents(store.path).items()}
    code = (
        "store = ss.open(sys.argv[1])\nprint([int(store.documents[n].sum()) for n in range(0, 1000, 100)], store.path)"
    )
    printed = hub.python(code, "hf://datasets/owner/name/my corpus")
    assert f"{[int(store.documents[n].sum()) for n in range(0, 1000, 100)]} hf://" in printed
    assert hub.counts["bytes"] < 200_000 < store.num_tokens / 5
    assert hub.counts["tree"] + hub.counts["revision"] < 5
    assert hub.tokens == {"Bearer hf_dummy"}
