"""The list of documents, and one document.

A search keeps no state here. Each question looks a little further, and its answer says where to go on. So the page can
show the progress, and cancels by asking no more.
"""

import time
from bisect import bisect_right
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import numpy as np

from shardstore.ranges import offsets_of
from shardstore.read.choice import judge
from shardstore.read.explore.scan import blocks_of
from shardstore.read.explore.search import Search
from shardstore.read.store import Store
from shardstore.server.catalog import Catalog
from shardstore.server.question import Question
from shardstore.server.tokens import PAGE_TOKENS, described_tokens, pieces_of, tokenizer_of

PAGE_DOCUMENTS = 25
_SECONDS = 0.25  # of looking, for one question
_DOCUMENTS_AT_ONCE = 1 << 16
_PREVIEW_TOKENS, _PREVIEW_CHARACTERS = 256, 240
_LONGEST_SHARED_START = 5  # words that all previews of a page may start with
_LONGEST_VALUE = 500  # characters of a column's value
_MOST_SEQUENCES = PAGE_TOKENS  # that a page can have


def _search_in(store: Store, question: Question) -> Search | None:
    return Search(store.reader, store.tokenizer, question.text("search")) if "search" in question else None


def _stretches(store: Store, first: int) -> Iterator[range]:
    """Cut the documents from `first` on into stretches, each within one file of columns."""
    for batch in store.reader.batches_of_documents():
        for start in range(max(batch.start, first), batch.stop, _DOCUMENTS_AT_ONCE):
            yield range(start, min(start + _DOCUMENTS_AT_ONCE, batch.stop))


def _candidates(store: Store, first: int, where: str, search: Search | None) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the documents that fit, a few at a time, and with them the number of the next to look at."""
    for stretch in _stretches(store, first):
        fitting = np.arange(stretch.start, stretch.stop)
        if where:
            fitting = fitting[judge(where, store.reader, [stretch])[0]]
        if search is None or not len(fitting):
            yield fitting, stretch.stop
            continue
        for block in blocks_of(store.reader, stretch):
            stop = block.first_document + len(block.sequence_offsets) - 1
            in_block = fitting[slice(*fitting.searchsorted([block.first_document, stop]))]
            yield np.intersect1d(in_block, search.documents_in(block)) if len(in_block) else in_block, stop


def _find(store: Store, first: int, count: int, where: str, search: Search | None) -> tuple[list[int], int]:
    """Look until there are enough documents or the time is up. Return them, and where to go on."""
    found: list[int] = []
    deadline = time.monotonic() + _SECONDS
    for documents, stop in _candidates(store, first, where, search):
        found += documents[:count].tolist()
        if len(found) >= count:
            return found[:count], found[count - 1] + 1
        if time.monotonic() > deadline:
            return found, stop
    return found, store.num_documents


def _facts_of(store: Store, numbers: list[int]) -> list[dict[str, Any]]:
    """Return each document's number, length, origin and columns."""
    reader, documents = store.reader, np.array(numbers, np.int64)
    facts = reader.with_origins(documents)
    rows: list[dict[str, Any]] = [{}] * len(numbers)
    if numbers and reader.metadata.has_columns:
        rows = reader.metadata.columns(reader.stored_numbers(documents)).to_pylist()
    for document, number, row in zip(facts, numbers, rows):
        start, stop = reader.boundaries.document_edges(number, number + 1).tolist()
        columns = [[name, None if value is None else f"{value!s:.{_LONGEST_VALUE}}"] for name, value in row.items()]
        document |= {"start": start, "tokens": stop - start, "columns": columns}
    return facts


def _previews(store: Store, documents: list[dict[str, Any]]) -> list[str]:
    starts = np.array([document["start"] for document in documents], np.int64)
    lengths = np.array([min(document["tokens"], _PREVIEW_TOKENS) for document in documents], np.int64)
    pieces = pieces_of(tokenizer_of(store), store.reader.stream.gather(starts, starts + lengths))
    edges = offsets_of(lengths).tolist()
    texts = (b"".join(pieces[start:stop]).decode(errors="ignore") for start, stop in zip(edges, edges[1:]))
    words = [text.split() for text in texts]
    shared = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*words)))
    if len(words) > 1 and _LONGEST_SHARED_START < shared < min(map(len, words)):  # as of a system prompt
        words = [["…", *text_words[shared:]] for text_words in words]
    return [" ".join(text_words)[:_PREVIEW_CHARACTERS] for text_words in words]


