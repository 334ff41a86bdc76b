"""What limits a build: single huge documents, ten times the input, and the work that doesn't run in parallel."""

import base64
import contextlib
import json
import random
import statistics
import subprocess
import sys
import time

from common import report, run, total_memory
from corpus import DATA
from write import OUT, TOKENIZERS, build, build_command, compile_tokenizer, cpu_seconds, first_build, prepare, web_files

HUGE = DATA / "huge.jsonl"


def write_huge(kind: str, size: int) -> None:
    draw = random.Random(0)
    if kind == "base64":
        text = base64.b64encode(draw.randbytes(size * 3 // 4)).decode()
    else:  # any two of these letters can merge, so nothing cuts the word short
        text = draw.randbytes(size).translate(b"etaoinsr" * 32).decode()
    HUGE.write_text(json.dumps({"text": text}) + "\n")


def huge_documents() -> list[dict]:
    rows = {tokenizer: {"tokenizer": tokenizer, "peak MB": 0.0} for tokenizer in TOKENIZERS}
    for kind in ("base64", "one word"):
        for megabytes in (5, 50):
            subprocess.run([sys.executable, __file__, "write", kind, str(megabytes * 10**6)], check=True)
            for tokenizer, row in rows.items():
                row[f"{megabytes} MB of {kind}, s"], peak = build(tokenizer, HUGE)
                row["peak MB"] = max(row["peak MB"], peak)
    HUGE.unlink()
    return list(rows.values())


def memory_by_size() -> list[dict]:
    """Ten times the input is the corpus with its letters rotated in ten ways, so that its words are new each time."""
    path, letters = DATA / "ten-times.jsonl", "cdeghijklmopqsvwxyz"
    with path.open("w", encoding="utf-8") as out:
        for turn in range(10):
            table = str.maketrans(letters, letters[turn:] + letters[:turn])
            for line in (DATA / "whole.jsonl").open(encoding="utf-8"):
                out.write(json.dumps({"text": json.loads(line)["text"].translate(table)}, ensure_ascii=False) + "\n")
    rows = [
        {"input MB": one.stat().st_size / 1e6, "MB, all processes": total_memory(build_command("gpt2", one))}
        for one in (DATA / "whole.jsonl", path)
    ]
    path.unlink()
    return rows


def sampled(command: list, *flags: str) -> int:
    """How many times py-spy, looking 500 times a second, found a worker thread at work."""
    profile = DATA / "profile.txt"
    spy = ["py-spy", "record", "--rate", "500", "--nonblocking", "--format", "raw", "--output", profile, *flags, "--"]
    subprocess.run(list(map(str, [*spy, *command])), capture_output=True)
    stacks = [line.rpartition(" ") for line in profile.read_text().splitlines()]
    return sum(int(count) for stack, _, count in stacks if "_write_part" in stack and "_seal" not in stack)


def parallel_share(name: str) -> dict:
    """On one worker, so that no thread waits for another, and so that py-spy has a core."""

    def command() -> list:
        return [*build_command("gpt2", DATA / name), "--workers", 1]

    holding = statistics.median(sampled(command(), "--gil") for _ in range(3))
    working = statistics.median(sampled(command()) for _ in range(3))
    return {"input": name, "share of a worker's time with the GIL": holding / working}


def fixed_seconds() -> list[dict]:
    """A build of one short document is all start-up and commit."""
    HUGE.write_text('{"text": "one"}\n')
    rows = []
    for tokenizer in [*TOKENIZERS, "llama4"]:
        compile_tokenizer(tokenizer)
        runs = {"first run": first_build, "later runs": build}
        seconds = {name: statistics.median(way(tokenizer, HUGE)[0] for _ in range(3)) for name, way in runs.items()}
        rows.append({"tokenizer": tokenizer, **seconds})
    return rows


def on_processes(tokenizer: str) -> dict:
    """Build 1 GB on five worker processes. Watch the parent's CPU time, and the memory that no worker shares."""
    import psutil

    files = web_files(8)
    compile_tokenizer(tokenizer)
    own_bytes, parent_seconds = [0], [0.0]

    def watch(process: subprocess.Popen) -> None:
        parent = psutil.Process(process.pid)
        while parent.status() != psutil.STATUS_ZOMBIE:
            with contextlib.suppress(psutil.NoSuchProcess):
                memories = [child.memory_info() for child in parent.children(recursive=True)]
                own_bytes.extend(memory.rss - memory.shared for memory in memories)
            time.sleep(0.05)
        parent_seconds.append(sum(parent.cpu_times()[:2]))

    command = [*build_command(tokenizer, *files), "--workers", 5]
    seconds = cpu_seconds(lambda: run(command, {}, watch))
    return {
        "tokenizer": tokenizer,
        "a worker's own MB": max(own_bytes) / 1e6,
        "parent's CPU s": parent_seconds[-1],
        "all CPU s": seconds,
        "shards": len(list(OUT.glob("train/*.bin"))),
    }


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:  # in a process of its own, whose memory isn't charged to the builds
        write_huge(sys.argv[2], int(sys.argv[3]))
        sys.exit()
    prepare()
    tables = {
        "serial": fixed_seconds,
        "gil": lambda: list(map(parallel_share, ["whole.jsonl", "whole.parquet"])),
        "processes": lambda: list(map(on_processes, ["gpt2", "llama3", "llama4"])),
        "memory": memory_by_size,
        "huge": huge_documents,
    }
    for table in sys.argv[1:] or tables:
        report(table, tables[table]())
