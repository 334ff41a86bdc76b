"""The steps of a small GPT on a GPU, fed by the Loader, by nanoGPT's `get_batch`, and by nothing at all.

Each measurement is a process of its own, which reads a store of web-like text in batches of 32 x 1024. The trainer
reads the loss after each step, as one that logs it does, so any wait for data leaves the GPU idle.
"""

import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import readers
import torch
from common import HERE, report
from corpus import DATA
from waiting import set_cache
from write import web_files

import shardstore as ss

sys.path.append(str(HERE.parent / "scripts"))
from tiny_gpt import TinyGPT, train_step

FILES = DATA / "gpu"
ROWS, LENGTH, STEPS, RUNS = 32, 1024, 200, 3


def nanogpt(folder: Path) -> Iterator:
    for pair in readers.nanogpt(folder, ROWS, LENGTH):
        yield [ids.pin_memory().to("cuda", non_blocking=True) for ids in pair]


def loader(folder: Path) -> Iterator:
    for batch in ss.Loader(ss.Chunks(ss.open(folder), LENGTH), ROWS, device="cuda"):
        yield batch["input_ids"], batch["targets"]


def nothing(folder: Path) -> Iterator:
    """Repeat a batch that is on the GPU already."""
    return itertools.repeat(torch.randint(50257, (2, ROWS, LENGTH), device="cuda").unbind())


READERS = {"nothing": (nothing, "store"), "Loader": (loader, "store"), "nanoGPT": (nanogpt, "nanogpt")}


def measure(name: str, cache: str) -> dict[str, float]:
    reader, folder = READERS[name]
    model = TinyGPT(50257, LENGTH, width=256, layers=4).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters())
    for x, y in itertools.islice(nothing(FILES), 10):  # The first steps load the GPU's kernels.
        train_step(model, optimizer, x, y).item()
    set_cache(FILES / folder, is_cold=cache == "cold")
    batches, waited = reader(FILES / folder), 0.0
    began = time.perf_counter()
    for _ in range(STEPS):
        asked = time.perf_counter()
        x, y = next(batches)
        waited += time.perf_counter() - asked
        train_step(model, optimizer, x, y).item()
    return {"step, ms": 1e3 * (time.perf_counter() - began) / STEPS, "wait, ms": 1e3 * waited / STEPS}


def measured(name: str, cache: str) -> dict:
    runs = [json.loads(subprocess.check_output([sys.executable, __file__, name, cache])) for _ in range(RUNS)]
    return {"reader": name, "cache": cache} | {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def main() -> None:
    if not torch.cuda.is_available():
        print("There is no GPU, so gpu.py measures nothing.")
        return
    ss.build(web_files(8), FILES / "store", DATA / "tokenizers/gpt2", progress=False)
    if not (FILES / "nanogpt").exists():
        ss.convert(FILES / "store", FILES / "nanogpt", to="nanogpt", progress=False)
    cases = [("nothing", "cached"), *itertools.product(["Loader", "nanoGPT"], ["cached", "cold"])]
    report("gpu", [measured(*case) for case in cases])


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
