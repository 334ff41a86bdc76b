"""The gather under ThreadSanitizer, inside Python, with real maps that come and go."""

import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.helpers import ROOT

import shardstore as ss


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("gcc") is None or sys.platform != "linux", reason="needs gcc on Linux")
def test_threads_share_a_store_while_its_shards_are_unmapped(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc")
    extension = tmp_path / "_native.abi3.so"
    runpy.run_path(ROOT / "scripts/compile_native.py")["compile_to"](extension, ("-O0", "-g", "-fsanitize=thread"))
    random = np.random.default_rng(0)
    with ss.Writer(tmp_path / "store", "bytes", shard_size=100_000) as writer:
        for _ in range(40):
            writer.add_tokens(random.integers(3, 259, 10_000), mask=random.random(10_000) < 0.8)

    library = subprocess.run(["gcc", "-print-file-name=libtsan.so"], capture_output=True, text=True).stdout.strip()
    environment = os.environ | {"TSAN_OPTIONS": "halt_on_error=1", "OPENBLAS_NUM_THREADS": "1"}
    # The sanitizer needs fixed places in memory, which newer kernels may otherwise have given away.
    command = ["setarch", "--addr-no-randomize", "env", f"LD_PRELOAD={library}", sys.executable]
    command += [ROOT / "tests/native/share_a_store.py", extension, tmp_path / "store"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "All batches were right.\n"), result.stderr
