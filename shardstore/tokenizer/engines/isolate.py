"""Encode one huge text in a process of its own.

When memory runs out, the reference aborts, or the kernel kills the largest process. Neither can be caught. But if only
a child dies, the build lives to name the document.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from shardstore.errors import ShardstoreError, TokenizerError

T = TypeVar("T")
_CHILD = "from shardstore.tokenizer.engines.isolate import serve; serve()"


def isolated(function: Callable[..., T], *arguments: object) -> T:
    """Call `function(*arguments)` in a child process. Raise MemoryError if the child runs out of memory in any way."""
    result = subprocess.run(
        [sys.executable, "-c", _CHILD],
        input=pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TOKENIZERS_PARALLELISM": "false"},
    )
    if result.returncode in (-signal.SIGKILL, -signal.SIGABRT):
        raise MemoryError
    if result.returncode:
        details = result.stderr.decode(errors="replace")[-1000:]
        raise TokenizerError(f"The process for a long document ended with the status {result.returncode}. {details}")
    answer = pickle.loads(result.stdout)
    if isinstance(answer, Exception):
        raise answer
    return answer


def serve() -> None:
    """Run in the child: read a pickled call from stdin, and write its pickled result or error to stdout."""
    with contextlib.suppress(OSError):  # ask Linux to kill this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        function, arguments = pickle.load(sys.stdin.buffer)
        answer = function(*arguments)
    except (ShardstoreError, MemoryError) as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
