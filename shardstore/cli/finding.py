"""The `search` command, which finds a text in a store."""

import json
from typing import Any

from shardstore.cli.flags import add_exploring, add_limit, command, limit_of, opened
from shardstore.wording import counted, described_document, one_line

_CONTEXT = 60  # bytes on each side of a match


def _search(arguments: Any) -> None:
    from shardstore.read.explore.search import Search

    store = opened(arguments)
    limit = limit_of(arguments)
    search = Search(store.reader, store.tokenizer, arguments.text)
    found = search.documents(arguments.progress)
    matches = store.reader.with_origins(found[:limit])
    for match in matches:
        _, match["before"], match["match"], match["after"] = search.first_match(match["document"], _CONTEXT)
    if arguments.json:
        return print(json.dumps({"documents": len(found), "of": store.num_documents, "matches": matches}, indent=2))
    print(f"Found in {len(found):,} of {counted(store.num_documents, 'documents')}.")
    for match in matches:
        print(one_line(described_document(match)))
        print(one_line(f"  {match['before']}[[{match['match']}]]{match['after']}"))
    if len(matches) < len(found):
        print(f"and {len(found) - len(matches):,} more, which --limit or --json lists")


def add_commands(commands: Any) -> None:
    summary = "Find the documents that contain a text, however it was cut into tokens."
    parser = command(commands, "search", _search, summary, "shardstore search corpus 'lorem ipsum'")
    add_exploring(parser)
    parser.add_argument("text", metavar="TEXT", help="put -- before a text that starts with a dash")
    add_limit(parser)
