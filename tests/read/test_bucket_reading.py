"""A store in a bucket gives the batches of its local copy, or a clear error."""

import http.server
import itertools
import json
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import wait

import numpy as np
import pytest
import torch
from support.bucket import SECRET
from support.helpers import BERT, DATA, build, documents, real_texts, store_of, write
from torch.utils.data import DataLoader

import shardstore as ss
from shardstore.storage import remote
from shardstore.storage.address import storage_at


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with ss.Writer(tmp_path_factory.mktemp("masked"), "bytes", shard_size=60_000) as writer:
        for text in real_texts(400, 300):
            ids = [byte + 3 for byte in text.encode()]
            writer.add_tokens(ids, mask=np.arange(len(ids)) % 7 != 3)
    return ss.open(writer.summary.path)


@pytest.fixture
def url(bucket, local):
    url = ss.copy(local.path, bucket.new_url()).path
    bucket.reset()
    return str(url)


def batches(view, steps=12, **options):
    return list(itertools.islice(ss.Loader(view, 4, **{"shuffle": "lanes", "numpy": True} | options), steps))


VIEWS = {
    "Chunks": lambda store: ss.Chunks(store, 64, fields=ss.Chunks.FIELDS),
    "Packed": lambda store: ss.Packed(store, 700, fields=ss.Packed.FIELDS),
    "Padded": lambda store: ss.Padded(store, 700),
    "Mixture": lambda store: ss.Mixture({"a": ss.Chunks(store, 700), "b": ss.Packed(store, 700)}, [1, 2]),
}


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_every_view_gives_the_local_batches(bucket, local, compress, cli, tmp_path, monkeypatch):
    url = bucket.new_url()
    cli("copy", local.path, url, "--compress", compress)
    store = ss.open(url)
    for make in VIEWS.values():
        monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path))
        np.testing.assert_equal(batches(make(store)), batches(make(local)))
    assert documents(store) == documents(local)
    drawn = [one.get_batch(4, 50, generator=torch.Generator().manual_seed(0)) for one in (store, local)]
    assert all(map(torch.equal, *drawn))
    assert cli("show", url, 7).out == cli("show", local.path, 7).out
    assert json.loads(cli("info", url, "--json").out)["splits"]["train"]["fingerprint"] == local.fingerprint
    assert "is whole" in cli("verify", url).out


def test_lines_and_a_store_of_release_1(bucket, tmp_path):
    lines = store_of(tmp_path, real_texts(40, 300), BERT, sentences=True)
    store = ss.open(ss.copy(tmp_path, bucket.new_url()).path)
    np.testing.assert_equal(batches(ss.MaskedLM(store, 32, "nsp")), batches(ss.MaskedLM(lines, 32, "nsp")))
    old, storage = DATA / "version-1/pairs", storage_at(bucket.new_url())
    for path in old.rglob("*.*"):
        storage.write(str(path.relative_to(old)), path.read_bytes())
    np.testing.assert_equal(
        batches(ss.Padded(ss.open(storage.root), 64), 1, tail="pad"),
        batches(ss.Padded(ss.open(old), 64), 1, tail="pad"),
    )


def test_it_fetches_only_what_a_view_needs(bucket, url, local, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path))
    store = ss.open(url)
    assert len(bucket.log) == 1
    batches(ss.Chunks(store, 64))
    assert not any(".idx" in path for _, path, _ in bucket.log)
    ss.Packed(store, 700)
    assert sum(size for _, path, size in bucket.log if ".idx" in path) == 4 * local.num_documents


def test_a_run_moves_between_a_bucket_and_a_disk_and_a_full_shuffle_warns_once(bucket, url, local):
    there, here = (ss.Loader(ss.Chunks(store, 4096), 2, epochs=None, numpy=True) for store in (ss.open(url), local))
    with pytest.warns(ss.ShardstoreWarning, match='shuffle="lanes"') as caught:
        next(iter(there))
        there.seek(5)
        next(iter(there))
    assert len(caught) == 1
    here.load_state_dict(there.state_dict())
    np.testing.assert_equal(*(list(itertools.islice(loader, 20)) for loader in (there, here)))


