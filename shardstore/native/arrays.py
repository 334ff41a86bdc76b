"""Passes over every id of a build or a search. Where the extension is missing, NumPy makes them more slowly."""

from collections.abc import Sequence

import numpy as np

from shardstore import native
from shardstore.ranges import offsets_of
from shardstore.texts import Texts

_STEP = 1 << 16  # NumPy widens indices to 64 bits, so its look-ups go in steps


def join_ranges(
    array: np.ndarray, starts: np.ndarray, stops: np.ndarray, before: Sequence[int] = (), after: Sequence[int] = ()
) -> np.ndarray:
    """Join `array[start:stop]` for each range, each between `before` and `after`.

    >>> join_ranges(np.array([1, 2, 3, 4]), np.array([0, 3]), np.array([2, 4]), after=[9])
    array([1, 2, 9, 4, 9])
    """
    head, tail = np.array(before, array.dtype), np.array(after, array.dtype)
    if not native.IS_COMPILED:
        ranges = zip(starts.tolist(), stops.tolist())
        return np.concatenate([array[:0], *(run for start, stop in ranges for run in (head, array[start:stop], tail))])
    starts, stops = starts.astype(np.int64, copy=False), stops.astype(np.int64, copy=False)
    size = int((stops - starts).sum()) + len(starts) * (len(head) + len(tail))
    joined = np.empty(size, array.dtype)
    in_bytes = Texts(np.ascontiguousarray(array).view(np.uint8), starts * array.itemsize, stops * array.itemsize)
    native.extension.join_ranges(in_bytes, head, tail, joined)
    return joined


def sum_by_id(table: np.ndarray, ids: np.ndarray) -> int:
    """Return `table[ids].sum()`, for an int32 table with no negative entry, and ids of 2 or 4 bytes."""
    if native.IS_COMPILED:
        return native.extension.sum_by_id(table, np.ascontiguousarray(ids), ids.itemsize)
    return sum(int(table.take(ids[start : start + _STEP]).sum()) for start in range(0, len(ids), _STEP))


def count_lines(data: bytes) -> int:
    """Return the number of line breaks."""
    return native.extension.count_lines(data) if native.IS_COMPILED else data.count(b"\n")


def _sequences(ids: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[Texts, int]:
    """Return ranges of ids as the extension takes them, and the size of an id."""
    ids = np.ascontiguousarray(ids if ids.dtype.str in ("<u2", "<i4", "<u4") else ids.astype("<u4"))
    return Texts(ids.view(np.uint8), starts * ids.itemsize, stops * ids.itemsize), ids.itemsize


def spell(spellings: Texts, ids: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Texts:
    """Return, for each range of `ids`, its spellings joined.

    >>> list(spell(Texts.of(["ab", "c"]), np.array([0, 1, 1, 0]), np.array([0, 2]), np.array([2, 4])))
    ['abc', 'cab']
    """
    if not native.IS_COMPILED:
        data = join_ranges(spellings.data, spellings.starts[ids], spellings.stops[ids])
        offsets = offsets_of(spellings.sizes[ids])
        return Texts(data, offsets[starts], offsets[stops])
    edges = np.zeros(len(starts) + 1, np.int64)
    sequences, id_size = _sequences(ids, starts, stops)
    spelled = native.extension.spell(spellings, sequences, id_size, edges[1:])
    return Texts(np.frombuffer(spelled, np.uint8), edges[:-1], edges[1:])


def find_spelled(spellings: Texts, ids: np.ndarray, starts: np.ndarray, stops: np.ndarray, needle: bytes) -> np.ndarray:
    """Return, for each range of `ids`, whether its spellings contain `needle` once they are joined.

    >>> find_spelled(Texts.of(["ab", "c"]), np.array([0, 1, 1, 0]), np.array([0, 2]), np.array([2, 4]), b"bc")
    array([ True, False])
    """
    if not native.IS_COMPILED:
        pieces = np.array(list(map(bytes, spellings.views())), object)
        ranges = zip(starts.tolist(), stops.tolist())
        return np.array([needle in b"".join(pieces[ids[start:stop]].tolist()) for start, stop in ranges], bool)
    found = np.empty(len(starts), bool)
    sequences, id_size = _sequences(ids, starts, stops)
    native.extension.find_spelled(spellings, sequences, id_size, needle, found)
    return found
