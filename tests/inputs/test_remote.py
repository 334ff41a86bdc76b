"""URLs, against a server on loopback that speaks HTTP and enough of S3."""

import contextlib
import gzip
import http.server
import os
import threading
import time
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlparse

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.helpers import archive_of, build, contents, documents_of, jsonl, real_texts, run_python, texts_of, write

import shardstore as ss
from shardstore.storage import clients, retries
from shardstore.storage.address import storage_at

TEXTS = real_texts(4000)


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def listing(self, query):
        prefix = "/bucket/" + query.get("prefix", [""])[0]
        entries = "".join(
            f'<Contents><Key>{path[8:]}</Key><Size>{len(data)}</Size><ETag>"{zlib.crc32(data)}"</ETag></Contents>'
            for path, data in self.server.files.items()
            if path.startswith(prefix)
        )
        count = entries.count("<Key>")
        return f"<ListBucketResult><KeyCount>{count}</KeyCount>{entries}</ListBucketResult>".encode()

    def do_GET(self):
        server, url = self.server, urlparse(self.path)
        server.requests.append((self.command, self.path, self.headers))
        fault = server.faults.pop(0) if server.faults and self.command == "GET" else None
        data = self.listing(parse_qs(url.query)) if "list-type" in url.query else server.files.get(url.path)
        if data is None or isinstance(fault, int | tuple):
            status, headers = fault if isinstance(fault, tuple) else (fault or 404, {})
            return self.reply(status, {"Content-Length": 0} | headers)
        headers, size = {"ETag": f'"{zlib.crc32(data)}"'} if server.etags else {}, len(data)
        if ranged := server.ranges and self.headers["Range"]:
            first, last = ranged[6:].split("-")
            data = data[int(first) : int(last or size) + 1]
            headers["Content-Range"] = f"bytes {first}-{int(first) + len(data) - 1}/{size}"
        self.reply(206 if ranged else 200, headers | {"Content-Length": len(data)})
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.send_body(data, fault)

    def reply(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_body(self, data, fault):
        if fault is None:
            return self.wfile.write(data)
        if fault == "slow":
            for start in range(0, len(data), len(data) // 12):
                self.wfile.write(data[start : start + len(data) // 12])
                time.sleep(0.1)
            return
        self.wfile.write(data[: len(data) // 4])
        if callable(fault):
            fault()
        time.sleep(2 if fault == "stall" else 0.1)  # The client drops what it hasn't read when a connection breaks.

    do_HEAD = do_GET


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retries, "pause", lambda seconds: None)
    monkeypatch.setenv("SHARDSTORE_PATIENCE", "3.4")  # which makes four tries
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files, running.faults, running.ranges = {"/a.jsonl": jsonl(TEXTS)}, [], False
        running.requests, running.etags = [], True
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.slow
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


def ranges_asked(server):
    return [headers["Range"] for command, _, headers in server.requests if command == "GET"]


def test_a_try_that_gets_further_goes_on_with_a_range_and_is_not_counted(server):
    server.ranges, server.faults = True, ["cut"] * 6
    assert documents_of(f"{server.url}/a.jsonl") == TEXTS
    starts = [int(asked[6:-1]) for asked in ranges_asked(server)[1:]]
    assert len(starts) == 6
    assert starts == sorted(set(starts))


@pytest.mark.slow
def test_only_silence_times_out(server, monkeypatch):
    monkeypatch.setattr(clients, "SILENCE", 0.7)
    server.ranges, server.faults = True, ["stall", "slow"]
    assert documents_of(f"{server.url}/a.jsonl") == TEXTS
    assert len(ranges_asked(server)) == 2


@pytest.mark.parametrize("etags", [False, True])
@pytest.mark.parametrize("ranges", [False, True])
def test_a_file_that_changes_between_tries_is_never_spliced(server, etags, ranges):
    same_size = server.files["/a.jsonl"].replace(b"a", b"b")
    server.etags, server.ranges = etags, ranges
    server.faults.append(lambda: server.files.update({"/a.jsonl": same_size}))
    with pytest.raises(ss.InputError, match="has changed"):
        documents_of(f"{server.url}/a.jsonl", on_error="skip")


def test_a_file_that_changes_after_the_plan(tmp_path, server, cli):
    cli("plan", f"{server.url}/a.jsonl", "-o", tmp_path, "-t", "bytes")
    server.files["/a.jsonl"] = server.files["/a.jsonl"].replace(b"a", b"b")
    assert "has changed since the build was planned" in cli("run", tmp_path, status=1).err


def test_retry_after_is_honoured(server, monkeypatch):
    waits = []
    monkeypatch.setattr(retries, "pause", waits.append)
    server.faults += [(429, {"Retry-After": "7"}), (503, {"Retry-After": "Fri, 01 Jan 1999 00:00:00 GMT"})]
    assert documents_of(f"{server.url}/a.jsonl") == TEXTS
    assert 7 <= waits[0] <= 7.7
    assert waits[1] <= 1.5
    server.faults.append((429, {"Retry-After": "86400"}))
    with pytest.raises(ss.InputError, match="asks for a wait of 86,400 s"):
        documents_of(f"{server.url}/a.jsonl")


def test_a_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    assert documents_of("http://127.0.0.1:1/a.jsonl") == TEXTS
    assert server.requests[-1][1] == "http://127.0.0.1:1/a.jsonl"


def test_a_signed_url_is_sent_as_it_is_also_after_a_redirect(server):
    signed = "/a%3Ab%7E.jsonl?Credential=K%2F2026&sig=a%2Bb%2F%3D&rscd=a%3B%20b%2Cc"
    server.files |= {"/a%3Ab%7E.jsonl": jsonl(["signed"]), "/my%20caf%C3%A9.jsonl": jsonl(["typed"])}
    assert documents_of(server.url + signed) == ["signed"]
    assert {path for _, path, _ in server.requests} == {signed}
    server.faults.append((302, {"Location": signed}))
    server.etags, server.files["/a.jsonl"] = False, jsonl(["signed"])
    assert documents_of(f"{server.url}/a.jsonl") == ["signed"]
    assert server.requests[-1][1] == signed
    assert documents_of(f"{server.url}/my café.jsonl") == ["typed"]


@pytest.mark.slow
@pytest.mark.parametrize("chain", ["", "simplecache::"])
def test_no_secret_reaches_a_message_or_the_stores_folder(tmp_path, server, cli, chain):
    url = chain + server.url.replace("//", "//me:hunter2@") + "/a.jsonl?sig=signed"
    with warnings.catch_warnings(action="default"):
        said = cli("plan", url, url, "-o", tmp_path, "-t", "bytes").err
    written = b"".join(contents(tmp_path).values())
    cli("run", tmp_path)
    assert server.requests[-1][1].endswith("sig=signed")
    assert server.requests[-1][2]["Authorization"].startswith("Basic ")
    said += cli("commit", tmp_path).out
    said += cli("build", url.replace("a.jsonl", "b.jsonl"), "-o", tmp_path / "b", "-t", "bytes", status=1).err
    written += b"".join([*contents(tmp_path).values(), *contents(os.environ["SHARDSTORE_CACHE"] + "/plans").values()])
    assert texts_of(tmp_path) == TEXTS * 2
    assert "more than once" in said
    assert [secret for secret in ("hunter2", "sig=signed") if secret in said or secret.encode() in written] == []


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz"])
def test_an_archive_by_url(server, kind):
    server.files[f"/a.{kind}"] = archive_of({"a.jsonl": jsonl(["a"]), "b.txt": "b"}, kind)
    assert documents_of(f"{server.url}/a.{kind}") == ["a", "b"]


def test_a_remote_folder_is_chosen_from_like_a_local_one(tmp_path):
    import fsspec

    files = {f"/{tmp_path.name}/{name}": jsonl([name]) for name in ("train.jsonl", "dev.jsonl", "README.md")}
    fsspec.filesystem("memory").pipe(files)
    build(f"memory://{tmp_path.name}", tmp_path, executor=ThreadPoolExecutor(1))
    assert texts_of(tmp_path) + texts_of(tmp_path, "val") == ["train.jsonl", "dev.jsonl"]


@pytest.mark.slow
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


@pytest.mark.parametrize("ranges", [True, False])
def test_parquet_leaves_no_file_behind_at_any_moment(tmp_path, server, monkeypatch, ranges):
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "a.parquet", 500)
    server.files["/a.parquet"], server.ranges = (tmp_path / "a.parquet").read_bytes(), ranges
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    texts = ss.read_documents(f"{server.url}/a.parquet")
    first = next(texts)
    assert os.listdir(tmp_path / "temporary") == []
    server.faults += ["cut", 503]
    assert [first, *texts] == TEXTS
    assert (sum("Range" in headers for _, _, headers in server.requests) > 8) == ranges


def test_the_empty_objects_that_stand_for_folders_are_no_files(tmp_path, bucket):
    client = storage_at(url := bucket.new_url()).client
    for name, data in {"": b"", "sub/": b"", "sub/a.jsonl": jsonl(["one"])}.items():
        client.call_s3("put_object", Bucket="bucket", Key=f"{url.rpartition('/')[2]}/{name}", Body=data)
    assert build(url, tmp_path).passed_over == []
    assert texts_of(tmp_path) == ["one"]
