"""The `show` command, which prints a document with its origin and its columns."""

import json
import sys
from typing import Any

from shardstore.cli.flags import add_foreign, command, count, opened
from shardstore.errors import OptionError
from shardstore.wording import described_origin, one_line, printable


def _print(facts: dict[str, Any], documents: int) -> None:
    heading = f"{facts['split']} document {facts['document']:,} of {documents:,}: {facts['tokens']:,} tokens"
    if facts["origin"]:
        heading += f", from {described_origin(facts['origin'])}"
    if facts["masked"]:
        heading += "; [[...]] takes loss"
    print(one_line(heading), file=sys.stderr)
    for name, value in facts.get("columns", {}).items():
        print(one_line(f"  {name}: {value!s:.200}"), file=sys.stderr)
    print(printable(facts["text"]) if "text" in facts else " ".join(map(str, facts["ids"])), flush=True)


def _show(arguments: Any) -> None:
    from shardstore.read.describe import facts_of_document

    if arguments.sample is not None and arguments.document is not None:
        raise OptionError("Give either a document's number or --sample.")
    store = opened(arguments)
    numbers = [arguments.document or 0]
    if arguments.sample is not None:
        numbers = store.random_documents(arguments.sample, arguments.seed).tolist()
    shown = (facts_of_document(store, number, wants_ids=arguments.ids) for number in numbers)
    if arguments.json:
        return print(json.dumps(next(shown) if arguments.sample is None else list(shown), indent=2, default=str))
    for facts in shown:
        _print(facts, store.num_documents)


def add_commands(commands: Any) -> None:
    examples = """
        shardstore show corpus 17
        shardstore show corpus --sample 5
        shardstore show corpus --split val --ids
        """
    summary = "Print a document with its origin and its columns, with control characters escaped."
    parser = command(commands, "show", _show, summary, examples)
    add = parser.add_argument
    add("store", metavar="STORE")
    add("document", nargs="?", type=int, metavar="DOCUMENT", help="its number (default: 0)")
    add("--split", metavar="NAME", help="(default: train)")
    add("--sample", type=count, metavar="N", help="print this many random documents")
    add("--seed", type=count, default=0, help="of the sample (default: 0)")
    add("--ids", action="store_true", help="print the ids, not the text")
    add("--json", action="store_true", help="print JSON")
    add_foreign(parser)
