"""What the benchmarks share: a quiet environment, timing a whole process, and printing."""

import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from corpus import DATA

# Peers talk to nothing but the disk.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    LITDATA_DISABLE_VERSION_CHECK="1",
    AWS_EC2_METADATA_DISABLED="true",
    SHARDSTORE_CACHE=str(DATA / "cache"),
)
PR_SET_CHILD_SUBREAPER = 36
HERE = Path(__file__).parent
SHARDSTORE = [sys.executable, "-m", "shardstore"]


def run(command: list, environment: dict[str, str], watch=lambda process: None) -> tuple[float, float]:
    """Run a command. Return its seconds, and the peak resident MB of its largest process."""
    log = DATA / "last.log"
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a fork server outlives its parent, and must count
    with log.open("wb") as out:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, env=os.environ | environment)
        watch(process)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{command} failed:\n{log.read_text(errors='replace')[-3000:]}")
    peak = usage.ru_maxrss
    with contextlib.suppress(ChildProcessError):
        while True:
            peak = max(peak, os.wait4(-1, 0)[2].ru_maxrss)
    return seconds, peak * 1024 / 1e6


def timed(command: list, **environment: str) -> tuple[float, float]:
    os.sync()  # so that no run pays for writing out the files of the one before
    return run(command, environment)


def total_memory(command: list) -> float:
    """The peak resident MB of a command's processes together. Watching takes time, so this run isn't timed."""
    import psutil

    sums = [0]

    def watch(process: subprocess.Popen) -> None:
        root = psutil.Process(process.pid)
        while root.status() != psutil.STATUS_ZOMBIE:
            with contextlib.suppress(psutil.NoSuchProcess):
                sums.append(sum(one.memory_info().rss for one in [root, *root.children(recursive=True)]))
            time.sleep(0.01)

    _, largest = run(command, {}, watch)
    return max(max(sums) / 1e6, largest)


def medians(runs: list[tuple[float, float]]) -> dict:
    seconds, memory = zip(*runs)
    return {"seconds": statistics.median(seconds), "peak MB": max(memory), "runs": len(runs)}


def report(name: str, rows: list[dict]) -> None:
    """Print a Markdown table, and keep the rows for the chart."""
    (DATA / f"{name}.json").write_text(json.dumps(rows, indent=1))
    keys = list(dict.fromkeys(key for row in rows for key in row))

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
        return "" if value is None else str(value)

    print(f"\n## {name}\n")
    for cells in [keys, ["---"] * len(keys), *([cell(row.get(key)) for key in keys] for row in rows)]:
        print("|", " | ".join(cells), "|", flush=True)
