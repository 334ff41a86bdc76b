"""Exact copies: documents with the same ids, the same lines or sides, and the same loss mask.

They are told by a hash of 128 bits. Among a trillion documents, the chance of any false pair is below 10^-14.
"""

from itertools import pairwise

import numpy as np
from xxhash import xxh3_128_digest

from shardstore.read.explore.scan import Block, scan
from shardstore.read.split import SplitReader

HASH = np.dtype([("high", "u8"), ("low", "u8")])


def hashes_in(block: Block, ids: np.ndarray) -> np.ndarray:
    fits_16_bits = 0 < block.reader.index.vocab_size <= 1 << 16
    data = ids.astype("<u2" if fits_16_bits else "<i4", copy=False).data  # Two sources may store one id differently.
    spans = list(pairwise(block.document_edges.tolist()))
    hashes = [xxh3_128_digest(data[start:stop]) for start, stop in spans]
    for i in np.flatnonzero(np.diff(block.sequence_offsets) > 1).tolist():
        lengths = np.diff(block.sequence_edges[block.sequence_offsets[i] : block.sequence_offsets[i + 1] + 1])
        hashes[i] = xxh3_128_digest(hashes[i] + lengths.tobytes())
    if block.reader.stream.has_mask:
        mask = block.reader.stream.scored(*block.span).tobytes()
        for i, (start, stop) in enumerate(spans):
            if mask.find(0, start, stop) >= 0:
                hashes[i] = xxh3_128_digest(hashes[i] + mask[start:stop])
    return np.frombuffer(b"".join(hashes), HASH)


def hashes_of(reader: SplitReader, progress: bool) -> np.ndarray:
    return np.concatenate(list(scan(reader, lambda block: hashes_in(block, block.ids()), "Hashing", progress)))


def _may_repeat(hashes: np.ndarray) -> np.ndarray:
    """Find the hashes whose first half occurs twice. Sorting a half is many times as fast as sorting both."""
    ascending = np.sort(hashes["high"])
    return np.flatnonzero(_is_among(hashes["high"], ascending[1:][ascending[1:] == ascending[:-1]]))


def _is_among(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(values), bool)
    return ascending.take(ascending.searchsorted(values), mode="clip") == values


def later_copies(hashes: np.ndarray, is_muted: np.ndarray | None = None) -> np.ndarray:
    """Return the places of all but the first of equal hashes. A muted one comes first only if all of them are."""
    places = _may_repeat(hashes)
    ties = () if is_muted is None else (is_muted[places],)
    places = places[np.lexsort((*ties, hashes["low"][places], hashes["high"][places]))]  # Equal ones keep their order.
    return np.sort(places[1:][hashes[places[1:]] == hashes[places[:-1]]])


def also_in(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the places of those `hashes` that are among the `others`, of which there may be many more."""
    alike = others[_is_among(others["high"], np.sort(hashes["high"]))]
    return np.flatnonzero(np.isin(hashes.view("S16"), alike.view("S16")))
