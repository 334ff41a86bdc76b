"""Which texts share a run of n words, or of n tokens, with which documents.

1. Hash every run in the texts. Sort the hashes, and set a bit for each in a filter.
2. Go through the store once, and hash every run there. The filter turns nearly all of them away.
3. Look the rest up among the sorted hashes, and compare them in full. Each is a *hit*: a run and a document.
4. Turn the hits into pairs of a text and a document. That comes last, so boilerplate costs no more than its hits.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardstore.checks import check_int
from shardstore.errors import OptionError, warn
from shardstore.order import hash64
from shardstore.ranges import numbers_in, offsets_of, runs_of_equal
from shardstore.read.boundaries import without_repeats
from shardstore.read.explore.scan import Block, scan
from shardstore.read.explore.words import spelled_sequences, spellings_for_words, words_of
from shardstore.read.split import SplitReader
from shardstore.texts import Texts
from shardstore.tokenizer.base import Flat, Tokenizer, join_flat
from shardstore.tokenizer.engines.engine import Engine
from shardstore.wording import counted

_MULTIPLIER = 0x9E3779B97F4A7C15
_STEP = 1 << 15  # runs that are hashed at once, which stay in a core's cache
_MOST_COMPARED = 1 << 22  # words or tokens at once
_TEXTS_AT_ONCE = 4096
_SUSPICIOUS_SHARE, _SUSPICIOUS_COUNT = 0.1, 20  # of the store's documents


# What is compared. Texts and documents alike become sequences of *units*, which are words or tokens.


class Units(NamedTuple):
    values: np.ndarray  # of all sequences
    edges: np.ndarray  # each sequence's first unit, and then the number of units


def _encode_lines(engine: Engine, texts: list[str]) -> Flat:
    """Encode each line of the texts on its own, as a store that was built with --sentences does."""
    lines = [[line.removesuffix("\r") for line in text.split("\n") if line.strip()] for text in texts]
    ids, lengths = engine.encode([line for text_lines in lines for line in text_lines])
    return ids, np.diff(offsets_of(lengths)[offsets_of(np.array(list(map(len, lines))))])


def _encoded(tokenizer: Tokenizer, texts: list[str], by_line: bool) -> Units:
    """Encode all the texts. A composite tokenizer does so twice, once for each side."""
    sides, offsets = getattr(tokenizer, "sides", {"": tokenizer}), getattr(tokenizer, "offsets", {"": 0})
    parts = []
    for name, side in sides.items():
        engine, rest = Engine(side), iter(texts)
        while batch := list(islice(rest, _TEXTS_AT_ONCE)):
            ids, lengths = _encode_lines(engine, batch) if by_line else engine.encode(batch)
            parts.append((ids.astype(np.uint32) + offsets[name], lengths))
    ids, lengths = join_flat(parts)
    return Units(ids, offsets_of(lengths))


def _count_with_unknown(encoded: Units, tokenizer: Tokenizer) -> int:
    places = np.flatnonzero(encoded.values == tokenizer.special_ids.get("unk", tokenizer.vocab_size))
    return len(np.unique(encoded.edges.searchsorted(places, "right")))


class ByTokens:
    """Compares ids. A run of whitespace is one token, or else any deep indentation would be a match by itself."""

    unit, option = "tokens", "n"

    def __init__(self, tokenizer: Tokenizer, by_line: bool) -> None:
        self.tokenizer, self.by_line = tokenizer, by_line
        self.is_space = np.array([*(piece.isspace() for piece in tokenizer.all_pieces()), False])
        self.space_id = int(self.is_space.argmax())

    def _with_single_spaces(self, ids: np.ndarray, edges: np.ndarray) -> Units:
        is_space = self.is_space.take(ids, mode="clip")
        is_dropped = np.append(False, is_space[1:] & is_space[:-1])[: len(ids)]
        is_dropped[edges[edges < len(ids)]] = False
        kept = np.where(is_space, ids.dtype.type(self.space_id), ids)[~is_dropped]
        return Units(kept, edges - np.flatnonzero(is_dropped).searchsorted(edges))

    def of_texts(self, texts: list[str]) -> Units:
        encoded = _encoded(self.tokenizer, texts, self.by_line)
        if count := _count_with_unknown(encoded, self.tokenizer):
            warn(f"{count:,} texts have characters that the tokenizer lacks. Those match any other such characters.")
        return self._with_single_spaces(*encoded)

    def of_block(self, block: Block) -> Units:
        return self._with_single_spaces(block.ids(), block.sequence_edges)


class ByWords:
    """Compares normalized words. Numbers count, since two exercises may differ in nothing else."""

    unit, option = "words", "words"

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.spellings = tokenizer, spellings_for_words(tokenizer)

    def of_texts(self, texts: list[str]) -> Units:
        may_lack_characters = self.tokenizer.special_ids.get("unk") not in (None, self.tokenizer.special_ids.get("eos"))
        if may_lack_characters and (
            count := _count_with_unknown(_encoded(self.tokenizer, texts, False), self.tokenizer)
        ):
            warn(f"{count:,} texts have characters that the tokenizer lacks. No run of words with those can be found.")
        return Units(*words_of(Texts.of(texts), merges_numbers=False))

    def of_block(self, block: Block) -> Units:
        return Units(*words_of(spelled_sequences(block, self.spellings), merges_numbers=False))


# Finding the runs.


def run_hashes(units: np.ndarray, n: int) -> np.ndarray:
    """Hash each run of n units, as the sum of unit[k] * MULTIPLIER ** (n - k).

    Two runs of 2 make one of 4, and so on. For n = 13 = 0b1101, the widths are 1, 2, 3, 6, 12 and 13.
    """
    singles = units.astype(np.uint64) * np.uint64(_MULTIPLIER)
    hashes, width = singles, 1
    for bit in bin(n)[3:]:
        hashes = hashes[:-width] * np.uint64(pow(_MULTIPLIER, width, 1 << 64)) + hashes[width:]
        width *= 2
        if bit == "1":
            hashes = hashes[:-1] * np.uint64(_MULTIPLIER) + singles[width:]
            width += 1
    return hashes


def _lies_within_one(edges: np.ndarray, starts: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sequence that each run starts in, and whether the run also ends there."""
    sequences = edges.searchsorted(starts, "right") - 1
    return sequences, starts + n <= edges[sequences + 1]


