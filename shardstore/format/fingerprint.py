"""A split's fingerprint: a hash of its content that doesn't depend on where the shards are cut.

1. Hash each sequence's ids. The seed is 1 for a document's first sequence and 0 for the others, so boundaries count.
2. If a sequence has unscored tokens, hash its mask too, with the first hash as the seed.
3. Add up hash(sequence i) * BASE ** i, modulo 2 ** 64.

So parts that were made apart can be joined without reading them again. Here the first part has two sequences:

>>> batch = TokenBatch.from_lengths(np.array([5, 6, 7, 8, 9], np.uint16), np.array([2, 1, 2]))
>>> first, second = fingerprint_of(batch.between(0, 2)), fingerprint_of(batch.between(2, 3))
>>> extend(first, 2, second) == fingerprint_of(batch)
True
"""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_64_intdigest

from shardstore.format.index import ORDERS, Split
from shardstore.ranges import offsets_of
from shardstore.records.tokens import TokenBatch

BASE = 0x9E3779B97F4A7C15
MODULUS = 1 << 64


def fingerprint_of(documents: TokenBatch) -> int:
    """Return the fingerprint that a split of only these documents would have."""
    data = documents.ids.data
    bounds = offsets_of(documents.lengths).tolist()
    seeds = np.zeros(len(documents.lengths), np.uint64)
    seeds[documents.sequence_offsets[:-1]] = 1
    sequences = zip(bounds, bounds[1:], seeds.tolist())
    hashes = [xxh3_64_intdigest(data[start:stop], seed) for start, stop, seed in sequences]
    if documents.mask is not None:
        mask = documents.mask.tobytes()
        for i, (start, stop) in enumerate(zip(bounds, bounds[1:])):
            if mask.find(0, start, stop) >= 0:
                hashes[i] = xxh3_64_intdigest(mask[start:stop], hashes[i])
    powers = np.full(len(hashes), BASE, np.uint64)
    powers[:1] = 1
    return int((np.array(hashes, np.uint64) * np.cumprod(powers)).sum())


def extend(fingerprint: int, sequences: int, following: int) -> int:
    """Join two fingerprints. The first covers `sequences` sequences, and `following` covers those that come next."""
    return (fingerprint + pow(BASE, sequences, MODULUS) * following) % MODULUS


def join_splits(parts: Iterable[Split]) -> Split:
    """Return one split with the shards of all the parts in order, and their totals."""
    joined = Split()
    fingerprint = 0
    sequences = 0
    for part in parts:
        joined.tokens += part.tokens
        joined.documents += part.documents
        for name in ("bytes", "table_bytes"):
            sizes = getattr(joined, name), getattr(part, name)
            setattr(joined, name, None if None in sizes else sum(sizes))
        joined.order = max(joined.order, part.order, key=ORDERS.index)
        joined.shards += part.shards
        fingerprint = extend(fingerprint, sequences, int(part.fingerprint, 16))
        sequences += sum(shard.sequences for shard in part.shards)
    joined.fingerprint = f"{fingerprint:016x}"
    return joined


def join_by_name(parts: Iterable[dict[str, Split]]) -> dict[str, Split]:
    """Join the train splits of all parts in order, and likewise the val splits."""
    by_name: dict[str, list[Split]] = {}
    for splits in parts:
        for name, split in splits.items():
            by_name.setdefault(name, []).append(split)
    return {name: join_splits(by_name[name]) for name in sorted(by_name)}
