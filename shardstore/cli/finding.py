"""The `search` and `overlap` commands, which find texts in a store."""

import json
from collections.abc import Iterator
from typing import Any

from shardstore.cli.flags import add_exploring, add_options, command, count, given, opened
from shardstore.inputs.options import ERRORS, INPUT, ReadOptions
from shardstore.wording import counted, described_document, described_origin, one_line

_CONTEXT = 60  # bytes on each side of a match


def _limit(arguments: Any) -> int | None:
    """Return how many results to list, or None for all."""
    from shardstore.checks import check_int

    if arguments.limit is None:
        return None if arguments.json else 20
    return check_int("--limit", arguments.limit, 0)


def _print_rest(total: int, shown: int) -> None:
    if shown < total:
        print(f"and {total - shown:,} more, which --limit or --json lists")


def _search(arguments: Any) -> None:
    from shardstore.read.explore.search import Search

    store = opened(arguments)
    limit = _limit(arguments)
    search = Search(store.reader, store.tokenizer, arguments.text)
    found = search.documents(arguments.progress)
    matches = store.reader.with_origins(found[:limit])
    for match in matches:
        match["before"], match["match"], match["after"] = search.context(match["document"], _CONTEXT)
    if arguments.json:
        return print(json.dumps({"documents": len(found), "of": store.num_documents, "matches": matches}, indent=2))
    print(f"Found in {len(found):,} of {counted(store.num_documents, 'documents')}.")
    for match in matches:
        print(one_line(described_document(match)))
        print(one_line(f"  {match['before']}[[{match['match']}]]{match['after']}"))
    _print_rest(len(found), len(matches))


def _overlap(arguments: Any) -> None:
    import numpy as np

    from shardstore.errors import InputError
    from shardstore.inputs.documents import document_batches
    from shardstore.inputs.find.find import find
    from shardstore.records.origins import Origins

    store = opened(arguments)
    limit = _limit(arguments)
    options = ReadOptions.of(given(arguments, ReadOptions))
    batches: list[Origins] = []

    def texts() -> Iterator[str]:
        for documents in document_batches(find(arguments.benchmarks, options), options):
            batches.append(documents.origins)
            yield from documents.values

    pairs = store.overlap(texts(), arguments.n, progress=arguments.progress)
    if not batches:
        raise InputError("The benchmark files hold no text. Check them, and --text-field.")
    items = Origins.joined(batches)
    shown = pairs[:limit]
    totals = {
        "n": arguments.n,
        "items": len(items.numbers),
        "items_found": len(np.unique(pairs[:, 0])),
        "documents_found": len(np.unique(pairs[:, 1])),
    }
    rows = [
        {"item": item, "item_origin": items.place(item).as_origin(), **document}
        for item, document in zip(shown[:, 0].tolist(), store.reader.with_origins(shown[:, 1]))
    ]
    if arguments.json:
        return print(json.dumps(totals | {"pairs": rows}, indent=2))
    print(
        f"{totals['items_found']:,} of {counted(totals['items'], 'items')} share a run of {arguments.n} tokens with "
        f"{counted(totals['documents_found'], 'documents')}."
    )
    for row in rows:
        print(one_line(f"  {described_origin(row['item_origin'])}: {described_document(row)}"))
    _print_rest(len(pairs), len(rows))


def add_commands(commands: Any) -> None:
    limit = {"type": count, "metavar": "N", "help": "list at most this many (default: 20; with --json, all)"}
    summary = "Find the documents that contain a text, however it was cut into tokens."
    parser = command(commands, "search", _search, summary, "shardstore search corpus 'lorem ipsum'")
    add_exploring(parser)
    parser.add_argument("text", metavar="TEXT", help="put -- before a text that starts with a dash")
    parser.add_argument("--limit", **limit)

    summary = "Find the test items that share a run of tokens with a document."
    example = "shardstore overlap corpus test.jsonl --text-field question"
    parser = command(commands, "overlap", _overlap, summary, example)
    add_exploring(parser)
    parser.add_argument("benchmarks", nargs="+", metavar="BENCHMARK_FILE", help="anything that `build` reads")
    parser.add_argument("-n", type=count, default=13, help="the tokens in a run (default: 13)")
    parser.add_argument("--limit", **limit)
    reading_options = ReadOptions.names_where(lambda facts: facts.group in (INPUT, ERRORS))
    add_options(parser, ReadOptions, only=reading_options)
