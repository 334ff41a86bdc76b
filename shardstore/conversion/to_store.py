"""Convert into a store. Start at `to_store`, at the end of this file.

1. Divide the documents into parts, each of which writes its own shards.
2. Have the workers copy the parts. A part that an earlier run of the same request finished is kept.
3. Join the parts' shards, and commit them.
"""

import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardstore import __version__
from shardstore.conversion.gather import InOrder
from shardstore.conversion.shuffle import Catalog, catalog_of
from shardstore.conversion.sources import Splits, chat_format_of
from shardstore.errors import BuildError, StoreError, warn
from shardstore.format.fingerprint import join_by_name
from shardstore.format.idx import MAX_SEQUENCE
from shardstore.format.index import DTYPES, ORDERS, Framing, Index, Split, dtype_for
from shardstore.format.serialize import checksum, json_bytes
from shardstore.pipeline.options import BuildOptions
from shardstore.read.idx_boundaries import IdxBoundaries
from shardstore.read.store import Store
from shardstore.records.tokens import TokenBatch
from shardstore.storage.disk import read_json
from shardstore.storage.url import Url, register_storage_options, storage_options_for_workers
from shardstore.workers.dispatch import Dispatcher
from shardstore.workers.limits import default_workers
from shardstore.workers.pool import Pool
from shardstore.workers.progress import Bar, Progress
from shardstore.write.folder import Folder
from shardstore.write.receipts import ReceiptFile
from shardstore.write.shards import ShardForm
from shardstore.write.splits import SplitWriter
from shardstore.write.summary import Summary, totals
from shardstore.write.transaction import Transaction, describe_store

SMALLEST_PART = 1 << 25  # tokens
_REQUEST = "conversion.json"  # in the work folder
_EDGES_AT_ONCE = 1 << 16
_SHUFFLED_FILL = 0.98  # of a shard, on average, so that chance seldom overfills one


class _Part(NamedTuple):
    """A run of one split's documents, which one worker copies into shards of its own."""

    split: str
    order: InOrder | Catalog
    positions: range  # of documents, in the order of the output

    @property
    def label(self) -> str:
        return f"convert-{self.split}-{self.positions.start}"


@dataclass(frozen=True)
class _Target:
    """The store that is being written. It is sent to a worker with each part."""

    folder: Folder
    index: Index
    token_bytes: np.ndarray
    form: ShardForm
    request: str = ""  # the key of the conversion, which names its receipts

    @property
    def id_size(self) -> int:
        return DTYPES[self.index.dtype].itemsize


class _Copied(NamedTuple):
    """The shards that one part wrote, and its counts of empty and of unframed documents."""

    splits: dict[str, Split]
    counts: dict[str, int]


def _document_ends(stores: list[Store]) -> Iterator[np.ndarray]:
    """Yield the tokens at which the documents end, an array at a time, with the stores laid end to end."""
    tokens_before = 0
    for store in stores:
        for first in range(0, store.num_documents, _EDGES_AT_ONCE):
            stop = min(first + _EDGES_AT_ONCE, store.num_documents)
            yield tokens_before + store.reader.boundaries.document_edges(first, stop)[1:]
        tokens_before += store.num_tokens


def _shard_starts(stores: list[Store], capacity: int) -> Iterator[tuple[int, int]]:
    """Yield the document and the token at which each shard but the first starts, if each is filled in turn.

    Documents of 4, 5, 3, 12 and 2 tokens, in shards of 10, give (2, 9), (3, 12) and (4, 24).
    """
    shard_document = shard_token = 0
    documents_before = tokens_before = 0
    for ends in _document_ends(stores):
        while True:
            fitting = int(ends.searchsorted(shard_token + capacity, "right"))
            fitting = max(fitting, shard_document + 1 - documents_before)  # A larger document gets its own shard.
            if fitting >= len(ends):
                break
            shard_document = documents_before + fitting
            shard_token = int(ends[fitting - 1]) if fitting else tokens_before
            yield shard_document, shard_token
        documents_before += len(ends)
        tokens_before = int(ends[-1])


