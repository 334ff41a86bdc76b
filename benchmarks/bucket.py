"""Reading from a bucket: beside litdata behind 30 ms of latency, the traffic of each view, and zstd's ratio."""

import argparse
import gc
import importlib
import json
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import traffic
from common import report
from corpus import DATA, ensure
from s3_server import BUCKET, Relay, program, slow_bucket

import shardstore as ss

FILES = DATA / "bucket"
CACHE = FILES / "cache"  # litdata's. It refuses a state that was saved with another.
GPT2 = "openai-community/gpt2"
LATENCY = 0.03  # seconds
BATCH_SIZE, SEQ_LEN = 32, 1024
COPIES = 3  # of the corpus in the bucket, so that an epoch has a dozen rounds
SAVED_STEP = 500  # in the middle of a round
READERS = {"shardstore, Chunks": "chunks", "shardstore, Mixture": "mixture", "litdata": "litdata"}


def stored_documents(_: int) -> Iterator[np.ndarray]:
    yield from map(np.array, ss.open(FILES / "shardstore").documents)


def write_litdata() -> None:
    import litdata

    options = {"chunk_bytes": "64MB", "num_workers": 1, "item_loader": litdata.TokensLoader()}
    litdata.optimize(stored_documents, [0], str(FILES / "litdata"), **options)


def make_files() -> None:
    """The corpus's GPT-2 ids in both layouts. Those that are there already are kept."""
    corpus = ensure()
    if FILES.exists() and FILES.stat().st_mtime < corpus.stat().st_mtime:
        shutil.rmtree(FILES)
    ss.build(corpus, FILES / "gpt2", GPT2, progress=False)
    if not (FILES / "shardstore" / "index.json").exists():
        ss.convert([FILES / "gpt2"] * COPIES, FILES / "shardstore")
    if not (FILES / "litdata" / "index.json").exists():
        shutil.rmtree(FILES / "litdata", ignore_errors=True)
        subprocess.run([sys.executable, __file__, "--write-litdata"], check=True, capture_output=True)


def make_loader(reader: str) -> Any:
    url = f"s3://{BUCKET}/shardstore"
    if reader == "chunks":
        return ss.Loader(ss.Chunks(ss.open(url), SEQ_LEN), BATCH_SIZE, shuffle="lanes")
    if reader == "mixture":
        sources = {name: ss.Chunks(ss.open(url), SEQ_LEN) for name in "abc"}
        mixture = ss.Mixture(sources, [0.6, 0.3, 0.1], rows=len(sources["a"]))
        return ss.Loader(mixture, BATCH_SIZE, shuffle="lanes")
    import litdata

    rows = litdata.TokensLoader(SEQ_LEN + 1)
    dataset = litdata.StreamingDataset(f"s3://{BUCKET}/litdata", cache_dir=str(CACHE), item_loader=rows, shuffle=True)
    return litdata.StreamingDataLoader(dataset, batch_size=BATCH_SIZE, drop_last=True)


def pairs_of(loader: Any) -> Iterator[tuple[Any, Any]]:
    """int64 inputs and targets, from either kind of loader."""
    for batch in loader:
        if isinstance(batch, dict):
            yield batch["input_ids"], batch["targets"]
        else:
            rows = batch.long()
            yield rows[:, :-1].contiguous(), rows[:, 1:].contiguous()


def import_seconds(reader: str) -> float:
    """For the reader and its S3 client. torch is there already."""
    import torch

    torch.set_num_threads(1)
    began = time.perf_counter()
    for module in (
        ["litdata", "obstore"] if reader == "litdata" else ["shardstore.loader", "shardstore.read.open", "s3fs"]
    ):
        importlib.import_module(module)
    seconds = time.perf_counter() - began
    gc.freeze()  # or a collection of torch's objects would fall on one reader by chance
    return seconds


def heap_megabytes() -> float:
    """Resident memory, less the mapped files."""
    _, resident, mapped, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - mapped) * 4096 / 1e6


