"""`convert`: import, merge, reshard, shuffle and export. Each worker holds one batch, whatever the number of tokens."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from shardstore.checks import check_choice, check_flag, check_int, parse_size
from shardstore.conversion.filters import Filters
from shardstore.conversion.sources import chat_format_of, common_index, open_all, vocab_size_of
from shardstore.conversion.tables import convert_tables, is_table
from shardstore.conversion.to_files import check_losses, to_files
from shardstore.conversion.to_store import to_store
from shardstore.conversion.to_text import check_text, to_text
from shardstore.errors import OptionError, warn
from shardstore.pipeline.options import BuildOptions
from shardstore.storage.url import address_of
from shardstore.tokenizer.load import load_tokenizer
from shardstore.write.bucket import folder_at
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary

TARGETS = ("store", "nanogpt", "llmc", "megatron", "jsonl")


def _check_target(to: str, options: BuildOptions, size: int | None, allow_loss: bool) -> None:
    """Refuse the options that the target can't follow, and warn of those that mean nothing for it."""
    if options.append and to != "store":
        raise OptionError("Only a store can be appended to. Name all the sources in one export.")
    if options.compress and to != "store":
        raise OptionError("Only a store can be compressed. Other trainers read raw files.")
    if options.workers and to != "store":
        warn("An export is written by one process, so workers is ignored.")
    if size and to in ("nanogpt", "megatron", "jsonl"):
        warn(f"An export to {to} is one file for each split, so --shard-size has no effect.")
    if allow_loss and to == "store":
        warn("A store loses nothing, so --allow-loss has no effect.")


def convert(
    sources: Any,
    output: str | os.PathLike[str],
    *,
    to: str = "store",
    split: str | None = None,
    where: str | None = None,
    dedup: bool = False,
    near_dedup: bool = False,
    threshold: float | None = None,
    within: str | None = None,
    without_overlap: Iterable[str] | str | os.PathLike[str] | None = None,
    words: int | None = None,
    boilerplate: int | None = None,
    shuffle: int | None = None,
    shard_size: int | str | None = None,
    compress: Literal["zstd", "none"] | None = None,
    append: bool = False,
    overwrite: bool = False,
    allow_loss: bool = False,
    workers: int | None = None,
    progress: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    tokenizer: Any = None,
    dtype: Any = None,
    bos_id: int | None = None,
    eos_id: int | None = None,
) -> Summary:
    """Join `sources`, each a `Store` or anything that `open` takes, into a store or another trainer's files.

    `to` is "store", "nanogpt", "llmc", "megatron" or "jsonl". Every split is converted unless `split` names one.
    `storage_options`, `tokenizer`, `dtype`, `bos_id` and `eos_id` are as for `open`.

    `where` keeps the documents that meet a condition, and `dedup` the first of each split's exact copies. `near_dedup`
    does so for near copies, with `threshold` and `within` as for `Store.near_duplicates`. `without_overlap` has test
    items, as texts or as a file, and leaves out the documents that `Store.overlap` finds. `words` is 13 unless given.

    The sources may instead be tables or `datasets` datasets with `input_ids`, and perhaps `labels` or a loss mask.
    """
    check_choice("to", to, TARGETS)
    seed = None if shuffle is None else check_int("shuffle", shuffle, 0)
    size = None if shard_size is None else parse_size(shard_size)
    options = BuildOptions(
        shard_size=size or BuildOptions.shard_size,
        append=append,
        overwrite=overwrite,
        workers=workers,
        compress=compress,
        where=where,
        progress=progress,
    )
    _check_target(to, options, size, allow_loss)
    filters = Filters(where, without_overlap, words, boilerplate, dedup, near_dedup, threshold, within)
    tokenizer = None if tokenizer is None else load_tokenizer(tokenizer)
    known = {"tokenizer": tokenizer, "dtype": dtype, "bos_id": bos_id, "eos_id": eos_id}
    sources = list(sources) if isinstance(sources, list | tuple) else [sources]
    if any(map(is_table, sources)):
        if filters.compares_documents or to != "store" or split not in (None, "train"):
            raise OptionError(
                "--dedup, --near-dedup, --without-overlap, --to and --split are for stores. "
                "Convert the table to a store first."
            )
        options = dataclasses.replace(options, shuffle=seed, dataset_split=split)
        return convert_tables(sources, output, options, storage_options, known)
    io = "pread" if seed is None else "mmap"  # A shuffle reads many short spans, and a system call for each is slow.
    splits = open_all(sources, split, storage_options, io=io, **known)
    all_stores = [store for stores in splits.values() for store in stores]
    if to == "jsonl":
        if seed is not None:
            raise OptionError("An export to jsonl keeps the order. Shuffle into a store first.")
        check_text(all_stores, check_flag("allow_loss", allow_loss))
        splits, left_out = filters.apply(splits, workers, progress)
        folder = Folder(output)
        with folder.locked(), folder.wrapping_os_errors():
            return dataclasses.replace(to_text(splits, folder, options), counts=dict(left_out))
    index = common_index(all_stores)
    vocab_size = max(map(vocab_size_of, all_stores))
    if (dedup or near_dedup) and append:
        flag = "--dedup" if dedup else "--near-dedup"
        warn(f"{flag} compares the sources with one another, and not with the store that they are appended to.")
    splits, left_out = filters.apply(splits, workers, progress)
    if to == "store":
        folder = folder_at(address_of(output, storage_options))
        with folder.locked(), folder.wrapping_os_errors():
            return to_store(splits, folder, vocab_size, seed, options, left_out)

    folder = Folder(output)
    chat_format_of([store.path for store in all_stores])  # It raises if they differ.
    check_losses(to, all_stores, index, vocab_size, check_flag("allow_loss", allow_loss))
    with folder.locked(), folder.wrapping_os_errors():
        summary = to_files(splits, folder, to, vocab_size, seed, size, options)
        return dataclasses.replace(summary, counts=dict(left_out))
