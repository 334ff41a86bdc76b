import contextlib
import functools
import gc
import os
from types import SimpleNamespace

import fsspec
import pytest
from hypothesis import HealthCheck, settings
from support.bucket import MINIO, SECRET, running_proxy
from support.helpers import real_texts, store_of

from shardstore.cli.main import run
from shardstore.storage import endpoint, retries
from shardstore.tokenizer.published import hub

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1"
)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that are marked slow or hub")
    parser.addoption("--exhaustive", action="store_true", help="try every code point and the whole benchmark corpus")


def pytest_configure(config):
    gc.set_threshold(200_000)  # Torch and the vocabularies are millions of objects, and searching them often is slow.
    if config.getoption("quick"):
        config.option.markexpr = "not slow and not hub"
        os.environ["HF_HUB_OFFLINE"] = "1"


def pytest_itemcollected(item):
    if "bucket" in item.fixturenames:  # It starts a server.
        item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # What is imported by now stays, so no search for garbage needs to look at it.


@pytest.fixture(scope="session", autouse=True)
def _no_hub_when_quick(request):
    """Fail a quick test that asks for a tokenizer from the Hub, even if this machine has it cached."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("quick"):
            patch.setattr(hub, "_download", lambda *_: pytest.fail("Mark this test with pytest.mark.hub."))
        yield


@pytest.fixture(scope="session")
def exhaustive(request):
    return request.config.getoption("exhaustive")


@pytest.fixture(scope="session", autouse=True)
def _own_caches(tmp_path_factory):
    os.environ["SHARDSTORE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Only a power cut could show whether a file was synced. The processes that tests start still do it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # which also refuses a closed file
        yield


@pytest.fixture
def cli(capsys):
    def call(*words, status=0):
        capsys.readouterr()
        code = run(list(map(str, words)))
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture
def fresh(tmp_path_factory):
    """A new folder for each call: Hypothesis runs many examples in one test."""
    return lambda: tmp_path_factory.mktemp("example")


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Real text as bytes, over many shards."""
    return store_of(tmp_path_factory.mktemp("store"), real_texts(300, 60), shard_size=2000)


@pytest.fixture(scope="session")
def unsharded(tmp_path_factory):
    """The same text in one shard."""
    return store_of(tmp_path_factory.mktemp("store"), real_texts(300, 60))


@pytest.fixture(scope="session")
def _proxy_for():
    """Each server starts when a test first needs it."""
    with contextlib.ExitStack() as running:
        yield functools.cache(lambda kind: running.enter_context(running_proxy(kind)))


@pytest.fixture(params=["moto", "minio"])
def bucket(request, _proxy_for, monkeypatch):
    """The usual credentials are dummies too, and lead to the same server. Only MinIO checks them."""
    if request.param == "minio" and MINIO is None:
        pytest.skip("MinIO isn't installed.")
    proxy = _proxy_for(request.param)
    monkeypatch.setattr(endpoint, "_endpoints", {})
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    secret = "usual" if proxy.kind == "moto" else SECRET
    settings = {"ENDPOINT_URL": proxy.endpoint, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": secret}
    settings |= {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}
    for name, value in (settings | {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr(retries, "pause", lambda seconds: None)
    monkeypatch.setenv("SHARDSTORE_PATIENCE", "31")  # which makes seven tries
    proxy.reset()
    return proxy
