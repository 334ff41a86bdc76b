"""`convert`: import, merge, reshard, shuffle and export. Memory holds one batch, whatever the number of tokens."""

import contextlib
import dataclasses
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.conversion import export, gather
from shardstore.errors import BuildError, OptionError, StoreError, warn
from shardstore.format.idx import MAX_SEQUENCE
from shardstore.format.index import DTYPES, ORDERS, Framing, Index, dtype_for
from shardstore.pipeline.options import BuildOptions, parse_size
from shardstore.read.open import is_store, local_path, split_names
from shardstore.read.open import open as open_store
from shardstore.read.store import Store
from shardstore.read.verify import verify
from shardstore.tokenizer.load import load_tokenizer
from shardstore.wording import differences, join_names
from shardstore.write.chat_format import ChatFormat, common_chat_format, stored_chat_format
from shardstore.write.folder import Folder
from shardstore.write.splits import SplitWriter
from shardstore.write.summary import Summary, totals
from shardstore.write.transaction import Transaction, describe_store

TARGETS = ("store", "nanogpt", "llmc", "megatron")
Splits = dict[str, list[Store]]


def _open_all(sources: Any, split: str | None, **known: Any) -> Splits:
    splits: Splits = {}
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, Store):
            splits.setdefault(source.split, []).append(source)
            continue
        path = local_path(source)
        # A copy gets new checksums, which would vouch for damaged ids.
        if is_store(path) and (faults := verify(path)):
            raise StoreError(f"{faults[0]}. Restore it first; `shardstore verify` lists all faults.")
        for name in split_names(path):
            if split in (None, name):
                splits.setdefault(name, []).append(open_store(path, name, io="pread", **known))
    if not splits:
        raise OptionError(f"No source has a split {split!r}." if split else "Give at least one source.")
    return dict(sorted(splits.items()))


def _common(stores: list[Store]) -> Index:
    """What the sources share, or a refusal."""
    first = stores[0]
    for store in stores[1:]:
        one, other = (source.reader.index.layout() | {"dtype": None} for source in (first, store))
        if one != other:
            raise OptionError(
                f"Can't merge {first.path} and {store.path}:\n{differences(one, other, ('one has', 'the other'))}\n"
                "They need the same tokenizer and framing. For another tool's files, give -t, --eos-id or --bos-id."
            )
    return first.reader.index


def _vocab_size(store: Store) -> int:
    """The tokenizer's; or, where there is none, one more than the largest id."""
    framing, chunks = store.reader.framing, gather.tokens([store], None, 1 << 31, np.dtype("<i4"))
    return store.vocab_size or max([*(int(ids.max()) for ids in chunks), *framing.prefix, *framing.suffix]) + 1


def _is_framed(documents: Any, framing: Framing) -> np.ndarray:
    starts, stops = documents.token_offsets[:-1], documents.token_offsets[1:]
    framed = stops - starts >= len(framing.prefix + framing.suffix)
    for places, ids in ((starts, framing.prefix), (stops - len(framing.suffix), framing.suffix)):
        for offset, token in enumerate(ids):
            framed &= documents.ids.take(places + offset, mode="clip") == token
    return framed


def _describe(stores: list[Store], vocab_size: int) -> tuple[Index, dict[str, bytes], np.ndarray | None]:
    source = next((store for store in stores if store.reader.index.files), stores[0])
    index = source.reader.index
    if index.files:
        return index, {name: source.reader.read_listed(name) for name in index.files}, source.token_bytes
    if index.tokenizer:
        return *describe_store(source.tokenizer, index.framing, index.sentences), source.token_bytes
    warn("The sources don't record their tokenizer, so the store has none. To record it, give one with -t.")
    return dataclasses.replace(index, dtype=dtype_for(vocab_size), vocab_size=vocab_size), {}, None


def _chat_format(folders: list[Path]) -> ChatFormat | None:
    return common_chat_format({str(folder): stored_chat_format(folder) for folder in folders})


