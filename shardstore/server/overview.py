"""The overview: a store's facts, the charts of a split, and a mixture's shares."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from shardstore.errors import OptionError
from shardstore.format.stored import read_history
from shardstore.loader.loader import Loader
from shardstore.order import hash64
from shardstore.read.describe import facts_of_split
from shardstore.read.explore.stats import length_facts, tokens_by
from shardstore.read.store import Store
from shardstore.server.catalog import Catalog
from shardstore.server.question import Question
from shardstore.views.base import View
from shardstore.views.mixture import Mixture

_PLACES, _DOCUMENTS_AT_A_PLACE = 12, 4096  # of a sample. Each place costs the index and the columns of a shard.
_MOST_COUNTED = 500_000  # documents, without a sample
_MOST_GROUPS = 12


def _mixture_in(run: Loader | View) -> Mixture | None:
    innermost = (run.view if isinstance(run, Loader) else run).without_transforms()
    return innermost if isinstance(innermost, Mixture) else None


def contents(catalog: Catalog, question: Question) -> dict[str, Any]:
    """List what is served. A page asks this as it loads, so a reload shows what has been appended."""
    for served in catalog.stores.values():
        served.refresh()
    runs = [{"name": name, "is_mixture": _mixture_in(run) is not None} for name, run in catalog.runs.items()]
    return {"splits": list(catalog.split_names()), "runs": runs}


def store_facts(catalog: Catalog, question: Question) -> dict[str, Any]:
    store = catalog.split(question.text("data"))
    name = question.text("data").partition("/")[0]
    served, index = catalog.stores[name], store.reader.index
    builds = read_history(served.storage) if store.format == "shardstore" else []
    return {
        "name": name,
        "path": str(store.path),
        "has_files": served.has_files,
        "dtype": store.dtype.name,
        "vocab_size": store.vocab_size,
        "tokenizer": next((build["tokenizer"] for build in builds if "tokenizer" in build), None)
        or (index.tokenizer and index.tokenizer.kind),
        "framing": vars(index.framing),
        "preferences": index.preferences,
        "splits": [{"name": split} | facts_of_split(served.split(split)) for split in served.split_names],
    }


def _sample_of(store: Store) -> list[range]:
    """Return all the documents if that is quick, and else a stretch of them from each twelfth of the split."""
    count, shards = store.num_documents, len(store.reader.stream.shards)
    most_shards = _PLACES if store.reader.stream.is_remote else 5 * _PLACES
    if count <= _MOST_COUNTED and shards <= most_shards:
        return store.reader.batches_of_documents()
    places = min(_PLACES, count)
    part = count // places
    size = max(min(_DOCUMENTS_AT_A_PLACE, count // shards, part), 1)
    firsts = np.arange(places) * count // places + (hash64(np.arange(places)) % (part - size + 1)).astype(np.int64)
    return [range(first, first + size) for first in firsts.tolist()]


def charts(catalog: Catalog, question: Question) -> dict[str, Any]:
    store = catalog.split(question.text("data"))
    reader, sample = store.reader, _sample_of(store)
    metadata = reader.metadata
    names = ["input"] * metadata.has_origins + (metadata.schema().names if metadata.has_columns else [])

    def lengths_of(documents: range) -> np.ndarray:
        metadata.origins(reader.stored_numbers(documents[:1]))  # which it then holds, for the groups
        return np.diff(reader.boundaries.document_edges(documents.start, documents.stop))

    with ThreadPoolExecutor(_PLACES) as pool:  # In a bucket, each place is a wait.
        lengths = np.concatenate(list(pool.map(lengths_of, sample)))
    groups = tokens_by(reader, question.choice("by", names), sample) if names else None
    if groups and groups["count"] == 1 and len(names) > 1 and "by" not in question:  # One bar would say nothing.
        groups = tokens_by(reader, names[1], sample)
    if groups:
        largest = groups["largest"][:_MOST_GROUPS]
        groups["largest"] = [
            row | {"value": None if row["value"] is None else f"{row['value']!s:.300}"} for row in largest
        ]
    return {
        "counted": len(lengths),
        "counted_tokens": int(lengths.sum()),
        "total": store.num_documents,
        "lengths": length_facts(lengths),
        "groups": groups,
        "columns": list(dict.fromkeys(names)),
    }


def shares(catalog: Catalog, question: Question) -> dict[str, Any]:
    """Follow a mixture through a run of so many tokens. By default, the run reaches well into its last stage."""
    run = catalog.runs.get(question.text("run"))
    mixture = None if run is None else _mixture_in(run)
    if mixture is None:
        raise OptionError("This server has no such mixture. Start it with a mixture's TOML file.")
    epochs = (run.epochs if isinstance(run, Loader) else None) or 1
    usual_rows = max(epochs * len(mixture), mixture.saved_stages()[-1][0] * 5 // 4)
    rows = question.number("tokens", usual_rows * mixture.seq_len, mixture.seq_len) // mixture.seq_len
    counts, passes = mixture.counts(rows), mixture.passes(rows)
    stages = [(start, weights) for start, weights in mixture.saved_stages() if start < rows]
    sources = []
    for name, view in mixture.sources.items():
        stores = view.backing_stores()
        sources.append(
            {
                "name": name,
                "data": catalog.name_of(stores[0]) if stores else None,
                "tokens": counts[name] * mixture.seq_len,
                "passes": passes[name],
                "shares": [weights.get(name, 0) / sum(weights.values()) for _, weights in stages],
            }
        )
    stage_starts = [start * mixture.seq_len for start, _ in stages]
    return {"tokens": rows * mixture.seq_len, "stages": stage_starts, "sources": sources}
