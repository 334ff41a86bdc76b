"""Export to nanoGPT, llm.c or Megatron, within each one's limits.

`check_losses` refuses an export that would drop something that training needs, such as a loss mask. `to_files` writes
the files into a draft folder, and then moves them into place.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardstore.conversion import gather
from shardstore.conversion.export_folder import already_exported, check_not_a_store, draft_folder
from shardstore.conversion.shuffle import catalog_of
from shardstore.conversion.sources import Splits
from shardstore.errors import OptionError, warn
from shardstore.format.foreign import llmc_header
from shardstore.format.idx import idx_header
from shardstore.format.index import Index
from shardstore.format.serialize import json_bytes
from shardstore.pipeline.options import BuildOptions
from shardstore.ranges import offsets_of
from shardstore.read.store import Store
from shardstore.records.tokens import TokenBatch
from shardstore.storage.disk import read_json, write_atomically
from shardstore.wording import join_names
from shardstore.workers.progress import Bar
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary

LLMC_SHARD = 100_000_000  # tokens, as llm.c's own scripts write
LLMC_LARGEST = (1 << 31) - 2048  # bytes: its C loader keeps a file offset in 32 bits


def check_losses(to: str, stores: list[Store], index: Index, vocab_size: int, allow_loss: bool) -> None:
    """Raise if the ids don't fit the format, or if it would lose something and `allow_loss` isn't set."""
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


def _losses(to: str, stores: list[Store], index: Index) -> list[str]:
    """Return a phrase for each thing that the stores record and the format `to` can't."""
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


def to_files(
    splits: Splits, folder: Folder, to: str, vocab_size: int, seed: int | None, size: int | None, options: BuildOptions
) -> Summary:
    """Write each split in the format `to`, and then put the files in the place of any earlier export's."""
    check_not_a_store(folder)
    wide_dtype = "<u4" if to == "llmc" else "<i4"
    dtype = np.dtype("<u2" if vocab_size <= 1 << 16 else wide_dtype)
    patterns = ["data_{}_" + "[0-9]" * 6 + ".bin"] if to == "llmc" else ["{}.bin", "{}.idx"]
    old = [path for name in splits for pattern in patterns for path in folder.path.glob(pattern.format(name))]
    # While the files take their place, this lists them. So the next run knows those of a killed one for its own.
    unfinished = folder.path / ".shardstore-export.json"
    listed_names = read_json(unfinished) or []
    if any(path.name not in listed_names for path in old) and not options.overwrite:
        raise already_exported(folder, old)
    written = {}
    all_tokens = sum(store.num_tokens for stores in splits.values() for store in stores)
    bar = Bar("Exporting", all_tokens * dtype.itemsize, options.progress)
    with draft_folder(folder) as draft, contextlib.closing(bar):
        for split, stores in splits.items():
            total = sum(store.num_tokens for store in stores)
            shards_before = len(list(draft.glob("*.bin")))
            if to == "megatron":
                batches = _documents(stores, seed, vocab_size, dtype, draft)
                _write_megatron(draft, split, bar.following(batches, lambda batch: batch.ids.nbytes), dtype)
            else:
                chunks = bar.following(_tokens(stores, seed, vocab_size, dtype, draft), lambda ids: ids.nbytes)
                if to == "llmc":
                    _write_llmc(draft, split, chunks, total, dtype, size)
                else:
                    _write_nanogpt(draft, split, chunks)
            written[split] = {"tokens": total, "shards": len(list(draft.glob("*.bin"))) - shards_before}

        names = sorted(path.name for path in draft.iterdir() if path.is_file())
        write_atomically(draft / unfinished.name, json_bytes(sorted({*names, *listed_names})))
        (draft / unfinished.name).replace(unfinished)
        new = [(draft / name).replace(folder.path / name) for name in names]
    for path in set(old) - set(new):  # a trainer's glob would take a leftover shard for data
        path.unlink()
    unfinished.unlink()

    absent_splits = {"train", "val"} - splits.keys()
    others = [path.name for name in absent_splits for path in folder.path.glob(patterns[0].format(name))]
    if others:
        warn(f"{folder.path} also holds {join_names(others)}, which this export didn't write. Remove what is stale.")
    return Summary(folder.path, written)