def one_epoch(reader: str) -> dict[str, Any]:
    imports = import_seconds(reader)
    heap_before = most_heap = heap_megabytes()
    began, cpu_began = time.perf_counter(), time.process_time()
    loader = make_loader(reader)
    for steps, _ in enumerate(pairs_of(loader), 1):
        if steps == 1:
            first_batch = time.perf_counter() - began
        if steps == SAVED_STEP:
            state = json.dumps(loader.state_dict())
        if steps % 20 == 0:
            most_heap = max(most_heap, heap_megabytes())
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
    tokens = steps * BATCH_SIZE * SEQ_LEN
    return {
        "imports s": imports,
        "first batch s": first_batch,
        "M tokens/s": tokens / seconds / 1e6,
        "M tokens a CPU second": tokens / cpu_seconds / 1e6,
        "memory MB": most_heap - heap_before,
        "disk MB": sum(path.stat().st_size for path in CACHE.rglob("*.bin")) / 1e6,
        "tokens": tokens,
        "state": state,
    }


def after_resume(reader: str, state: str) -> dict[str, float]:
    import_seconds(reader)
    began = time.perf_counter()
    loader = make_loader(reader)
    loader.load_state_dict(json.loads(state))
    times = [time.perf_counter() - began for _ in islice(pairs_of(loader), 2)]
    return {"first after a resume s": times[0], "second after a resume s": times[1]}


def in_new_process(measure: Callable[..., dict], reader: str, *arguments: Any) -> dict:
    """It starts with no connection and an empty cache, as on a new machine."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    CACHE.mkdir(exist_ok=True)
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(measure, reader, *arguments).result()
    finally:
        shutil.rmtree(CACHE, ignore_errors=True)


def one_run(reader: str, relay: Relay) -> dict[str, float]:
    relay.take_counts()
    figures = in_new_process(one_epoch, reader)
    requests, fetched_bytes = relay.take_counts()
    tokens, state = figures.pop("tokens"), figures.pop("state")
    figures["bytes fetched / used"] = fetched_bytes / (2 * tokens)
    figures["requests a M tokens"] = requests / tokens * 1e6
    return figures | in_new_process(after_resume, reader, state)


def beside_litdata(runs: int) -> list[dict]:
    """Medians. The readers take turns, so that a slow spell of the machine falls on all."""
    with slow_bucket(LATENCY) as bucket:
        bucket.upload(FILES / "shardstore", piece_megabytes=1)  # It is read in ranges,
        bucket.upload(FILES / "litdata", piece_megabytes=8)  # and this in whole files.
        turns = [{label: one_run(reader, bucket.relay) for label, reader in READERS.items()} for _ in range(runs)]
    return [
        {"reader": label} | {key: statistics.median(turn[label][key] for turn in turns) for key in turns[0][label]}
        for label in READERS
    ]


def compression() -> list[dict]:
    """It also checks that the ordinary `zstd` command gives back each raw shard."""
    raw = FILES / "gpt2"
    with tempfile.TemporaryDirectory() as name:
        packed = Path(ss.copy(raw, Path(name, "store"), compress="zstd", progress=False).path)
        for path in raw.glob("train/*.bin"):
            command = [program("zstd"), "--decompress", "--stdout", packed / "train" / f"{path.name}.zst"]
            assert subprocess.run(command, check=True, capture_output=True).stdout == path.read_bytes()
        rows = []
        for label, pattern in {"the ids": "train/*.bin*", "the whole store": "**/*.*"}.items():
            before, after = (sum(path.stat().st_size for path in one.glob(pattern)) / 1e6 for one in (raw, packed))
            rows.append({"files": label, "raw MB": before, "zstd MB": after, "ratio": before / after})
    return rows


def main() -> None:
    parts = ["litdata", "traffic", "zstd"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--write-litdata", action="store_true", help=argparse.SUPPRESS)  # It starts processes.
    arguments = parser.parse_args()
    if arguments.write_litdata:
        write_litdata()
        return
    warnings.simplefilter("ignore")
    make_files()
    if arguments.only in (None, "zstd"):
        report("zstd", compression())
    if arguments.only in (None, "traffic"):
        report("traffic", traffic.table(FILES))
    if arguments.only in (None, "litdata"):
        report("bucket", beside_litdata(arguments.runs))


if __name__ == "__main__":
    main()
