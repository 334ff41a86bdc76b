"""What a run of days meets in a bucket: outages, new keys, cut replies, other regions, and servers with quirks."""

import itertools
import logging
import os

import numpy as np
import psutil
import pytest
from support.helpers import build, documents, real_texts, store_of, texts_of, write

import shardstore as ss
from shardstore.storage import clients, retries
from shardstore.storage.address import storage_at
from shardstore.storage.signed import _Connections

TEXTS = real_texts(50)


@pytest.fixture
def url(bucket):
    url = str(store_of(bucket.new_url(), TEXTS).path)
    bucket.reset()
    return url


def test_many_stores_share_one_client_and_its_connections(bucket, url):
    stores = [ss.open(url, storage_options=dict(bucket.options)) for _ in range(30)]
    assert len({id(store.reader.storage.client) for store in stores}) == 1
    before = psutil.Process().num_fds()
    mixture = ss.Mixture({str(number): ss.Chunks(store, 64) for number, store in enumerate(stores)}, [1] * 30)
    assert len(list(itertools.islice(ss.Loader(mixture, 60, shuffle="lanes", numpy=True), 3))) == 3
    assert psutil.Process().num_fds() - before <= 3 * clients.REQUESTS_AT_ONCE  # The proxy's two ends count too.


def test_idle_connections_are_bounded_over_all_hosts():
    connections = _Connections()
    for host in map(str, range(500)):
        connections.give_back(host, connections.take(host, None, 1))
    assert [host for host, _ in connections._idle] == list(map(str, range(500)[-clients.REQUESTS_AT_ONCE :]))


def test_an_outage_of_minutes_is_waited_out_and_reported(bucket, url, monkeypatch, caplog):
    store, waits = ss.open(url), []
    monkeypatch.delenv("SHARDSTORE_PATIENCE")
    monkeypatch.setattr(retries, "pause", waits.append)
    monkeypatch.setattr(retries, "_next_report", 0)
    bucket.fault = lambda method, path: 503 if sum(waits) < 300 else None
    assert store.tokens[1] == TEXTS[0].encode()[0] + 3
    assert len(set(waits)) == len(waits)
    assert max(waits) <= 45
    assert "HTTP status 503" in caplog.text
    assert "Trying again for up to" in caplog.text


def test_a_server_that_never_answered_gets_less_patience(monkeypatch):
    monkeypatch.setattr(retries, "pause", lambda seconds: None)

    def refuse():
        raise ConnectionRefusedError

    with pytest.raises(ss.InputError, match=r"after 7 tries.*SHARDSTORE_PATIENCE"):
        retries.with_retries("s3://mistyped/a", refuse)
    monkeypatch.setenv("SHARDSTORE_PATIENCE", "an hour")
    with pytest.raises(ss.OptionError, match="number of seconds"):
        retries.with_retries("s3://mistyped/a", refuse)


def test_keys_that_are_renewed_in_their_file(bucket, url, tmp_path, monkeypatch):
    def give_keys(token):
        keys = f"aws_access_key_id=dummy\naws_secret_access_key={bucket.options['secret']}"
        write(tmp_path / "keys", f"[default]\n{keys}\naws_session_token={token}\n")

    if bucket.kind == "minio":
        pytest.skip("MinIO knows that these tokens are made up.")
    source = f"{url}/in.jsonl"
    storage_at(url).write("in.jsonl", b'{"text": "one"}\n')
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    give_keys("first")
    store, texts = ss.open(url), ss.read_documents(source)
    bucket.token = "second"
    monkeypatch.setattr(retries, "pause", lambda seconds: give_keys("second"))  # They come a little late.
    assert store.tokens[1] == TEXTS[0].encode()[0] + 3
    assert list(texts) == ["one"]


