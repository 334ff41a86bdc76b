"""The `overlap` and `near-duplicates` commands, which find what should be left out of a store."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from shardstore.cli.flags import add_exploring, add_limit, add_options, command, count, foreign, given, limit_of, opened
from shardstore.inputs.options import ERRORS, INPUT, ReadOptions
from shardstore.pipeline.options import BuildOptions
from shardstore.wording import counted, described_document, described_origin, one_line

_RANKED_PAIRS = 200  # The sample is chosen among so many random pairs.
_COMPARED_TOKENS = 1 << 16  # of each document, to find the place where two differ
_BEFORE, _AFTER = 3, 9  # words around that place


def _overlap(arguments: Any) -> None:
    import numpy as np

    from shardstore.errors import InputError
    from shardstore.inputs.documents import document_batches
    from shardstore.inputs.find.find import find
    from shardstore.records.origins import Origins

    store = opened(arguments)
    limit = limit_of(arguments)
    options = ReadOptions.of(given(arguments, ReadOptions))
    batches: list[Origins] = []

    def texts() -> Iterator[str]:
        for documents in document_batches(find(arguments.benchmarks, options), options):
            batches.append(documents.origins)
            yield from documents.values

    settings = {name: getattr(arguments, name) for name in ("n", "words", "boilerplate", "progress")}
    pairs = store.overlap(texts(), **settings)
    if not batches:
        raise InputError("The benchmark files hold no text. Check them, and --text-field.")
    items = Origins.joined(batches)
    shown = pairs[:limit]
    run = f"{arguments.words} words" if arguments.words else f"{arguments.n} tokens"
    totals = {
        **({"words": arguments.words} if arguments.words else {"n": arguments.n}),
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
        f"{totals['items_found']:,} of {counted(totals['items'], 'items')} share a run of {run} with "
        f"{counted(totals['documents_found'], 'documents')}."
    )
    for row in rows:
        print(one_line(f"  {described_origin(row['item_origin'])}: {described_document(row)}"))
    if len(rows) < len(pairs):
        print(f"and {len(pairs) - len(rows):,} more, which --limit or --json lists")


def _where_they_differ(sides: list[tuple[Any, Any, int]]) -> list[str]:
    """Return a few words of two documents, from just before their first difference."""
    words = []
    for store, spellings, number in sides:
        ids = store.documents[number][:_COMPARED_TOKENS].astype(int)
        words.append(b"".join(spellings[ids].views()).decode(errors="ignore").split())
    same = next((place for place, (one, other) in enumerate(zip_longest(*words)) if one != other), 0)
    first = max(same - _BEFORE, 0)
    return [f"{'... ' * (first > 0)}{' '.join(side[first : same + _AFTER]):.100}" for side in words]


def _sample_pairs(store: Any, other: Any, found: Any, size: int) -> list[dict[str, Any]]:
    """Choose pairs at even steps from the least alike to the most alike."""
    import numpy as np

    from shardstore.order import hash64, permute
    from shardstore.read.explore.near_duplicates import similarity
    from shardstore.read.explore.words import spellings_for_words

    spellings = {side: spellings_for_words(side.tokenizer) for side in {store, other}}

    def sides_of(copy: int, original: int) -> list[tuple[Any, Any, int]]:
        return [(store, spellings[store], copy), (other, spellings[other], original)]

    ranked = []
    for place in permute(np.arange(min(len(found.copies), max(size, _RANKED_PAIRS))), len(found.copies), hash64(0)):
        copy, original = int(found.copies[place]), int(found.originals[place])
        ranked.append((similarity(*sides_of(copy, original)), copy, original))
    ranked.sort()

    pairs = []
    for place in np.linspace(0, len(ranked) - 1, min(size, len(ranked))).round().astype(int):
        alike, copy, original = ranked[place]
        sides = sides_of(copy, original)
        described = [
            side.reader.with_origins(np.array([number]))[0] | {"text": text}
            for (side, _, number), text in zip(sides, _where_they_differ(sides))
        ]
        pairs.append({"similarity": alike, "copy": described[0], "original": described[1]})
    return pairs


def _near_duplicates(arguments: Any) -> None:
    from shardstore.checks import check_int
    from shardstore.read.explore.near_duplicates import NearSearch
    from shardstore.read.open import open as open_store

    store = opened(arguments)
    sample_size = check_int("--sample", arguments.sample, 0)
    other = arguments.of and open_store(arguments.store, arguments.of, **foreign(arguments))
    running = {name: getattr(arguments, name, None) for name in ("workers", "scheduler")}
    search = NearSearch(arguments.threshold, arguments.within, progress=arguments.progress, **running)
    found = store.near_copies(search, other, arguments.save_as, arguments.overwrite)
    pairs = _sample_pairs(store, other or store, found, sample_size)
    if arguments.json:
        totals = {"documents": len(found.copies), "of": store.num_documents, "threshold": arguments.threshold}
        return print(json.dumps(totals | {"pairs": pairs, "copies": found.copies.tolist()}, indent=2))

    share = f"{len(found.copies):,} of {counted(store.num_documents, 'documents')}"
    if other:
        print(f"{share} of {store.split} have a near copy in {other.split}.")
    else:
        print(f"{share} are near copies of an earlier one.")
    if arguments.save_as:
        print(one_line(f"Added the columns {arguments.save_as} and {arguments.save_as}_size."))
    if pairs:
        print("Some pairs, from the least to the most similar, at their first difference:")
    for pair in pairs:
        for label, side in ((f"{pair['similarity']:.0%}", pair["copy"]), ("", pair["original"])):
            print(one_line(f"{label:>4}  {described_document(side)}"))
            print(one_line(f"        {side['text']}"))


def add_overlap_settings(parser: Any) -> None:
    parser.add_argument("--words", type=count, metavar="N", help="compare runs of so many normalized words, such as 13")
    parser.add_argument("--boilerplate", type=count, metavar="N", help="ignore a run that more than N documents have")


def add_near_settings(parser: Any, threshold: float | None) -> None:
    about = "about how similar near copies are, from 0.3 to 1 (default: 0.72)"
    parser.add_argument("--threshold", type=float, default=threshold, metavar="S", help=about)
    parser.add_argument("--within", metavar="COLUMN", help="near copies must have the same value in this column")


def add_commands(commands: Any) -> None:
    summary = "Find the test items that share a run of words, or of tokens, with a document."
    example = "shardstore overlap corpus test.jsonl --text-field question --words 13"
    parser = command(commands, "overlap", _overlap, summary, example)
    add_exploring(parser)
    parser.add_argument("benchmarks", nargs="+", metavar="BENCHMARK_FILE", help="anything that `build` reads")
    parser.add_argument("-n", type=count, default=13, help="without --words: the tokens in a run (default: 13)")
    add_overlap_settings(parser)
    add_limit(parser)
    reading_options = ReadOptions.names_where(lambda facts: facts.group in (INPUT, ERRORS))
    add_options(parser, ReadOptions, only=reading_options)

    summary = "Count the near copies, and show some pairs. `convert --near-dedup` leaves them out."
    examples = """
        shardstore near-duplicates corpus --threshold 0.8
        shardstore near-duplicates corpus --within crawl --save-as cluster
        shardstore near-duplicates corpus --split val --of train
        """
    parser = command(commands, "near-duplicates", _near_duplicates, summary, examples)
    add_exploring(parser)
    add_near_settings(parser, threshold=0.72)
    parser.add_argument("--of", metavar="SPLIT", help="find the documents that have a near copy in this other split")
    parser.add_argument("--save-as", metavar="NAME", help="add the columns NAME and NAME_size, for each one's cluster")
    parser.add_argument("--overwrite", action="store_true", help="replace those columns")
    parser.add_argument("--sample", type=count, default=5, metavar="N", help="show this many pairs (default: 5)")
    add_options(parser, BuildOptions, only=("workers", "scheduler"))
