"""How a build's speed grows with the number of cores, beside the fastest loops on the same cores.

Each core gets 250 MB of web-like text, and each figure is for whole processes.
"""

import argparse
import os
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

from common import HERE, SHARDSTORE, report, timed
from corpus import DATA
from write import installed_apart, web_files

FILES_PER_CORE = 2


def build(tokenizer: Path, parts: list[Path], out: Path, cores: int) -> float:
    return timed([*SHARDSTORE, "build", *parts, "-o", out, "-t", tokenizer, "--workers", cores])[0]


def run_loop(loop: str, tokenizer: Path, parts: list[Path], out: Path, cores: int) -> float:
    command = [sys.executable, HERE / "loops.py", loop, tokenizer, (tokenizer / "eos").read_text(), out, *parts]
    packages = installed_apart(loop.removesuffix("_processes"))
    return timed(
        command,
        PYTHONPATH=os.pathsep.join([str(packages), os.environ.get("PYTHONPATH", "")]),
        RAYON_NUM_THREADS=str(cores if loop == "gigatoken" else 1),
        OPENBLAS_NUM_THREADS="1",
    )[0]


def rates(tokenizer: str, parts: list[Path], out: Path, cores: int, repeats: int) -> dict:
    """Return each tool's MB a second. The tools take turns."""
    loops = ["tokenizers1", "gigatoken", "gigatoken_processes"]
    tools = {"shardstore": build} | {loop: partial(run_loop, loop) for loop in loops}
    seconds: dict[str, list[float]] = {name: [] for name in tools}
    for _ in range(repeats):
        for name, tool in tools.items():
            seconds[name].append(tool(DATA / "tokenizers" / tokenizer, parts, out, cores))
            shutil.rmtree(out)
    megabytes = sum(part.stat().st_size for part in parts) / 1e6
    row = {name: megabytes / statistics.median(times) for name, times in seconds.items()}
    lead = row["shardstore"] / max(row[loop] for loop in loops)
    return {"tokenizer": tokenizer, "cores": cores, **row, "times as fast": lead}


def main() -> None:
    available = sorted(os.sched_getaffinity(0))
    powers_of_two = [1 << power for power in range(len(available).bit_length())]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, nargs="+", default=powers_of_two)
    parser.add_argument("--tokenizers", nargs="+", default=["gpt2", "llama3"])
    parser.add_argument("--out", type=Path, default=DATA, help="the folder to write in")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    parts, rows = web_files(FILES_PER_CORE * max(arguments.cores)), []
    out = arguments.out / "built-on-cores"
    shutil.rmtree(out, ignore_errors=True)
    for tokenizer in arguments.tokenizers:
        for cores in arguments.cores:
            os.sched_setaffinity(0, available[:cores])
            rows.append(rates(tokenizer, parts[: FILES_PER_CORE * cores], out, cores, arguments.repeats))
            print(rows[-1], file=sys.stderr)
    report("cores", rows)


if __name__ == "__main__":
    main()
