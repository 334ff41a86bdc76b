"""Copy one part of a conversion into shards, unless an earlier run has."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardstore.conversion import gather
from shardstore.conversion.details import details_at
from shardstore.errors import BuildError
from shardstore.format.idx import MAX_SEQUENCE
from shardstore.format.index import DTYPES, Framing, Index, Split, parse_receipt_split
from shardstore.format.serialize import json_bytes
from shardstore.read.store import Store
from shardstore.records.tokens import TokenBatch
from shardstore.storage.disk import read_json
from shardstore.workers.pool import free_core, take_core
from shardstore.write.folder import Folder
from shardstore.write.shards import ShardForm
from shardstore.write.splits import SplitWriter


class Part(NamedTuple):
    split: str
    stores: list[Store]
    positions: range  # of documents, in the order of the output
    seed: int | None

    @property
    def label(self) -> str:
        return f"convert-{self.split}-{self.positions.start}"


@dataclass(frozen=True)
class Target:
    folder: Folder
    index: Index
    token_bytes: np.ndarray
    form: ShardForm
    request: str = ""  # the key of the conversion, which names its receipts


class Copied(NamedTuple):
    splits: dict[str, Split]
    counts: dict[str, int]


def _is_framed(documents: TokenBatch, framing: Framing) -> np.ndarray:
    starts, stops = documents.token_offsets[:-1], documents.token_offsets[1:]
    is_framed = stops - starts >= len(framing.prefix + framing.suffix)
    for places, ids in ((starts, framing.prefix), (stops - len(framing.suffix), framing.suffix)):
        for offset, token in enumerate(ids):
            is_framed &= documents.ids.take(places + offset, mode="clip") == token
    return is_framed


def _write(part: Part, target: Target) -> Copied:
    index, counts = target.index, Counter[str]()
    details, done = details_at(part.stores, part.seed, part.positions), 0
    with SplitWriter(target.folder, part.label, index, target.token_bytes, target.form) as writer:
        for batch in gather.documents(part.stores, part.seed, index.vocab_size, DTYPES[index.dtype], part.positions):
            take_core()
            has_tokens = np.diff(batch.token_offsets) > 0
            counts["empty documents"] += int((~has_tokens).sum())
            documents, own_details = batch.where(has_tokens), details.between(done, done + len(batch)).where(has_tokens)
            done += len(batch)
            if not len(documents):
                continue
            if documents.lengths.max() > MAX_SEQUENCE:
                raise BuildError("A document has more than 2^31 tokens, which an .idx can't hold. Check --eos-id.")
            counts["documents that lack the framing"] += int((~_is_framed(documents, index.framing)).sum())
            writer.add_tokens(documents, own_details, part.split, None)
        return Copied(writer.finish(), counts)


def _read_receipt(path: Path, target: Target) -> Copied | None:
    fields = read_json(path)
    if fields is None:
        return None
    splits = {name: parse_receipt_split(split) for name, split in fields["splits"].items()}
    if not target.folder.are_intact(splits.values(), DTYPES[target.index.dtype].itemsize, reads=True):
        return None
    return Copied(splits, fields["counts"])


def copy_part(part: Part, target: Target) -> Copied:
    receipt = target.folder.receipts / f"{part.label}-{target.request}.json"
    try:
        take_core()
        copied = _read_receipt(receipt, target)
        if copied is None:
            copied = _write(part, target)
            target.folder.write(receipt, json_bytes(copied._asdict()), sync=False)
        return copied
    finally:
        free_core()
