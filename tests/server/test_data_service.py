"""Training from the server, and what it refuses."""

import gzip
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from support.helpers import COMMAND, contents, documents, free_port, run_python, store_of, write
from support.serving import ask, request, running

import shardstore as ss
from shardstore.server import api
from shardstore.server import server as server_module
from shardstore.storage import retries

TOKEN = "a-token-of-enough-letters"


def batches(store, view=ss.Packed, **options):
    return [
        batch["targets"].tolist() for batch in ss.Loader(view(store, 32), 4, shuffle="lanes", numpy=True, **options)
    ]


@pytest.mark.parametrize("name", ["text", "chat"])
def test_the_batches_are_those_of_the_local_store(folder, server, name):
    before = contents(folder / name)
    local, remote = ss.open(folder / name), ss.open(server.store_urls[name])
    assert batches(remote) == batches(local) and batches(remote, ss.Chunks) == batches(local, ss.Chunks)
    assert (remote.origin(3), remote.tokenizer.fingerprint) == (local.origin(3), local.tokenizer.fingerprint)
    assert ss.verify(server.store_urls[name]) == []
    assert contents(folder / name) == before


def test_it_passes_on_a_compressed_store_in_a_bucket(folder, bucket):
    ss.copy(folder / "text", url := bucket.new_url(), compress="zstd")
    with ss.serve(url, port=0, quiet=True) as server:
        [address] = server.store_urls.values()
        assert batches(ss.open(address)) == batches(ss.open(folder / "text"))
        assert ss.open(address).select("language == 'a'").num_documents == 61
        assert request(address, "/index.json", headers={"Range": "bytes=99999999-"}).status == 416


@pytest.mark.slow
def test_a_program_ends_although_the_server_is_still_reading_a_bucket(server):
    assert run_python(
        "import sys, shardstore; shardstore.serve(sys.argv[1], port=0).close()", server.store_urls["text"]
    )


def test_it_follows_an_append(tmp_path):
    store_of(tmp_path, ["one"])
    with ss.serve(tmp_path, port=0, quiet=True) as server:
        [address] = server.store_urls.values()
        assert len(documents(ss.open(address))) == 1
        assert documents(store_of(tmp_path, ["two"], append=True)) == documents(ss.open(address))


@pytest.mark.slow
def test_a_restart_does_not_end_a_run(folder, tmp_path, monkeypatch):
    command = [*COMMAND, "serve", folder / "text", "--port", free_port(), "--token-file", tmp_path / "token"]
    with running(command) as first:
        store = ss.open(first.store_url)
        start = store.tokens[:10].tolist()
        first.process.send_signal(signal.SIGINT)
        assert first.process.wait(20) == 130
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600
    has_failed = threading.Event()
    monkeypatch.setattr(retries, "pause", lambda seconds: has_failed.set() or threading.Event().wait(0.3))
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(batches, store)
        assert has_failed.wait(20)
        with running(command) as second:
            assert (second.url, run.result(60)) == (first.url, batches(ss.open(folder / "text")))
    assert start == ss.open(folder / "text").tokens[:10].tolist()


def test_slow_pages_stall_no_file_and_too_many_are_refused(server, monkeypatch):
    may_go_on, slots = threading.Event(), threading.Semaphore(0)
    monkeypatch.setitem(api.ANSWERS, "documents", lambda *_: slots.release() or {"waited": may_go_on.wait(30)})
    monkeypatch.setattr(api, "MOST_WAITING", api.THREADS)
    with ThreadPoolExecutor(api.THREADS) as threads:
        slow = [threads.submit(ask, server, "documents") for _ in range(api.THREADS)]
        assert all(slots.acquire(timeout=30) for _ in slow)
        assert "busy" in ask(server, "contents", status=503)["error"]
        assert ss.open(server.store_urls["text"]).documents[5].size
        may_go_on.set()
        assert all(answer.result()["waited"] for answer in slow)


