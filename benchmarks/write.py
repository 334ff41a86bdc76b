"""Building, as whole processes with two workers: beside the peers, by input format, and by input size."""

import argparse
import compileall
import shutil
import subprocess
import sys
from pathlib import Path

from common import HERE, SHARDSTORE, medians, report, timed
from corpus import DATA, ensure

TOKENIZERS = ["gpt2", "llama3-pattern", "smollm2", "bert", "t5", "bytes"]
WRITERS = ["shardstore", "engine", "nanogpt", "datatrove", "megatron", "litdata", "tokenizers1"]
LONG = 30  # seconds; a peer's run that takes longer is timed once, unless --patient
OUT = DATA / "out"


def prepare() -> None:
    compileall.compile_dir(HERE.parent / "shardstore", quiet=1)  # as installing it would, and as the peers are
    last = DATA / "halves" / "1.jsonl"
    if not last.exists() or last.stat().st_mtime < ensure().stat().st_mtime:
        subprocess.run([sys.executable, HERE / "prepare.py"], check=True)


def build(tokenizer: str, *inputs: object) -> tuple[float, float]:
    shutil.rmtree(OUT, ignore_errors=True)
    source = "bytes" if tokenizer == "bytes" else DATA / "tokenizers" / tokenizer
    return timed([*SHARDSTORE, "build", *inputs, "-o", OUT, "-t", source, "--workers", 2])


def tokenizers_1() -> Path:
    """It can't share an environment with the version that everything else needs, so it gets a folder of its own."""
    if not (folder := DATA / "tokenizers1").exists():
        install = ["install", "--quiet", "--no-deps", "--target", folder, "tokenizers==1.0.*"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder


def write(writer: str, tokenizer: str) -> tuple[float, float]:
    if writer == "shardstore":
        return build(tokenizer, DATA / "whole.jsonl")
    shutil.rmtree(OUT, ignore_errors=True)
    folder = DATA / "tokenizers" / tokenizer
    eos = 2 if tokenizer == "bytes" else (folder / "eos").read_text()
    command = [sys.executable, HERE / "writers.py", writer, folder, eos, OUT, *sorted((DATA / "halves").iterdir())]
    path = {"PYTHONPATH": str(tokenizers_1())} if writer == "tokenizers1" else {}
    return timed(command, **path, RAYON_NUM_THREADS="1", FASTOKENS_BPE_THREADS="1", OPENBLAS_NUM_THREADS="1")


def can(writer: str, tokenizer: str) -> bool:
    if writer == "nanogpt":  # tiktoken runs only byte-level BPE
        return (DATA / "tokenizers" / tokenizer / "ranks.json").exists()
    return tokenizer != "bytes" or writer in ("shardstore", "engine")


def beside_peers(tokenizer: str, writers: list[str], repeats: int, patient: bool) -> list[dict]:
    runs: dict[str, list] = {writer: [] for writer in writers if can(writer, tokenizer)}
    digests = {}
    for _ in range(repeats):  # in turns, so that a slow spell of the machine falls on all
        for writer, done in runs.items():
            if not done or done[0][0] < LONG or patient or writer == "shardstore":
                done.append(write(writer, tokenizer))
                print(f"{tokenizer}, {writer}: {done[-1][0]:.2f} s", file=sys.stderr)
            if writer not in digests and writer != "engine":
                digests[writer] = subprocess.check_output([sys.executable, HERE / "writers.py", "digest", OUT])
    if len(set(digests.values())) > 1:
        sys.exit(f"The writers disagree about the ids of {tokenizer}: {digests}")
    ours, size = medians(runs["shardstore"])["seconds"], (DATA / "whole.jsonl").stat().st_size / 1e6
    rows = [{"tokenizer": tokenizer, "writer": writer, **medians(done)} for writer, done in runs.items()]
    return [row | {"MB/s": size / row["seconds"], "time / shardstore's": row["seconds"] / ours} for row in rows]


def by_input(repeats: int) -> list[dict]:
    runs: dict[str, list] = {name: [] for name in ("whole.jsonl", "whole.jsonl.zst", "whole.parquet", "tenth.jsonl")}
    for _ in range(repeats):
        for name, done in runs.items():
            done.append(build("gpt2", DATA / name))
    rows = [{"input": name, "MB": (DATA / name).stat().st_size / 1e6, **medians(done)} for name, done in runs.items()]
    return [row | {"time / whole.jsonl's": row["seconds"] / rows[0]["seconds"]} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizers", nargs="*", default=TOKENIZERS, choices=TOKENIZERS)
    parser.add_argument("--peers", nargs="*", default=WRITERS[1:], choices=WRITERS[1:])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--patient", action="store_true", help=f"also repeat the runs that take over {LONG} s")
    arguments = parser.parse_args()
    prepare()
    writers = ["shardstore", *arguments.peers]
    rows = [
        row
        for name in arguments.tokenizers
        for row in beside_peers(name, writers, arguments.repeats, arguments.patient)
    ]
    if rows:
        report("writing", rows)
        print("\nAll that wrote ids wrote the same ones.")
    report("inputs", by_input(arguments.repeats))


if __name__ == "__main__":
    main()
