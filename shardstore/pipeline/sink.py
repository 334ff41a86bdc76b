"""Where encoded documents go: to the train or the val split, with their bytes counted."""

from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest

from shardstore.format.documents import Documents
from shardstore.format.index import Split
from shardstore.pipeline.encode import Encoded
from shardstore.pipeline.options import BuildOptions
from shardstore.write.shards import ShardWriter

_STEP = 1 << 16


def _identity(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return value.encode() if isinstance(value, str) else orjson.dumps(value, default=str, option=orjson.OPT_SORT_KEYS)


def table_sum(table: np.ndarray, ids: np.ndarray) -> int:
    """In steps, because NumPy widens the indices to 64 bits."""
    return sum(int(table.take(ids[start : start + _STEP]).sum()) for start in range(0, len(ids), _STEP))


class Sink:
    def __init__(
        self, folder: Path, label: str, dtype: np.dtype, table: np.ndarray, framing: list[int], options: BuildOptions
    ) -> None:
        self.folder, self.label, self.dtype, self.table, self.options = folder, label, dtype, table, options
        self.framing_bytes = int(table[framing].sum())
        self.writers: dict[str, ShardWriter] = {}

    def write(self, split: str, documents: Documents, size: int | None) -> None:
        if not len(documents):
            return
        if split not in self.writers:
            label = f"{self.label}-{split}"
            self.writers[split] = ShardWriter(self.folder, label, self.dtype, int(self.options.shard_size))
        self.writers[split].add(documents)
        totals = self.writers[split].split
        totals.bytes = None if size is None or totals.bytes is None else totals.bytes + size
        in_table = table_sum(self.table, documents.ids) - self.framing_bytes * len(documents)
        totals.table_bytes = (totals.table_bytes or 0) + in_table

    def add(self, encoded: Encoded, split: str, *, sized: bool = True) -> None:
        """With --val, train documents are held out by a hash of their text, so that duplicates stay together."""
        parts = {split: encoded}
        if self.options.val and split == "train":
            hashes = [xxh3_64_intdigest(_identity(value), self.options.val_seed) for value in encoded.values]
            held = np.array(hashes, np.uint64) < int(self.options.val * 2.0**64)
            parts = {"train": encoded.where(~held), "val": encoded.where(held)}
        for name, part in parts.items():
            self.write(name, part.documents, int(part.sizes.sum()) if sized else None)

    def finish(self, *, shuffled: bool = False) -> dict[str, Split]:
        splits = {name: writer.finish() for name, writer in self.writers.items()}
        for name, split in splits.items():
            if shuffled:
                split.order = "shuffled"
            elif self.options.val:
                split.order = "gaps" if name == "train" else "scattered"
        return splits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for writer in self.writers.values():
            writer.abandon()
