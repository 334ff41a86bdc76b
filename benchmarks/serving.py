"""`shardstore serve`: what 64 ranks cost the server, and how long the viewer's pages take on huge stores.

The pages are timed in Chromium, from the address until the last part is drawn, each on data that is new to the server.
"""

import contextlib
import dataclasses
import http.client
import json
import multiprocessing
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
from common import SHARDSTORE, report
from corpus import DATA
from write import prepare

import shardstore as ss
from shardstore.format.metadata import metadata_list_bytes, with_metadata_files
from shardstore.format.stored import read_index

FILES, GPT2 = DATA / "serving", DATA / "tokenizers/gpt2"
RANKS, PROCESSES, ROWS, LENGTH = 64, 8, 2, 1024
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def repeated(source: Path, target: Path, times: int) -> None:
    """Make a store whose shards are hard links to the source's, so many times over."""
    storage = ss.open(source).reader.storage
    index = with_metadata_files(read_index(storage), storage)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("train"))
    (target / "train").mkdir()
    split, shards = index.splits["train"], []
    for number, shard in enumerate(split.shards * times):
        shards.append(dataclasses.replace(shard, path=f"train/{number}.bin"))
        for old, new in zip(shard.files(), shards[-1].files()):
            os.link(source / old, target / new)
    totals = {name: times * getattr(split, name) for name in ("tokens", "documents", "bytes", "table_bytes")}
    index.splits["train"] = dataclasses.replace(split, shards=shards, **totals)
    (target / "index.json").write_bytes(index.to_bytes())
    (target / "shard-details.json").write_bytes(metadata_list_bytes(index))


def make_stores() -> None:
    ss.build(DATA / "whole.jsonl", FILES / "corpus", GPT2, keep="source", progress=False)
    ss.convert([FILES / "corpus"] * 4, FILES / "shard", shard_size="1GB", progress=False)
    tokens = ss.open(FILES / "shard").num_tokens
    repeated(FILES / "shard", FILES / "billions", -(-2 * 10**9 // tokens))
    repeated(FILES / "shard", FILES / "trillion", -(-(10**12) // tokens))
    with ss.Writer(FILES / "long", GPT2) as writer:
        writer.add_texts(["".join(ss.read_documents(DATA / "whole.jsonl"))[: 10**8]])


@contextlib.contextmanager
def server_of(store: str) -> Iterator[tuple[psutil.Process, str, str]]:
    with subprocess.Popen(
        [*SHARDSTORE, "serve", FILES / store, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url, store_url = (process.stdout.readline().split()[-1] for _ in range(2))
            time.sleep(1)  # as a user takes to click on the address
            yield psutil.Process(process.pid), url, store_url
        finally:
            process.kill()


def read_epoch(address: str, rank: int) -> int:
    view = ss.Chunks(ss.open(address), LENGTH)
    loader = ss.Loader(view, ROWS, shuffle="lanes", rank=rank, world_size=RANKS, numpy=True)
    return sum(2 * batch["input_ids"].size for batch in loader)


def read_epochs(address: str, process: int) -> int:
    with ThreadPoolExecutor(RANKS // PROCESSES) as threads:
        return sum(threads.map(partial(read_epoch, address), range(process, RANKS, PROCESSES)))


def data_service() -> list[dict]:
    rows = []
    with server_of("billions") as (server, _, address):
        for epoch in range(2):
            before = sum(server.cpu_times()[:2])
            with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
                megabytes = sum(pool.map(partial(read_epochs, address), range(PROCESSES))) / 1e6
            rate = megabytes / (sum(server.cpu_times()[:2]) - before)
            rows.append(
                {"epoch": epoch, "MB": megabytes, "MB a CPU s": rate, "server's MB": server.memory_info().rss / 1e6}
            )
    return rows


def beside_a_search() -> list[dict]:
    """Time single requests for a lane's block, with and without a search that finds nothing."""
    with server_of("billions") as (_, url, _):
        parts, is_done = urlsplit(url), threading.Event()

        def search() -> None:
            connection, question = (
                http.client.HTTPConnection(parts.netloc),
                {"data": "billions/train", "search": "nowhere at all!"},
            )
            while not is_done.is_set():
                connection.request("POST", f"/api/documents?{parts.query}", json.dumps(question))
                question["from"] = str(json.load(connection.getresponse())["next"] % 10**6)

        def waits() -> dict:
            connection, times = http.client.HTTPConnection(parts.netloc), []
            for number in range(2000):
                began, first = time.perf_counter(), number % 500 * 737_280
                headers = {"Range": f"bytes={first}-{first + 737_279}"}
                connection.request("GET", f"/stores/billions/train/0.bin?{parts.query}", headers=headers)
                connection.getresponse().read()
                times.append(1e3 * (time.perf_counter() - began))
            return {"median ms": float(np.median(times)), "99th percentile": float(np.percentile(times, 99))}

        alone = waits()
        with ThreadPoolExecutor(1) as thread:
            searching = thread.submit(search)
            beside = waits()
            is_done.set()
            searching.result()
    return [{"a search": "no", **alone}, {"a search": "yes", **beside}]


def pages() -> list[dict]:
    from playwright.sync_api import sync_playwright

    common = ["overview", "batches?step=1000"]
    visits = {
        "trillion": [*common, "documents?from=500000000", "document?document=600000000", "documents?search=kernel"],
        "long": [*common, "documents", "document?at=30000000"],
    }
    rows = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for store, addresses in visits.items():
            with server_of(store) as (_, url, _):
                for address in addresses:
                    with browser.new_page() as page:
                        began = time.perf_counter()
                        page.goto(f"{url}#/{address}")
                        page.wait_for_selector("main h1")
                        shown = time.perf_counter() - began
                        page.evaluate("""async () => {
                            while (document.querySelector("main progress")) await new Promise(requestAnimationFrame);
                        }""")
                        seconds = {"shown, s": shown, "complete, s": time.perf_counter() - began}
                        rows.append(
                            {"store": store, "page": address, **seconds, "errors": page.get_by_role("alert").count()}
                        )
    return rows


def main() -> None:
    prepare()
    if not (FILES / "long/index.json").exists():
        shutil.rmtree(FILES, ignore_errors=True)
        make_stores()
    os.sync()
    report("data service", data_service())
    report("beside a search", beside_a_search())
    if shutil.which("chromium"):
        report("pages", pages())


if __name__ == "__main__":
    main()
