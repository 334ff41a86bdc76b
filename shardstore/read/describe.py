"""The facts of a store and of a document, as the plain values that `info` and `show` print."""

from itertools import groupby
from typing import Any

import numpy as np

from shardstore.format.stored import read_history
from shardstore.read.open import open as open_store
from shardstore.read.open import split_names
from shardstore.read.store import Store
from shardstore.storage.address import storage_at


def facts_of_split(store: Store) -> dict[str, Any]:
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


def facts_of_store(path: Any, **known: Any) -> dict[str, Any]:
    """Return the facts of a store and of each of its splits. `known` is what other tools' files don't record."""
    storage = storage_at(path)
    path = storage.root
    stores = [open_store(path, name, **known) for name in split_names(storage)]
    index = stores[0].reader.index
    builds = read_history(storage) if stores[0].format == "shardstore" else []
    counts: dict[str, int] = {}
    for build in builds:
        for what, number in build["summary"]["counts"].items():
            counts[what] = counts.get(what, 0) + number
    name = known.get("tokenizer") or next((build["tokenizer"] for build in builds if "tokenizer" in build), None)
    return {
        "path": str(path),
        "format": stores[0].format,
        "dtype": stores[0].dtype.name,
        "vocab_size": stores[0].vocab_size,
        "tokenizer": index.tokenizer and {"name": name, **vars(index.tokenizer)},
        "framing": vars(index.framing),
        "sentences": index.sentences,
        "preferences": index.preferences,
        "splits": {store.split: facts_of_split(store) for store in stores},
        "counts": counts,
    }


def _text_of(store: Store, number: int, ids: list[int], scored: list[bool]) -> str:
    """Decode a document, with a line for each sequence, and [[...]] around what takes loss."""
    boundaries, lines = store.reader.boundaries, []
    spans = [boundaries.sequence_span(sequence) for sequence in boundaries.sequences_of(number)]
    for side, (start, stop) in enumerate(spans):
        if store.reader.index.preferences:
            lines.append(("--- chosen", "--- rejected")[side])
        runs = groupby(range(start - spans[0][0], stop - spans[0][0]), scored.__getitem__)
        texts = [(takes_loss, store.tokenizer.decode([ids[i] for i in run])) for takes_loss, run in runs]
        lines.append("".join(f"[[{text}]]" if takes_loss else text for takes_loss, text in texts))
    return "\n".join(lines)


def facts_of_document(store: Store, number: int, *, wants_ids: bool = False) -> dict[str, Any]:
    """Return a document's length, origin and columns, and its text or its ids."""
    ids = store.documents[number].tolist()
    number %= store.num_documents
    scored = [False] * len(ids)
    if store.reader.has_mask:
        edges = store.reader.boundaries.document_edges(number, number + 1)
        scored = store.reader.takes_loss(edges[:1], edges[1:]).tolist()
    facts = {"split": store.split, "document": number, "tokens": len(ids), "origin": store.origin(number)}
    facts["masked"] = any(scored)
    store.reader.forget_metadata()
    if store.reader.metadata.has_columns:
        [facts["columns"]] = store.reader.metadata.columns(np.array([number])).to_pylist()
    if wants_ids or store.reader.index.tokenizer is None:
        return facts | {"ids": ids}
    return facts | {"text": _text_of(store, number, ids, scored)}
