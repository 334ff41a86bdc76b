"""Flags from the option dataclasses, and the pieces of a parser that commands share."""

import argparse
import dataclasses
import textwrap
from collections.abc import Callable, Collection
from typing import Any


def command(commands: Any, name: str, run: Callable[[Any], int | None], summary: str, examples: str) -> Any:
    parser = commands.add_parser(
        name,
        description=summary,
        epilog="examples:\n" + textwrap.indent(textwrap.dedent(examples).strip(), "  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or a later flag could break a script that works today
    )
    parser.set_defaults(run=run)
    return parser


def count(text: str) -> int:
    """A whole number, also written as 1e9 or 10_000."""
    number = float(text)
    if not number.is_integer():
        raise ValueError(text)
    return int(text) if text.isdecimal() else int(number)


def escaped(text: str) -> str:
    """Shells make a tab or a newline hard to type."""
    return text.replace("\\n", "\n").replace("\\t", "\t")


def add_options(parser: Any, options: type, *, only: Collection[str] = (), without: Collection[str] = ()) -> None:
    groups: dict[str, Any] = {}
    for field in dataclasses.fields(options):
        if field.name in without or (only and field.name not in only):
            continue
        about = dict(field.metadata)
        title, flag = about.pop("group"), about.pop("flag", f"--{field.name.replace('_', '-')}")
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        if field.default is False:
            about = {"help": about["help"], "action": "store_true"}
        elif field.default is True or field.name in ("bos", "eos"):
            about = {"help": about["help"], "action": argparse.BooleanOptionalAction}
        elif field.default is not None:
            about["help"] += f" (default: {field.default})"
        if about.pop("minimum", None) is not None:
            about["type"] = count
        if field.name in ("separator", "pair_separator", "delimiter"):
            about["type"] = escaped
        groups[title].add_argument(flag, dest=field.name, default=argparse.SUPPRESS, **about)


def given(arguments: Any, options: type) -> dict[str, Any]:
    """The options that were on the command line."""
    return {
        field.name: getattr(arguments, field.name) for field in dataclasses.fields(options) if field.name in arguments
    }


def add_foreign(parser: Any) -> None:
    group = parser.add_argument_group("what another tool's files don't record")
    group.add_argument("-t", "--tokenizer", help="the tokenizer that made the ids")
    group.add_argument("--dtype", help="the type of bare ids: uint16, uint32, ...")
    group.add_argument("--eos-id", type=count, metavar="ID", help="the id that follows each document")
    group.add_argument("--bos-id", type=count, metavar="ID", help="the id that precedes each document")


def foreign(arguments: Any) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("tokenizer", "dtype", "eos_id", "bos_id")}


def add_exploring(parser: Any) -> None:
    """For a command that goes through a split."""
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--split", metavar="NAME", help="(default: train)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--progress", action=argparse.BooleanOptionalAction, default=True, help="show a progress bar")
    add_foreign(parser)


def opened(arguments: Any) -> Any:
    from shardstore.read.open import open as open_store

    return open_store(arguments.store, arguments.split, **foreign(arguments))
