"""The plan of which documents share a row. It is made in blocks of documents, and cached outside the store.

Blocks are counted over the whole split, so the plan doesn't depend on the shards. Loader states depend on it:
a change to the block size or to the algorithm needs a new name, not an edit.
"""

import os
import shutil
import tempfile
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardstore.cache import cache_folder
from shardstore.errors import warn
from shardstore.format.files import checksum, json_bytes, read_json
from shardstore.read.mapping import map_file
from shardstore.read.store import Store
from shardstore.texts import offsets_of

BLOCK = 1 << 16  # documents
# An entry is one row, or a run of rows that a long document fills. Both of the first columns end with the total.
_COLUMNS = ("first_rows", "first_pieces", "starts", "stops")
_STATS = ("tokens", "split_documents", "truncated_documents", "dropped_documents", "unscored_rows", "dropped_tokens")


def best_fit(sizes: np.ndarray, capacity: int) -> np.ndarray:
    """The row for each piece: the longest go first, each into the fullest row that has room."""
    order = np.argsort(-sizes, kind="stable")
    rooms: list[int] = []  # the distinct amounts of room, sorted
    having: dict[int, list[int]] = {}
    chosen, count = [], 0
    for size in sizes[order].tolist():
        at = bisect_left(rooms, size)
        if at == len(rooms):
            row, room, count = count, capacity, count + 1
        else:
            room = rooms[at]
            row = having[room].pop()
            if not having[room]:
                del having[room], rooms[at]
        chosen.append(row)
        if room := room - size:
            if room not in having:
                insort(rooms, room)
            having.setdefault(room, []).append(row)
    rows = np.empty(len(sizes), np.int64)
    rows[order] = chosen
    return rows


def _pieces(store: Store, bounds: np.ndarray, length: int, overflow: str, stats: Counter[str]) -> np.ndarray:
    """(start, stop) of what is kept of each document, in order. A piece longer than a row fills whole rows."""
    starts, stops = bounds[:-1], bounds[1:]
    long = stops - starts > length
    stats[{"split": "split", "truncate": "truncated", "drop": "dropped"}[overflow] + "_documents"] += int(long.sum())
    if overflow == "split":
        middles = np.where(long, stops - (stops - starts) % length, stops)
        pieces = np.stack([starts, middles, middles, stops], 1).reshape(-1, 2)
        long = np.repeat(long, 2)
    else:
        pieces = np.stack([starts, np.where(long, starts + length * (overflow == "truncate"), stops)], 1)
    if store.reader.has_mask:  # a cut can leave a row of nothing but prompt
        cut = [(a, min(a + length, b)) for start, b in pieces[long].tolist() for a in range(start, b, length)]
        kept = [(a, b) for a, b in cut if store.reader.stream.scored(np.array([a]), np.array([b]))[1:].any()]
        stats["unscored_rows"] += len(cut) - len(kept)
        pieces = np.concatenate([pieces[~long], np.array(kept, np.int64).reshape(-1, 2)])
        pieces = pieces[np.argsort(pieces[:, 0], kind="stable")]
    return pieces[pieces[:, 1] > pieces[:, 0]]


def _blocks(store: Store, length: int, overflow: str, pack: bool, stats: Counter[str]) -> Iterator[list[np.ndarray]]:
    rows = count = 0
    for first in range(0, store.num_documents, BLOCK):
        bounds = store.reader.boundaries.document_edges(first, min(first + BLOCK, store.num_documents))
        pieces = _pieces(store, bounds, length, overflow, stats)
        sizes = pieces[:, 1] - pieces[:, 0]
        leaders = np.arange(len(sizes))
        if pack:  # rows stand in the order of their earliest pieces
            bins = best_fit(np.minimum(sizes, length), length)
            leaders = np.unique(bins, return_index=True)[1][bins]
        order = np.argsort(leaders, kind="stable")
        heads = np.flatnonzero(np.diff(leaders[order], prepend=-1))
        first_rows = rows + offsets_of(np.maximum(sizes[order][heads] // length, 1))
        yield [first_rows[:-1], count + heads, pieces[order, 0], pieces[order, 1]]
        rows, count = int(first_rows[-1]), count + len(sizes)
        stats["tokens"] += int(sizes.sum())
    yield [np.array([rows]), np.array([count]), np.zeros(0, np.int64), np.zeros(0, np.int64)]


def _column(path: Path) -> np.ndarray:
    try:
        return np.asarray(map_file(str(path))).view("<i8")
    except (OSError, ValueError):  # maps are refused here, or the file is empty
        return np.fromfile(path, "<i8")


class Plan:
    def __init__(self, store: Store, length: int, overflow: str, pack: bool) -> None:
        self.store, self.length, self.overflow, self.pack = store, length, overflow, pack
        key = [store.fingerprint, store.num_tokens, store.num_documents, length, overflow, pack, BLOCK]
        if store.format != "shardstore":  # its fingerprint is of a sample
            key += [(shard.path, os.stat(shard.path).st_mtime_ns) for shard in store.reader.stream.shards]
        folder = cache_folder() / "packing" / checksum(json_bytes(key))
        if self._load(folder):
            return
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            self._make(folder)
        except OSError as error:
            warn(f"Can't cache the packing plan in {folder.parent} ({error.strerror}). Set SHARDSTORE_CACHE.")
            with tempfile.TemporaryDirectory() as temporary:
                self._make(Path(temporary, "plan"))

    def __reduce__(self) -> tuple[type, tuple[Store, int, str, bool]]:
        return Plan, (self.store, self.length, self.overflow, self.pack)

    def _load(self, folder: Path) -> bool:
        try:
            about = read_json(folder / "plan.json")
            if [(folder / name).stat().st_size for name in _COLUMNS] != about["sizes"]:
                return False
            columns = [_column(folder / name) for name in _COLUMNS]
        except (OSError, KeyError, TypeError, ValueError):
            return False
        self.first_rows, self.first_pieces, self.starts, self.stops = columns
        self.stats: dict[str, int] = about["stats"]
        return True

    def _make(self, folder: Path) -> None:
        """Ranks may race here. The first to finish leaves its copy as the cache."""
        stats = Counter(dict.fromkeys(_STATS, 0))
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            for columns in _blocks(self.store, self.length, self.overflow, self.pack, stats):
                for name, column in zip(_COLUMNS, columns):
                    with (draft / name).open("ab") as file:
                        file.write(column.astype("<i8").tobytes())
            for name in _COLUMNS:
                with (draft / name).open("ab") as file:
                    os.fsync(file.fileno())
            stats["dropped_tokens"] = self.store.num_tokens - stats["tokens"]
            about = {"stats": stats, "sizes": [(draft / name).stat().st_size for name in _COLUMNS]}
            (draft / "plan.json").write_bytes(json_bytes(about))
            self._load(draft)
            if not self._load(folder):
                shutil.rmtree(folder, ignore_errors=True)  # a damaged one
                try:
                    draft.rename(folder)
                except OSError:
                    if not folder.exists():
                        raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def __len__(self) -> int:
        return int(self.first_rows[-1])

    def runs(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(row, start, stop) of each piece of these rows."""
        entries = self.first_rows.searchsorted(indices, "right") - 1
        firsts = self.first_pieces[entries]
        counts = self.first_pieces[entries + 1] - firsts
        rows = np.repeat(np.arange(len(indices)), counts)
        pieces = np.arange(len(rows)) + (firsts - offsets_of(counts)[:-1])[rows]
        starts = self.starts[pieces] + ((indices - self.first_rows[entries]) * self.length)[rows]
        return rows, starts, np.minimum(starts + self.length, self.stops[pieces])