def _documents(
    stores: list[Store], seed: int | None, vocab_size: int, dtype: np.dtype, draft: Path
) -> Iterator[TokenBatch]:
    positions = range(sum(store.num_documents for store in stores))
    if seed is None:
        yield from gather.InOrder(stores).documents(positions, vocab_size, dtype)
        return
    (draft / "scratch").mkdir(exist_ok=True)
    with catalog_of(stores, seed, draft / "scratch" / stores[0].split, with_metadata=False) as catalog:
        yield from catalog.documents(positions, vocab_size, dtype)


def _tokens(
    stores: list[Store], seed: int | None, vocab_size: int, dtype: np.dtype, draft: Path
) -> Iterator[np.ndarray]:
    if seed is None:  # This needs no document boundaries, which some sources lack.
        return gather.tokens(stores, vocab_size, dtype)
    return (batch.ids for batch in _documents(stores, seed, vocab_size, dtype, draft))


def _write_nanogpt(folder: Path, split: str, chunks: Iterator[np.ndarray]) -> None:
    """Write the split's ids to one file with no header."""
    with (folder / f"{split}.bin").open("wb") as file:
        file.writelines(ids.data for ids in chunks)


def _write_llmc(
    folder: Path, split: str, chunks: Iterator[np.ndarray], total: int, dtype: np.dtype, size: int | None
) -> None:
    """Write `total` ids as shards of equal size, since llm.c needs a whole step's tokens even in the last one."""
    capacity = LLMC_SHARD if size is None else max(min(size, LLMC_LARGEST) // dtype.itemsize, 1)
    shard_count = -(-total // capacity)
    first_number = 1 if split == "train" else 0  # as in llm.c's own data, where shard 0 is the val split
    unwritten = np.zeros(0, dtype)
    for number in range(shard_count):
        tokens_left = total * (number + 1) // shard_count - total * number // shard_count
        with (folder / f"data_{split}_{first_number + number:06d}.bin").open("wb") as file:
            file.write(llmc_header(dtype, tokens_left))
            while tokens_left:
                if not len(unwritten):
                    unwritten = next(chunks)
                ids = unwritten[:tokens_left]
                file.write(ids.data)
                unwritten = unwritten[len(ids) :]
                tokens_left -= len(ids)


def _write_megatron(folder: Path, split: str, batches: Iterator[TokenBatch], dtype: np.dtype) -> None:
    """Write the split as one .bin and one .idx. The index's three columns wait in scratch files, not in memory."""
    tokens = sequences = documents = 0
    with (
        (folder / f"{split}.bin").open("wb") as ids,
        tempfile.TemporaryFile(dir=folder) as lengths,
        tempfile.TemporaryFile(dir=folder) as offsets,
        tempfile.TemporaryFile(dir=folder) as firsts,
    ):
        firsts.write(bytes(8))  # The first document starts at sequence 0.
        for batch in batches:
            ids.write(batch.ids.data)
            lengths.write(batch.lengths.astype("<i4").data)
            starts = tokens + offsets_of(batch.lengths)[:-1]
            offsets.write((starts * dtype.itemsize).astype("<i8").data)
            firsts.write((sequences + batch.sequence_offsets[1:]).astype("<i8").data)
            tokens += len(batch.ids)
            sequences += len(batch.lengths)
            documents += len(batch)
        with (folder / f"{split}.idx").open("wb") as index:
            index.write(idx_header(dtype, sequences, documents))
            for column in (lengths, offsets, firsts):
                column.seek(0)
                shutil.copyfileobj(column, index)
