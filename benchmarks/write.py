"""Building, as whole processes on two cores: beside the fastest loops, beside the data tools, and by kind of input.

A build finds its tokenizer compiled in the cache folder, unless it is called a first run.
"""

import argparse
import compileall
import resource
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from common import HERE, SHARDSTORE, medians, report, timed, total_memory
from corpus import DATA, ensure

TOKENIZERS = ["gpt2", "smollm2", "llama3", "mistral", "bert", "t5"]
LOOPS = {"tokenizers1": "tokenizers==1.0.*", "gigatoken": "gigatoken==0.10.*"}
GIGATOKEN_RUNS = ("gpt2", "llama3", "mistral")  # It refuses the others.
PRE_TOKENIZERS = [
    "two digits",
    "ling",
    "seed-coder",
    "kimi",
    "bloom",
    "tiny aya",
    "deepseek-coder",
    "falcon",
    "superbpe",
]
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


def first_build(tokenizer: str, *words: object) -> tuple[float, float]:
    """Build with an empty cache folder."""
    shutil.rmtree(DATA / "empty-cache", ignore_errors=True)
    return timed(build_command(tokenizer, *words), SHARDSTORE_CACHE=str(DATA / "empty-cache"))


def compile_tokenizer(tokenizer: str) -> None:
    build(tokenizer, DATA / "tenth.jsonl")


def installed_apart(loop: str) -> Path:
    """`tokenizers` 1.0 can't share an environment with the version that all else needs, so each loop has a folder."""
    folder = DATA / loop
    if not folder.exists():
        alone = ["--no-deps"] if loop == "tokenizers1" else []
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *alone, "-t", folder, LOOPS[loop]], check=True)
    return folder


def run_peer(peer: str, tokenizer: str, parts: Sequence[Path] = ()) -> tuple[float, float]:
    shutil.rmtree(OUT, ignore_errors=True)
    folder = DATA / "tokenizers" / tokenizer
    arguments = [peer, folder, (folder / "eos").read_text(), OUT, *(parts or sorted((DATA / "halves").iterdir()))]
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


def digest_of(run: Run) -> bytes:
    run()
    return subprocess.check_output([sys.executable, HERE / "writers.py", "digest", OUT])


def beside_peers(tokenizer: str, peers: list[str], repeats: int, *, with_first_run: bool = False) -> dict[str, dict]:
    compile_tokenizer(tokenizer)
    runs: dict[str, Run] = {"shardstore": partial(build, tokenizer, DATA / "whole.jsonl")}
    if with_first_run:
        runs["first run"] = partial(first_build, tokenizer, DATA / "whole.jsonl")
    runs |= {peer: partial(run_peer, peer, tokenizer) for peer in peers}
    return in_turns(runs, repeats, same_ids=True)


def beside_loops(tokenizer: str, repeats: int) -> dict:
    loops = list(LOOPS) if tokenizer in GIGATOKEN_RUNS else ["tokenizers1"]
    results = beside_peers(tokenizer, loops, repeats, with_first_run=True)
    seconds = {name: result["seconds"] for name, result in results.items()}
    lead = min(seconds[loop] for loop in loops) / seconds["shardstore"]
    return {"tokenizer": tokenizer, **seconds, "times as fast": lead}


def with_pre_tokenizer(name: str) -> Path:
    """Make the tokenizer's folder in another process, whose memory isn't charged to the builds."""
    folder = DATA / "tokenizers" / name.replace(" ", "-")
    subprocess.run([sys.executable, HERE / "vocabularies.py", name, folder], check=True)
    return folder


def with_pattern(name: str, repeats: int) -> dict:
    """GPT-2's vocabulary behind another pre-tokenizer. `tokenizers` 1.0 refuses Falcon's, and misreads some others."""
    tokenizer = with_pre_tokenizer(name).name
    tenth = DATA / "tenth.jsonl"
    expected = digest_of(partial(build, tokenizer, tenth, "--engine", "reference"))
    if digest_of(partial(build, tokenizer, tenth)) != expected:
        sys.exit(f"With {name}, the native engine's ids are not the reference's.")
    runs: dict[str, Run] = {"shardstore": partial(build, tokenizer, DATA / "whole.jsonl")}
    if name != "falcon":
        runs["tokenizers1"] = partial(run_peer, "tokenizers1", tokenizer)
    row: dict = {tool: result["seconds"] for tool, result in in_turns(runs, repeats, same_ids=False).items()}
    if "tokenizers1" in row:
        row["times as fast"] = row["tokenizers1"] / row["shardstore"]
        row["its ids are right"] = digest_of(partial(run_peer, "tokenizers1", tokenizer, [tenth])) == expected
    return {"pre-tokenizer": name, **row}


