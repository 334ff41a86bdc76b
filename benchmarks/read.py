"""Reading rows that were read before, as fast as they come, and masking and infilling them.

waiting.py measures the first epoch.
"""

import argparse
import gc
import logging
import os
import resource
import statistics
import time
import warnings
from collections.abc import Iterator
from itertools import count

import readers
import torch
from common import report
from corpus import DATA
from readers import FILES

import shardstore as ss

SHAPES = [(32, 1024), (64, 256), (8, 8192)]
SHARDS = [64, 10000]
ROUNDS = 7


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


if __name__ == "__main__":
    main()
