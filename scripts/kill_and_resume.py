"""Kill each command that writes, at random, and check that each resumes to the bytes of a clean run.

    python scripts/kill_and_resume.py --kills 1000 --seed 0

Each scenario is one command, which writes to a folder or to a bucket of a moto server on loopback.

1. Run the command to its end. Note the files that it leaves, and count its steps. A step is the creation, renaming or
   removal of a file or a folder, or a request to the bucket.
2. Start again from the same state, and send SIGKILL at a random step, or a random moment after it.
3. Check that a reader would now find the old store or the new one, and that it is whole.
4. Run the same command again. Kill that run too, up to three times in all, and then let it finish.
5. Compare every file of the output with step 1. No difference is allowed, and no extra file. Shards have other names
   in a bucket than in a folder, so each is compared with a clean run to the same kind of place.

A kill counts only if the run had changed the output and had not finished it. The seed fixes the choice of scenarios
and steps, but threads and timers make each run a little different. The workers are threads here, because processes
take too long to start. tests/pipeline/test_recovery.py kills those.
"""

import argparse
import contextlib
import gc
import hashlib
import importlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import boto3
import zstandard
from dummy_keys import use_dummy_keys

from shardstore.cli.main import run as run_shardstore

Digests = dict[str, str]  # the MD5 of each file, by its name within the output
LOCK = ".shardstore-lock"
MOST_KILLS_IN_A_TRIAL = 3
PATIENCE = 300  # seconds, after which a run counts as hanging
STEP_EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "socket.connect"}  # moto takes one request a socket

# With these limits, 60 kB of text is divided and shared among threads as a large corpus would be.
SMALL_LIMITS = {
    "shardstore.pipeline.divide.SMALLEST_TASK": 20_000,
    "shardstore.pipeline.worker_choice.LARGEST_INLINE": 30_000,
    "shardstore.conversion.to_store.SMALLEST_PART": 10_000,
}
# Each run is a fork of this process, so it doesn't have to import these again.
SLOW_IMPORTS = [
    "aiobotocore.session",
    "loky",
    "s3fs",
    "shardstore.conversion.convert",
    "shardstore.conversion.copy",
    "shardstore.pipeline.api",
    "shardstore.pipeline.task",
    "shardstore.write.add_column",
    "tokenizers",
]

BUILD = "build -o OUT --shard-size 32KB --workers 2 --no-progress"
CONVERT = "convert -o OUT --shard-size 48KB --workers 1"
PLAN = "plan text.jsonl -o OUT -t bytes --shard-size 32KB"
RELEASE_1_STORE = Path(__file__).resolve().parent.parent / "tests/data/version-1/text"
OLD_STORE = f"{BUILD} old.jsonl -t bytes"
SOURCES = [
    "train-tokenizer text.jsonl -o bpe.json --vocab-size 300",
    "build text.jsonl -o raw -t bytes --shard-size 48KB --val 0.1 --keep title",
    "build text.jsonl -o packed -t bpe.json --shard-size 48KB --compress zstd",
    "copy raw s3://sources/raw",
    "train-tokenizer text.jsonl -o wordpiece.json --vocab-size 300 --model wordpiece",
    "build lines.txt -o lines -t wordpiece.json --sentences --split-on paragraph",
]


@dataclass(frozen=True)
class Scenario:
    name: str
    command: str  # or several, joined by &&
    before: str | None = None  # makes the store that the command finds in its output
    suits_buckets: bool = True
    start: Path | None = None  # a folder whose files the output has at first


