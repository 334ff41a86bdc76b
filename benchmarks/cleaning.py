"""Near duplicates beside datatrove's MinHash: speed, recall on edited documents, and memory at 20 million documents.

datatrove gets `str.split` in place of its usual word tokenizer, spaCy, which would make it several times slower.
"""

import json
import shutil
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from common import SHARDSTORE, report, timed
from corpus import DATA, ensure
from explore import GPT2, measured
from write import cpu_seconds, prepare

import shardstore as ss

FILES = DATA / "cleaning"
EDITED_DOCUMENTS, MANY_DOCUMENTS = 4000, 20_000_000


def signature_stage(folder: Path) -> object:
    import xxhash
    from datatrove.pipeline.dedup import minhash

    minhash.load_word_tokenizer = lambda _: SimpleNamespace(word_tokenize=str.split)
    minhash.create_hash_func = lambda _: lambda text: xxhash.xxh64_intdigest(text.encode())  # Its own needs xxhash 3.
    return minhash.MinhashDedupSignature(str(folder))


def run_datatrove(stage: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup.minhash import MinhashDedupBuckets, MinhashDedupCluster
    from datatrove.pipeline.readers import JsonlReader

    signatures, buckets, clusters = (str(FILES / "datatrove" / name) for name in ("signatures", "buckets", "clusters"))
    steps = {
        "signatures": [([JsonlReader(str(DATA / "halves")), signature_stage(Path(signatures))], 2)],
        "rest": [([MinhashDedupBuckets(signatures, buckets)], 14), ([MinhashDedupCluster(buckets, clusters)], 1)],
    }
    for pipeline, tasks in steps[stage]:
        logs = str(FILES / "datatrove" / f"logs-{tasks}")
        LocalPipelineExecutor(pipeline, tasks, min(tasks, 2), logging_dir=logs, start_method="fork").run()


def both_times(command: list) -> tuple[float, float]:
    """Return a process's seconds on the clock, and its CPU seconds."""
    clock = []
    cpu = cpu_seconds(lambda: clock.extend(timed(command)))
    return clock[0], cpu


def speed() -> list[dict]:
    """shardstore's whole process stands for its signatures too."""
    timed([*SHARDSTORE, "build", DATA / "whole.jsonl", "-o", FILES / "store", "-t", GPT2, "--keep", "source"])
    code = "import sys, shardstore; shardstore.open(sys.argv[1]).near_duplicates()"
    ours = partial(both_times, [sys.executable, "-c", code, FILES / "store"])
    runs = [ours(), ours()]
    signing, rest = (both_times([sys.executable, __file__, stage]) for stage in ("signatures", "rest"))
    clock, cpu = np.median([*runs, ours(), ours(), ours()], axis=0).tolist()
    found = len(ss.open(FILES / "store").near_duplicates())
    theirs = sum(path.stat().st_size // 4 for path in (FILES / "datatrove/clusters").glob("*.remove"))
    rows = [("signatures, CPU s", cpu, signing[1]), ("the whole job, s", clock, signing[0] + rest[0])]
    timings = [{"": name, "shardstore": a, "datatrove": b, "times as fast": b / a} for name, a, b in rows]
    return [*timings, {"": "near copies found", "shardstore": found, "datatrove": theirs}]


def recall() -> list[dict]:
    """Replace some words in documents of the corpus that have no near copy yet.

    Chinese and Japanese are left out, since `str.split` finds no words in them.
    """
    store, random = ss.open(FILES / "store"), np.random.default_rng(0)
    store.near_duplicates(save_as="cluster")
    alone = store.select("cluster_size == 1 and 200 < tokens < 3000 and source not in ('manpages-ja', 'manpages-zh')")
    chosen = alone.select(alone.random_documents(EDITED_DOCUMENTS))
    originals = [chosen.tokenizer.decode(ids, skip_special=True) for ids in chosen.documents]
    spare_words = " ".join(islice(ss.read_documents(ensure()), 300)).split()
    peer = signature_stage(FILES / "unused")

    def edited(text: str, share: float) -> str:
        words = text.split()
        for place in np.flatnonzero(random.random(len(words)) < share):
            words[place] = spare_words[random.integers(len(spare_words))]
        return " ".join(words)

    def bands(texts: list[str]) -> np.ndarray:
        return np.array([peer.get_signature(peer.get_shingles(text)) for text in texts])

    rows, bands_of_originals = [], bands(originals)
    for share in (0, 0.02, 0.05, 0.1):
        copies = [edited(text, share) for text in originals]
        with ss.Writer(FILES / "edited", GPT2, overwrite=True) as writer:
            writer.add_texts(originals + copies)
        both = ss.open(FILES / "edited")
        both.near_duplicates(save_as="cluster")
        firsts = both.columns.to_table()["cluster"].to_numpy().reshape(2, -1)
        theirs = (bands_of_originals == bands(copies)).all(axis=2).any(axis=1)
        strays = int((firsts % len(originals) != np.arange(len(originals))).sum())
        found = {"shardstore %": 100 * (firsts[0] == firsts[1]).mean(), "datatrove %": 100 * theirs.mean()}
        rows.append({"words replaced": f"{share:.0%}", **found, "joined to another document": strays})
    return rows


def many_documents() -> list[dict]:
    """Documents of six random words, of which a tenth repeat an earlier one with another capital letter."""
    random, lines = np.random.default_rng(0), FILES / "many.txt"
    with lines.open("wb") as file:
        for _ in range(MANY_DOCUMENTS // 10**6):
            letters = random.integers(ord("a"), ord("z") + 1, (10**6, 30), np.uint8)
            letters[:, 4::5], letters[:, -1] = ord(" "), ord("\n")
            letters[900_000:] = letters[:100_000]
            letters[900_000:, 0] -= ord("a") - ord("A")
            file.write(letters.data)
    timed([*SHARDSTORE, "build", lines, "-o", FILES / "many", "-t", "bytes", "--split-on", "line", "--no-origins"])
    code = "import sys, shardstore; found = shardstore.open(sys.argv[1], io='pread').near_duplicates()"
    code += "; open(sys.argv[2], 'w').write(str(len(found))); print(open('/proc/self/status').read())"
    seconds, memory = measured([sys.executable, "-c", code, FILES / "many", FILES / "found"])
    found = json.loads((FILES / "found").read_text())
    return [{"documents": MANY_DOCUMENTS, "planted": MANY_DOCUMENTS // 10, "found": found, "s": seconds, "MB": memory}]


def main() -> None:
    prepare()
    shutil.rmtree(FILES, ignore_errors=True)
    report("near duplicates", speed())
    report("recall", recall())
    report("many documents", many_documents())
    shutil.rmtree(FILES)


if __name__ == "__main__":
    run_datatrove(sys.argv[1]) if sys.argv[1:] else main()
