"""Each reader's way to shuffled int64 batches (x, y), with no worker processes, as an endless iterator."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from common import HERE
from corpus import DATA
from torch.utils.data import DataLoader
from write import prepare

import shardstore as ss

FILES = DATA / "reading"
Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


def make_files(shards: list[int]) -> None:
    """The corpus's GPT-2 ids in every reader's own layout. Those that are there already are kept."""
    prepare()
    whole, tokenizer = FILES / "built", DATA / "tokenizers" / "gpt2"
    if whole.exists() and whole.stat().st_mtime < (DATA / "whole.jsonl").stat().st_mtime:
        shutil.rmtree(FILES)
    ss.build(DATA / "whole.jsonl", whole, tokenizer, progress=False)
    store = ss.open(whole)
    for number in shards:
        if not (FILES / str(number)).exists():
            # Long documents fill shards of their own, so the size that gives so many is found by bisection.
            sizes, low, high = [len(ids) for ids in store.documents], 1, store.num_tokens
            while low < high:
                middle, made, room = (low + high) // 2, 0, 0
                for size in sizes:
                    made, room = (made, room - size) if size <= room else (made + 1, middle - size)
                low, high = (low, middle) if made <= number else (middle + 1, high)
            ss.convert(whole, FILES / str(number), shard_size=2 * low)
    for layout in ("nanogpt", "megatron"):
        if not (FILES / layout).exists():
            ss.convert(whole, FILES / layout, to=layout)
    if not (FILES / "datatrove").exists():
        (FILES / "datatrove").mkdir()
        shutil.copy(FILES / "nanogpt" / "train.bin", FILES / "datatrove" / "train.ds")
    if not (FILES / "litdata").exists():
        subprocess.run([sys.executable, HERE / "readers.py"], check=True, capture_output=True)


def stored_documents(_: int) -> Iterator[np.ndarray]:
    yield from map(np.array, ss.open(FILES / "built").documents)


def shifted(loader: DataLoader, key: str | None = None) -> Batches:
    while True:
        for batch in loader:
            rows = (batch[key] if key else batch).long()
            yield rows[:, :-1].contiguous(), rows[:, 1:].contiguous()


def nanogpt(folder: Path, rows: int, length: int) -> Batches:
    """Its get_batch: map the file anew, then slice, widen and stack row by row, once for x and once for y."""
    while True:
        ids = np.memmap(folder / "train.bin", np.uint16, "r")
        starts = torch.randint(len(ids) - length, (rows,))
        yield tuple(
            torch.stack([torch.from_numpy(ids[i : i + length].astype(np.int64)) for i in firsts])
            for firsts in (starts, starts + 1)
        )
        del ids


def megatron(folder: Path, rows: int, length: int) -> Batches:
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

    tokenizer = SimpleNamespace(vocab_size=50257, eod=50256, unique_identifiers={"name": "gpt2"})
    off = dict.fromkeys(["reset_position_ids", "reset_attention_mask", "eod_mask_loss", "create_attention_mask"], False)
    config = GPTDatasetConfig(random_seed=0, sequence_length=length, tokenizer=tokenizer, **off)
    indexed = IndexedDataset(str(folder / "train"))
    dataset = GPTDataset(indexed, None, np.arange(len(indexed), dtype=np.int32), None, Split.train, config)
    return ((batch["tokens"], batch["labels"]) for _ in count() for batch in DataLoader(dataset, rows, drop_last=True))


def datatrove(folder: Path, rows: int, length: int) -> Batches:
    from datatrove.utils.dataset import DatatroveFolderDataset

    return shifted(DataLoader(DatatroveFolderDataset(str(folder), length), rows, True, drop_last=True), "input_ids")


def litdata(folder: Path, rows: int, length: int) -> Batches:
    import litdata

    dataset = litdata.StreamingDataset(str(folder), item_loader=litdata.TokensLoader(length + 1), shuffle=True)
    return shifted(litdata.StreamingDataLoader(dataset, batch_size=rows, drop_last=True))


def widening(folder: Path, rows: int, length: int) -> Batches:
    """The limit: no reading, only turning one cached batch into x and y."""
    ids = np.fromfile(folder / "train.bin", np.uint16, rows * (length + 1)).reshape(rows, -1)
    while True:
        yield torch.from_numpy(ids[:, :-1].astype(np.int64)), torch.from_numpy(ids[:, 1:].astype(np.int64))


def get_batch(folder: Path, rows: int, length: int) -> Batches:
    store = ss.open(folder)
    return (store.get_batch(rows, length) for _ in count())


def loaded(view: object, rows: int) -> Batches:
    return ((batch["input_ids"], batch["targets"]) for batch in ss.Loader(view, rows, epochs=None))


def chunks(folder: Path, rows: int, length: int) -> Batches:
    return loaded(ss.Chunks(ss.open(folder), length), rows)


def packed(folder: Path, rows: int, length: int) -> Batches:
    return loaded(ss.Packed(ss.open(folder), length, fields=("input_ids", "targets", "position_ids")), rows)


def mixture(folder: Path, rows: int, length: int) -> Batches:
    return loaded(ss.Mixture({name: ss.Chunks(ss.open(folder), length) for name in "abc"}, [0.6, 0.3, 0.1]), rows)


if __name__ == "__main__":  # litdata starts processes that import this file
    import litdata as peer

    options = {"chunk_bytes": "64MB", "num_workers": 1, "item_loader": peer.TokensLoader()}
    peer.optimize(stored_documents, [0], str(FILES / "litdata"), **options)
