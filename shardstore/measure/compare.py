"""Compare several tokenizers on the same documents. Start at `compare`, at the end of this file.

Most figures come from running totals over all documents. The bigram and the numbers need more than totals, so they are
measured at the end, on a random sample that is the same for every tokenizer.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from shardstore.checks import check_flag, parse_size
from shardstore.errors import InputError, OptionError, TokenizerError
from shardstore.format.index import DTYPES, dtype_for
from shardstore.inputs.documents import document_batches
from shardstore.inputs.options import ReadOptions
from shardstore.measure import metrics
from shardstore.measure.groups import grouped, with_group
from shardstore.measure.round_trip import RoundTrip
from shardstore.measure.sample import Pieces, Sample, hold_out, pieces_of
from shardstore.pipeline.keywords import ReadKeywords, shows_keywords
from shardstore.pipeline.stores import find_with_stores
from shardstore.texts import Texts
from shardstore.tokenizer.base import Flat, Tokenizer, join_flat
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.engines.native import warn_if_not_compiled
from shardstore.tokenizer.load import load_tokenizer
from shardstore.tokenizer.markers import frame
from shardstore.wording import join_names

MAX_GROUPS = 500
HELD_OUT = 10  # one piece of the sample in so many
RARE = 10  # A token is rare if it occurs fewer times than this.


@dataclass
class _Totals:
    """What one tokenizer has made of some documents."""

    counts: np.ndarray  # of each id
    most_in_a_document: np.ndarray  # likewise, but only with all metrics
    seconds: float = 0.0
    same: int = 0  # documents that decode to their text

    def add(self, other: "_Totals") -> None:
        self.counts += other.counts
        self.most_in_a_document = np.maximum(self.most_in_a_document, other.most_in_a_document)
        self.seconds += other.seconds
        self.same += other.same


class _Contestant:
    """One tokenizer in a comparison."""

    def __init__(self, name: str, tokenizer: Tokenizer, all_metrics: bool) -> None:
        self.name = name
        self.tokenizer = tokenizer
        self.all_metrics = all_metrics
        self.engine = Engine(tokenizer)
        self.round_trip = RoundTrip(tokenizer)
        self.engine.encode(["The first call pays for starting up."])
        try:
            self.framing = sum(map(len, frame(tokenizer, None, None)))
        except TokenizerError:
            self.framing = 0

    def no_totals(self) -> _Totals:
        size = self.tokenizer.vocab_size
        return _Totals(np.zeros(size, np.int64), np.zeros(size if self.all_metrics else 0, np.int64))

    def measure(self, texts: Texts) -> tuple[_Totals, np.ndarray]:
        """Return the totals of these texts, and how many tokens each has."""
        totals, size = self.no_totals(), self.tokenizer.vocab_size
        began = time.perf_counter()
        ids, lengths = self.engine.encode(texts)
        totals.seconds = time.perf_counter() - began
        totals.same = self.round_trip.count(texts, (ids, lengths))
        totals.counts = np.bincount(ids, minlength=size)
        if self.all_metrics:
            in_documents, counts = np.unique(np.arange(len(texts)).repeat(lengths) * size + ids, return_counts=True)
            np.maximum.at(totals.most_in_a_document, in_documents % size, counts)
        return totals, lengths

    def encode(self, pieces: Pieces) -> Flat:
        return join_flat([self.engine.encode(texts) for texts in pieces] or [self.engine.encode([])])

    def further_figures(self, totals: _Totals, sample: Flat) -> dict[str, Any]:
        """Return the figures that only `all_metrics` asks for."""
        counts, speller = totals.counts, self.round_trip.speller
        is_whole = np.array(list(map(metrics.is_whole_characters, speller.pieces.views())))
        is_ordinary = speller.pieces.sizes > 0
        is_ordinary[list(self.tokenizer.special_tokens.values())] = False
        is_one_documents = (counts >= RARE) & (2 * totals.most_in_a_document > counts)
        scores = metrics.number_scores(sample, speller)
        return {
            "renyi_efficiency": metrics.renyi_efficiency(counts) if counts.any() else None,
            "whole_characters": float(counts[is_whole].sum() / max(counts.sum(), 1)),
            "digit_boundary_f1": statistics.fmean(scores) if scores else None,
            "rare_tokens": int((is_ordinary & (counts < RARE)).sum()),
            "one_document_tokens": int((is_ordinary & is_one_documents).sum()),
        }


class _Group:
    """The running totals of a group of documents, under all the tokenizers."""

    def __init__(self, name: str | None, contestants: list[_Contestant], sample: Sample) -> None:
        self.name = name
        self.contestants = contestants
        self.sample = sample
        self.words = 0
        self.totals = [contestant.no_totals() for contestant in contestants]
        # X'X, where X has a row for each document: 1, its bytes, and its tokens under each tokenizer.
        self.products = np.zeros((2 + len(contestants), 2 + len(contestants)))

    @property
    def documents(self) -> int:
        return int(self.products[0, 0])

    def _products_of(self, *columns: int) -> np.ndarray:
        return self.products[np.ix_(columns, columns)]

    def _row(self, number: int, seen: Pieces, held: Pieces) -> dict[str, Any]:
        contestant, totals = self.contestants[number], self.totals[number]
        tokenizer, counts = contestant.tokenizer, totals.counts
        documents, size, tokens = self.documents, int(self.products[0, 1]), int(counts.sum())
        used = counts[counts > 0]
        unknown = int(counts[tokenizer.special_ids["unk"]]) if "unk" in tokenizer.special_ids else 0
        width = DTYPES[dtype_for(tokenizer.vocab_size)].itemsize
        seen_ids, held_ids = contestant.encode(seen), contestant.encode(held)
        has_bigram = len(seen_ids[0]) and held.size
        bigram = metrics.bigram_bits(seen_ids, held_ids, len(counts)) / held.size if has_bigram else None
        row = {
            "tokenizer": contestant.name,
            "group": self.name,
            "vocab_size": tokenizer.vocab_size,
            "documents": documents,
            "bytes": size,
            "tokens": tokens,
            "bytes_per_token": size / max(tokens, 1),
            "bytes_per_token_margin": metrics.ratio_margin(self._products_of(0, 1, 2 + number)),
            "not_different_from": [
                other.name
                for i, other in enumerate(self.contestants)
                if i != number and not metrics.counts_differ(self._products_of(0, 2 + number, 2 + i))
            ],
            "tokens_per_word": tokens / max(self.words, 1),
            "unknown_rate": unknown / max(tokens, 1),
            "vocab_used": len(used) / tokenizer.vocab_size,
            "round_trip": totals.same / documents,
            "unigram_bits_per_byte": float((used * np.log2(tokens / used)).sum() / size),
            "bigram_bits_per_byte": bigram,
            "store_bytes": (tokens + contestant.framing * documents) * width + 20 * documents,  # .bin and .idx
            "mb_per_second": size / 1e6 / max(totals.seconds, 1e-9),
            "comparable": totals.same == documents,
        }
        if contestant.all_metrics:
            row |= contestant.further_figures(totals, join_flat([seen_ids, held_ids]))
        return row

    def rows(self) -> list[dict[str, Any]]:
        seen, held = hold_out(self.sample.file, self.sample.entries(), HELD_OUT)
        return [self._row(number, seen, held) for number in range(len(self.contestants))]


def _add(texts: Texts, groups: list[_Group]) -> None:
    """Measure the texts once, and add them to each of the groups that they belong to."""
    measured = [contestant.measure(texts) for contestant in groups[0].contestants]
    by_document = np.stack([np.ones(len(texts)), texts.sizes, *(lengths for _, lengths in measured)], 1)
    words = sum(len(text.split()) for text in texts)
    pieces = pieces_of(texts)
    for group in groups:
        group.words += words
        group.products += by_document.T @ by_document
        group.sample.add(pieces)
        for totals, (more, _) in zip(group.totals, measured):
            totals.add(more)


def load_all(tokenizers: Any) -> dict[str, Tokenizer]:
    """Load the tokenizers, and return them by name. A name is the key in a mapping, or else the tokenizer's own."""
    if isinstance(tokenizers, Mapping):
        return {str(name): load_tokenizer(source) for name, source in tokenizers.items()}
    loaded: dict[str, Tokenizer] = {}
    sources = tokenizers if isinstance(tokenizers, list | tuple) else [tokenizers]
    for number, source in enumerate(sources, 1):
        tokenizer = load_tokenizer(source)
        name = f"{tokenizer.name} ({number})" if tokenizer.name in loaded else tokenizer.name
        loaded[name] = tokenizer
    return loaded