def listing(catalog: Catalog, question: Question) -> dict[str, Any]:
    store = catalog.split(question.text("data"))
    first = question.number("from", most=store.num_documents)
    count = question.number("count", PAGE_DOCUMENTS, 1, PAGE_DOCUMENTS)
    where, search = question.text("where"), _search_in(store, question)
    if where or search:
        numbers, following = _find(store, first, count, where, search)
    else:
        following = min(first + count, store.num_documents)
        numbers = list(range(first, following))

    documents = _facts_of(store, numbers)
    if search:
        for document in documents:
            document["at"], *document["preview"] = search.first_match(document["document"], _PREVIEW_CHARACTERS // 2)
    elif documents:
        for document, preview in zip(documents, _previews(store, documents)):
            document["at"], document["preview"] = 0, [preview, "", ""]
    return {"documents": documents, "next": following, "total": store.num_documents}


def _start_of_character(store: Store, token: int, start: int, stop: int) -> int:
    """Move a page's edge back by up to three tokens, so that it doesn't fall within a character."""
    if not start < token < stop:
        return token
    first = max(token - 3, start)
    pieces = pieces_of(tokenizer_of(store), store.tokens[first : token + 1])
    starts_one = [place for place, piece in enumerate(pieces, first) if not b"\x80" <= piece[:1] <= b"\xbf"]
    return max(starts_one, default=token)


def _page_of(store: Store, start: int, stop: int, at: int, search: Search | None) -> dict[str, Any]:
    """Describe the page of a span that starts about `at` tokens into it."""
    edges = (min(start + offset, stop) for offset in (at, at + PAGE_TOKENS))
    first, last = (_start_of_character(store, edge, start, stop) for edge in edges)
    ids = store.tokens[first:last]
    scored = store.reader.takes_loss(np.array([first]), np.array([last])) if store.reader.has_mask else None
    tokens = described_tokens(tokenizer_of(store), ids, scored)
    return tokens | {
        "first": first - start,
        "length": stop - start,
        "matches": search.matches_in(ids) if search else [],
    }


def _line_starts(store: Store, number: int, first: int, stop: int) -> list[int]:
    """Return where a document's later lines start between two tokens of the split, counted from the first of them."""
    boundaries = store.reader.boundaries
    lines = boundaries.sequences_of(number)
    before = bisect_right(lines, first, key=lambda line: boundaries.sequence_span(line)[0])
    later = lines[before:][:_MOST_SEQUENCES]
    starts = boundaries.sequence_edges(later.start, later.stop)[:-1] if later else np.zeros(0, int)
    return (starts[starts < stop] - first).tolist()


def document(catalog: Catalog, question: Question) -> dict[str, Any]:
    """Describe a document, with one page of its tokens. A preference pair has a page of each side."""
    store = catalog.split(question.text("data"))
    number = question.number("document", most=store.num_documents - 1)
    [facts], boundaries = _facts_of(store, [number]), store.reader.boundaries
    spans = [(facts["start"], facts["start"] + facts["tokens"])]
    if store.reader.index.preferences:
        spans = list(map(boundaries.sequence_span, boundaries.sequences_of(number)))
    at = question.number("at", most=max(stop - start for start, stop in spans)) // PAGE_TOKENS * PAGE_TOKENS
    search = _search_in(store, question)
    sides = [_page_of(store, start, stop, at, search) for start, stop in spans]
    if store.reader.index.sentences:
        first = facts["start"] + sides[0]["first"]
        sides[0]["lines"] = _line_starts(store, number, first, first + len(sides[0]["ids"]))
    return facts | {"sides": sides, "at": at, "page": PAGE_TOKENS, "total": store.num_documents}