@pytest.mark.parametrize("ending", [".bin", ".sums", ".idx"])
def test_a_reply_that_ends_early_and_has_no_length_is_retried(bucket, url, ending):
    store, cut = ss.open(url), []

    def fault(method, path):
        if method == "GET" and path.partition("?")[0].endswith(ending) and len(cut) < 3:
            cut.append(path)
            return "cut unnoticed"

    bucket.fault = fault
    assert [store.tokenizer.decode(ids, skip_special=True) for ids in store.documents] == TEXTS
    assert len(cut) == 3


def test_a_bucket_in_another_region_gets_signed_urls_too(bucket, url):
    store = ss.open(url)
    bucket.reset()
    bucket.region = "eu-west-1"
    assert store.tokens[1] == TEXTS[0].encode()[0] + 3
    assert ["X-Amz-Signature" in path and "eu-west-1" in path for _, path, _ in bucket.log] == [True, True]


def test_a_server_that_refuses_signed_urls_is_named(bucket, url, caplog):
    store = ss.open(url)
    bucket.fault = lambda method, path: 403 if "X-Amz-Signature" in path else None
    with caplog.at_level(logging.WARNING):
        assert len(documents(store)) == len(TEXTS)
    assert caplog.text.count("refused a signed URL") == 1


@pytest.mark.parametrize("appends", [False, True])
def test_a_server_without_conditional_writes_fails_before_the_work(bucket, url, tmp_path, appends):
    output = url if appends else bucket.new_url()
    bucket.conditions = "refused"
    with pytest.raises(ss.BuildError, match="no conditional writes"):
        build(write(tmp_path / "in.jsonl", TEXTS), output, append=appends)
    assert not any(".bin" in path for _, path, _ in bucket.log)
    if bucket.kind == "minio":  # It would notice that a signed header was taken out.
        return
    bucket.conditions = "ignored"
    with pytest.warns(ss.ShardstoreWarning, match="ignores the conditions"):
        build(tmp_path / "in.jsonl", output, append=appends)
    assert texts_of(output) == TEXTS * (1 + appends)


def is_commit(method, path):
    return method == "PUT" and path.endswith("/index.json")


@pytest.mark.parametrize("then", ["nothing", "an outage", "another build"])
def test_the_reply_to_a_commit_is_lost(bucket, tmp_path, then):
    source, url = write(tmp_path / "in.jsonl", ["a"]), bucket.new_url()

    def after_the_loss(method, path):
        if then == "an outage":
            return 503
        bucket.reset()
        if then == "another build":
            store_of(url, ["b"], append=True)

    def lose(method, path):
        if is_commit(method, path):
            bucket.fault = after_the_loss
            return "lose reply"

    bucket.fault = lose
    if then == "an outage":
        with pytest.raises(ss.StoreError, match="run it again"):
            build(source, url)
        bucket.reset()
        assert ss.open(url).origin(0)["line"] == 1  # The list of origins still waits under another name.
    assert build(source, url, append=then == "an outage").repeated == (then == "an outage")
    assert texts_of(url) == ["a", "b"][: 1 + (then == "another build")]
    assert ss.verify(url) == []


def test_lost_sums_in_a_bucket(bucket, url):
    storage = storage_at(url)
    storage.delete([name for name in storage.list("train") if name.endswith(".sums")])
    with pytest.raises(ss.StoreError, match=r"\.sums is missing.*--add-checksums"):
        np.asarray(ss.open(url).tokens)
    assert len(ss.verify(url)) == 1


def test_an_old_s3fs_says_what_to_install(monkeypatch):
    monkeypatch.setattr("s3fs.__version__", "0.4.2")
    with pytest.raises(ss.MissingExtraError, match=r'0\.4\.2 is installed. Run: pip install "s3fs>='):
        clients.require_s3fs()


def test_a_fork_forgets_the_event_loop_even_where_fsspec_does_not(monkeypatch):
    from fsspec import asyn

    calls = []
    monkeypatch.setattr(asyn, "reset_lock", lambda: calls.append(1))
    if (child := os.fork()) == 0:
        os._exit(len(calls))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
