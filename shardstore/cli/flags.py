"""Make flags from the option dataclasses, and add the arguments that several commands share."""

import argparse
import dataclasses
import textwrap
from collections.abc import Callable, Collection
from typing import Any

from shardstore.checks import COUNT_FORMS, check_int, read_count
from shardstore.inputs.options import facts_of


def command(commands: Any, name: str, run: Callable[[Any], int | None], summary: str, examples: str) -> Any:
    """Add a command, and return its parser. `run` gets the parsed arguments, and may return an exit status."""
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
    """Read a flag's whole number. Its range is checked where it is used."""
    number = read_count(text)
    if number is None:
        raise argparse.ArgumentTypeError(f"must be {COUNT_FORMS}; got {text!r}")
    return number


def escaped(text: str) -> str:
    r"""Turn \n and \t in a flag's value into a newline and a tab, which are hard to type in a shell."""
    return text.replace("\\n", "\n").replace("\\t", "\t")


def _argparse_settings(field: dataclasses.Field[Any]) -> dict[str, Any]:
    facts = facts_of(field)
    if field.default is False:
        return {"help": facts.help, "action": "store_true"}
    if field.type in (bool, bool | None):
        return {"help": facts.help, "action": argparse.BooleanOptionalAction}
    settings = {"help": facts.help, "metavar": facts.metavar, "choices": facts.choices, **facts.for_argparse}
    if field.default is not None:
        settings["help"] += f" (default: {field.default})"
    if facts.minimum is not None:
        settings["type"] = count
    if facts.has_escapes:
        settings["type"] = escaped
    return settings


def add_options(parser: Any, options: type, *, only: Collection[str] = (), without: Collection[str] = ()) -> None:
    """Add a flag for each field of the `options` dataclass, under the heading of its group."""
    groups: dict[str, Any] = {}
    for field in dataclasses.fields(options):
        if field.name in without or (only and field.name not in only):
            continue
        facts = facts_of(field)
        if facts.group not in groups:
            groups[facts.group] = parser.add_argument_group(facts.group)
        flag = facts.flag or f"--{field.name.replace('_', '-')}"
        groups[facts.group].add_argument(flag, dest=field.name, default=argparse.SUPPRESS, **_argparse_settings(field))


def given(arguments: Any, options: type) -> dict[str, Any]:
    """Return the values of those fields of the `options` dataclass that were given on the command line."""
    return {
        field.name: getattr(arguments, field.name) for field in dataclasses.fields(options) if field.name in arguments
    }


def add_foreign(parser: Any) -> None:
    """Add the flags that describe another tool's token files."""
    group = parser.add_argument_group("what another tool's files don't record")
    group.add_argument("-t", "--tokenizer", help="the tokenizer that made the ids")
    group.add_argument("--dtype", help="the type of bare ids: uint16, uint32, ...")
    group.add_argument("--eos-id", type=count, metavar="ID", help="the id that follows each document")
    group.add_argument("--bos-id", type=count, metavar="ID", help="the id that precedes each document")


def foreign(arguments: Any) -> dict[str, Any]:
    """Return the values of the flags that `add_foreign` added, as keywords for `ss.open`."""
    return {name: getattr(arguments, name) for name in ("tokenizer", "dtype", "eos_id", "bos_id")}


def add_exploring(parser: Any) -> None:
    """Add the arguments of a command that goes through a whole split, such as `stats` or `search`."""
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--split", metavar="NAME", help="(default: train)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--progress", action=argparse.BooleanOptionalAction, default=True, help="show a progress bar")
    add_foreign(parser)


def add_limit(parser: Any) -> None:
    parser.add_argument(
        "--limit", type=count, metavar="N", help="list at most this many (default: 20; with --json, all)"
    )


def limit_of(arguments: Any) -> int | None:
    """Return how many results to list, or None for all."""
    if arguments.limit is None:
        return None if arguments.json else 20
    return check_int("--limit", arguments.limit, 0)


def opened(arguments: Any) -> Any:
    """Open the store and the split that the arguments name."""
    from shardstore.read.open import open as open_store

    return open_store(arguments.store, arguments.split, **foreign(arguments))
