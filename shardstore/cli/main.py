"""The `shardstore` command. Results go to stdout; progress, warnings and errors to stderr."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from typing import Any, NoReturn

from shardstore import __version__
from shardstore.cli import cleaning, finding, measuring, mixing, reading, serving, showing, stats, writing
from shardstore.errors import ShardstoreError, ShardstoreWarning

_OVERVIEW = """\
Tokenize a corpus once, then train from it.

make a store:
  build              tokenize text, chat or pairs
  plan, run, commit  the same in three stages, for job arrays
  convert            import, merge, reshard, shuffle or export token files
  copy               to or from a bucket, raw or compressed

look at one:
  serve              in a browser; other machines can train from it too
  info               sizes, tokenizer and splits
  show               a document and where it came from, or a random sample
  stats              lengths, tokens, repetition and duplicates
  search             the documents that contain a text
  overlap            the test items that are in the training data
  near-duplicates    the documents that are nearly the same
  verify             checksums, boundaries and ids
  mix                what each source of a mixture would give
  mlm                write fixed BERT samples

tokenizers and models:
  train-tokenizer    train byte-level BPE or WordPiece
  compare            several tokenizers on the same text
  bpb                a model's bits per byte

examples:
  shardstore build data/ -o corpus -t gpt2 --val 0.001
  shardstore info corpus
  shardstore COMMAND --help
"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shardstore",
        usage="shardstore COMMAND ...",
        description=_OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"shardstore {__version__}")
    commands = parser.add_subparsers(prog="shardstore", metavar="COMMAND", help=argparse.SUPPRESS)
    for group in (writing, reading, serving, showing, stats, finding, cleaning, mixing, measuring):
        group.add_commands(commands)
    return parser


def run(argv: list[str] | None = None) -> int:
    """Run one command, print its warnings and any error that the user can fix, and return the exit status."""
    parser = make_parser()
    arguments = parser.parse_args(argv)
    if "run" not in arguments:
        parser.print_help(sys.stderr)
        return 2
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Any, category: Any, *rest: Any) -> None:
            if category is not ShardstoreWarning:
                return usual(message, category, *rest)
            print(f"warning: {message}", file=sys.stderr)

        warnings.showwarning = show  # type: ignore[assignment]
        warnings.simplefilter("default", ShardstoreWarning)
        try:
            status = arguments.run(arguments) or 0
            sys.stdout.flush()
            return status
        except ShardstoreError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("\nInterrupted.", file=sys.stderr)
            if "val_input" in arguments:  # build or plan
                print("The finished work is kept: the same command goes on.", file=sys.stderr)
            return 130
        except BrokenPipeError:  # as in `shardstore show corpus | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141


def _end_at_once(statuses: list[int]) -> None:
    """Skip Python's teardown, in which freeing a large vocabulary object by object takes up to half a second."""
    if statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    statuses: list[int] = []
    if sys.argv[1:2] in (["build"], ["plan"], ["run"]):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads would spin while it is imported
        gc.set_threshold(200_000)  # A vocabulary is a million objects, and each 700 would start a search for garbage.
        atexit.register(_end_at_once, statuses)  # the first to be registered, and so the last to run
    statuses.append(run())
    sys.exit(statuses[0])