def _distinct(numbers: np.ndarray) -> np.ndarray:
    return without_repeats(np.sort(numbers)) if len(numbers) else numbers


class _Runs:
    """The distinct runs of n units in the texts, numbered in the order of their hashes."""

    def __init__(self, units: Units, text_count: int, n: int) -> None:
        self.units, self.n = units.values, n
        counts = np.maximum(np.diff(units.edges) - n + 1, 0)
        starts = numbers_in(units.edges[:-1], counts)
        hashes = run_hashes(units.values, n)[starts]
        order = np.argsort(hashes)
        hashes = hashes[order]
        firsts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        self.hashes, self.starts = hashes[firsts], starts[order[firsts]]
        # Run r stands in the texts from texts[text_edges[r]] to before texts[text_edges[r + 1]].
        self.texts = (np.arange(len(counts), dtype=np.int32) % text_count).repeat(counts)[order]
        self.text_edges = np.append(firsts, len(hashes))

        bits = max(len(self.hashes).bit_length() + 6, 16)  # so that at most one bit in 64 is set
        self.shift, self.filter = np.uint64(64 - bits), np.zeros(1 << (bits - 3), np.uint8)
        np.bitwise_or.at(self.filter, *self._filter_bits(self.hashes))

    def _filter_bits(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = (hashes >> self.shift).view(np.int64)
        return places >> 3, np.uint8(1) << (places.astype(np.uint8) & np.uint8(7))

    def find(self, units: np.ndarray, is_ignored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the number of each of our runs that stands among these units."""
        starts, runs = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        step = max(min(_STEP, _MOST_COMPARED // self.n), 1)
        for first in range(0, len(units) - self.n + 1, step):
            stretch = units[first : first + step + self.n - 1]
            hashes = run_hashes(stretch, self.n)
            bytes_, bits = self._filter_bits(hashes)
            passed = np.flatnonzero(self.filter.take(bytes_) & bits)
            nearest = self.hashes.searchsorted(hashes[passed]).clip(max=len(self.hashes) - 1)
            is_wanted = (self.hashes[nearest] == hashes[passed]) & ~is_ignored[nearest]
            passed, nearest = passed[is_wanted], nearest[is_wanted]
            theirs = sliding_window_view(stretch, self.n)[passed]
            is_same = (theirs == sliding_window_view(self.units, self.n)[self.starts[nearest]]).all(axis=1)
            starts.append(first + passed[is_same])
            runs.append(nearest[is_same])
        return np.concatenate(starts), np.concatenate(runs)

    def texts_of(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the texts of all these runs, joined, and how many each run has."""
        counts = self.text_edges[runs + 1] - self.text_edges[runs]
        return self.texts[numbers_in(self.text_edges[runs], counts)].astype(np.int64), counts

    def stand_ins(self, runs: np.ndarray) -> np.ndarray:
        """Replace each run by the first of them that the very same texts have. A long passage then counts once."""
        distinct, places = np.unique(runs, return_inverse=True)
        texts, counts = self.texts_of(distinct)
        sums = np.add.reduceat(hash64(texts), offsets_of(counts)[:-1])
        _, firsts, alike = np.unique(sums, return_index=True, return_inverse=True)
        return distinct[firsts][alike][places]


class Overlap:
    """Some texts, ready to be looked for in any store of one tokenizer.

    A run that more than `boilerplate` documents of a store have is ignored there.
    """

    def __init__(self, texts: Iterable[str], by: ByTokens | ByWords, n: int, boilerplate: int | None) -> None:
        self.by, self.n = by, n
        self.boilerplate = None if boilerplate is None else check_int("boilerplate", boilerplate)
        listed = _listed(texts)
        self.runs = None
        if not listed:
            return
        units = by.of_texts(listed)
        is_short = np.diff(units.edges).reshape(-1, len(listed)).max(axis=0) < n
        if is_short.any():
            warn(
                f"{is_short.sum():,} of {len(listed):,} texts have fewer than {n} {by.unit}, so they can't be found. "
                f"Lower {by.option} for them."
            )
        if not is_short.all():
            self.runs = _Runs(units, len(listed), n)

    def _hits_in(self, runs: _Runs, is_ignored: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the run and the document of each distinct hit in a block."""
        units = self.by.of_block(block)
        starts, numbers = runs.find(units.values, is_ignored)
        # A run may go on from one line of a document to the next, but not from one side of a pair to the other.
        if block.reader.index.preferences:
            sequences, is_whole = _lies_within_one(units.edges, starts, self.n)
            documents = block.documents_of(sequences)
        else:
            documents, is_whole = _lies_within_one(units.edges[block.sequence_offsets], starts, self.n)
            documents += block.first_document
        numbers, documents = numbers[is_whole], documents[is_whole]
        if self.boilerplate is None:  # No run needs a count of its own.
            numbers = runs.stand_ins(numbers)
        return np.divmod(_distinct(numbers * block.reader.documents + documents), block.reader.documents)

    def _hits(self, runs: _Runs, reader: SplitReader, progress: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the hits that aren't boilerplate. The search drops a run as soon as it has met it too often."""
        counts, is_ignored = np.zeros(len(runs.hashes), np.int64), np.zeros(len(runs.hashes), bool)
        parts = []
        for numbers, documents in scan(
            reader, lambda block: self._hits_in(runs, is_ignored, block), "Comparing", progress
        ):
            parts.append((numbers, documents))
            if self.boilerplate is not None:
                np.add.at(counts, numbers, 1)
                is_ignored[numbers] = counts[numbers] > self.boilerplate
        numbers, documents = map(np.concatenate, zip(*parts))
        if is_ignored.any():
            texts = len(np.unique(runs.texts_of(np.flatnonzero(is_ignored))[0]))
            warn(
                f"Ignored as boilerplate: {counted(int(is_ignored.sum()), 'runs')} of {counted(texts, 'texts')}, each "
                f"of which more than {self.boilerplate:,} documents have."
            )
        is_kept = ~is_ignored[numbers]
        return numbers[is_kept], documents[is_kept]

    def _warn_if_many(self, documents: np.ndarray, reader: SplitReader) -> None:
        count = len(_distinct(documents))
        if count >= _SUSPICIOUS_COUNT and count > _SUSPICIOUS_SHARE * reader.documents:
            longer = f"raise {self.by.option}" if self.by.unit == "words" else "compare by words=13 (--words)"
            warn(
                f"The texts match {count:,} of the {reader.documents:,} documents of {reader.contents.path}. So many "
                f"usually share only a license or a template. Look at some, and then {longer}, or ignore common runs "
                "with boilerplate=N (--boilerplate)."
            )

    def documents_in(self, reader: SplitReader, progress: bool) -> np.ndarray:
        """Return the documents that share a run with any text."""
        if self.runs is None:
            return np.zeros(0, np.int64)
        _, documents = self._hits(self.runs, reader, progress)
        self._warn_if_many(documents, reader)
        return _distinct(documents)

    def pairs_in(self, reader: SplitReader, progress: bool) -> np.ndarray:
        """Return a row for each text and document that share a run, in ascending order."""
        if self.runs is None:
            return np.zeros((0, 2), np.int64)
        numbers, documents = self._hits(self.runs, reader, progress)
        self._warn_if_many(documents, reader)
        pairs = np.concatenate([np.zeros(0, np.int64), *_pairs(self.runs, numbers, documents, reader.documents)])
        return np.stack(np.divmod(_distinct(pairs), reader.documents), axis=1)


def _pairs(runs: _Runs, numbers: np.ndarray, documents: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Yield the pairs of some hits at a time. A pair is the number text * count + document."""
    documents, numbers = np.divmod(_distinct(documents * len(runs.hashes) + runs.stand_ins(numbers)), len(runs.hashes))
    text_counts = runs.text_edges[numbers + 1] - runs.text_edges[numbers]
    for first, stop in runs_of_equal(np.cumsum(text_counts) // _MOST_COMPARED):
        texts, counts = runs.texts_of(numbers[first:stop])
        yield _distinct(texts * count + documents[first:stop].repeat(counts))


def _listed(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
        raise OptionError("overlap takes an iterable of texts. For one, pass [text]; of a table, pass a column.")
    listed = list(texts)
    for number, text in enumerate(listed):
        if not isinstance(text, str):
            raise OptionError(f"overlap takes texts; got {text!r:.60}.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise OptionError(f"Text {number:,} has a lone surrogate at character {error.start}. Remove it.") from None
    return listed
