"""Compile the native engine. pip runs this through hatch_build.py. Run it yourself to compile in place:

python scripts/compile_native.py            # if a source is newer than the extension
python scripts/compile_native.py --strict   # always, and fail on any warning
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

NATIVE = Path(__file__).resolve().parent.parent / "shardstore" / "native"
EXTENSION = "_native.abi3.so"
HEADERS = Path(sysconfig.get_path("include"))
FLAGS = ["-std=c11", "-O3", "-fPIC", "-shared", "-fvisibility=hidden", "-Wall", "-Wextra", "-Wshadow"]
if sys.platform == "darwin":
    FLAGS += ["-undefined", "dynamic_lookup"]
# zig brings its own C library headers. Left to itself, it would compile for this very processor.
ZIG = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline", "-s"]
ZIG_PLATFORMS = {("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "x86_64"), ("Darwin", "arm64")}


class CompileError(Exception):
    """Its message completes the sentence "The native engine wasn't compiled, because ..."."""


def system_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def run(command: list[str]) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise CompileError(f"there was no C compiler ({command[0]}: {error.strerror})") from None
    if result.returncode:
        raise CompileError(f"the C compiler failed: {result.stderr.strip()[-2000:]}")


def has_system_compiler() -> bool:
    """Whether it is there, with the C library's headers and a linker."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.c")
        source.write_text("#include <stdatomic.h>\n#include <stdlib.h>\nvoid *trial(void) { return malloc(1); }\n")
        try:
            run([*system_compiler(), *FLAGS, str(source), "-o", f"{folder}/trial.so"])
        except CompileError:
            return False
    return True


def needs_zig() -> bool:
    """Whether to have pip bring a compiler for this one install. It is 100 MB, so only where it would help."""
    if os.environ.get("SHARDSTORE_NO_ZIG") or (platform.system(), platform.machine()) not in ZIG_PLATFORMS:
        return False
    return (HEADERS / "Python.h").exists() and not has_system_compiler()


def compile_to(target: Path, extra_flags: tuple[str, ...] = ()) -> None:
    if not (HEADERS / "Python.h").exists():
        raise CompileError("Python's C headers were missing (on Debian and Ubuntu they are the package python3-dev)")
    compiler = ZIG if needs_zig() else system_compiler()
    sources = sorted(map(str, NATIVE.glob("c/**/*.c")))
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:  # a running process may have the old file mapped
        draft = Path(folder, EXTENSION)
        run([*compiler, *FLAGS, *extra_flags, f"-I{HEADERS}", *sources, "-o", str(draft)])
        draft.replace(target)


def is_stale(target: Path) -> bool:
    """This file holds the flags, and a folder's time shows that a source was removed or renamed."""
    inputs = [Path(__file__), NATIVE / "c", *NATIVE.glob("c/**/*")]
    newest = max(path.stat().st_mtime for path in inputs)
    return not target.exists() or target.stat().st_mtime < newest


if __name__ == "__main__":
    try:
        if "--strict" in sys.argv:
            compile_to(NATIVE / EXTENSION, ("-Werror", "-g"))
        elif is_stale(NATIVE / EXTENSION):
            compile_to(NATIVE / EXTENSION)
    except CompileError as error:
        sys.exit(f"The native engine wasn't compiled, because {error}")
