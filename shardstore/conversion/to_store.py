"""Convert into a store: in parallel, and keeping the finished parts of an earlier run of the same request."""

import dataclasses
import os
from collections import Counter
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import Any

import numpy as np

from shardstore import __version__
from shardstore.conversion.divide import SMALLEST_PART, divide
from shardstore.conversion.part import Copied, Part, Target, copy_part
from shardstore.conversion.sources import Splits, chat_format_of
from shardstore.errors import BuildError, StoreError, warn
from shardstore.format.fingerprint import join_by_name
from shardstore.format.index import DTYPES, ORDERS, Index, Split, dtype_for
from shardstore.format.serialize import checksum, json_bytes
from shardstore.pipeline.options import BuildOptions
from shardstore.read.idx_boundaries import IdxBoundaries
from shardstore.read.store import Store
from shardstore.storage.disk import read_json
from shardstore.storage.url import Url, known_options, learn
from shardstore.workers.pool import Pool, usable_cores
from shardstore.write.folder import Folder
from shardstore.write.shards import ShardForm
from shardstore.write.summary import Summary, totals
from shardstore.write.transaction import Transaction, describe_store

_REQUEST = "conversion.json"  # in the work folder


def _describe(stores: list[Store], vocab_size: int) -> tuple[Index, dict[str, bytes], np.ndarray | None]:
    source = next((store for store in stores if store.reader.index.files), stores[0])
    index = source.reader.index
    if index.files:
        return index, {name: source.reader.read_listed(name) for name in index.files}, source.token_bytes
    if index.tokenizer:
        return *describe_store(source.tokenizer, index.framing, index.sentences), source.token_bytes
    warn("The sources don't record their tokenizer, so the store has none. To record it, give one with -t.")
    return dataclasses.replace(index, dtype=dtype_for(vocab_size), vocab_size=vocab_size), {}, None


def _divide_all(splits: Splits, capacity: int, seed: int | None) -> list[Part]:
    return [
        Part(name, stores, positions, seed)
        for name, stores in splits.items()
        for positions in divide(stores, capacity, is_shuffled=seed is not None)
    ]


def _request_key(record: dict[str, Any], stores: list[Store], target: Target) -> str:
    """The same key means the same shards. Other tools' files are fingerprinted by a sample, so times count."""
    files = [shard.path for store in stores if store.format != "shardstore" for shard in store.reader.stream.shards]
    times = [os.stat(file).st_mtime_ns for file in files]
    detail_files = [store.reader.details.files for store in stores]
    muted = [None if store.reader.muted is None else checksum(store.reader.muted.tobytes()) for store in stores]
    return checksum(json_bytes([__version__, record, times, detail_files, muted, target.index, list(target.form)]))


def _begin_or_resume(transaction: Transaction, files: dict[str, bytes], key: str) -> None:
    folder = transaction.folder
    if read_json(folder.work / _REQUEST) == key:
        folder.remove_scratch()
        transaction.stage(files)
    else:
        transaction.begin(files)
        folder.write(folder.work / _REQUEST, json_bytes(key))


def _copy_all(parts: list[Part], stores: list[Store], target: Target, workers: int | None) -> list[Copied]:
    size = min(workers or usable_cores(), len(parts))
    if size == 1 or sum(store.num_tokens for store in stores) <= SMALLEST_PART:
        return [copy_part(part, target) for part in parts]
    with Pool() as pool:
        if all(isinstance(store.reader.boundaries, IdxBoundaries) for store in stores):
            pool.start_processes(size, "shardstore.conversion.part", partial(learn, known_options()))
        else:  # Each process would have to find the documents again.
            pool.start_threads(size)
        futures = [pool.executor.submit(copy_part, part, target) for part in parts]
        try:
            return [future.result() for future in futures]
        except BrokenExecutor:
            raise BuildError("A worker died. Run the same command again, and it goes on.") from None


def _join(copied: list[Copied], splits: Splits, *, has_table: bool, is_shuffled: bool) -> dict[str, Split]:
    """The parts know only their ids. The text's size and the documents' order come from the sources."""
    joined = join_by_name(part.splits for part in copied)
    for name, split in joined.items():
        sources = [store.reader.contents.split for store in splits[name]]
        sizes = [source.bytes for source in sources if source.bytes is not None]
        split.bytes = sum(sizes) if len(sizes) == len(sources) else None
        split.table_bytes = split.table_bytes if has_table else None
        split.order = "shuffled" if is_shuffled else max((source.order for source in sources), key=ORDERS.index)
    return joined


def to_store(
    splits: Splits, folder: Folder, vocab_size: int, seed: int | None, options: BuildOptions, left_out: Counter[str]
) -> Summary:
    stores = [store for stores in splits.values() for store in stores]
    index, files, table = _describe(stores, vocab_size)
    transaction = Transaction(folder, index, append=options.append, overwrite=options.overwrite)
    sources = [[str(store.path), store.split, store.fingerprint] for store in stores]
    record: dict[str, Any] = {"converted": sources, "shuffle": seed}
    recovered = transaction.recover()
    if recovered and record.items() <= recovered.items():  # this very request, killed in its commit
        return transaction.summary_of(recovered)
    transaction.check_free()
    appended_to = [folder.path] if options.append else []
    if chat_format := chat_format_of(appended_to + [store.path for store in stores]):
        record["chat_format"] = chat_format
    if folder.has_work() and not options.overwrite:
        raise BuildError(f"{folder.path} holds an unfinished build. Finish it, or remove {folder.work}.")

    form = ShardForm(options.shard_bytes, options.compress)
    target = Target(folder, index, np.zeros(vocab_size, np.int32) if table is None else table, form)
    target = dataclasses.replace(target, request=_request_key(record, stores, target))
    parts = _divide_all(splits, max(options.shard_bytes // DTYPES[index.dtype].itemsize, 1), seed)
    try:
        _begin_or_resume(transaction, files, target.request)
        copied = _copy_all(parts, stores, target, options.workers)
    except BaseException as error:
        is_damaged = isinstance(error, StoreError) and not isinstance(folder.path, Url)  # and not a bucket out of reach
        if is_damaged or not any(folder.receipts.glob("*.json")):  # nothing worth keeping
            folder.abandon()
        raise

    written = _join(copied, splits, has_table=table is not None, is_shuffled=seed is not None)
    counts = sum((Counter(part.counts) for part in copied), left_out)
    read_as = sorted({store.format for store in stores})
    summary = Summary(folder.path, totals(written), dict(counts), read_as=read_as)
    transaction.commit(written, summary, record)
    return summary