SCENARIOS = [
    Scenario("build", f"{BUILD} text.jsonl -t bpe.json --val 0.1"),
    Scenario("build zstd", f"{BUILD} text.jsonl.zst -t bytes --compress zstd"),
    Scenario("build shuffle", f"{BUILD} text.jsonl -t bytes --shuffle 1 --max-tokens 40000"),
    Scenario("build columns", f"{BUILD} text.jsonl -t bytes --keep title --where title>'e'"),
    Scenario("build pairs", f"{BUILD} old.jsonl -t bytes --prompt-field title --completion-field text"),
    Scenario("build append", f"{BUILD} text.jsonl -t bytes --append --compress zstd", OLD_STORE),
    Scenario("build overwrite", f"{BUILD} text.jsonl -t bpe.json --overwrite", OLD_STORE),
    Scenario("build from a store", f"{BUILD} packed -t bytes"),
    Scenario("plan, run, commit", f"{PLAN} && run OUT --workers 2 && commit OUT"),
    Scenario("convert", f"{CONVERT} raw --shuffle 0 --compress zstd"),
    Scenario("convert append", f"{CONVERT} raw --append", OLD_STORE),
    Scenario("convert overwrite", f"{CONVERT} packed --overwrite", OLD_STORE),
    Scenario("convert dedup", f"{CONVERT} raw raw --dedup --where tokens>100"),
    Scenario("convert clean", f"{CONVERT} raw raw --near-dedup --without-overlap items.txt"),
    Scenario("convert table", "convert ids.jsonl -o OUT -t bytes --shard-size 8KB"),
    Scenario("convert to text", "convert raw -o OUT --to jsonl", suits_buckets=False),
    Scenario("convert export", "convert raw -o OUT --to megatron", suits_buckets=False),
    Scenario("copy", "copy raw OUT --compress zstd"),
    Scenario("copy overwrite", "copy packed OUT --compress none --overwrite", OLD_STORE),
    Scenario("copy in place", "copy raw OUT --compress zstd", "copy raw OUT"),
    Scenario("copy download", "copy s3://sources/raw OUT", suits_buckets=False),
    Scenario("near-duplicates", "near-duplicates OUT --save-as cluster --overwrite", "copy raw OUT"),
    Scenario("add checksums", "verify OUT --add-checksums", start=RELEASE_1_STORE),
    Scenario("train-tokenizer", "train-tokenizer text.jsonl -o OUT/ --vocab-size 300 --overwrite", suits_buckets=False),
    Scenario("mlm", "mlm lines -o OUT --seq-len 32 --pairs sop", suits_buckets=False),
]


class CheckError(Exception):
    """The product broke its promise."""


