"""Train the tiny GPT under each shuffle, on text that is sorted by source, and report validation bits per byte.

Every run takes the same number of steps, on one thread. There are two corpora:

- A sample of the benchmark corpus, which the run goes through once.
- The whole corpus, of which the run sees about 2%. This is the hard case for lanes. The run ends within its first
  round, so all of its rows come from 32 blocks.
"""

import argparse
import statistics
import sys
import tempfile
from itertools import islice
from pathlib import Path

import torch
from common import HERE, report
from corpus import ensure

import shardstore as ss

sys.path.append(str(HERE.parent / "scripts"))
from tiny_gpt import TinyGPT, bits_per_byte, train_step

BATCH_SIZE, SEQ_LEN = 32, 128
SHUFFLES = {"full": True, "lanes": "lanes", "none": False}


def sample_of(store: ss.Store, tokens: int, folder: Path) -> ss.Store:
    """Evenly spaced rows of the store, in its order, so the sources keep their shares and stay sorted."""
    piece_tokens = 16 * SEQ_LEN
    spacing = store.num_tokens // (tokens // piece_tokens)
    with ss.Writer(folder, "bytes") as writer:
        for start in range(0, store.num_tokens - piece_tokens, spacing):
            writer.add_tokens(store.tokens[start : start + piece_tokens])
    return ss.open(folder)


def train(store: ss.Store, val: ss.Store, shuffle: bool | str, seed: int, steps: int) -> float:
    """The seed decides both the order and the model's first weights."""
    torch.manual_seed(seed)
    model = TinyGPT(store.vocab_size, SEQ_LEN)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
    loader = ss.Loader(ss.Chunks(store, SEQ_LEN), BATCH_SIZE, shuffle=shuffle, seed=seed, epochs=None)
    for batch in islice(loader, steps):
        train_step(model, optimizer, batch["input_ids"], batch["targets"])
        schedule.step()
    return bits_per_byte(model, val, SEQ_LEN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, default=3, help="for each shuffle; the unshuffled control has one")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ss.build(ensure(), folder / "whole", "bytes", val=0.05, progress=False)
        whole = ss.open(folder / "whole")
        val = sample_of(ss.open(folder / "whole", "val"), 400_000, folder / "val")
        sample = sample_of(whole, arguments.steps * BATCH_SIZE * SEQ_LEN, folder / "sample")
        for corpus, store in {"one epoch of a sample": sample, "the start of the whole": whole}.items():
            for label, shuffle in SHUFFLES.items():
                seeds = range(arguments.seeds if shuffle else 1)
                results = [train(store, val, shuffle, seed, arguments.steps) for seed in seeds]
                rows.append(
                    {
                        "run": corpus,
                        "shuffle": label,
                        "validation bits per byte": f"{statistics.mean(results):.3f}",
                        "by seed": ", ".join(f"{result:.3f}" for result in results),
                    }
                )
                print(rows[-1], file=sys.stderr, flush=True)
    report("shuffles", rows)


if __name__ == "__main__":
    main()
