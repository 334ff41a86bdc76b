"""info and verify."""

import json
import sys
from typing import Any

from shardstore.cli.flags import add_foreign, command, foreign
from shardstore.wording import counted, join_names, printable


def _split_facts(store: Any) -> dict[str, Any]:
    split, shards = store.reader.contents.split, store.reader.stream.shards
    framing, metadata = store.reader.framing, store.reader.metadata
    bounded = all(shard.boundaries for shard in shards) or framing.prefix or framing.suffix
    known = split.bytes is not None and split.table_bytes is not None
    return {
        "tokens": store.num_tokens,
        "documents": store.num_documents if bounded else None,
        "bytes": split.bytes,
        "table_bytes": split.table_bytes,
        "bytes_exact": split.bytes == split.table_bytes if known else None,
        "shards": len(shards),
        "masked": store.reader.has_mask,
        "order": split.order,
        "fingerprint": store.fingerprint,
        "origins": metadata.has_origins,
        "columns": metadata.schema().names if metadata.has_columns else [],
        "documents_without_columns": metadata.documents_without_columns(),
    }


def _facts(arguments: Any) -> dict[str, Any]:
    from shardstore.format.stored import read_history
    from shardstore.read.open import open as open_store
    from shardstore.read.open import split_names
    from shardstore.storage.address import storage_at

    storage = storage_at(arguments.store)
    path = storage.root
    stores = [open_store(path, name, **foreign(arguments)) for name in split_names(storage)]
    index = stores[0].reader.index
    builds = read_history(storage) if stores[0].format == "shardstore" else []
    counts: dict[str, int] = {}
    for build in builds:
        for what, number in build["summary"]["counts"].items():
            counts[what] = counts.get(what, 0) + number
    name = arguments.tokenizer or next((build["tokenizer"] for build in builds if "tokenizer" in build), None)
    return {
        "path": str(path),
        "format": stores[0].format,
        "dtype": stores[0].dtype.name,
        "vocab_size": stores[0].vocab_size,
        "tokenizer": index.tokenizer and {"name": name, **vars(index.tokenizer)},
        "framing": vars(index.framing),
        "sentences": index.sentences,
        "preferences": index.preferences,
        "splits": {store.split: _split_facts(store) for store in stores},
        "counts": counts,
    }


def _bytes_line(split: dict[str, Any]) -> str:
    size, table = split["bytes"], split["table_bytes"]
    if not size:
        return "the size of the text is unknown"
    line = f"{size:,} bytes of text, {size / split['tokens']:.2f} per token"
    if split["bytes_exact"]:
        return f"{line}; the token byte table matches it exactly"
    if table is None:
        return line
    return (
        f"{line}\n    the token byte table sums to {table:,}, off by {table - size:+,} ({table / size - 1:+.3%}): the "
        "tokenizer adds or drops text\n    (normalizing, unknown tokens, a dummy prefix), which skews BitsPerByte"
    )


def _info(arguments: Any) -> None:
    facts = _facts(arguments)
    if arguments.json:
        return print(json.dumps(facts, indent=2))
    tokenizer, framing = facts["tokenizer"], facts["framing"]
    lines = [f"{facts['path']}: {facts['format']}, {facts['dtype']}"]
    if tokenizer:
        name = f"{tokenizer['name']}, " if tokenizer["name"] else ""
        special = join_names([f"{role} {token}" for role, token in tokenizer["special_ids"].items()])
        lines.append(f"  tokenizer: {name}{tokenizer['kind']}, {facts['vocab_size']:,} ids; special: {special}")
    lines.append(f"  ids before a document: {framing['prefix']}; after it: {framing['suffix']}")
    for name, split in facts["splits"].items():
        sizes = [counted(split[key], key) for key in ("documents", "tokens", "shards") if split[key] is not None]
        notes = {"with a loss mask": split["masked"], "shuffled": split["order"] == "shuffled"}
        notes |= {"by line": facts["sentences"], "of preference pairs": facts["preferences"]}
        described = ", ".join(sizes + [note for note, applies in notes.items() if applies])
        lines += [f"  {name}: {described}", f"    {_bytes_line(split)}"]
        if split["columns"]:
            lacking = split["documents_without_columns"]
            note = f"; {counted(lacking, 'documents')} came without them" if lacking else ""
            lines.append(f"    columns: {join_names(split['columns'], 30)}{note}")
    if facts["counts"]:
        lines.append(f"  skipped or changed: {', '.join(f'{what}: {n:,}' for what, n in facts['counts'].items())}")
    print(printable("\n".join(lines)))


def _verify(arguments: Any) -> int:
    from shardstore.read.verify import unchecked_shards, verify

    faults = verify(arguments.store, add_checksums=arguments.add_checksums)
    print("\n".join(faults) or f"{arguments.store} is whole.")
    if faults:
        print(f"Bad files: {len(faults):,}. Restore them, or build again with --overwrite.", file=sys.stderr)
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