class FolderOutput:
    kind = "folder"

    def __init__(self, folder: Path = Path("out")) -> None:
        self.address = str(folder)

    def _paths(self) -> dict[str, Path]:
        return {str(path.relative_to(self.address)): path for path in Path(self.address).rglob("*") if path.is_file()}

    def read(self) -> dict[str, bytes]:
        return {name: path.read_bytes() for name, path in self._paths().items()}

    def digests(self) -> Digests:
        return {name: hashlib.md5(data).hexdigest() for name, data in self.read().items()}

    def reset(self, files: dict[str, bytes]) -> None:
        shutil.rmtree(self.address, ignore_errors=True)
        for name, data in files.items():
            path = Path(self.address, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


class BucketOutput:
    kind, address = "bucket", "s3://outputs/out"

    def __init__(self) -> None:
        self.client = boto3.client("s3")
        self.client.create_bucket(Bucket="outputs")
        self.client.create_bucket(Bucket="sources")

    def _list(self) -> Digests:
        """The ETag of an object that went up in one piece is its MD5."""
        objects = self.client.list_objects_v2(Bucket="outputs").get("Contents", [])
        return {entry["Key"].removeprefix("out/"): entry["ETag"] for entry in objects}

    def read(self) -> dict[str, bytes]:
        replies = {name: self.client.get_object(Bucket="outputs", Key=f"out/{name}") for name in self._list()}
        return {name: reply["Body"].read() for name, reply in replies.items()}

    def digests(self) -> Digests:
        """The server may still be working on a killed run's last requests, so wait until nothing changes."""
        previous, current = None, self._list()
        while current != previous:
            time.sleep(0.02)
            previous, current = current, self._list()
        return current

    def reset(self, files: dict[str, bytes]) -> None:
        if keys := [{"Key": f"out/{name}"} for name in self._list()]:
            self.client.delete_objects(Bucket="outputs", Delete={"Objects": keys})
        for name, data in files.items():
            self.client.put_object(Bucket="outputs", Key=f"out/{name}", Body=data)


Output = FolderOutput | BucketOutput


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def s3_server() -> Iterator[None]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    use_dummy_keys()
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_listening(port):
                if server.poll() is not None:
                    sys.exit("The moto server didn't start. It comes with the `dev` extra.")
                time.sleep(0.05)
            yield
        finally:
            server.kill()


@dataclass(frozen=True)
class Kill:
    step: int
    delay: float  # in seconds. With 0, the kill comes just before the step is taken.


@dataclass(frozen=True)
class Run:
    was_killed: bool
    steps: int
    seconds: float


def run_in_child(command: str, kill: Kill | None, steps: Any) -> None:
    """Python's audit hook sees each step, so the product needs no help to be killed in the right place."""

    def die() -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def count_step(event: str, arguments: tuple[Any, ...]) -> None:
        opens_for_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event not in STEP_EVENTS and not opens_for_writing:
            return
        with counting:
            steps.value += 1
            if kill is None or steps.value != kill.step:
                return
            if kill.delay == 0:
                die()
            threading.Timer(kill.delay, die).start()

    counting = threading.RLock()
    sys.stdout = sys.stderr = Path("log.txt").open("w", buffering=1)  # noqa: SIM115 - it lasts as long as the process
    sys.addaudithook(count_step)
    statuses = (run_shardstore(part.split()) for part in command.split("&&"))
    os._exit(next(filter(None, statuses), 0))


def run(command: str, kill: Kill | None = None) -> Run:
    steps = multiprocessing.RawValue("q", 0)
    child = multiprocessing.get_context("fork").Process(target=run_in_child, args=(command, kill, steps))
    began = time.monotonic()
    child.start()
    try:
        child.join(PATIENCE)
        status = child.exitcode
    finally:
        child.kill()
        child.join()
    was_killed = kill is not None and status == -signal.SIGKILL
    if status != 0 and not was_killed:
        outcome = "hung" if status is None else f"ended with status {status}"
        raise CheckError(f"`shardstore {command}` {outcome}:\n{Path('log.txt').read_text()}")
    return Run(was_killed, steps.value, time.monotonic() - began)


def without_lock(digests: Digests) -> Digests:
    return {name: digest for name, digest in digests.items() if name != LOCK}


class Case:
    """A scenario with one kind of output. Making it does the clean run."""

    def __init__(self, scenario: Scenario, output: Output) -> None:
        self.name = f"{scenario.name}, {output.kind}"
        self.command = scenario.command.replace("OUT", output.address)
        self.output = output
        self.kills = 0

        output.reset(FolderOutput(scenario.start).read() if scenario.start else {})
        if scenario.before:
            run(scenario.before.replace("OUT", output.address))
        self.old_files = output.read()
        self.old = output.digests()
        self.clean_run = run(self.command)
        self.new = output.digests()

    def draw_kill(self, rng: random.Random) -> Kill:
        step = rng.randint(1, self.clean_run.steps)
        seconds_per_step = self.clean_run.seconds / self.clean_run.steps
        return Kill(step, delay=rng.choice([0, rng.uniform(0, 2 * seconds_per_step)]))

    def check_readable(self, found: Digests) -> None:
        """The index must be the old one or the new one, and all the shards of that store must be there."""
        stores = [store for store in (self.old, self.new) if store.get("index.json") == found.get("index.json")]
        if not stores:
            raise CheckError("index.json is neither the old one nor the new one.")
        losses = [[name for name in store if "/" in name and found.get(name) != store[name]] for store in stores]
        if all(losses):  # A new column may leave the index as it was, and then either store will do.
            raise CheckError(f"The store can be opened, but these files are missing or changed: {losses[0]}")

    def check_finished(self) -> None:
        found = self.output.digests()
        faults = [f"{name} is missing" for name in self.new.keys() - found.keys()]
        faults += [f"{name} is left over" for name in found.keys() - self.new.keys()]
        faults += [f"{name} differs" for name in found.keys() & self.new.keys() if found[name] != self.new[name]]
        if faults:
            raise CheckError(", ".join(sorted(faults)))

    def trial(self, kills: list[Kill]) -> None:
        self.output.reset(self.old_files)
        previous = self.old
        for kill in [*kills, None]:
            if not run(self.command, kill).was_killed:
                return self.check_finished()
            found = without_lock(self.output.digests())
            if found == self.new:  # The work was done. Another run would be a new request, and not a resumption.
                return None
            if found != previous:
                self.kills += 1
            self.check_readable(found)
            previous = found


def write_inputs(rng: random.Random) -> None:
    words = ["".join(rng.choices("etaoinshrdlué語", k=rng.randint(1, 8))) for _ in range(500)]

    def jsonl(count: int) -> bytes:
        texts = [" ".join(rng.choices(words, k=rng.randint(1, 100))) for _ in range(count)]
        lines = [json.dumps({"title": text[:9], "text": text}, ensure_ascii=False) + "\n" for text in texts]
        return "".join(lines).encode()

    Path("text.jsonl").write_bytes(jsonl(160))
    Path("text.jsonl.zst").write_bytes(zstandard.compress(jsonl(160)))
    Path("old.jsonl").write_bytes(jsonl(30))
    texts = [json.loads(line)["text"] for line in Path("text.jsonl").read_text().splitlines()]
    Path("items.txt").write_text(max(texts, key=len))
    Path("lines.txt").write_text("\n\n".join(text.replace(" e", "\ne") for text in texts))
    Path("ids.jsonl").write_text("".join(json.dumps({"input_ids": list(text.encode())}) + "\n" for text in texts[:20]))


def prepare_cases(only: list[str], rng: random.Random) -> list[Case]:
    os.environ["SHARDSTORE_CACHE"] = os.path.abspath("cache")
    for module in SLOW_IMPORTS:
        importlib.import_module(module)
    for name, value in SMALL_LIMITS.items():
        mock.patch(name, value).start()
    outputs: list[Output] = [FolderOutput(), BucketOutput()]
    gc.freeze()  # Otherwise each fork would copy all of this process's memory while looking for garbage.

    write_inputs(rng)
    for command in SOURCES:
        run(command)
    return [
        Case(scenario, output)
        for scenario in SCENARIOS
        for output in outputs
        if scenario.suits_buckets or output.kind == "folder"
        if any(text in f"{scenario.name}, {output.kind}" for text in only)
    ]


def run_trials(cases: list[Case], wanted_kills: int, rng: random.Random) -> Counter[str]:
    """Return the number of failed trials of each case."""
    failures = Counter[str]()
    weights = [2 if case.output.kind == "folder" else 1 for case in cases]  # A bucket is far slower.
    next_report = 100
    while (kills_so_far := sum(case.kills for case in cases)) < wanted_kills:
        if kills_so_far >= next_report:
            print(f"{kills_so_far} kills so far", file=sys.stderr)
            next_report += 100
        [case] = rng.choices(cases, weights)
        kills = [case.draw_kill(rng) for _ in range(rng.randint(1, MOST_KILLS_IN_A_TRIAL))]
        try:
            case.trial(kills)
        except CheckError as error:
            failures[case.name] += 1
            steps = [kill.step for kill in kills]
            print(f"FAILED: {case.name}, with kills at steps {steps} of {case.clean_run.steps}: {error}", flush=True)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000, help="how many must interrupt work (default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="(default: 0)")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="run the cases so named, as `copy`")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    began = time.monotonic()

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), s3_server():
        cases = prepare_cases(arguments.only, rng)
        if not cases:
            parser.error(f"No case has any of {arguments.only} in its name.")
        failures = run_trials(cases, arguments.kills, rng)

    print(f"{'case':28}{'steps':>6}{'kills':>7}{'failures':>10}")
    for case in cases:
        print(f"{case.name:28}{case.clean_run.steps:6}{case.kills:7}{failures[case.name]:10}")
    kills = sum(case.kills for case in cases)
    print(f"{kills} kills and {failures.total()} failures in {time.monotonic() - began:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
