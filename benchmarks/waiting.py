"""What a training step waits for its batch, in the only epoch of a freshly opened store of a billion tokens.

Batches are 32 x 1024, for rank 0 of 8. Each measurement is a process of its own, and counts every call of `next`, the
first one too. A step is a sleep, as for a trainer that waits for its GPU, or else a loop of pure Python.
"""

import argparse
import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import readers
import torch
from common import report
from corpus import DATA
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import shardstore as ss

FILES = DATA / "waiting"
TOKENS, ROWS, LENGTH, RANKS = 10**9, 32, 1024, 8
STEPS = TOKENS // (ROWS * LENGTH * RANKS) * 99 // 100  # Every reader's epoch has at least this many.
WORKERS = 2  # of the peers that have some


def make_files() -> None:
    """Repeat the corpus's documents, shuffled. What ids a file holds makes no difference to reading it."""
    readers.make_files([])
    corpus = ss.open(readers.FILES / "built")
    copies = [corpus] * -(-TOKENS // corpus.num_tokens)
    size = 2 * len(copies) * corpus.num_tokens
    if FILES.exists() and FILES.stat().st_mtime < corpus.path.stat().st_mtime:
        shutil.rmtree(FILES)
    if not (FILES / "256/index.json").exists():
        ss.convert(copies, FILES / "256", shuffle=0, shard_size=size // 240, progress=False)
    if not (FILES / "10000/index.json").exists():
        ss.convert(FILES / "256", FILES / "10000", shard_size=size // 10_000, progress=False)
    if not (FILES / "nanogpt/train.bin").exists():
        ss.convert(FILES / "256", FILES / "nanogpt", to="nanogpt", progress=False)
    if not (FILES / "litdata/index.json").exists():
        subprocess.run([sys.executable, __file__, "--write-litdata"], check=True, capture_output=True)
    os.sync()


def stored_ids(_: int) -> Iterator[np.ndarray]:
    tokens = ss.open(FILES / "256").tokens
    yield from (np.array(tokens[start : start + 10**6]) for start in range(0, len(tokens), 10**6))


def write_litdata() -> None:
    import litdata

    options = {"chunk_bytes": "64MB", "num_workers": 1, "item_loader": litdata.TokensLoader()}
    litdata.optimize(stored_ids, [0], str(FILES / "litdata"), **options)


# The readers. Each takes its folder, and gives an iterator of batches.


class Windows(Dataset):
    """The usual dataset over one flat file."""

    def __init__(self, folder: Path) -> None:
        self.ids = np.memmap(folder / "train.bin", np.uint16, "r")

    def __len__(self) -> int:
        return (len(self.ids) - 1) // LENGTH

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.from_numpy(self.ids[row * LENGTH :][: LENGTH + 1].astype(np.int64))
        return ids[:-1], ids[1:]


def data_loader(folder: Path) -> Iterator:
    rows = Windows(folder)
    return iter(DataLoader(rows, ROWS, sampler=DistributedSampler(rows, RANKS, 0), num_workers=WORKERS))


def litdata(folder: Path) -> Iterator:
    """Its batches are left as it gives them: 1,025 narrow ids a row, not yet widened or shifted."""
    import litdata

    dataset = litdata.StreamingDataset(str(folder), item_loader=litdata.TokensLoader(LENGTH + 1), shuffle=True)
    return iter(litdata.StreamingDataLoader(dataset, batch_size=ROWS, num_workers=WORKERS))


def get_batch(folder: Path) -> Iterator:
    return readers.get_batch(folder, ROWS, LENGTH)


def chunks(folder: Path) -> ss.View:
    return ss.Chunks(ss.open(folder), LENGTH)


def packed(folder: Path) -> ss.View:
    return ss.Packed(ss.open(folder), LENGTH, fields=("input_ids", "targets", "position_ids"))


def mixture(folder: Path, sources: int = 3) -> ss.View:
    """Each source is a part of the documents, so that no two read the same bytes. The weights are unround."""
    store = ss.open(folder)
    parts = np.array_split(np.arange(store.num_documents), sources)
    views = {f"source {number}": ss.Chunks(store.select(part), LENGTH) for number, part in enumerate(parts)}
    return ss.Mixture(views, [len(view) / TOKENS for view in views.values()])


def loaded(make_view: Callable[[Path], ss.View], folder: Path, **options: bool) -> Iterator:
    return iter(ss.Loader(make_view(folder), ROWS, rank=0, world_size=RANKS, **options))


READERS: dict[str, tuple[Callable[[Path], Iterator], str]] = {
    "nanoGPT": (partial(readers.nanogpt, rows=ROWS, length=LENGTH), "nanogpt"),
    "DataLoader": (data_loader, "nanogpt"),
    "litdata": (litdata, "litdata"),
    "get_batch": (get_batch, "256"),
    "Chunks, background=False": (partial(loaded, chunks, background=False), "256"),
    "Chunks": (partial(loaded, chunks), "256"),
    "Packed": (partial(loaded, packed), "256"),
    "Mixture": (partial(loaded, mixture), "256"),
    "Chunks, 10,000 shards": (partial(loaded, chunks), "10000"),
    "Packed, 10,000 shards": (partial(loaded, packed), "10000"),
    "Mixture, 10,000 shards": (partial(loaded, mixture), "10000"),
    "Mixture of 2": (partial(loaded, partial(mixture, sources=2)), "256"),
    "Mixture of 200": (partial(loaded, partial(mixture, sources=200)), "256"),
}
IN_PYTHON_STEP = ["DataLoader", "litdata", "Chunks", "Packed", "Mixture"]  # those that read in the background


# Measuring, in a process of its own.


def sleeping_step(seconds: float) -> Callable[[], int]:
    return lambda: time.sleep(seconds) or 0


def python_step(seconds: float) -> Callable[[], int]:
    """Return a step that wants the GIL for so long, and tells for how many nanoseconds of that it didn't run."""

    def step() -> int:
        began, began_running = time.perf_counter_ns(), time.thread_time_ns()
        while time.thread_time_ns() - began_running < seconds * 1e9:
            sum(range(200))
        return time.perf_counter_ns() - began - int(seconds * 1e9)

    return step


CONDITIONS = {  # whether the files are cold, and the step
    "cached": (False, sleeping_step(0.003)),
    "cold": (True, sleeping_step(0.01)),
    "no step": (False, lambda: 0),
    "Python step": (False, python_step(0.01)),
}


def set_cache(folder: Path, *, is_cold: bool) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            if is_cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while not is_cold and file.read(1 << 20):
                pass


def measure(name: str, condition: str) -> dict[str, float]:
    """Return the figures in microseconds a step. "nothing" reads nothing, and so shows what a step loses by itself."""
    (is_cold, step), batches = CONDITIONS[condition], iter(range(STEPS))
    if name != "nothing":
        reader, folder = READERS[name]
        set_cache(FILES / folder, is_cold=is_cold)
        batches = reader(FILES / folder)
    waits, lost, began_running = [], 0, time.process_time_ns()
    for _ in range(STEPS):
        began = time.perf_counter_ns()
        _batch = next(batches)  # This also frees the batch before.
        waits.append((time.perf_counter_ns() - began) / 1e3)
        lost += step()
    cpu = (time.process_time_ns() - began_running) / 1e3 / STEPS
    mean = statistics.mean(waits)
    return {"mean": mean, "p99": np.percentile(waits, 99), "lost": mean + lost / 1e3 / STEPS, "cpu": cpu}


def measured(name: str, condition: str, runs: int) -> dict[str, float]:
    """Return the median of each figure."""
    command = [sys.executable, __file__, "--measure", name, condition]
    results = [json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) for _ in range(runs)]
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def waits(names: list[str], runs: int) -> list[dict]:
    rows = [{"reader": name} for name in names]
    for condition in ("cached", "cold", "no step"):
        results = [measured(name, condition, runs) for name in names]
        for row, result in zip(rows, results):
            print(row["reader"], condition, result, file=sys.stderr)
            row[f"{condition}, µs"] = result["mean"]
            row[f"{condition}, nanoGPT's / this"] = results[0]["mean"] / result["mean"]
            if condition == "cold":
                row["cold, 99th percentile"] = result["p99"]
    return rows


def slowdowns(names: list[str], runs: int) -> list[dict]:
    unavoidable = measured("nothing", "Python step", runs)["lost"]
    lost = {name: measured(name, "Python step", runs)["lost"] - unavoidable for name in names}
    return [{"reader": name, "a Python step of 10 ms is longer by, %": lost[name] / 100} for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1, help="of each measurement")
    parser.add_argument("--measure", nargs=2, metavar=("READER", "CONDITION"), help="make just this one, once")
    parser.add_argument("--write-litdata", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    if arguments.write_litdata:
        write_litdata()
    elif arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
    else:
        make_files()
        *names, few, many = READERS
        report("waiting", waits(names, arguments.runs))
        report("slowdown", slowdowns(IN_PYTHON_STEP, arguments.runs))
        cpu = [{"reader": name, "CPU µs a batch": measured(name, "no step", 3)["cpu"]} for name in (few, many)]
        report("sources", cpu)


if __name__ == "__main__":
    main()
