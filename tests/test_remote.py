"""URLs, against a server on loopback that speaks HTTP and enough of S3."""

import gzip
import http.server
import os
import threading
from urllib.parse import parse_qs, urlparse

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import build, jsonl, real_texts, run_python, texts_of, write

import shardstore as ss
from shardstore.inputs import retries

TEXTS = real_texts(4000)


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def listing(self, query):
        prefix = "/bucket/" + query.get("prefix", [""])[0]
        entries = "".join(
            f'<Contents><Key>{path[8:]}</Key><Size>{len(data)}</Size><ETag>"1"</ETag></Contents>'
            for path, data in self.server.files.items()
            if path.startswith(prefix)
        )
        count = entries.count("<Key>")
        return f"<ListBucketResult><KeyCount>{count}</KeyCount>{entries}</ListBucketResult>".encode()

    def do_GET(self):
        url, faults = urlparse(self.path), self.server.faults
        data = self.listing(parse_qs(url.query)) if "list-type" in url.query else self.server.files.get(url.path)
        fault = faults.pop(0) if faults and self.command == "GET" else None
        if data is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        if ranged := self.server.ranges and self.headers["Range"]:
            first, last = map(int, ranged[6:].split("-"))
            data = data[first : last + 1]
        self.send_response(206 if ranged else 200)
        self.send_header("Content-Length", len(data))
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[: len(data) * 3 // 4] if fault == "cut" else data)

    do_HEAD = do_GET


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retries, "WAITS", (0, 0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files, running.faults, running.ranges = {"/a.jsonl": jsonl(TEXTS)}, [], False
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()


def test_http_files_of_any_format(tmp_path, server):
    pq.write_table(pa.table({"text": ["from parquet"]}), tmp_path / "b.parquet")
    server.files |= {"/b.parquet": (tmp_path / "b.parquet").read_bytes(), "/c.json.gz": gzip.compress(jsonl(["c"]))}
    urls = [f"{server.url}/{name}" for name in ("a.jsonl", "b.parquet", "c.json.gz?signature=secret")]
    build(urls, tmp_path / "out")
    assert texts_of(tmp_path / "out") == [*TEXTS, "from parquet", "c"]
    assert "secret" not in (tmp_path / "out/build.json").read_text()


def test_a_broken_transfer_is_taken_up_again(server):
    documents = ss.read_documents(f"{server.url}/a.jsonl")
    server.faults += ["cut", 503, "cut"]
    assert list(documents) == TEXTS
    assert not server.faults


def test_a_lasting_fault_is_an_error_even_when_skipping(server):
    documents = ss.read_documents(f"{server.url}/a.jsonl", on_error="skip")
    server.faults += ["cut"] * 20
    with pytest.raises(ss.ShardstoreError, match="Gave up after 4 tries"):
        list(documents)
    server.faults.clear()
    with pytest.raises(ss.ShardstoreError, match=r"missing\.jsonl: HTTP status 404"):
        ss.read_documents(f"{server.url}/missing.jsonl")


def test_s3_globs(tmp_path, server):
    server.files = {f"/bucket/data/{name}.jsonl": jsonl([name]) for name in "ba"} | {"/bucket/data/c.txt": b"no"}
    server.ranges, empty = True, str(write(tmp_path / "empty", b""))
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith("AWS_") and "proxy" not in key.lower()
    }
    environment |= {
        "AWS_ENDPOINT_URL": server.url,
        "FSSPEC_S3_ENDPOINT_URL": server.url,
        "FSSPEC_S3_KEY": "dummy",
        "FSSPEC_S3_SECRET": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": empty,
        "AWS_SHARED_CREDENTIALS_FILE": empty,
    }
    code = "import sys, shardstore as ss; ss.build('s3://bucket/data/*.jsonl', sys.argv[1], 'bytes')"
    run_python(code, tmp_path / "out", env=environment)
    assert texts_of(tmp_path / "out") == ["a", "b"]
