"""Building, as whole processes on two cores: beside the fastest loops, beside the data tools, and by kind of input."""

import argparse
import compileall
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import HERE, SHARDSTORE, medians, report, timed, total_memory
from corpus import DATA, ensure

# How many times as fast as the faster loop a build is meant to be, at least.
TARGETS = {"gpt2": 1.7, "smollm2": 2.2, "llama3": 1.2, "mistral": 3, "bert": 4, "t5": 5}
LOOPS = {"tokenizers1": "tokenizers==1.0.*", "gigatoken": "gigatoken==0.10.*"}
GIGATOKEN_RUNS = ("gpt2", "llama3", "mistral")  # It refuses the others.
TOOLS = ["nanogpt", "datatrove", "megatron", "litdata"]
LONG = 30  # seconds; a peer's run that takes longer is timed once
OUT = DATA / "out"
Run = Callable[[], tuple[float, float]]


def prepare() -> None:
    compileall.compile_dir(HERE.parent / "shardstore", quiet=1)  # as installing it would, and as the peers are
    last = DATA / "halves" / "1.jsonl"
    if not last.exists() or last.stat().st_mtime < ensure().stat().st_mtime:
        subprocess.run([sys.executable, HERE / "prepare.py"], check=True)


def build_command(tokenizer: str, *words: object) -> list:
    shutil.rmtree(OUT, ignore_errors=True)
    return [*SHARDSTORE, "build", *words, "-o", OUT, "-t", DATA / "tokenizers" / tokenizer, "--workers", 2]


def build(tokenizer: str, *words: object) -> tuple[float, float]:
    return timed(build_command(tokenizer, *words))


def installed_apart(loop: str) -> Path:
    """`tokenizers` 1.0 can't share an environment with the version that all else needs, so each loop has a folder."""
    folder = DATA / loop
    if not folder.exists():
        alone = ["--no-deps"] if loop == "tokenizers1" else []
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *alone, "-t", folder, LOOPS[loop]], check=True)
    return folder


def run_peer(peer: str, tokenizer: str) -> tuple[float, float]:
    shutil.rmtree(OUT, ignore_errors=True)
    folder = DATA / "tokenizers" / tokenizer
    arguments = [peer, folder, (folder / "eos").read_text(), OUT, *sorted((DATA / "halves").iterdir())]
    environment = {"OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "2" if peer == "gigatoken" else "1"}
    if peer in LOOPS:
        environment["PYTHONPATH"] = str(installed_apart(peer))
    return timed([sys.executable, HERE / ("loops.py" if peer in LOOPS else "writers.py"), *arguments], **environment)


def in_turns(runs: dict[str, Run], repeats: int, *, same_ids: bool) -> dict[str, dict]:
    """Taking turns lets a slow spell of the machine fall on all alike."""
    results: dict[str, list] = {name: [] for name in runs}
    digests = {}
    for _ in range(repeats):
        for name, run in runs.items():
            if results[name] and results[name][0][0] > LONG:
                continue
            results[name].append(run())
            print(f"{name}: {results[name][-1][0]:.2f} s", file=sys.stderr)
            if same_ids and name not in digests:
                digests[name] = subprocess.check_output([sys.executable, HERE / "writers.py", "digest", OUT])
    if len(set(digests.values())) > 1:
        sys.exit(f"The writers disagree about the ids: {digests}")
    return {name: medians(done) for name, done in results.items()}


def beside_peers(tokenizer: str, peers: list[str], repeats: int) -> dict[str, dict]:
    runs: dict[str, Run] = {"shardstore": partial(build, tokenizer, DATA / "whole.jsonl")}
    runs |= {peer: partial(run_peer, peer, tokenizer) for peer in peers}
    return in_turns(runs, repeats, same_ids=True)


def beside_loops(tokenizer: str, repeats: int) -> dict:
    loops = list(LOOPS) if tokenizer in GIGATOKEN_RUNS else ["tokenizers1"]
    seconds = {name: result["seconds"] for name, result in beside_peers(tokenizer, loops, repeats).items()}
    lead = min(seconds[loop] for loop in loops) / seconds["shardstore"]
    return {"tokenizer": tokenizer, **seconds, "times as fast": lead, "target": TARGETS[tokenizer]}


def beside_tools(repeats: int) -> list[dict]:
    results = beside_peers("gpt2", [*LOOPS, *TOOLS], repeats)
    ours, size = results["shardstore"]["seconds"], (DATA / "whole.jsonl").stat().st_size / 1e6
    rows = [{"writer": name, **result, "MB/s": size / result["seconds"]} for name, result in results.items()]
    return [row | {"time / shardstore's": row["seconds"] / ours} for row in rows]


def by_input(repeats: int) -> list[dict]:
    requests = {name: [DATA / name] for name in ("whole.jsonl", "whole.jsonl.zst", "whole.parquet", "tenth.jsonl")}
    requests["whole.jsonl, --max-tokens 54e6"] = [DATA / "whole.jsonl", "--max-tokens", "54e6"]
    requests["whole.jsonl, --val 0.01"] = [DATA / "whole.jsonl", "--val", "0.01"]
    runs: dict[str, Run] = {name: partial(build, "gpt2", *words) for name, words in requests.items()}
    seconds = {name: result["seconds"] for name, result in in_turns(runs, repeats, same_ids=False).items()}
    return [
        {
            "input": name,
            "seconds": seconds[name],
            "time / whole.jsonl's": seconds[name] / seconds["whole.jsonl"],
            "MB, all processes": total_memory(build_command("gpt2", *words)),
        }
        for name, words in requests.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="loops, tools or inputs (default: all)")
    parser.add_argument("--tokenizers", nargs="+", default=list(TARGETS), choices=TARGETS)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    tables, repeats = arguments.tables or ["loops", "tools", "inputs"], arguments.repeats
    prepare()
    if "loops" in tables:
        report("loops", [beside_loops(tokenizer, repeats) for tokenizer in arguments.tokenizers])
    if "tools" in tables:
        report("writing", beside_tools(repeats))
    if "inputs" in tables:
        report("inputs", by_input(repeats))


if __name__ == "__main__":
    main()