@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_dataloader_workers_get_the_credentials_and_no_pickle_does(bucket, url, local, start, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    view = ss.Chunks(ss.open(url, storage_options=bucket.options), 8192, fields=["targets", "position_ids"])
    loader = ss.Loader(view, 2, shuffle="lanes")
    next(iter(loader))  # so that the parent has a client, and requests on their way
    rows = DataLoader(view, 4, num_workers=1, multiprocessing_context=start, timeout=60)
    assert (
        torch.cat([batch["targets"] for batch in rows]).tolist()
        == ss.Chunks(local, 8192).take(range(len(view)))["targets"].tolist()
    )
    assert (
        SECRET.encode() not in pickle.dumps(loader) + repr([loader.state_dict(), view.store, view.store.path]).encode()
    )
    assert pickle.loads(pickle.dumps(view))[0]["targets"].tolist() == view[0]["targets"].tolist()


def test_throttling_errors_cuts_and_stalls_are_retried(bucket, url, local, monkeypatch):
    monkeypatch.setattr(remote, "LONGEST_REQUEST", 1)
    bucket.fail_at_first([503, 500, "cut", "lose reply", "stall"])
    np.testing.assert_equal(batches(ss.Chunks(ss.open(url), 64), 3), batches(ss.Chunks(local, 64), 3))


@pytest.mark.parametrize(
    ("fault", "message"), [(500, "Gave up after 7 tries"), (403, "Check the address and your access")]
)
def test_a_lasting_fault_is_an_error_after_which_the_run_can_go_on(bucket, url, local, fault, message):
    loader = ss.Loader(ss.Chunks(ss.open(url), 64), 4, shuffle="lanes", numpy=True)
    bucket.fault = lambda method, path: fault
    with pytest.raises(ss.StoreError, match=rf"Can't read {url}/train/.*{message}"):
        next(iter(loader))
    bucket.reset()
    np.testing.assert_equal(list(itertools.islice(loader, 3)), batches(ss.Chunks(local, 64), 3))


def test_ranges_take_a_signed_url_and_fall_back_on_the_client(bucket, url, local):
    storage, name = storage_at(url), local.reader.stream.shards[0].path.removeprefix(f"{local.path}/")
    expected = (local.path / name).read_bytes()[5:50]
    assert storage.read_range(name, 5, 45) == expected
    [(_, path, _)] = bucket.log
    assert "X-Amz-Algorithm=AWS4-HMAC-SHA256" in path

    bucket.fault = lambda method, path: "lose reply" if len(bucket.log) == 1 else None  # as when a connection is stale
    assert storage.read_range(name, 5, 45) == expected
    assert ["X-Amz-Signature" in path for _, path, _ in bucket.log] == [True] * 3

    refused = []
    bucket.fault = lambda method, path: refused.append(path) or 403 if "X-Amz-Signature" in path else None
    assert [storage.read_range(name, 5, 45) for _ in range(3)] == [expected] * 3
    assert len(refused) == 1


def test_an_outage_that_is_over_before_its_bytes_are_needed_is_no_error(bucket, url, local):
    store = ss.open(url)
    bucket.fault = lambda method, path: 403
    plans = store.reader.stream.prefetch(np.array([0]), np.array([100]))
    wait(extent._request for plan in plans for extent in plan.extents)
    bucket.reset()
    np.testing.assert_equal(ss.Chunks(store, 64)[0], ss.Chunks(local, 64)[0])


def test_a_process_ends_without_waiting_for_what_it_fetched_ahead():
    code = """
import threading
from shardstore.storage.remote import request_pool
for _ in range(100):
    request_pool().submit(threading.Event().wait)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_a_replaced_or_damaged_store_is_an_error(bucket, url, local, store):
    storage, opened = storage_at(url), ss.open(url)
    for extension, read in (
        ("bin", lambda: opened.tokens[:9]),
        ("mask", lambda: ss.Chunks(opened, 8)[-1]),
        ("idx", lambda: opened.documents[-1]),
    ):
        name = opened.reader.stream.shards[0 if extension == "bin" else -1].file(extension)
        storage.write(name, bytes(storage.size(name)))
        with pytest.raises(ss.StoreError, match=f"{name} is damaged"):
            read()
    assert len(ss.verify(url)) == 3
    opened = ss.open(url)
    ss.copy(store.path, url, overwrite=True)
    with pytest.raises(ss.StoreError, match=r"is missing\. If the store was overwritten"):
        opened.tokens[50_000]
    with pytest.raises(ss.StoreError, match="is not a store"):
        ss.open(bucket.new_url())


class Ranges(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def end_headers(self):
        if self.server.hides_sizes:  # as an S3 server may, for an object that was uploaded in chunks
            self.send_header("Content-Encoding", "aws-chunked")
        super().end_headers()

    def do_GET(self):
        if "Range" not in self.headers or self.server.ignores_ranges:
            return super().do_GET()
        if "token=1f" not in self.path or "Authorization" not in self.headers:
            return self.send_error(403)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as file:
            whole = file.read()
        data = whole[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(data) - 1}/{len(whole)}")
        self.send_header("Content-Length", len(data))
        self.end_headers()
        return self.wfile.write(data)


@pytest.mark.slow
def test_a_store_behind_http(local, tmp_path, monkeypatch):
    shutil.copytree(local.path, tmp_path / "my corpus")
    monkeypatch.chdir(tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, server.ignores_ranges = f"http://me:{SECRET}@127.0.0.1:{server.server_port}/my corpus/?token=1f", False
        server.hides_sizes = False
        store = ss.open(url)
        np.testing.assert_equal(batches(VIEWS["Chunks"](store)), batches(VIEWS["Chunks"](local)))
        assert ss.verify(url) == []
        server.hides_sizes = True
        assert ss.verify(url) == []
        assert not any(secret in pickle.dumps(store) for secret in (SECRET.encode(), b"token=1f"))
        server.ignores_ranges = True
        with pytest.raises(ss.StoreError, match="ignores ranges"):
            ss.open(url).tokens[:9]
        with pytest.raises(ss.BuildError, match="read-only"):
            ss.copy(local.path, url)
        server.shutdown()


def test_long_documents_are_looked_at_together_when_a_view_is_made(bucket, tmp_path):
    rows = [{"prompt": "p" * 3000, "chosen": f"{i}", "rejected": "no"} for i in range(300)]
    path = write(tmp_path / "in.jsonl", rows)
    build(path, pairs := bucket.new_url(), prompt_field="prompt", completion_field="chosen")
    build(
        path, preferences := bucket.new_url(), prompt_field="prompt", chosen_field="chosen", rejected_field="rejected"
    )
    bucket.reset()
    with pytest.warns(ss.ShardstoreWarning, match="nothing to score"):
        assert len(ss.Packed(ss.open(pairs), 2000)) == len(ss.Preferences(ss.open(preferences), 64)) == 300
    assert len(bucket.log) < 15
