"""Decide which documents share a row, for one block of documents at a time.

Blocks are counted over the whole split, so the result doesn't depend on the shards. Loader states depend on it:
a change to the block size or to the algorithm needs a new name, not an edit.

With rows of 4, documents of 3, 9 and 2 tokens are packed like this:

1. Cut them into pieces. The long one gives the whole rows 3..11 and a rest: 0..3, 3..11, 11..12, 12..14.
2. Fit the pieces, longest first. 11..12 joins 0..3, which has just room for it.
3. List the entries in the order of their earliest pieces. An entry is one row, or the whole rows of a long document.

       entry   pieces          first_rows  first_pieces
       0       0..3, 11..12    0           0
       1       3..11           1           2
       2       12..14          3           3
       totals                  4           4

`Packer` makes these columns. They are kept in the cache folder, so that they are made once and all ranks map the same
files. `Plan` looks a row's pieces up in them.
"""

import hashlib
import os
import shutil
import tempfile
from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardstore.cache import cache_folder
from shardstore.errors import warn
from shardstore.format.serialize import checksum, json_bytes
from shardstore.ranges import numbers_in, offsets_of
from shardstore.read.store import Store
from shardstore.storage.disk import read_json
from shardstore.storage.mapping import map_file

PACKING_DOCUMENTS = 1 << 16  # in a block
_ABOUT = "plan.json"  # in the folder of a cached packing
_COUNTS = ("tokens", "split_documents", "truncated_documents", "dropped_documents", "unscored_rows", "dropped_tokens")
_COUNT_OF_LONG = {"split": "split_documents", "truncate": "truncated_documents", "drop": "dropped_documents"}


class Columns(NamedTuple):
    first_rows: np.ndarray  # by entry, and then the total
    first_pieces: np.ndarray  # likewise
    starts: np.ndarray  # by piece, in tokens
    stops: np.ndarray


def best_fit(sizes: np.ndarray, capacity: int) -> np.ndarray:
    """Return the row for each piece. The longest go first, each into the fullest row that has room."""
    order = np.argsort(-sizes, kind="stable")
    rooms: list[int] = []  # the distinct amounts of room, sorted
    rows_with_room: dict[int, list[int]] = {}
    chosen, row_count = [], 0
    for size in sizes[order].tolist():
        at = bisect_left(rooms, size)
        if at == len(rooms):
            row, room = row_count, capacity
            row_count += 1
        else:
            room = rooms[at]
            row = rows_with_room[room].pop()
            if not rows_with_room[room]:
                del rows_with_room[room], rooms[at]
        chosen.append(row)
        if room := room - size:
            if room not in rows_with_room:
                insort(rooms, room)
            rows_with_room.setdefault(room, []).append(row)
    rows = np.empty(len(sizes), np.int64)
    rows[order] = chosen
    return rows


