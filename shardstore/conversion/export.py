"""Write a split as nanoGPT, llm.c or Megatron read it, within each one's limits."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardstore.format.foreign import llmc_header
from shardstore.format.idx import idx_header
from shardstore.records.tokens import TokenBatch
from shardstore.texts import offsets_of

LLMC_SHARD = 100_000_000  # tokens, as llm.c's own scripts write
LLMC_LARGEST = (1 << 31) - 2048  # bytes: its C loader keeps a file offset in 32 bits


def write_nanogpt(folder: Path, split: str, chunks: Iterator[np.ndarray]) -> None:
    with (folder / f"{split}.bin").open("wb") as file:
        file.writelines(ids.data for ids in chunks)


def write_llmc(
    folder: Path, split: str, chunks: Iterator[np.ndarray], total: int, dtype: np.dtype, size: int | None
) -> None:
    """Shards of equal size: llm.c needs a whole step's tokens in every one, the last included."""
    most = LLMC_SHARD if size is None else max(min(size, LLMC_LARGEST) // dtype.itemsize, 1)
    count = -(-total // most)
    held = np.zeros(0, dtype)
    for number in range(count):
        left = total * (number + 1) // count - total * number // count
        with (folder / f"data_{split}_{number + (split == 'train'):06d}.bin").open("wb") as file:
            file.write(llmc_header(dtype, left))
            while left:
                held = held if len(held) else next(chunks)
                file.write(held[:left].data)
                held, left = held[left:], max(left - len(held), 0)


def write_megatron(folder: Path, split: str, batches: Iterator[TokenBatch], dtype: np.dtype) -> None:
    """One .bin and one .idx. The index's three columns wait in scratch files, not in memory."""
    tokens = sequences = documents = 0
    with (
        (folder / f"{split}.bin").open("wb") as ids,
        tempfile.TemporaryFile(dir=folder) as lengths,
        tempfile.TemporaryFile(dir=folder) as offsets,
        tempfile.TemporaryFile(dir=folder) as firsts,
    ):
        firsts.write(bytes(8))
        for batch in batches:
            ids.write(batch.ids.data)
            lengths.write(batch.lengths.astype("<i4").data)
            offsets.write(((tokens + offsets_of(batch.lengths)[:-1]) * dtype.itemsize).astype("<i8").data)
            firsts.write((sequences + batch.sequence_offsets[1:]).astype("<i8").data)
            tokens, sequences, documents = (
                tokens + len(batch.ids),
                sequences + len(batch.lengths),
                documents + len(batch),
            )
        with (folder / f"{split}.idx").open("wb") as index:
            index.write(idx_header(dtype, sequences, documents))
            for column in (lengths, offsets, firsts):
                column.seek(0)
                shutil.copyfileobj(column, index)
