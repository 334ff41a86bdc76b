"""The C code on random and broken input, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import hashlib
import shutil
import subprocess

import pytest
from support.helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")]

NATIVE = ROOT / "shardstore/native/c"
TESTS = ROOT / "tests/native"
COMPILE = ["cc", "-std=c11", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{NATIVE}"]


@pytest.fixture
def compiled(cache):
    """A function that compiles a program from its sources, unless pytest's cache has it from an earlier run."""

    def compile_once(sources):
        files = sorted([*sources, *NATIVE.glob("*.h"), *TESTS.rglob("*.h")])
        digest = hashlib.sha256(repr(COMPILE).encode() + b"".join(file.read_bytes() for file in files))
        program = cache.mkdir("sanitized") / digest.hexdigest()
        if not program.exists():
            subprocess.run([*COMPILE, *sources, "-o", program.with_suffix(".tmp")], check=True)
            program.with_suffix(".tmp").rename(program)
        return program

    return compile_once


def test_hostile_tables_and_texts(compiled):
    """This is a short run of the target that scripts/fuzz runs for long."""
    sources = [source for source in NATIVE.glob("*.c") if source.name != "memory.c"]  # fuzz/heap.c stands in for it
    sources += TESTS.glob("fuzz/*.c")
    result = subprocess.run([compiled(sources), "2000"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "2000 inputs passed.\n"), result.stderr


def test_hostile_shards_and_runs(compiled):
    sources = [TESTS / "fuzz_gather.c", *(NATIVE / f"{name}.c" for name in ("gather", "shards", "sums", "memory"))]
    result = subprocess.run([compiled(sources), "20000"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "20000 calls passed.\n"), result.stderr
