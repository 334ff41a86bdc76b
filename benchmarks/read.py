"""Reading, on one thread: beside the peers, warm and cold; the views; and the wait for data in a training step."""

import argparse
import gc
import logging
import os
import resource
import statistics
import sys
import time
import warnings
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import readers
import torch
from common import HERE, report
from corpus import DATA
from readers import FILES

import shardstore as ss

sys.path.append(str(HERE.parent / "scripts"))
from tiny_gpt import TinyGPT, train_step

SHAPES = [(32, 1024), (64, 256), (8, 8192)]
SHARDS = [1, 64, 10000]
ROUNDS = 7


def evict(folder: Path) -> None:
    """Drop the folder's files from the page cache. Pages that a process has mapped stay."""
    for path in folder.rglob("*"):
        if path.suffix in (".bin", ".ds", ".sums"):
            descriptor = os.open(path, os.O_RDONLY)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(descriptor)


def rate(batches: Iterator, seconds: float) -> float:
    """Batches a second."""
    began = time.perf_counter()
    for done, _ in enumerate(batches, 1):
        if (spent := time.perf_counter() - began) > seconds:
            return done / spent
    raise AssertionError("the readers never end")


def warm_rates(streams: dict, warm_up: float = 1) -> dict:
    """In turns, so that a slow spell of the machine falls on all."""
    for batches in streams.values():
        next(batches)
        rate(batches, warm_up)
    rounds = [{key: rate(batches, 0.12) for key, batches in streams.items()} for _ in range(ROUNDS)]
    return {key: statistics.median(rates[key] for rates in rounds) for key in streams}


def cold_rate(reader, folder: Path, shape: tuple[int, int]) -> float:
    """Every timed batch starts with the files evicted, as with a corpus far larger than memory."""
    batches, seconds = reader(folder, *shape), []
    for _ in range(1 + 32):
        evict(folder)
        began = time.perf_counter()
        next(batches)
        seconds.append(time.perf_counter() - began)
    return 1 / statistics.mean(seconds[1:])  # not the median: a reader may fetch several batches at once


def first_pass_rate(reader, folder: Path, shape: tuple[int, int]) -> float:
    """From the page cache, but for the first tenth of a freshly opened store, so that nearly every block is new."""
    steps = ss.open(folder).num_tokens // (10 * shape[0] * shape[1])
    rates = []
    for _ in range(ROUNDS):
        batches = reader(folder, *shape)
        next(batches)
        began = time.perf_counter()
        rates.append(sum(1 for _ in islice(batches, steps)) / (time.perf_counter() - began))
    return statistics.median(rates)


def beside_peers(shape: tuple[int, int], shards: list[int], peers: list[str]) -> list[dict]:
    cases = {(name, None): (getattr(readers, name), FILES / name) for name in ["nanogpt", *peers]}
    cases |= {("get_batch", number): (readers.get_batch, FILES / str(number)) for number in shards}
    cases |= {
        (f"Loader, {name.title()}", 64): (getattr(readers, name), FILES / "64")
        for name in ("chunks", "packed", "mixture")
    }
    cold = {}
    for key, (reader, folder) in cases.items():
        gc.collect()  # of earlier mappings
        cold[key] = cold_rate(reader, folder, shape)
    for path in FILES.rglob("*.*"):
        path.read_bytes()
    cases["widening", None] = readers.widening, FILES / "nanogpt"
    warm, base, millions = {}, {}, shape[0] * shape[1] / 1e6
    for key, (reader, folder) in cases.items():
        gc.collect()
        rates = warm_rates(
            {"base": readers.nanogpt(FILES / "nanogpt", *shape), key: reader(folder, *shape)}, 3 if key[1] else 1
        )
        warm[key], base[key] = rates[key], rates[key if key[0] == "nanogpt" else "base"]
    first = {key: first_pass_rate(*case, shape) for key, case in cases.items() if key[1]}
    return [
        {"batch": f"{shape[0]} x {shape[1]}", "reader": key[0], "shards": key[1]}
        | {"warm M tokens/s": warm[key] * millions, "warm / nanoGPT's": warm[key] / base[key]}
        | ({"first pass / nanoGPT's": first[key] / base[key]} if key in first else {})
        | (
            {"cold M tokens/s": cold[key] * millions, "cold / nanoGPT's": cold[key] / cold["nanogpt", None]}
            if key in cold
            else {}
        )
        for key in cases
    ]


