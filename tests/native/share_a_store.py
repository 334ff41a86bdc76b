"""Have several threads read one store while its shards are unmapped: share_a_store.py EXTENSION STORE"""

import importlib.util
import sys
import time
from concurrent.futures import ThreadPoolExecutor

spec = importlib.util.spec_from_file_location("shardstore.native._native", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)

import shardstore as ss  # noqa: E402
from shardstore import native  # noqa: E402

assert native.extension.__file__ == sys.argv[1]
sys.setswitchinterval(1e-5)


def targets_of(store, seed):
    return [batch["targets"].tobytes() for batch in ss.Loader(ss.Chunks(store, 700), 4, seed=seed, numpy=True)]


expected = [targets_of(ss.open(sys.argv[2], io="pread"), seed) for seed in range(4)]
with ThreadPoolExecutor(4) as pool:
    for _ in range(8):
        store = ss.open(sys.argv[2])  # None of its blocks is checked yet, so the threads race to set the same bits.
        shards = store.reader.stream.native_shards
        runs = [pool.submit(targets_of, store, seed) for seed in range(4)]
        while not all(run.done() for run in runs):
            for files in (shards.id_files, shards.mask_files, shards.sums_files):
                files[:] = [None] * len(files)  # This is what an eviction does.
            time.sleep(0.0005)
        assert [run.result() for run in runs] == expected
print("All batches were right.")