def _read_groups(inputs: Any, options: ReadOptions, by: str | None, everything: _Group) -> list[_Group]:
    """Add all the documents to `everything`, and return their groups in order."""
    groups: dict[str, _Group] = {}
    options = with_group(options, by)
    for documents in document_batches(find_with_stores(inputs, options), options):
        for name, part in grouped(documents, by).items():
            if by and name not in groups:
                sample = Sample(everything.sample.file, everything.sample.budget, seed=0)
                groups[name] = _Group(name, everything.contestants, sample)
            if len(groups) > MAX_GROUPS:
                raise OptionError(f"--by {by} makes more than {MAX_GROUPS} groups. Choose a field with fewer values.")
            _add(Texts.of(part.values), [everything, groups[name]] if by else [everything])
    if not everything.documents:
        raise InputError("The input has no documents to compare on.")
    if groups.keys() == {"None"}:
        raise InputError(f"No record has a value in the field {by!r}. Check --by, or give --by file.")
    return [groups[name] for name in sorted(groups)]


def _add_parity(rows: list[dict[str, Any]], groups: list[_Group], parallel_to: str) -> None:
    """Give each group's row its tokens over those of the group that it is a translation of."""
    names = [str(group.name) for group in groups]
    matching = [group for group, name in zip(groups, names) if parallel_to in (name, os.path.basename(name))]
    if len(matching) != 1:
        raise OptionError(f"--parallel-to must name one of the groups: {join_names(names)}; got {parallel_to!r}.")
    (original,) = matching
    if uneven := [str(group.name) for group in groups if group.documents != original.documents]:
        raise InputError(
            f"The text isn't parallel: {original.name} has {original.documents:,} documents, unlike "
            f"{join_names(uneven)}."
        )
    tokens = {row["tokenizer"]: row["tokens"] for row in rows if row["group"] == original.name}
    for row in rows:
        row["parity"] = None if row["group"] is None else row["tokens"] / max(tokens[row["tokenizer"]], 1)


