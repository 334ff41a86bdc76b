"""Export to another trainer's files: what that would lose, and how the files take their place."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardstore.conversion import export, gather
from shardstore.conversion.sources import Splits
from shardstore.errors import BuildError, OptionError, warn
from shardstore.format.index import Index
from shardstore.format.serialize import json_bytes
from shardstore.format.stored import is_store
from shardstore.read.store import Store
from shardstore.storage.disk import read_json, write_atomically
from shardstore.wording import join_names
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary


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
                export.write_megatron(draft, split, gather.documents(stores, seed, vocab_size, dtype), dtype)
            elif to == "llmc":
                export.write_llmc(draft, split, gather.tokens(stores, seed, vocab_size, dtype), total, dtype, size)
            else:
                export.write_nanogpt(draft, split, gather.tokens(stores, seed, vocab_size, dtype))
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
