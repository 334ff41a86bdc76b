"""Run scripts in forks of one process that has imported torch and the trainers, which takes longer than most tests."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from support.helpers import free_port

SLOW_IMPORTS = ["torch._dynamo", "torch.distributed.checkpoint", "transformers.trainer", "lightning"]
SECONDS = 240  # that a script may take

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(SLOW_IMPORTS)


class Result(NamedTuple):
    status: int
    out: str
    err: str


def _become(script, arguments, environment, cwd, logs):
    """Do in this fork what `python script arguments` would."""
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(logs / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    multiprocessing.set_start_method(None, force=True)
    sys.argv = [str(script), *map(str, arguments)]
    sys.path.insert(0, str(script.parent))
    runpy.run_path(str(script), run_name="__main__")


def run_together(script, arguments, variables, cwd=None):
    """Run the script once for each dict of environment variables, all at once. Return the result of each."""
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(tempfile.mkdtemp(dir=folder)) for _ in variables]
        processes = [
            _server.Process(target=_become, args=(script, arguments, os.environ | own, cwd or Path.cwd(), log))
            for own, log in zip(variables, logs)
        ]
        for process in processes:
            process.start()
        try:
            for process in processes:
                process.join(SECONDS)
        finally:
            for process in processes:
                process.kill()
                process.join()
        return [
            Result(process.exitcode, (log / "out").read_text(), (log / "err").read_text())
            for process, log in zip(processes, logs)
        ]


def _printed(results):
    assert not any(result.status for result in results), "".join(result.err for result in results)
    return "".join(result.out for result in results)


def run_script(script, *arguments, variables=None, cwd=None):
    """Return what the script prints. It must succeed."""
    return _printed(run_together(script, arguments, [variables or {}], cwd))


def run_ranks(processes, script, *arguments):
    """Run the script on several ranks, with the variables that torchrun sets. Return what they print."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared |= {"WORLD_SIZE": str(processes), "LOCAL_WORLD_SIZE": str(processes)}
    variables = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(processes)]
    return _printed(run_together(script, arguments, variables))
