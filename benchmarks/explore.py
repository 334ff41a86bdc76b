"""Looking into a store: search beside decoding, time and memory at ten times the size, and the cost of origins."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import SHARDSTORE, report, timed
from corpus import DATA, ensure
from write import OUT, build, in_turns, prepare

import shardstore as ss

GPT2 = DATA / "tokenizers" / "gpt2"
STORES = DATA / "explore"
QUERIES = ["memory barrier", "the", "a text that is nowhere in the corpus"]
ITEMS = 100_000


def stores() -> tuple[Path, Path]:
    """The corpus; and ten times as much, in which each copy's ids are shifted, so that no document repeats."""
    shutil.rmtree(STORES, ignore_errors=True)
    timed([*SHARDSTORE, "build", ensure(), "-o", STORES / "1", "-t", GPT2, "--keep", "source"])
    store = ss.open(STORES / "1")
    with ss.Writer(STORES / "10", GPT2) as writer:
        for shift in range(10):
            for ids in store.documents:
                writer.add_tokens((ids[:-1] + shift) % (store.vocab_size - 1))
    ss.open(STORES / "10").add_column("source", store.columns.to_table()["source"].to_pylist() * 10)
    return STORES / "1", STORES / "10"


def search_by_decoding(path: Path, text: str) -> list[int]:
    """`decode_batch` uses all cores."""
    import tokenizers

    tokenizer, store, found = tokenizers.Tokenizer.from_file(str(GPT2 / "tokenizer.json")), ss.open(path), []
    for first in range(0, store.num_documents, 2000):
        decoded = tokenizer.decode_batch([ids.tolist() for ids in store.documents[first : first + 2000]])
        found += [number for number, document in enumerate(decoded, first) if text in document]
    return found


def search(path: Path, text: str) -> list[int]:
    return ss.open(path).search(text, progress=False).tolist()


def beside_decoding(path: Path, text: str) -> dict:
    """Each run opens the store and loads the tokenizer anew."""
    seconds, results = {}, []
    for function, repeats in ((search, 5), (search_by_decoding, 1)):
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            results.append(function(path, text))
            times.append(time.perf_counter() - began)
        seconds[function] = statistics.median(times)
    if any(result != results[0] for result in results):
        sys.exit(f"The two searches disagree about {text!r}.")
    ours, theirs = seconds[search], seconds[search_by_decoding]
    return {"text": text, "found": len(results[0]), "search": ours, "decoding": theirs, "times as fast": theirs / ours}


def write_items(path: Path) -> Path:
    """Of 50 words each. One in a hundred is a passage of the corpus's prose, and the others have its words shuffled."""
    lines = (
        line for text in ss.read_documents(ensure(), where="source in ('python', 'own')") for line in text.splitlines()
    )
    words = [word for line in lines if line[:1].isalpha() for word in line.split()]
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for number, first in enumerate(rng.integers(len(words) - 50, size=ITEMS).tolist()):
            passage = words[first : first + 50]
            item = passage if number % 100 == 0 else rng.permutation(passage).tolist()
            file.write(json.dumps({"text": " ".join(item)}) + "\n")
    return path


def measured(command: list) -> tuple[float, float]:
    """Seconds and peak MB. The peak that the kernel gives a parent would include this process's own."""
    began = time.perf_counter()
    status = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - began, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def commands(store: Path, items: Path) -> dict[str, list]:
    def python(call: str) -> list:
        code = f"import sys, shardstore; shardstore.open(sys.argv[1], io='pread').{call}"
        return [sys.executable, "-c", f"{code}; print(open('/proc/self/status').read())", store]

    return {
        "open": python("num_documents"),
        "search": python(f"search({QUERIES[0]!r})"),
        "duplicates": python("duplicates()"),
        "stats": python("stats()"),
        "select": python("select(\"source != 'linux'\")"),
        f"overlap, {ITEMS:,} items": python(f"overlap(shardstore.read_documents({str(items)!r}))"),
    }


def at_ten_times(small: Path, large: Path) -> list[dict]:
    """Whole processes. They read without maps, whose pages would count as memory."""
    items, rows = write_items(STORES / "items.jsonl"), []
    for (name, on_small), on_large in zip(commands(small, items).items(), commands(large, items).values()):
        (seconds, memory), (more_seconds, more_memory) = measured(on_small), measured(on_large)
        rows.append({"job": name, "s": seconds, "s at 10 x": more_seconds, "MB": memory, "MB at 10 x": more_memory})
    return rows


def memory_of_a_document() -> list[dict]:
    """The growth of the peak from 1 to 5 million short documents, which is too little to see in the corpus."""
    peaks, counts = [], (1_000_000, 5_000_000)
    for count in counts:
        lines = STORES / "short.txt"
        lines.write_text("".join(f"line {number}\n" for number in range(count)))
        timed([*SHARDSTORE, "build", lines, "-o", STORES / "short", "-t", GPT2, "--split-on", "line", "--overwrite"])
        ss.open(STORES / "short").add_column("source", ["a", "linux"] * (count // 2))
        jobs = commands(STORES / "short", STORES / "items.jsonl")
        peaks.append({name: measured(command)[1] for name, command in jobs.items()})
    more = counts[1] - counts[0]
    return [{"job": name, "bytes a document": 1e6 * (peaks[1][name] - peaks[0][name]) / more} for name in peaks[0]]


def shuffling() -> list[dict]:
    """`convert --shuffle` of tiny documents with origins and a column, into shards that make each part small."""
    rows = []
    for count in (2_000_000, 20_000_000):
        lines, store = STORES / "short.jsonl", STORES / "short"
        with lines.open("w") as file:
            file.writelines(f'{{"text": "This is line {number:09}.", "id": {number}}}\n' for number in range(count))
        timed([*SHARDSTORE, "build", lines, "-o", store, "-t", "bytes", "--keep", "id", "--overwrite"])
        options = ["--shuffle", 0, "--shard-size", "64MB", "--overwrite"]
        seconds, _ = timed([*SHARDSTORE, "convert", store, "-o", STORES / "shuffled", *options])
        rows.append({"documents": count, "seconds": seconds, "µs a document": 1e6 * seconds / count})
    return rows


def cost_of_details(repeats: int) -> list[dict]:
    options = {"--no-origins": ["--no-origins"], "origins": [], "origins, --keep source": ["--keep", "source"]}
    runs = {name: partial(build, "gpt2", ensure(), *words) for name, words in options.items()}
    seconds, sizes = {name: run["seconds"] for name, run in in_turns(runs, repeats, same_ids=False).items()}, {}
    for name, run in runs.items():
        run()
        sizes[name] = sum(file.stat().st_size for file in OUT.rglob("*") if file.is_file())
    return [
        {
            "build": name,
            "seconds": seconds[name],
            "% more time": 100 * (seconds[name] / seconds["--no-origins"] - 1),
            "% more bytes": 100 * (sizes[name] / sizes["--no-origins"] - 1),
        }
        for name in options
    ]


def main() -> None:
    prepare()
    small, large = stores()
    report("search", [beside_decoding(small, text) for text in QUERIES])
    report("exploring", at_ten_times(small, large))
    report("memory of a document", memory_of_a_document())
    report("shuffling", shuffling())
    report("details", cost_of_details(21))
    shutil.rmtree(STORES)


if __name__ == "__main__":
    main()
