"""Train the same tiny model on the same number of bytes under each tokenizer, and report validation bits per byte.

    python benchmarks/equal_bytes.py [TOKENIZER...] [--input PATH] [--megabytes 3]

Each takes the same number of steps, with a context of as many tokens as hold 256 bytes on average. So each sees the
same amount of text in a row, in a step and in all. Only the embedding and the output layer differ in size.
"""

import argparse
import sys
import tempfile
from itertools import islice
from pathlib import Path

import torch
from common import HERE, report
from corpus import DATA, ensure

import shardstore as ss

sys.path.append(str(HERE.parent / "scripts"))
from tiny_gpt import TinyGPT, bits_per_byte, train_step

ROW_BYTES, ROWS = 256, 16


def train(folder: Path, size: float) -> dict:
    store, val = ss.open(folder), ss.open(folder, "val")
    seq_len, steps, seen = round(ROW_BYTES * store.num_tokens / store.num_bytes), int(size / ROW_BYTES / ROWS), 0
    torch.manual_seed(0)
    model = TinyGPT(store.vocab_size, seq_len)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
    for batch in islice(ss.Loader(ss.Chunks(store, seq_len), ROWS, epochs=None), steps):
        train_step(model, optimizer, batch["input_ids"], batch["targets"])
        schedule.step()
        seen += int(store.token_bytes[batch["targets"].numpy()].sum())
    exact = sum(int(val.token_bytes[ids].sum()) for ids in val.documents) == val.num_bytes
    row = {"vocabulary": store.vocab_size, "context": seq_len, "MB seen": seen / 1e6}
    return row | {
        "validation bits per byte": bits_per_byte(model, val, seq_len),
        "comparable": "yes" if exact else "no",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokenizers", nargs="*", help="by default: bytes, and two that are trained on the input")
    parser.add_argument("--input", help="by default, the benchmark corpus")
    parser.add_argument("--megabytes", type=float, default=3)
    arguments = parser.parse_args()
    source, rows = arguments.input or ensure(), []
    DATA.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        tokenizers = {tokenizer: tokenizer for tokenizer in arguments.tokenizers or ["bytes"]}
        for size in () if arguments.tokenizers else (1024, 4096):
            tokenizers[f"BPE, {size}"] = ss.train_tokenizer(source, f"{name}/{size}.json", size, sample_size="10MB")[
                "path"
            ]
        for label, tokenizer in tokenizers.items():
            folder = Path(name, "store")
            ss.build(source, folder, tokenizer, val=0.005, overwrite=True, progress=False)
            rows.append({"tokenizer": label, **train(folder, arguments.megabytes * 1e6)})
    report("equal bytes", rows)


if __name__ == "__main__":
    main()
