"""The `info` and `verify` commands, which describe a store and check it for damage."""

import json
import sys
from typing import Any

from shardstore.cli.flags import add_foreign, command, foreign
from shardstore.wording import counted, join_names, one_line


def _bytes_lines(split: dict[str, Any]) -> list[str]:
    """Describe the size of a split's text, and how closely the token byte table matches it."""
    size, table = split["bytes"], split["table_bytes"]
    if not size:
        return ["the size of the text is unknown"]
    line = f"{size:,} bytes of text, {size / split['tokens']:.2f} per token"
    if split["bytes_exact"]:
        return [f"{line}; the token byte table matches it exactly"]
    if table is None:
        return [line]
    difference = f"off by {table - size:+,} ({table / size - 1:+.3%})"
    return [
        line,
        f"the token byte table sums to {table:,}, {difference}: the tokenizer adds or drops text",
        "(normalizing, unknown tokens, a dummy prefix), which skews BitsPerByte",
    ]


def _info(arguments: Any) -> None:
    from shardstore.read.describe import facts_of_store

    facts = facts_of_store(arguments.store, **foreign(arguments))
    if arguments.json:
        return print(json.dumps(facts, indent=2))
    tokenizer = facts["tokenizer"]
    framing = facts["framing"]
    lines = [f"{facts['path']}: {facts['format']}, {facts['dtype']}"]
    if tokenizer:
        name = f"{tokenizer['name']}, " if tokenizer["name"] else ""
        special = join_names([f"{role} {token}" for role, token in tokenizer["special_ids"].items()])
        lines.append(f"  tokenizer: {name}{tokenizer['kind']}, {facts['vocab_size']:,} ids; special: {special}")
    lines.append(f"  ids before a document: {framing['prefix']}; after it: {framing['suffix']}")
    for name, split in facts["splits"].items():
        sizes = [counted(split[key], key) for key in ("documents", "tokens", "shards") if split[key] is not None]
        notes = {
            "with a loss mask": split["masked"],
            "shuffled": split["order"] == "shuffled",
            "by line": facts["sentences"],
            "of preference pairs": facts["preferences"],
        }
        described = ", ".join(sizes + [note for note, applies in notes.items() if applies])
        lines += [f"  {name}: {described}", *(f"    {line}" for line in _bytes_lines(split))]
        if split["columns"]:
            lacking = split["documents_without_columns"]
            note = f"; {counted(lacking, 'documents')} came without them" if lacking else ""
            lines.append(f"    columns: {join_names(split['columns'], 30)}{note}")
    if facts["counts"]:
        lines.append(f"  skipped or changed: {', '.join(f'{what}: {n:,}' for what, n in facts['counts'].items())}")
    print("\n".join(map(one_line, lines)))


def _verify(arguments: Any) -> int:
    from shardstore.read.verify import unchecked_shards, verify

    faults = verify(arguments.store, add_checksums=arguments.add_checksums)
    print("\n".join(faults) or f"{arguments.store} is whole.")
    if faults:
        mending = "`shardstore copy GOOD_COPY STORE --overwrite` mends them, and so does a build with --overwrite."
        print(f"Bad files: {len(faults):,}. {mending}", file=sys.stderr)
    elif unchecked := unchecked_shards(arguments.store):
        print(f"Readers can't check {counted(unchecked, 'shards')} of it. Give --add-checksums.", file=sys.stderr)
    return 1 if faults else 0


def add_commands(commands: Any) -> None:
    examples = """
        shardstore info corpus
        shardstore info 'fineweb10B/*.bin' --bos-id 50256 --json
        """
    parser = command(commands, "info", _info, "Describe a store, or another tool's token files.", examples)
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_foreign(parser)

    summary = "Check checksums, sizes, boundaries and ids, and name each bad file."
    parser = command(commands, "verify", _verify, summary, "shardstore verify corpus")
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--add-checksums", action="store_true", help="write block checksums for shards that lack them")