def cpu_seconds(run: Run) -> float:
    def so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = so_far()
    run()
    return so_far() - before


def web_files(count: int) -> list[Path]:
    """Return so many files of web-like text. Another process makes them, whose memory isn't charged to the builds."""
    subprocess.run([sys.executable, HERE / "web.py", str(count)], check=True)
    return [DATA / "web" / f"{number}.jsonl" for number in range(count)]


def marginal_rates(tokenizer: str, repeats: int) -> dict:
    """What each further megabyte costs, from 250 MB to 1 GB of web-like text. That leaves out every start-up."""
    long = web_files(8)
    short = long[:2]
    megabytes = sum(path.stat().st_size for path in long[2:]) / 1e6
    compile_tokenizer(tokenizer)
    tools = {
        "shardstore": [partial(build, tokenizer, *parts) for parts in (short, long)],
        "gigatoken": [partial(run_peer, "gigatoken", tokenizer, parts) for parts in (short, long)],
    }
    rounds = [{tool: list(map(cpu_seconds, runs)) for tool, runs in tools.items()} for _ in range(repeats)]
    row: dict = {"tokenizer": tokenizer}
    for tool in tools:
        on_short, on_long = map(statistics.median, zip(*(seconds[tool] for seconds in rounds)))
        row |= {f"{tool}, CPU s for 1 GB": on_long, f"{tool}, MB a CPU s": megabytes / (on_long - on_short)}
    return row | {"times as fast": row["shardstore, MB a CPU s"] / row["gigatoken, MB a CPU s"]}


def beside_tools(repeats: int) -> list[dict]:
    results = beside_peers("gpt2", [*LOOPS, *TOOLS], repeats)
    ours, size = results["shardstore"]["seconds"], (DATA / "whole.jsonl").stat().st_size / 1e6
    rows = [{"writer": name, **result, "MB/s": size / result["seconds"]} for name, result in results.items()]
    return [row | {"time / shardstore's": row["seconds"] / ours} for row in rows]


def by_input(repeats: int) -> list[dict]:
    requests = {name: [DATA / name] for name in ("whole.jsonl", "whole.jsonl.zst", "whole.parquet", "tenth.jsonl")}
    requests["whole.jsonl, --max-tokens 54e6"] = [DATA / "whole.jsonl", "--max-tokens", "54e6"]
    requests["whole.jsonl, --val 0.01"] = [DATA / "whole.jsonl", "--val", "0.01"]
    requests["whole.jsonl, --keep source"] = [DATA / "whole.jsonl", "--keep", "source"]
    requests["whole.jsonl, --where"] = [DATA / "whole.jsonl", "--where", "source != 'none'"]
    compile_tokenizer("gpt2")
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
    parser.add_argument("tables", nargs="*", help="long, loops, patterns, tools or inputs (default: all)")
    parser.add_argument("--tokenizers", nargs="+", default=TOKENIZERS, choices=TOKENIZERS)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    tables, repeats = arguments.tables or ["long", "loops", "patterns", "tools", "inputs"], arguments.repeats
    prepare()
    if "long" in tables:
        report("long", [marginal_rates(tokenizer, repeats) for tokenizer in ("gpt2", "llama3")])
    if "loops" in tables:
        report("loops", [beside_loops(tokenizer, repeats) for tokenizer in arguments.tokenizers])
    if "patterns" in tables:
        report("patterns", [with_pattern(name, repeats) for name in PRE_TOKENIZERS])
    if "tools" in tables:
        report("writing", beside_tools(repeats))
    if "inputs" in tables:
        report("inputs", by_input(repeats))


if __name__ == "__main__":
    main()
