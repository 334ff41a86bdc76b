"""The whole job in small: train a tokenizer, compare it with bytes, build a store, read it, and train a model."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import torch
from tiny_gpt import TinyGPT, bits_per_byte, train_step

import shardstore as ss

OUT = Path(__file__).parent.parent / "build" / "demo"
SEQ_LEN, PIECE, VAL_BYTES = 64, 4000, 150_000


def python_texts() -> list[str]:
    from pydoc_data.topics import topics

    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return [*dict.fromkeys(topics.values()), *(path.read_text("utf-8", "replace") for path in sources)]


def write_pieces(texts: list[str], path: Path) -> int:
    """Short documents, so that a few of them can be held out of even one file. Return their size."""
    pieces = [text[start : start + PIECE] for text in texts for start in range(0, len(text), PIECE)]
    if len(pieces) < 20:
        sys.exit(f"The demo needs about {20 * PIECE:,} characters of text; this is {sum(map(len, texts)):,}.")
    path.write_text("".join(json.dumps({"text": piece}) + "\n" for piece in pieces))
    return sum(map(len, pieces))


def shardstore(folder: Path, *words: str) -> None:
    print(f"\n$ shardstore {shlex.join(words)}", flush=True)
    if subprocess.run([sys.executable, "-m", "shardstore", *words], cwd=folder).returncode:
        sys.exit(1)


def train(folder: Path, seconds: float) -> None:
    store, val = ss.open(folder), ss.open(folder, "val")
    began, tokens = time.perf_counter(), 0
    while time.perf_counter() < began + 1:
        tokens += store.get_batch(32, min(1024, store.num_tokens - 1))[0].numel()
    print(f"\nget_batch reads {tokens / (time.perf_counter() - began) / 1e6:,.0f} million tokens a second.\n")

    torch.manual_seed(0)
    model = TinyGPT(store.vocab_size, SEQ_LEN)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    loader = ss.Loader(ss.Chunks(store, SEQ_LEN), 16, epochs=None)
    for stretch in range(6):
        until = time.perf_counter() + seconds / 5
        for batch in loader if stretch else ():
            train_step(model, optimizer, batch["input_ids"], batch["targets"])
            if time.perf_counter() > until:
                break
        print(f"step {loader.step:4}: {bits_per_byte(model, val, SEQ_LEN):.3f} validation bits per byte", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("paths", nargs="*", help="your own text: anything that `shardstore build` reads")
    parser.add_argument("--seconds", type=float, default=10, help="how long to train")
    parser.add_argument("--out", type=Path, default=OUT, help="the folder for its files (default: build/demo)")
    arguments = parser.parse_args()
    texts, size = [], 0
    for text in ss.read_documents(arguments.paths) if arguments.paths else python_texts():
        texts.append(text)
        if (size := size + len(text)) > 20e6:
            print("The demo takes only the first 20 million characters, or a little more.")
            break
    folder = arguments.out
    folder.mkdir(parents=True, exist_ok=True)
    share = f"{min(VAL_BYTES / write_pieces(texts, folder / 'text.jsonl'), 0.25):.3f}"
    shardstore(folder, "train-tokenizer", "text.jsonl", "-o", "bpe.json", "--vocab-size", "1024", "--overwrite")
    shardstore(folder, "compare", "text.jsonl", "-t", "bpe.json", "-t", "bytes")
    shardstore(folder, "build", "text.jsonl", "-o", "corpus", "-t", "bpe.json", "--val", share, "--overwrite")
    train(folder / "corpus", arguments.seconds)
    command = [
        os.path.relpath(Path(sys.executable).with_name("shardstore")),
        "serve",
        os.path.relpath(folder / "corpus"),
    ]
    print(f"\nTo see this store in your browser, run: {shlex.join(command)}")


if __name__ == "__main__":
    try:
        main()
    except ss.ShardstoreError as error:
        sys.exit(f"error: {error}")
