"""Export to nanoGPT, llm.c or Megatron: their layouts, what those lose, and how the files take their place."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardstore.conversion import gather
from shardstore.conversion.sources import Splits
from shardstore.errors import BuildError, OptionError, warn
from shardstore.format.foreign import llmc_header
from shardstore.format.idx import idx_header
from shardstore.format.index import Index
from shardstore.format.serialize import json_bytes
from shardstore.format.stored import is_store
from shardstore.ranges import offsets_of
from shardstore.read.store import Store
from shardstore.records.tokens import TokenBatch
from shardstore.storage.disk import read_json, write_atomically
from shardstore.wording import join_names
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary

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


def _losses(to: str, stores: list[Store], index: Index) -> list[str]:
    losses = []
    if any(store.reader.has_mask for store in stores):
        losses.append("the loss mask, so prompts would be trained on")
    if index.preferences:
        losses.append("which answers were rejected, so they would be trained on too")
    if to == "megatron":
        return losses
    if index.sentences:
        losses.append("the lines within documents")
    has_boundaries = any(shard.boundaries for store in stores for shard in store.reader.stream.shards)
    is_unmarked = not (index.framing.prefix or index.framing.suffix) and stores[0].format == "shardstore"
    if has_boundaries and is_unmarked and not losses:
        losses.append("the document boundaries, which no id marks")
    return losses


def check_losses(to: str, stores: list[Store], index: Index, vocab_size: int, allow_loss: bool) -> None:
    if to == "nanogpt" and vocab_size > 1 << 16:
        raise OptionError(f"nanoGPT reads uint16, and these {vocab_size:,} ids don't fit. Export to llmc or megatron.")
    losses = _losses(to, stores, index)
    if losses and not allow_loss:
        raise OptionError(f"An export to {to} would lose {'; and '.join(losses)}. To accept that, give --allow-loss.")
    if losses:
        warn(f"The export lacks {'; and '.join(losses)}.")
    if to == "llmc" and vocab_size > 1 << 16:
        warn("These ids need llm.c's uint32 shards, which only its train_llama3.py reads.")
    if to == "nanogpt" and vocab_size > 50304:
        warn(f"nanoGPT assumes 50,304 ids. Set its vocab_size to {vocab_size:,} or more.")


@contextlib.contextmanager
def _draft_folder(folder: Folder) -> Iterator[Path]:
    """Its name is fixed, so that the next export removes what a killed one left."""
    draft = folder.path / ".shardstore-export"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def to_files(
    splits: Splits, folder: Folder, to: str, vocab_size: int, seed: int | None, size: int | None, overwrite: bool
) -> Summary:
    if is_store(folder.storage):
        raise BuildError(f"{folder.path} is a store. Export to a folder of its own.")
    dtype = np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4" if to == "llmc" else "<i4")
    stems = ["data_{}_" + "[0-9]" * 6 + ".bin"] if to == "llmc" else ["{}.bin", "{}.idx"]
    old = [path for name in splits for stem in stems for path in folder.path.glob(stem.format(name))]
    # While the files take their place, this lists them. So the next run knows those of a killed one for its own.
    unfinished = folder.path / ".shardstore-export.json"
    own_names = read_json(unfinished) or []
    if any(path.name not in own_names for path in old) and not overwrite:
        raise BuildError(f"{folder.path} already holds {join_names([path.name for path in old])}. Give --overwrite.")
    written = {}
    with _draft_folder(folder) as draft:
        for split, stores in splits.items():
            total, before = sum(store.num_tokens for store in stores), len(list(draft.glob("*.bin")))
            if to == "megatron":
                write_megatron(draft, split, gather.documents(stores, seed, vocab_size, dtype), dtype)
            elif to == "llmc":
                write_llmc(draft, split, gather.tokens(stores, seed, vocab_size, dtype), total, dtype, size)
            else:
                write_nanogpt(draft, split, gather.tokens(stores, seed, vocab_size, dtype))
            written[split] = {"tokens": total, "shards": len(list(draft.glob("*.bin"))) - before}
        names = sorted(path.name for path in draft.iterdir())
        write_atomically(draft / unfinished.name, json_bytes(sorted({*names, *own_names})))
        (draft / unfinished.name).replace(unfinished)
        new = [(draft / name).replace(folder.path / name) for name in names]
    for path in set(old) - set(new):  # a trainer's glob would take a leftover shard for data
        path.unlink()
    unfinished.unlink()
    if others := [
        path.name for name in {"train", "val"} - splits.keys() for path in folder.path.glob(stems[0].format(name))
    ]:
        warn(f"{folder.path} also holds {join_names(others)}, which this export didn't write. Remove what is stale.")
    return Summary(folder.path, written)