def _divide(stores: list[Store], capacity: int, *, is_shuffled: bool) -> list[range]:
    """Return the positions of each part's documents, in the order of the output. A shard holds `capacity` tokens.

    Without a shuffle, each part ends where a shard does, so the shards are those that a single worker would write.
    """
    documents = sum(store.num_documents for store in stores)
    tokens = sum(store.num_tokens for store in stores)
    cuts = [0]
    if is_shuffled and tokens > max(capacity, SMALLEST_PART):  # Only looking each document up would give exact cuts.
        count = min(int(tokens / max(capacity * _SHUFFLED_FILL, SMALLEST_PART)) + 1, documents)
        cuts = [documents * part // count for part in range(count)]
    elif tokens > SMALLEST_PART:
        last_token = 0
        for document, token in _shard_starts(stores, capacity):
            if token - last_token >= SMALLEST_PART:
                cuts.append(document)
                last_token = token
    return [range(first, stop) for first, stop in pairwise([*cuts, documents])]


@contextlib.contextmanager
def _parts_of(splits: Splits, capacity: int, seed: int | None, scratch: Path) -> Iterator[list[_Part]]:
    """Yield the parts of all splits. Those of a shuffle need their catalogs, which last until the block ends."""
    with contextlib.ExitStack() as catalogs:
        parts = []
        for name, stores in splits.items():
            order: InOrder | Catalog = InOrder(stores)
            if seed is not None:
                order = catalogs.enter_context(catalog_of(stores, seed, scratch / name, with_metadata=True))
            divided = _divide(stores, capacity, is_shuffled=seed is not None)
            parts += [_Part(name, order, positions) for positions in divided]
        yield parts


def _is_framed(documents: TokenBatch, framing: Framing) -> np.ndarray:
    """Return one flag for each document: whether it starts with the prefix and ends with the suffix."""
    starts, stops = documents.token_offsets[:-1], documents.token_offsets[1:]
    is_framed = stops - starts >= len(framing.prefix + framing.suffix)
    for places, ids in ((starts, framing.prefix), (stops - len(framing.suffix), framing.suffix)):
        for offset, token in enumerate(ids):
            is_framed &= documents.ids.take(places + offset, mode="clip") == token
    return is_framed


def _write_part(part: _Part, target: _Target, progress: Progress) -> _Copied:
    """Write the part's documents to shards, less the empty ones."""
    index = target.index
    counts = Counter[str]()
    metadata = part.order.metadata(part.positions)
    documents_done = 0
    with SplitWriter(target.folder, part.label, index, target.token_bytes, target.form) as writer:
        for batch in part.order.documents(part.positions, index.vocab_size, DTYPES[index.dtype]):
            progress.add(batch.ids.nbytes)
            has_tokens = np.diff(batch.token_offsets) > 0
            counts["empty documents"] += int((~has_tokens).sum())
            documents = batch.where(has_tokens)
            batch_metadata = metadata.between(documents_done, documents_done + len(batch)).where(has_tokens)
            documents_done += len(batch)
            if not len(documents):
                continue
            if documents.lengths.max() > MAX_SEQUENCE:
                raise BuildError("A document has more than 2^31 tokens, which an .idx can't hold. Check --eos-id.")
            counts["documents that lack the framing"] += int((~_is_framed(documents, index.framing)).sum())
            writer.add_tokens(documents, batch_metadata, part.split, text_size=None)
        return _Copied(writer.finish(), counts)


def _copy_part(part: _Part, target: _Target, progress: Progress) -> _Copied:
    """Copy the part, unless an earlier run did so and its shards are still intact."""
    receipt = ReceiptFile(target.folder, target.index, f"{part.label}-{target.request}")
    if saved := receipt.load():
        splits, notes = saved
        if receipt.check_shards(splits, reads_shards=True):
            progress.add(sum(split.tokens for split in splits.values()) * target.id_size)
            return _Copied(splits, notes["counts"])
    copied = _write_part(part, target, progress)
    receipt.save(copied.splits, {"counts": copied.counts})
    return copied


def _copy_all(parts: list[_Part], stores: list[Store], target: _Target, options: BuildOptions) -> list[_Copied]:
    """Copy the parts on a pool of workers, and return their results in order."""
    tokens = sum(store.num_tokens for store in stores)
    workers = min(options.workers or default_workers(), len(parts))
    with Pool() as pool:
        if tokens <= SMALLEST_PART:
            pool.start_inline()
        elif workers > 1 and all(isinstance(store.reader.boundaries, IdxBoundaries) for store in stores):
            pool.start_processes(workers, __name__, partial(register_storage_options, storage_options_for_workers()))
        else:  # One worker needs no process. Without an .idx, each process would have to find the documents again.
            pool.start_threads(workers)
        bar = Bar("Converting", tokens * target.id_size, options.progress)
        with Dispatcher(pool, bar, target.folder.scratch) as dispatcher:
            calls = [dispatcher.submit(_copy_part, part, target) for part in parts]
            return [dispatcher.result(call) for call in calls]


def _describe(stores: list[Store], vocab_size: int) -> tuple[Index, dict[str, bytes], np.ndarray | None]:
    """Return the new store's index, the files that it lists, and its byte table if the tokenizer is known."""
    source = next((store for store in stores if store.reader.index.files), stores[0])
    index = source.reader.index
    if index.files:
        files = {name: source.reader.read_listed(name) for name in index.files}
        return index, files, source.token_bytes
    if index.tokenizer:
        index, files = describe_store(source.tokenizer, index.framing, index.sentences)
        return index, files, source.token_bytes
    warn("The sources don't record their tokenizer, so the store has none. To record it, give one with -t.")
    return dataclasses.replace(index, dtype=dtype_for(vocab_size), vocab_size=vocab_size), {}, None


def _request_key(record: dict[str, Any], stores: list[Store], target: _Target) -> str:
    """Return a key that two conversions share only if they write the same shards.

    Other tools' files are fingerprinted by a sample, so their modification times count too.
    """
    files = [shard.path for store in stores if store.format != "shardstore" for shard in store.reader.stream.shards]
    times = [os.stat(file).st_mtime_ns for file in files]
    metadata_files = [store.reader.metadata.files for store in stores]
    muted = [None if store.reader.muted is None else checksum(store.reader.muted.tobytes()) for store in stores]
    return checksum(json_bytes([__version__, record, times, metadata_files, muted, target.index, list(target.form)]))


def _begin_or_resume(transaction: Transaction, files: dict[str, bytes], key: str) -> None:
    """Keep the work folder if an earlier run of the same request left it. Otherwise start an empty one."""
    folder = transaction.folder
    if read_json(folder.work / _REQUEST) == key:
        folder.remove_scratch()
        transaction.stage(files)
    else:
        transaction.begin(files)
        folder.write(folder.work / _REQUEST, json_bytes(key))


def _join(copied: list[_Copied], splits: Splits, *, has_table: bool, is_shuffled: bool) -> dict[str, Split]:
    """Join the parts' shards by split. The size of the text and the order of the documents come from the sources."""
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
    """Write the splits as a store in `folder`, which the caller has locked.

    `left_out` counts the documents that the filters dropped, for the summary.
    """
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
    transaction.check_no_unfinished_build()

    form = ShardForm(options.shard_bytes, options.compress)
    token_bytes = np.zeros(vocab_size, np.int32) if table is None else table
    target = _Target(folder, index, token_bytes, form)
    target = dataclasses.replace(target, request=_request_key(record, stores, target))
    try:
        _begin_or_resume(transaction, files, target.request)
        with _parts_of(splits, form.capacity(target.id_size), seed, folder.scratch) as parts:
            copied = _copy_all(parts, stores, target, options)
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