@pytest.mark.parametrize("path", ["", "static/app.js", "stores/text/index.json", "api/contents", "nothing"])
def test_every_request_needs_the_token_and_a_known_host(server, path):
    token, method = server.url.partition("=")[2], "POST" if "api" in path else "GET"

    def status(url=server.url, with_token=True, **headers):
        return request(url, path, method=method, body="{}", headers=headers, with_token=with_token).status

    expected = 404 if path == "nothing" else 200
    assert (
        status() == status(Host="localhost:9") == status(with_token=False, Authorization=f"Bearer {token}") == expected
    )
    assert status(with_token=False) == status(server.url[:-1]) == status(server.url + "%C3%A9") == 403
    assert (
        status(Host="other.example")
        == status(Host="localhost.other.example")
        == status(Host=socket.gethostname() + "x")
        == 403
    )


def test_it_listens_on_loopback_and_knows_its_own_names_elsewhere(folder, server):
    assert urlsplit(server.url).hostname == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        request(server.url.replace("127.0.0.1", "127.0.0.2"))
    with ss.serve(folder / "text", host="127.0.0.2", port=0, allow_hosts=["Proxy.example"], quiet=True) as other:
        hosts = ["127.0.0.2:1", socket.gethostname(), "proxy.example:443", "other.example", "127.0.0.3"]
        assert [request(other.url, headers={"Host": host}).status for host in hosts] == [200, 200, 200, 403, 403]


def test_only_the_files_that_the_index_lists_are_served(folder, tmp_path):
    path = shutil.copytree(folder / "text", tmp_path / "text")
    secret = write(tmp_path / "secret.txt", "secret")
    write(path / "notes.txt", "secret")
    write(path / "index.json.gz", gzip.compress(b"secret"))
    with ss.serve(path, port=0, quiet=True) as server:
        names = ["notes.txt", "index.json.gz", "../secret.txt", "%2e%2e%2fsecret.txt", str(secret), "train", "train/"]
        paths = [*(f"stores/text/{name}" for name in names), "stores/other/index.json", "static/..%2fapi.py"]
        assert {request(server.url, path).status for path in paths} == {404}
        reply = request(server.url, "stores/text/index.json", headers={"Accept-Encoding": "gzip"})
        assert reply.data == (path / "index.json").read_bytes()
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
        assert {
            request(server.url, "stores/text/index.json", method=method).status for method in ("PUT", "DELETE")
        } == {405}


def test_a_selection_is_shown_but_its_files_are_not_served(folder):
    with ss.serve(ss.open(folder / "text").select([3]), port=0, quiet=True) as server:
        assert (server.store_urls, request(server.url, "stores/text/index.json").status) == ({}, 404)
        assert ask(server, "documents", data="text/train")["total"] == 1


def test_a_path_prefix(folder):
    with ss.serve(folder / "text", port=0, path_prefix="user/a/", quiet=True) as server:
        assert urlsplit(server.url).path == "/user/a/"
        assert ss.open(server.store_urls["text"]).num_documents == 121
        assert request(server.url.replace("a/?", "a?")).headers["Location"].startswith("/user/a/?token=")


@pytest.mark.parametrize("saved", [TOKEN, f"{TOKEN}\r\n", f"\ufeff {TOKEN}\n\n"])
def test_the_token_can_be_fixed(folder, tmp_path, monkeypatch, capsys, saved):
    with ss.serve(folder / "text", port=0, token_file=write(tmp_path / "token", saved)) as server:
        assert server.url.endswith(f"?token={TOKEN}")
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == [
        server.url,
        server.store_urls["text"],
    ]
    monkeypatch.setenv("SHARDSTORE_TOKEN", TOKEN)
    with ss.serve(folder / "text", port=0, quiet=True) as server:
        assert server.url.endswith(TOKEN)


def test_bad_arguments_are_refused(folder, server, tmp_path, cli, monkeypatch):
    taken = urlsplit(server.url).port
    for words, message in [
        (["--port", taken], "Can't listen on 127.0.0.1"),
        (["--port", 70000], "at most 65535"),
        (["--token-file", write(tmp_path / "token", "short")], "16 to 256 letters"),
        (["--path-prefix", "/{x}"], "path prefix is like"),
        (["--world-size", 2], "--state"),
        ([tmp_path / "nothing"], "is not a store"),
    ]:
        assert message in cli("serve", folder / "text", *words, status=1).err
    monkeypatch.setattr(server_module, "USUAL_PORT", taken)
    with ss.serve(folder / "text", quiet=True) as other:
        assert urlsplit(other.url).port != taken
