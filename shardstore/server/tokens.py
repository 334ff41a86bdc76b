"""Tokens as the pages draw them, and the page that compares tokenizers."""

from typing import Any

import numpy as np

from shardstore.errors import OptionError
from shardstore.read.store import Store
from shardstore.server.catalog import Catalog
from shardstore.server.question import Question
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.speller import speller_of

PAGE_TOKENS = 2048
LONGEST_TEXT = 20_000  # characters


def tokenizer_of(store: Store) -> Tokenizer | None:
    return store.tokenizer if store.reader.index.tokenizer else None


def pieces_of(tokenizer: Tokenizer | None, ids: np.ndarray) -> list[bytes]:
    """Return each id's bytes. An id that the tokenizer lacks is spelled as its number."""
    if tokenizer is None:
        return [b"%d " % token for token in ids.tolist()]
    is_known = (ids >= 0) & (ids < tokenizer.vocab_size)
    pieces = speller_of(tokenizer).pieces[np.where(is_known, ids, 0).astype(np.int64)].views()
    return [bytes(piece) if known else b"<%d>" % token for token, known, piece in zip(ids.tolist(), is_known, pieces)]


def described_tokens(tokenizer: Tokenizer | None, ids: np.ndarray, scored: np.ndarray | None = None) -> dict[str, Any]:
    """Return the `Tokens` of static/api.js. The page itself joins the bytes into characters."""
    special = list(tokenizer.special_tokens.values()) if tokenizer else []
    return {
        "ids": ids.tolist(),
        "bytes": [piece.hex() for piece in pieces_of(tokenizer, ids)],
        "special": np.isin(ids, special).tolist(),
        "scored": None if scored is None else scored.tolist(),
    }


def _start_of_document(store: Store, number: int) -> str:
    start, stop = store.reader.boundaries.document_edges(number, number + 1).tolist()
    ids = store.tokens[start : min(stop, start + PAGE_TOKENS // 2)]
    return store.tokenizer.decode(ids, skip_special=True)[:LONGEST_TEXT]


def cuts(catalog: Catalog, question: Question) -> dict[str, Any]:
    """Cut a text, or the start of a document, with the store's tokenizer and with each further one."""
    store, text = catalog.split(question.text("data")), question.text("text", LONGEST_TEXT)
    if "document" in question:
        text = _start_of_document(store, question.number("document", most=store.num_documents - 1))
    named = [(tokenizer.name, tokenizer) for tokenizer in catalog.tokenizers]
    if own := tokenizer_of(store):
        named.insert(0, ("The store's tokenizer", own))
    if not named:
        raise OptionError("These files record no tokenizer. Start the server with -t TOKENIZER.")
    results = []
    for name, tokenizer in named:
        ids = np.array(tokenizer.encode(text), np.int64)
        results.append(
            {
                "name": name,
                "vocab_size": tokenizer.vocab_size,
                "is_exact": tokenizer.decode(ids) == text,
                "tokens": described_tokens(tokenizer, ids),
            }
        )
    return {"text": text, "bytes": len(text.encode(errors="replace")), "results": results}
