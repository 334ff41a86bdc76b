"""Reading rows that were read before, as fast as they come; masking; and the wait for data in a real model's step.

waiting.py measures the first epoch.
"""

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
from itertools import count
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
SHARDS = [64, 10000]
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


def warm_rates(streams: dict) -> dict:
    """Return each stream's batches a second. They take turns, so that a slow spell of the machine falls on all."""
    for batches in streams.values():
        next(batches)
        rate(batches, 1.2)  # long enough for shardstore to check every block
    rounds = [{key: rate(batches, 0.1) for key, batches in streams.items()} for _ in range(ROUNDS)]
    return {key: statistics.median(rates[key] for rates in rounds) for key in streams}


def beside_peers(shape: tuple[int, int], peers: list[str]) -> list[dict]:
    cases = {name: (getattr(readers, name), FILES / name) for name in ["nanogpt", *peers]}
    cases |= {f"get_batch, {number:,} shards": (readers.get_batch, FILES / str(number)) for number in SHARDS}
    cases |= {f"Loader, {name}": (getattr(readers, name), FILES / "64") for name in ("chunks", "packed", "mixture")}
    cases["widening"] = readers.widening, FILES / "nanogpt"
    for path in FILES.rglob("*.*"):
        path.read_bytes()
    rows = []
    for name, (reader, folder) in cases.items():
        gc.collect()  # of earlier mappings
        rates = warm_rates({"base": readers.nanogpt(FILES / "nanogpt", *shape), name: reader(folder, *shape)})
        row = {"batch": f"{shape[0]} x {shape[1]}", "reader": name}
        rows.append(
            row | {"M tokens/s": rates[name] * shape[0] * shape[1] / 1e6, "/ nanoGPT's": rates[name] / rates["base"]}
        )
    return rows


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


def infilling() -> list[dict]:
    """One pass over the corpus, with GPT-2's vocabulary and StarCoder's sentinels, by the CPU time of all threads."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(DATA / "tokenizers/gpt2/tokenizer.json"))
    tokenizer.add_special_tokens(["<fim_prefix>", "<fim_suffix>", "<fim_middle>"])
    ss.build(DATA / "whole.jsonl", FILES / "infill", tokenizer, overwrite=True, progress=False)
    rows = []
    for kind, length in [(ss.Chunks, 1024), (ss.Chunks, 8192), (ss.Packed, 1024)]:
        loader = ss.Loader(ss.Infill(kind(ss.open(FILES / "infill"), length)), 32768 // length)
        began = time.process_time()
        tokens = sum(batch["input_ids"].numel() for batch in loader)
        rate = tokens / (time.process_time() - began) / 1e6
        rows.append({"view": f"{kind.__name__} of {length}", "million tokens a CPU second": rate})
    return rows


def training(device: str) -> list[dict]:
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
    report("reading", [row for shape in SHAPES[: 1 if quick else None] for row in beside_peers(shape, peers)])
    print(f"\nPadding in Packed at 1,024: {ss.Packed(ss.open(FILES / '64'), 1024).stats}")
    if not quick:
        report("masking", masking())
        report("infilling", infilling())
        report(
            "training", [row for device in ["cpu", *["cuda"] * torch.cuda.is_available()] for row in training(device)]
        )


if __name__ == "__main__":
    main()
