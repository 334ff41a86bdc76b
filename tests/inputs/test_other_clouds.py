"""Google's and Azure's storage, against a stand-in that answers as the source of gcsfs and adlfs says that they do."""

import gzip
import io
import json

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from support.helpers import build, documents_of, jsonl, real_texts, texts_of, write

import shardstore as ss
from shardstore.storage import endpoint, retries

URL = "standin://container/a.jsonl"


class Blob:
    def __init__(self):
        self.fetched = []
        self.put(jsonl(["old"]), etag='"0x1"')

    def put(self, data, **info):
        self.data, self.info = data, {"type": "file", "size": len(data)} | info

    def fetch(self, start, end):
        self.fetched.append(end - start)
        return self.data[start:end]


@pytest.fixture
def blob(monkeypatch):
    monkeypatch.setattr(endpoint, "_endpoints", {})
    blob = Blob()

    class File(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            return blob.fetch(start, end)

    class StandIn(AbstractFileSystem):
        protocol = "standin"

        def info(self, path, **_):
            return {"name": self._strip_protocol(path)} | blob.info

        def cat_file(self, path, start=0, end=None):
            return blob.fetch(start, end or len(blob.data))

        def _open(self, path, mode="rb", block_size=None, **_):
            return File(self, path, mode, block_size)

    fsspec.register_implementation("standin", StandIn, clobber=True)
    return blob


def test_a_blob_that_changes_after_the_plan(blob, tmp_path, cli):
    cli("plan", URL, "-o", tmp_path, "-t", "bytes")
    blob.put(jsonl(["new"]), etag='"0x2"')
    assert "has changed" in cli("run", tmp_path, "--rank", 0, "--world-size", 1, "--workers", 1, status=1).err


@pytest.mark.parametrize("append", [False, True])
def test_repeating_a_build_that_recorded_no_version_does_nothing(blob, tmp_path, append):
    build(URL, tmp_path)
    history = json.loads((tmp_path / "build.json").read_text())
    history["builds"][0]["signature"]["train input 1"][2] = None  # as version 0.2.0 has it
    write(tmp_path / "build.json", json.dumps(history))
    assert build(URL, tmp_path, append=append).repeated
    blob.put(jsonl(["new"]), etag='"0x2"')
    with pytest.raises(ss.BuildError, match="already holds a store"):
        build(URL, tmp_path)
    assert texts_of(tmp_path) == ["old"]


@pytest.mark.parametrize("info", [{"contentEncoding": "gzip"}, {"content_settings": {"content_encoding": "gzip"}}])
def test_an_object_that_is_gzipped_at_rest_is_refused_even_when_skipping(blob, info):
    data = jsonl(real_texts())
    blob.put(data, size=len(gzip.compress(data)), md5Hash="1f", **info)
    with pytest.raises(ss.InputError, match="Content-Encoding: gzip"):
        documents_of(URL, on_error="skip")


class HttpError(Exception):
    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (OSError("Forbidden: b/a\nNo access."), 1),
        (ValueError("Bad Request: b/a\n"), 1),
        (HttpError(401), 1),
        (HttpError(503), 7),
    ],
)
def test_a_refusal_fails_at_once(blob, monkeypatch, error, tries):
    waits = []
    monkeypatch.setattr(retries, "pause", waits.append)
    monkeypatch.setenv("SHARDSTORE_PATIENCE", "31")

    def refuse(start, end):
        raise error

    blob.fetch = refuse
    with pytest.raises(ss.StoreError, match="HTTP status"):
        ss.open("standin://container/store")
    assert len(waits) + 1 == tries


def parquet_with_a_large_column(texts):
    out = io.BytesIO()
    pq.write_table(
        pa.table({"image": [bytes(100_000)] * len(texts), "text": texts}),
        out,
        50,
        use_dictionary=False,
        compression="none",
    )
    return out.getvalue()


def test_parquet_is_read_by_range_and_never_copied(blob, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    monkeypatch.setattr("shardstore.inputs.download._BLOCK_BYTES", 1 << 20)
    blob.put(parquet_with_a_large_column(real_texts()), etag='"0x1"')
    assert documents_of("standin://container/a.parquet") == real_texts()
    assert sum(blob.fetched) < len(blob.data) / 5


def test_parquet_that_is_replaced_midway_is_not_skipped_as_damaged(blob):
    blob.put(parquet_with_a_large_column(real_texts()), etag='"0x1"')
    honest = blob.fetch

    def fetch(start, end):
        if len(blob.fetched) == 4:
            blob.put(blob.data[::-1], etag='"0x2"')
        return honest(start, end)

    blob.fetch = fetch
    with pytest.raises(ss.InputError, match="has changed"):
        documents_of("standin://container/a.parquet", on_error="skip")
