"""Which texts share a run of n tokens with which documents.

1. Hash every run of n tokens in the texts. Sort the hashes, and set a bit for each in a filter.
2. Go through the store once, and hash every run there. The filter turns nearly all of them away.
3. Look the rest up among the sorted hashes, and compare their tokens, so that no chance collision counts.
"""

from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardstore.errors import OptionError, warn
from shardstore.ranges import numbers_in, offsets_of, runs_of_equal
from shardstore.read.boundaries import without_repeats
from shardstore.read.explore.scan import Block, scan
from shardstore.read.split import SplitReader
from shardstore.tokenizer.base import Flat, Tokenizer, join_flat
from shardstore.tokenizer.engines.engine import Engine

_MULTIPLIER = 0x9E3779B97F4A7C15
_STEP = 1 << 15  # runs that are hashed at once, which stay in a core's cache
_MOST_COMPARED = 1 << 22  # tokens at once
_TEXTS_AT_ONCE = 4096


def run_hashes(ids: np.ndarray, n: int) -> np.ndarray:
    """Hash each run of n ids, as the sum of id[k] * MULTIPLIER ** (n - k).

    Two runs of 2 make one of 4, and so on. For n = 13 = 0b1101, the widths are 1, 2, 3, 6, 12 and 13.
    """
    singles = ids.astype(np.uint64) * np.uint64(_MULTIPLIER)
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