@shows_keywords(ReadKeywords)
def compare(
    inputs: Any,
    tokenizers: Any,
    *,
    by: str | None = None,
    all_metrics: bool = False,
    parallel_to: str | None = None,
    sample_size: int | str = "8MB",
    **options: Unpack[ReadKeywords],
) -> list[dict[str, Any]]:
    """Run several tokenizers on the same documents, and return rows of figures.

    First comes a row for each tokenizer over all documents, whose `group` is None. With `by`, which is "file" or a
    field of the records, a row for each group and tokenizer follows. If the groups are translations of one of them,
    name that as `parallel_to`. `tokenizers` is a list, or a mapping from names. `sample_size` is the most text that the
    bigram uses. `options` are those for reading. docs/comparing-tokenizers.md defines the columns.
    """
    chosen = ReadOptions.of(options)
    if chosen.max_tokens or not chosen.is_text:
        raise OptionError("compare reads plain documents, and the same for all: use --text-field and --max-documents.")
    if parallel_to is not None and by is None:
        raise OptionError("--parallel-to names one of the groups of --by. Give that too, as in --by language.")
    all_metrics = check_flag("all_metrics", all_metrics)
    contestants = [_Contestant(name, tokenizer, all_metrics) for name, tokenizer in load_all(tokenizers).items()]
    if not contestants:
        raise OptionError("Give at least one tokenizer to compare.")
    warn_if_not_compiled(*(contestant.tokenizer for contestant in contestants))
    with tempfile.TemporaryFile() as file:
        everything = _Group(None, contestants, Sample(file, parse_size(sample_size), seed=0))
        groups = _read_groups(inputs, chosen, by, everything)
        rows = [row for group in [everything, *groups] for row in group.rows()]
    if parallel_to is not None:
        _add_parity(rows, groups, parallel_to)
    return rows