def masking() -> list[dict]:
    """The collator only masks and stacks rows that are in memory; MaskedLM also reads, trims and pads them."""
    from transformers import AutoTokenizer, DataCollatorForLanguageModeling

    name, folder, rows = "google-bert/bert-base-uncased", FILES / "bert", []
    ss.build(DATA / "tenth.jsonl", folder, name, progress=False)
    collator = DataCollatorForLanguageModeling(AutoTokenizer.from_pretrained(name))
    for length in (128, 512):
        view = ss.MaskedLM(ss.open(folder), length)
        ids = torch.from_numpy(view.take(range(32))["input_ids"])
        special = torch.isin(ids, torch.tensor(collator.tokenizer.all_special_ids)).long()
        examples = [{"input_ids": a.tolist(), "special_tokens_mask": b.tolist()} for a, b in zip(ids, special)]
        theirs = map(lambda _, examples=examples: collator(examples), count())
        rates = warm_rates({"ours": iter(ss.Loader(view, 32, epochs=None)), "theirs": theirs})
        rows.append(
            {"batch": f"32 x {length}", "MaskedLM batches/s": rates["ours"], "collator batches/s": rates["theirs"]}
        )
    return [row | {"ratio": row["MaskedLM batches/s"] / row["collator batches/s"]} for row in rows]


def waiting(device: str) -> list[dict]:
    """The share of a step that passes inside `next`, for a model so small that data matters as much as it can."""
    rows, shape = [], (8, 128) if device == "cpu" else (32, 1024)
    model = TinyGPT(50257, shape[1], width=32 if device == "cpu" else 256, layers=1).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for name, cold in [(name, cold) for name in ("nanogpt", "Loader") for cold in (False, True)]:
        folder = FILES / ("nanogpt" if name == "nanogpt" else "64")
        gc.collect()
        evict(folder) if cold else [path.read_bytes() for path in folder.rglob("*.bin")]
        if name == "nanogpt":
            batches = ((x.to(device), y.to(device)) for x, y in readers.nanogpt(folder, *shape))
        else:
            loader = ss.Loader(ss.Chunks(ss.open(folder), shape[1]), shape[0], epochs=None, device=device)
            batches = ((batch["input_ids"], batch["targets"]) for batch in loader)
        times = []
        for _ in range(2 + 16):
            began = time.perf_counter()
            x, y = next(batches)
            waited = time.perf_counter() - began
            train_step(model, optimizer, x, y).item()
            times.append((waited, time.perf_counter() - began))
        waited, step = (statistics.mean(column) for column in zip(*times[2:]))
        rows.append({"device": device, "reader": name, "cache": "cold" if cold else "warm", "step ms": 1e3 * step})
        rows[-1] |= {"wait ms": 1e3 * waited, "wait %": 100 * waited / step}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only 32 x 1024, and no peer but nanoGPT")
    quick = parser.parse_args().quick
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))  # the usual default
    readers.make_files(SHARDS)
    os.sync()
    peers = [] if quick else ["megatron", "datatrove", "litdata"]
    report("reading", [row for shape in SHAPES[: 1 if quick else None] for row in beside_peers(shape, SHARDS, peers)])
    print(f"\nPadding in Packed at 1,024: {ss.Packed(ss.open(FILES / '64'), 1024).stats}")
    if not quick:
        report("masking", masking())
        report("waiting", [row for device in ["cpu", *["cuda"] * torch.cuda.is_available()] for row in waiting(device)])


if __name__ == "__main__":
    main()