def _first_of_each(hashes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Order the runs by hash, and leave out those that their owner has had already. `owners` must ascend.

    Hashes [9, 7, 9, 9] with owners [0, 0, 0, 1] give [1, 0, 3], since owner 0 had the hash at place 2 before.
    """
    order = np.argsort(hashes, kind="stable")
    hashes, owners = hashes[order], owners[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (hashes[1:] != hashes[:-1]) | (owners[1:] != owners[:-1])
    return order[is_first]


class _Runs:
    """All runs of n tokens in the texts."""

    def __init__(self, ids: np.ndarray, lengths: np.ndarray, text_count: int, n: int) -> None:
        self.ids, self.n = ids, n
        counts = np.maximum(lengths - n + 1, 0)
        texts = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
        starts = numbers_in(offsets_of(lengths)[:-1], counts)
        hashes = run_hashes(ids, n)[starts]
        order = _first_of_each(hashes, texts)
        self.hashes, self.starts, self.texts = hashes[order], starts[order], texts[order] % text_count

        bits = max(len(self.hashes).bit_length() + 6, 16)  # so that at most one bit in 64 is set
        self.shift, self.filter = np.uint64(64 - bits), np.zeros(1 << (bits - 3), np.uint8)
        np.bitwise_or.at(self.filter, *self._filter_bits(self.hashes))

    def _filter_bits(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = (hashes >> self.shift).view(np.int64)
        return places >> 3, np.uint8(1) << (places.astype(np.uint8) & np.uint8(7))

    def _candidates(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the starts and the hashes of the runs that pass the filter."""
        starts, kept = [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)]
        for first in range(0, len(ids) - self.n + 1, _STEP):
            hashes = run_hashes(ids[first : first + _STEP + self.n - 1], self.n)
            bytes_, bits = self._filter_bits(hashes)
            passed = np.flatnonzero(self.filter.take(bytes_) & bits)
            starts.append(first + passed)
            kept.append(hashes[passed])
        return np.concatenate(starts), np.concatenate(kept)

    def _are_same(self, ids: np.ndarray, starts: np.ndarray, runs: np.ndarray) -> np.ndarray:
        if not len(runs):
            return np.zeros(0, bool)
        theirs, ours = sliding_window_view(ids, self.n), sliding_window_view(self.ids, self.n)
        return (theirs[starts] == ours[self.starts[runs]]).all(axis=1)

    def _runs_to_look_up(self, block: Block, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the start, the hash and the document of each run that passes the filter, once for each document."""
        starts, hashes = self._candidates(ids)
        # A run may go on from one line of a document to the next, but not from one side of a pair to the other.
        if block.reader.index.preferences:
            sequences, is_whole = _lies_within_one(block.sequence_edges, starts, self.n)
            documents = block.documents_of(sequences)
        else:
            documents, is_whole = _lies_within_one(block.document_edges, starts, self.n)
            documents += block.first_document
        starts, hashes, documents = starts[is_whole], hashes[is_whole], documents[is_whole]
        order = _first_of_each(hashes, documents)
        return starts[order], hashes[order], documents[order]

    def pairs_in(self, block: Block) -> np.ndarray:
        """Find the texts and the block's documents that share a run. A pair is the number text * documents + document.

        Several texts may have the same run. If the block's runs have the hashes [7, 9] and the texts' runs have
        [5, 7, 7, 9], then `block_runs` is [0, 0, 1] and `text_runs` is [1, 2, 3]: three pairs of runs to compare.
        """
        ids = block.ids()
        starts, hashes, documents = self._runs_to_look_up(block, ids)
        first_matches = self.hashes.searchsorted(hashes, "left")
        match_counts = self.hashes.searchsorted(hashes, "right") - first_matches
        batch_of_run = np.cumsum(match_counts) * self.n // _MOST_COMPARED

        pairs = np.zeros(0, np.int64)
        for first, stop in runs_of_equal(batch_of_run):
            block_runs = np.repeat(np.arange(first, stop), match_counts[first:stop])
            text_runs = numbers_in(first_matches[first:stop], match_counts[first:stop])
            is_same = self._are_same(ids, starts[block_runs], text_runs)
            texts = self.texts[text_runs[is_same]].astype(np.int64)
            found = texts * block.reader.documents + documents[block_runs[is_same]]
            pairs = _distinct(np.concatenate([pairs, found]))
        return pairs


def _distinct(pairs: np.ndarray) -> np.ndarray:
    return without_repeats(np.sort(pairs)) if len(pairs) else pairs


def _encode_lines(engine: Engine, texts: list[str]) -> Flat:
    """Encode each line of the texts on its own, as a store that was built with --sentences does."""
    lines = [[line.removesuffix("\r") for line in text.split("\n") if line.strip()] for text in texts]
    ids, lengths = engine.encode([line for text_lines in lines for line in text_lines])
    return ids, np.diff(offsets_of(lengths)[offsets_of(np.array(list(map(len, lines))))])


def _encoded(tokenizer: Tokenizer, texts: Iterable[str], by_line: bool) -> list[Flat]:
    """Encode all the texts. A composite tokenizer does so twice, once for each side."""
    if isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns"):
        raise OptionError("overlap takes an iterable of texts. For one, pass [text]; of a table, pass a column.")
    sides, offsets = getattr(tokenizer, "sides", {"": tokenizer}), getattr(tokenizer, "offsets", {"": 0})
    engines, rest = {name: Engine(side) for name, side in sides.items()}, iter(texts)
    parts = {name: [engine.encode([])] for name, engine in engines.items()}
    while batch := list(islice(rest, _TEXTS_AT_ONCE)):
        if others := [text for text in batch if not isinstance(text, str)]:
            raise OptionError(f"overlap takes texts; got {others[0]!r:.60}.")
        for name, engine in engines.items():
            ids, lengths = _encode_lines(engine, batch) if by_line else engine.encode(batch)
            parts[name].append((ids.astype(np.uint32) + offsets[name], lengths))
    return list(map(join_flat, parts.values()))


def _warn_of_blind_spots(sides: list[Flat], tokenizer: Tokenizer, n: int) -> None:
    ids, lengths = sides[0]
    if short := int((np.max([lengths for _, lengths in sides], axis=0) < n).sum()):
        warn(
            f"{short:,} of {len(lengths):,} texts have fewer than {n} tokens, so they can't be found. Lower n for them."
        )
    unknown_places = np.flatnonzero(ids == tokenizer.special_ids.get("unk", tokenizer.vocab_size))
    if unknown := len(np.unique(offsets_of(lengths).searchsorted(unknown_places, "right"))):
        warn(f"{unknown:,} texts have characters that the tokenizer lacks. Those match any other such characters.")


def overlap(reader: SplitReader, tokenizer: Tokenizer, texts: Iterable[str], n: int, progress: bool) -> np.ndarray:
    sides = _encoded(tokenizer, texts, reader.index.sentences)
    _warn_of_blind_spots(sides, tokenizer, n)
    ids, lengths = join_flat(sides)
    if not (lengths >= n).any():
        return np.zeros((0, 2), np.int64)
    runs = _Runs(ids, lengths, len(sides[0][1]), n)
    pairs = np.sort(np.concatenate(list(scan(reader, runs.pairs_in, "Comparing", progress))))
    return np.stack(np.divmod(pairs, reader.documents), axis=1)
