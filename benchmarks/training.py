"""Training a tokenizer, moving a store to another, and comparing: whole processes, by their CPU seconds.

The peers get the corpus as plain text, and shardstore gets its JSONL. shardstore holds a twentieth of it out.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from common import SHARDSTORE, report, timed
from corpus import DATA
from write import Run, build, compile_tokenizer, cpu_seconds, prepare

SIZE = 32768
TEXT = DATA / "whole.txt"
PEERS = {  # by the pattern that each uses
    "gpt4": ("rustbpe==0.1.*", f"import rustbpe; rustbpe.Tokenizer().train_from_iterator(open({str(TEXT)!r}), {SIZE})"),
    "gpt2": ("gigabpe==0.1.*", f"import gigabpe; gigabpe.train_bpe([{str(TEXT)!r}], {SIZE}, pretokenizer='bytelevel')"),
}


def installed_apart(requirement: str) -> Path:
    folder = DATA / requirement.partition("=")[0]
    if not folder.exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, requirement], check=True
        )
    return folder


def in_turns(runs: dict[str, Run], repeats: int) -> dict[str, float]:
    rounds = [{name: cpu_seconds(run) for name, run in runs.items()} for _ in range(repeats)]
    return {name: statistics.median(seconds[name] for seconds in rounds) for name in runs}


def training(pattern: str, repeats: int) -> dict:
    requirement, code = PEERS[pattern]
    options = ["-o", DATA / "trained.json", "--vocab-size", SIZE, "--pattern", pattern]
    ours = partial(timed, [*SHARDSTORE, "train-tokenizer", DATA / "whole.jsonl", *options])
    theirs = partial(timed, [sys.executable, "-c", code], PYTHONPATH=str(installed_apart(requirement)))
    seconds = in_turns({"shardstore": ours, "peer": theirs}, repeats)
    ratio = seconds["peer"] / seconds["shardstore"]
    return {"pattern": pattern, "against": requirement, **seconds, "times as fast": ratio, "peak MB": ours()[1]}


def beside_a_build(tokenizer: str, repeats: int) -> dict:
    compile_tokenizer(tokenizer)
    comparison = [*SHARDSTORE, "compare", DATA / "whole.jsonl", "-t", DATA / "tokenizers" / tokenizer]
    runs = {
        "build": partial(build, tokenizer, DATA / "whole.jsonl"),
        "from a store": partial(build, tokenizer, DATA / "old-store"),
        "compare": partial(timed, comparison),
    }
    seconds = in_turns(runs, repeats)
    return {"tokenizer": tokenizer, **{f"{name} / build": seconds[name] / seconds["build"] for name in list(runs)[1:]}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    prepare()
    with TEXT.open("w") as file, (DATA / "whole.jsonl").open() as lines:
        file.writelines(json.loads(line)["text"] + "\n" for line in lines)
    report("trainers", [training(pattern, repeats) for pattern in PEERS])
    shutil.rmtree(DATA / "old-store", ignore_errors=True)
    timed([*SHARDSTORE, "build", DATA / "whole.jsonl", "-o", DATA / "old-store", "-t", DATA / "tokenizers/gpt2"])
    report("retokenizing", [beside_a_build(tokenizer, repeats) for tokenizer in ("gpt2", "llama3", "mistral", "bert")])


if __name__ == "__main__":
    main()