class Packer:
    """Packs a store's documents. Without `shares_rows`, each piece has a row of its own.

    A new block starts at each document in `breaks`, so the documents before it are packed as if the store ended there.
    """

    def __init__(
        self, store: Store, length: int, overflow: str, shares_rows: bool, breaks: tuple[int, ...] = ()
    ) -> None:
        self.breaks = breaks
        self.store, self.length, self.overflow, self.shares_rows = store, length, overflow, shares_rows
        self.stats: dict[str, int] = {}

    def _scored_rows(self, pieces: np.ndarray) -> np.ndarray:
        """Cut these pieces into rows, and leave out those that are nothing but prompt."""
        length, scored = self.length, self.store.reader.stream.scored
        _held = self.store.reader.stream.prefetch_mask(pieces[:, 0], pieces[:, 1])  # so that they are fetched at once
        rows = [(at, min(at + length, stop)) for start, stop in pieces.tolist() for at in range(start, stop, length)]
        kept = [(start, stop) for start, stop in rows if scored(np.array([start]), np.array([stop]))[1:].any()]
        self.stats["unscored_rows"] += len(rows) - len(kept)
        return np.array(kept, np.int64).reshape(-1, 2)

    def _cut(self, edges: np.ndarray) -> np.ndarray:
        """Return the start and the stop of each piece that is kept. A piece longer than a row fills whole rows."""
        starts, stops = edges[:-1], edges[1:]
        is_long = stops - starts > self.length
        self.stats[_COUNT_OF_LONG[self.overflow]] += int(is_long.sum())
        if self.overflow == "split":
            rests = np.where(is_long, stops - (stops - starts) % self.length, stops)
            pieces = np.stack([starts, rests, rests, stops], 1).reshape(-1, 2)
            is_long = np.repeat(is_long, 2)
        else:
            kept = self.length if self.overflow == "truncate" else 0
            pieces = np.stack([starts, np.where(is_long, starts + kept, stops)], 1)
        if self.store.reader.stream.has_mask:
            pieces = np.concatenate([pieces[~is_long], self._scored_rows(pieces[is_long])])
            pieces = pieces[np.argsort(pieces[:, 0], kind="stable")]
        return pieces[pieces[:, 1] > pieces[:, 0]]

    def _leaders(self, sizes: np.ndarray) -> np.ndarray:
        """Return, for each piece, the earliest piece of its entry."""
        if not self.shares_rows:
            return np.arange(len(sizes))
        rows = best_fit(np.minimum(sizes, self.length), self.length)
        _, earliest_by_row = np.unique(rows, return_index=True)
        return earliest_by_row[rows]

    def blocks(self) -> Iterator[Columns]:
        """Yield the columns a part at a time. The last part holds the totals, and `stats` is complete after it."""
        documents = self.store.num_documents
        self.stats = dict.fromkeys(_COUNTS, 0)
        row_count = piece_count = 0
        parts = pairwise([0, *(number for number in self.breaks if number < documents), documents])
        firsts = [first for start, stop in parts for first in range(start, stop, PACKING_DOCUMENTS)]
        for first, stop in pairwise([*firsts, documents]):
            pieces = self._cut(self.store.reader.boundaries.document_edges(first, stop))
            sizes = pieces[:, 1] - pieces[:, 0]
            leaders = self._leaders(sizes)
            order = np.argsort(leaders, kind="stable")
            first_pieces = np.flatnonzero(np.diff(leaders[order], prepend=-1))
            rows_by_entry = np.maximum(sizes[order][first_pieces] // self.length, 1)
            first_rows = row_count + offsets_of(rows_by_entry)
            yield Columns(first_rows[:-1], piece_count + first_pieces, pieces[order, 0], pieces[order, 1])
            row_count = int(first_rows[-1])
            piece_count += len(sizes)
            self.stats["tokens"] += int(sizes.sum())
        self.stats["dropped_tokens"] = self.store.num_tokens - self.stats["tokens"]
        yield Columns(np.array([row_count]), np.array([piece_count]), np.zeros(0, np.int64), np.zeros(0, np.int64))


class Packing(NamedTuple):
    columns: Columns
    stats: dict[str, int]


def _folder_for(packer: Packer) -> Path:
    store = packer.store
    key: list[Any] = [store.fingerprint, store.num_tokens, store.num_documents]
    key += [packer.length, packer.overflow, packer.shares_rows, PACKING_DOCUMENTS, *packer.breaks]
    if store.format != "shardstore":  # its fingerprint is of a sample
        key += [(shard.path, os.stat(shard.path).st_mtime_ns) for shard in store.reader.stream.shards]
    return cache_folder() / "packing" / checksum(json_bytes([*key, "with checksums"]))


def is_cached(store: Store, length: int, *, shares_rows: bool) -> bool:
    """Return whether `Packed`, or else `Padded`, would find its plan made if it had its default options."""
    return _folder_for(Packer(store, length, "split" if shares_rows else "truncate", shares_rows)).exists()


def _checksums(folder: Path) -> list[str]:
    checksums = []
    for name in Columns._fields:
        with (folder / name).open("rb") as file:
            checksums.append(hashlib.file_digest(file, xxhash.xxh3_64).hexdigest())
    return checksums


def _map_column(path: Path) -> np.ndarray:
    try:
        return np.asarray(map_file(str(path))).view("<i8")
    except (OSError, ValueError):  # maps are refused here, or the file is empty
        return np.fromfile(path, "<i8")


def _map_columns(folder: Path) -> Columns:
    return Columns(*(_map_column(folder / name) for name in Columns._fields))


def _load(folder: Path) -> Packing | None:
    """Map a cached packing. Return None if it is missing or damaged."""
    try:
        about = read_json(folder / _ABOUT)
        return Packing(_map_columns(folder), about["stats"]) if _checksums(folder) == about["checksums"] else None
    except (OSError, KeyError, TypeError, ValueError):
        return None


def _write(packer: Packer, folder: Path) -> Packing:
    for block in packer.blocks():
        for name, column in block._asdict().items():
            with (folder / name).open("ab") as file:
                file.write(column.astype("<i8").tobytes())
    for name in Columns._fields:
        with (folder / name).open("ab") as file:
            os.fsync(file.fileno())
    (folder / _ABOUT).write_bytes(json_bytes({"stats": packer.stats, "checksums": _checksums(folder)}))
    return Packing(_map_columns(folder), dict(packer.stats))


def _make(packer: Packer, folder: Path) -> Packing:
    """Pack the store, and cache the result. If several ranks race, the first to finish leaves its copy."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        made = _write(packer, draft)
        if shared := _load(folder):
            return shared
        shutil.rmtree(folder, ignore_errors=True)  # a damaged one
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():
                raise
        return made
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def cached_packing(packer: Packer) -> Packing:
    folder = _folder_for(packer)
    try:
        return _load(folder) or _make(packer, folder)
    except OSError as error:
        warn(f"Can't cache the packing plan in {folder.parent} ({error.strerror}). Set SHARDSTORE_CACHE.")
        with tempfile.TemporaryDirectory() as temporary:
            return _write(packer, Path(temporary))


class Plan:
    """The packing of a store, in which the pieces of any row can be looked up."""

    def __init__(
        self, store: Store, length: int, overflow: str, shares_rows: bool, breaks: tuple[int, ...] = ()
    ) -> None:
        self.length = length
        self._arguments = store, length, overflow, shares_rows, breaks
        self.columns, self.stats = cached_packing(Packer(*self._arguments))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Plan, self._arguments

    def __len__(self) -> int:
        return int(self.columns.first_rows[-1])

    def _entries_before(self, token: int) -> int:
        """Return how many entries have a piece that starts before this token."""
        _, first_pieces, piece_starts, _ = self.columns
        return bisect_left(range(len(first_pieces) - 1), token, key=lambda entry: piece_starts[first_pieces[entry]])

    def rows_before(self, token: int) -> int:
        """Return how many rows start before this token, at which a block or a row of its own must start."""
        return int(self.columns.first_rows[self._entries_before(token)])

    def rows_with(self, start: int, stop: int, earliest: int) -> np.ndarray:
        """Return the rows that have a piece of this span. None of them has a token before `earliest`."""
        first_rows, first_pieces, piece_starts, _ = self.columns
        first, last = first_pieces[[self._entries_before(earliest), self._entries_before(stop)]]
        starts = piece_starts[first:last]
        pieces = first + np.flatnonzero((start <= starts) & (starts < stop))
        entries = np.unique(first_pieces.searchsorted(pieces, "right") - 1)
        return numbers_in(first_rows[entries], first_rows[entries + 1] - first_rows[entries])

    def runs(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, the start and the stop of each piece. Rows are counted by their place in `indices`."""
        first_rows, first_pieces, piece_starts, piece_stops = self.columns
        entries = first_rows.searchsorted(indices, "right") - 1
        firsts = first_pieces[entries]
        piece_counts = first_pieces[entries + 1] - firsts
        rows = np.repeat(np.arange(len(indices)), piece_counts)
        pieces = numbers_in(firsts, piece_counts)
        earlier_tokens = (indices - first_rows[entries]) * self.length  # in the earlier rows of a long document
        starts = piece_starts[pieces] + earlier_tokens[rows]
        return rows, starts, np.minimum(starts + self.length, piece_stops[pieces])
