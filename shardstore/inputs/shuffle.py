"""Shuffle documents across all inputs: spool them to disk, then read them back in the order of a seeded hash.

Memory holds about 40 bytes a document, and no text. For a sample of N, a document is spooled only while its hash is
among the N smallest so far, which over the whole input is about N * ln(documents / N) of them.
"""

import marshal
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardstore.inputs.batch import Batch, Place, Tally, row_batches
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.records import parse
from shardstore.order import hash64


def _smallest(tables: list[np.ndarray], keep: int | None) -> np.ndarray:
    table = np.concatenate(tables)
    tables.clear()
    return table[np.argsort(table[:, 0])[:keep]]


def shuffled(batches: Iterable[Batch], options: ReadOptions, keep: int | None, folder: Path | None) -> Iterator[Batch]:
    """The first `keep` documents of the shuffled order, or all of them. A shorter sample starts a longer one."""
    assert options.shuffle is not None
    tally = Tally()
    tables = [np.zeros((0, 3), np.uint64)]  # rows of hash, offset, size
    seen = held = consumed = 0
    bar = np.uint64((1 << 64) - 1)
    with tempfile.TemporaryFile(dir=folder) as spool:
        for batch in batches:
            consumed += batch.consumed
            for records in parse(batch, options, tally):
                hashes = hash64(options.shuffle, np.arange(seen, seen + len(records.values)))
                seen += len(hashes)
                chosen = np.flatnonzero(hashes <= bar)
                blobs = [marshal.dumps((tuple(records.place(i)), records.values[i])) for i in chosen.tolist()]
                sizes = np.array([len(blob) for blob in blobs], np.uint64)
                tables.append(np.stack([hashes[chosen], np.cumsum(sizes) - sizes + spool.tell(), sizes], 1))
                spool.writelines(blobs)
                held += len(blobs)
                if keep and held > 2 * keep:
                    tables.append(_smallest(tables, keep))
                    held, bar = keep, tables[0][-1, 0]
        spool.flush()
        table = _smallest(tables, keep)

        def rows() -> Iterator[tuple[Place, Any]]:
            for start in range(0, len(table), 4096):
                for _, offset, size in table[start : start + 4096].tolist():
                    place, value = marshal.loads(os.pread(spool.fileno(), size, offset))
                    yield Place(*place), value if isinstance(value, tuple) else (value,)

        first = Place("the shuffled input", "row", 0)
        yield Batch("rows", [], first, tally=tally)
        for batch in row_batches(rows(), first):
            batch.consumed = consumed * len(batch.data) // len(table)
            yield batch