def _to_store(splits: Splits, folder: Folder, vocab_size: int, seed: int | None, options: BuildOptions) -> Summary:
    everything = [store for stores in splits.values() for store in stores]
    index, files, table = _describe(everything, vocab_size)
    dtype, framing, counts = DTYPES[index.dtype], index.framing, Counter[str]()
    transaction = Transaction(folder, index, append=options.append, overwrite=options.overwrite)
    sources = [[str(store.path), store.split, store.fingerprint] for store in everything]
    record: dict[str, Any] = {"converted": sources, "shuffle": seed}
    recovered = transaction.recover()
    if recovered and record.items() <= recovered.items():  # this very request, killed in its commit
        return transaction.summary_of(recovered)
    transaction.check_free()
    joined = [folder.path] if options.append else []
    if chat_format := _chat_format(joined + [store.path for store in everything]):
        record["chat_format"] = chat_format
    if folder.has_work() and not options.overwrite:
        raise BuildError(f"{folder.path} holds an unfinished build. Finish it, or remove {folder.work}.")
    transaction.begin(files)
    known = np.zeros(vocab_size, np.int32) if table is None else table
    with SplitWriter(folder.shards, "convert", index, known, options.shard_bytes) as sink:
        for name, stores in splits.items():
            for batch in gather.documents(stores, seed, vocab_size, dtype):
                filled = np.diff(batch.token_offsets) > 0
                counts["empty documents"] += int((~filled).sum())
                if len(batch := batch.where(filled)):
                    if batch.lengths.max() > MAX_SEQUENCE:
                        raise BuildError(
                            "A document has more than 2^31 tokens, which an .idx can't hold. Check --eos-id."
                        )
                    counts["documents that lack the framing"] += int((~_is_framed(batch, framing)).sum())
                    sink.add_tokens(batch, name, None)
        written = sink.finish()
    for name, split in written.items():
        parts = [store.reader.contents.split for store in splits[name]]
        split.bytes = None if any(part.bytes is None for part in parts) else sum(part.bytes or 0 for part in parts)
        split.table_bytes = None if table is None else split.table_bytes
        split.order = max((part.order for part in parts), key=ORDERS.index) if seed is None else "shuffled"
    read_as = sorted({store.format for store in everything})
    summary = Summary(folder.path, totals(written), dict(+counts), read_as=read_as)
    transaction.commit(written, summary, record)
    return summary


def _check_losses(to: str, stores: list[Store], index: Index, vocab_size: int, allow_loss: bool) -> None:
    if to == "nanogpt" and vocab_size > 1 << 16:
        raise OptionError(f"nanoGPT reads uint16, and these {vocab_size:,} ids don't fit. Export to llmc or megatron.")
    losses = ["the loss mask, so prompts would be trained on"] * any(store.reader.has_mask for store in stores)
    if to != "megatron":
        losses += ["the lines within documents"] * index.sentences
        bounded = any(shard.boundaries for store in stores for shard in store.reader.stream.shards)
        unmarked = not (index.framing.prefix or index.framing.suffix) and stores[0].format == "shardstore"
        losses += ["the document boundaries, which no id marks"] * (bounded and unmarked and not losses)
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


def _export(
    splits: Splits, folder: Folder, to: str, vocab_size: int, seed: int | None, size: int | None, overwrite: bool
) -> Summary:
    if is_store(folder.path):
        raise BuildError(f"{folder.path} is a store. Export to a folder of its own.")
    dtype = np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4" if to == "llmc" else "<i4")
    stems = ["data_{}_" + "[0-9]" * 6 + ".bin"] if to == "llmc" else ["{}.bin", "{}.idx"]
    old = [path for name in splits for stem in stems for path in folder.path.glob(stem.format(name))]
    if old and not overwrite:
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
        new = [path.replace(folder.path / path.name) for path in sorted(draft.iterdir())]
    for path in set(old) - set(new):  # a trainer's glob would take a leftover shard for data
        path.unlink()
    if others := [
        path.name for name in {"train", "val"} - splits.keys() for path in folder.path.glob(stems[0].format(name))
    ]:
        warn(f"{folder.path} also holds {join_names(others)}, which this export didn't write. Remove what is stale.")
    return Summary(folder.path, written)


def convert(
    sources: Any,
    output: str | os.PathLike[str],
    *,
    to: str = "store",
    split: str | None = None,
    shuffle: int | None = None,
    shard_size: int | str | None = None,
    append: bool = False,
    overwrite: bool = False,
    allow_loss: bool = False,
    tokenizer: Any = None,
    dtype: Any = None,
    bos_id: int | None = None,
    eos_id: int | None = None,
) -> Summary:
    """Join `sources`, each a `Store` or anything that `open` takes, into a store or another trainer's files.

    `to` is "store", "nanogpt", "llmc" or "megatron". Every split is converted unless `split` names one. The last four
    options are those of `open`.
    """
    check_choice("to", to, TARGETS)
    seed = None if shuffle is None else check_int("shuffle", shuffle, 0)
    size = None if shard_size is None else parse_size(shard_size)
    options = BuildOptions(shard_size=size or BuildOptions.shard_size, append=append, overwrite=overwrite)
    if append and to != "store":
        raise OptionError("Only a store can be appended to. Name all the sources in one export.")
    tokenizer = None if tokenizer is None else load_tokenizer(tokenizer)
    splits = _open_all(sources, split, tokenizer=tokenizer, dtype=dtype, bos_id=bos_id, eos_id=eos_id)
    everything = [store for stores in splits.values() for store in stores]
    index = _common(everything)
    vocab_size, folder = max(map(_vocab_size, everything)), Folder(output)
    if to != "store":
        _chat_format([store.path for store in everything])
        _check_losses(to, everything, index, vocab_size, check_flag("allow_loss", allow_loss))
    with folder.locked(), folder.wrapping_os_errors():
        if to != "store":
            return _export(splits, folder, to, vocab_size, seed, size, overwrite)
        try:
            return _to_store(splits, folder, vocab_size, seed, options)
        finally:
            folder.abandon()
