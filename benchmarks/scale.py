"""The limits: huge documents, ten times the input, many files and shards, and a store of 10^12 tokens."""

import json
import shutil
import subprocess
import sys
import time

from common import HERE, SHARDSTORE, report, timed
from corpus import DATA
from write import OUT, prepare

WORK = DATA / "scale"
OPEN = """
import sys, time, shardstore as ss
ss.open, ss.Chunks, ss.Loader
began = time.perf_counter()
store = ss.open(sys.argv[1])
opened = time.perf_counter() - began
view = ss.Chunks(store, 8 if store.num_tokens < 1e9 else 1024)
earlier, loader = (ss.Loader(view, 32, epochs=None, numpy=True) for _ in range(2))
earlier.seek(10**6)
loader.load_state_dict(earlier.state_dict())
next(iter(loader))
resumed = time.perf_counter() - began
began = time.perf_counter()
loader.when(0, until=len(view) // 32)
print(opened, resumed, time.perf_counter() - began)
"""


def opening(store: object) -> dict:
    """In a new process, imports aside. The second figure also resumes at step 10^6 and takes a batch.

    The third finds a document's steps in an epoch.
    """
    runs = [subprocess.check_output([sys.executable, "-c", OPEN, store]).split() for _ in range(3)]
    return dict(
        zip(("open s", "open, resume, batch s", "when s"), (sorted(map(float, column))[1] for column in zip(*runs)))
    )


def many_files(files: int) -> dict:
    """Tiny files, and a shard for every two of them."""
    folder = WORK / str(files)
    folder.mkdir()
    for number in range(files):
        (folder / f"{number:06}.jsonl").write_text(json.dumps({"text": f"document {number:06}"}))
    shutil.rmtree(OUT, ignore_errors=True)
    stages = {"plan": [folder, "-o", OUT, "-t", "bytes", "--shard-size", 68], "run": [OUT], "commit": [OUT]}
    seconds = {f"{stage} s": timed([*SHARDSTORE, stage, *flags])[0] for stage, flags in stages.items()}
    return {"files": files, "shards": len(list(OUT.glob("train/*.bin"))), **seconds, **opening(OUT)}


def sparse(shards: int, tokens: int) -> dict:
    folder = WORK / f"sparse-{shards}"
    call = f"sparse_store(Path({str(folder)!r}), {shards}, {tokens // shards}, first_document=2000)"
    code = f"from pathlib import Path; from support.helpers import sparse_store; {call}"
    subprocess.run([sys.executable, "-c", code], cwd=HERE.parent / "tests", check=True)
    return {"tokens": f"{tokens:.0e}", "shards": shards, **opening(folder)}


def main() -> None:
    prepare()
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    began = time.perf_counter()
    report("many files", [many_files(files) for files in (10_000, 100_000)])
    report("sparse stores", [sparse(4000, 10**12), sparse(50_000, 10**13)])
    for folder in (WORK, OUT):
        shutil.rmtree(folder)
    print(f"\nThat took {time.perf_counter() - began:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
