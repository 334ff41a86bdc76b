"""`stats`: what is in a split. One pass counts the tokens, hashes the documents and measures their repetition."""

from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import zstandard

from shardstore.format.stored import read_index
from shardstore.read.choice import tables_of
from shardstore.read.explore.duplicates import HASH, also_in, hashes_in, hashes_of, later_copies
from shardstore.read.explore.scan import Block, scan
from shardstore.read.split import SplitReader, own_contents
from shardstore.tokenizer.base import Tokenizer

LISTED = 10  # of each kind of example
MOST_GROUPS = 1000
_SHORTEST_RANKED = 32  # tokens, below which compression says nothing about repetition
_PERCENTILES = (1, 10, 25, 50, 75, 90, 99)


class _Seen(NamedTuple):
    first_document: int
    lengths: np.ndarray
    hashes: np.ndarray
    token_counts: np.ndarray
    most_repetitive: list[tuple[float, int]]  # the share of its size that a document compresses to, and its number


def _most_repetitive(block: Block, ids: np.ndarray) -> list[tuple[float, int]]:
    compress, data = zstandard.ZstdCompressor(level=-1).compress, ids.data  # That level only looks for repeats.
    shares = [
        (len(compress(data[start:stop])) / ((stop - start) * ids.itemsize), document)
        for document, (start, stop) in enumerate(pairwise(block.document_edges.tolist()), block.first_document)
        if stop - start >= _SHORTEST_RANKED
    ]
    return sorted(shares)[:LISTED]


def _look_at(block: Block) -> _Seen:
    ids = block.ids()
    lengths, counts = np.diff(block.document_edges), np.bincount(ids.astype(np.int64))
    return _Seen(block.first_document, lengths, hashes_in(block, ids), counts, _most_repetitive(block, ids))


def length_facts(lengths: np.ndarray) -> dict[str, Any]:
    percentiles = np.percentile(lengths, _PERCENTILES, method="inverted_cdf").astype(int).tolist()
    histogram = []
    for bits in range(int(lengths.min()).bit_length(), int(lengths.max()).bit_length() + 1):
        low, high = (1 << bits) // 2, (1 << bits) - 1
        in_range = lengths[(lengths >= low) & (lengths <= high)]
        histogram.append({"from": low, "to": high, "documents": len(in_range), "tokens": int(in_range.sum())})
    return {
        "min": int(lengths.min()),
        "mean": float(lengths.mean()),
        "max": int(lengths.max()),
        "percentiles": dict(zip(map(str, _PERCENTILES), percentiles)),
        "histogram": histogram,
    }


def tokens_by(reader: SplitReader, by: str, batches: list[range] | None = None) -> dict[str, Any]:
    """Count documents and tokens for each value of the column `by`, and return the largest groups."""
    import pyarrow as pa

    from shardstore.columns.tables import as_text

    documents: Counter[Any] = Counter()
    tokens: Counter[Any] = Counter()
    for batch, table in tables_of(reader, [by], batches):
        values, kind = table[by], table[by].type
        if not (pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.bool_())):
            values = as_text(values.to_pylist())
        lengths = np.diff(reader.boundaries.document_edges(batch.start, batch.stop))
        grouped = pa.table({"value": values, "tokens": lengths}).group_by("value", use_threads=False)
        for row in grouped.aggregate([("tokens", "sum"), ("tokens", "count")]).to_pylist():
            documents[row["value"]] += row["tokens_count"]
            tokens[row["value"]] += row["tokens_sum"]
    largest = tokens.most_common(MOST_GROUPS)
    rows = [{"value": value, "documents": documents[value], "tokens": count} for value, count in largest]
    return {"by": by, "count": len(tokens), "largest": rows}


def _token_facts(counts: np.ndarray, tokenizer: Tokenizer | None) -> dict[str, Any]:
    def described(token: int) -> dict[str, Any]:
        is_known = tokenizer is not None and token < tokenizer.vocab_size
        text = tokenizer.piece(token).decode(errors="backslashreplace") if tokenizer and is_known else None
        return {"id": token, "text": text, "count": int(counts[token])}

    most_used = np.argsort(-counts, kind="stable")[: min(LISTED, np.count_nonzero(counts))]
    unused = np.flatnonzero(counts == 0).tolist()
    return {
        "most_used_tokens": list(map(described, most_used.tolist())),
        "unused_tokens": {"count": len(unused), "ids": unused, "examples": list(map(described, unused[-LISTED:]))},
    }


def _val_in_train(reader: SplitReader, hashes: np.ndarray, progress: bool) -> dict[str, Any] | None:
    """Find the val documents that are also in train. `reader` may be of either. Return None if one is missing."""
    name = {"train": "val", "val": "train"}.get(reader.contents.name)
    if reader.contents.format != "shardstore" or name is None or name not in read_index(reader.storage).splits:
        return None
    other = SplitReader(own_contents(reader.storage, name), mapped=False, check=True)
    by_name = {name: hashes_of(other, progress), reader.contents.name: hashes}
    leaked = also_in(by_name["val"], by_name["train"])
    val = other if name == "val" else reader
    examples = val.with_origins(leaked[:LISTED])
    return {"documents": len(leaked), "of": len(by_name["val"]), "examples": examples}


def stats(reader: SplitReader, tokenizer: Tokenizer | None, by: str | None, progress: bool) -> dict[str, Any]:
    by = "input" if by is None and reader.metadata.has_origins else by
    groups = None if by is None else tokens_by(reader, by)  # first, so that a wrong name fails at once

    lengths, hashes = np.empty(reader.documents, np.int64), np.empty(reader.documents, HASH)
    counts = np.zeros(reader.index.vocab_size, np.int64)
    ranked: list[tuple[float, int]] = []
    for seen in scan(reader, _look_at, "Counting", progress):
        documents = slice(seen.first_document, seen.first_document + len(seen.lengths))
        lengths[documents] = seen.lengths
        hashes[documents] = seen.hashes
        counts = np.pad(counts, (0, max(len(seen.token_counts) - len(counts), 0)))  # if the vocabulary isn't known
        counts[: len(seen.token_counts)] += seen.token_counts
        ranked = sorted(ranked + seen.most_repetitive)[:LISTED]

    repetitive = reader.with_origins(np.array([document for _, document in ranked], np.int64))
    for entry, (share, document) in zip(repetitive, ranked):
        entry |= {"tokens": int(lengths[document]), "compresses_to": share}
    copies = later_copies(hashes)
    duplicates = {"documents": len(copies), "tokens": int(lengths[copies].sum())}
    return {
        "split": reader.contents.name,
        "documents": reader.documents,
        "tokens": reader.stream.length,
        "lengths": length_facts(lengths),
        "groups": groups,
        **_token_facts(counts, tokenizer),
        "most_repetitive": repetitive,
        "duplicates": duplicates | {"examples": reader.with_origins(copies[:LISTED])},
        "val_in_train": _val_in_train(reader, hashes, progress),
    }
