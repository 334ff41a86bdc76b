"""Count what one rank fetches under each view, on stores much larger than a round. Nothing here is timed.

The large stores take no disk: their shards are links to those of a small one. They are opened through fsspec's
`local://`, so they are read as a bucket is.
"""

import dataclasses
import json
import tempfile
import weakref
from itertools import islice
from pathlib import Path
from unittest import mock

from corpus import ensure

import shardstore as ss
from shardstore.format.index import INDEX
from shardstore.format.stored import read_index
from shardstore.format.sums import CHECKSUM_BLOCK_BYTES, SUM_SIZE
from shardstore.lanes import Lanes
from shardstore.read.files.fetched import Fetcher
from shardstore.read.stream import Stream
from shardstore.storage.address import storage_at

BATCH_SIZE, SEQ_LEN = 32, 1024


def repeated(small: Path, times: int, folder: Path) -> ss.Store:
    index = read_index(storage_at(small))
    split, shards = index.splits["train"], []
    (folder / "train").mkdir(parents=True)
    for name in index.files:
        (folder / name).symlink_to((small / name).resolve())
    for number, shard in enumerate(split.shards * times):
        shards.append(dataclasses.replace(shard, path=f"train/{number:08d}-0.bin"))
        for link, target in zip(shards[-1].files(), shard.files()):
            (folder / link).symlink_to((small / target).resolve())
    totals = {"tokens": times * split.tokens, "documents": times * split.documents, "bytes": None, "table_bytes": None}
    index.splits = {"train": dataclasses.replace(split, shards=shards, **totals)}
    (folder / INDEX).write_bytes(index.to_bytes())
    return ss.open(f"local://{folder}")


class Tally:
    """Stands in for two methods, and counts what passes through them."""

    def __init__(self) -> None:
        self.tokens = self.bytes = self.requests = self.held = self.most_held = 0

    def patches(self) -> tuple:
        plan, start = Stream.prefetch, Fetcher.start

        def counting_plan(stream, starts, stops):
            self.tokens += int((stops - starts).sum())
            return plan(stream, starts, stops)

        def counting_start(fetcher, number, first_byte, stop_byte):
            extent, size = start(fetcher, number, first_byte, stop_byte), stop_byte - first_byte
            self.requests += 2  # one for the bytes, and one for their checksums
            self.bytes += size + size // CHECKSUM_BLOCK_BYTES * SUM_SIZE
            self._hold(size)
            weakref.finalize(extent, self._hold, -size)
            return extent

        return mock.patch.object(Stream, "prefetch", counting_plan), mock.patch.object(Fetcher, "start", counting_start)

    def _hold(self, size: int) -> None:
        self.held += size
        self.most_held = max(self.most_held, self.held)


def count(view: ss.View, world_size: int = 1, shuffle: bool | str = "lanes", rounds: int = 1) -> dict:
    """Over whole rounds after the start. A round is planned while the one before it is used."""
    loader = ss.Loader(
        view, BATCH_SIZE, shuffle=shuffle, rank=world_size // 2, world_size=world_size, numpy=True, background=False
    )
    round_steps = Lanes.of(BATCH_SIZE, view.seq_len).block_rows if shuffle == "lanes" else 32
    tally = Tally()
    counting_plans, counting_extents = tally.patches()
    with counting_plans, counting_extents:
        batches = iter(loader)
        list(islice(batches, 2))
        tally.tokens = tally.bytes = tally.requests = 0
        for _ in islice(batches, rounds * round_steps):
            pass
    return {
        "ranks": world_size,
        "bytes fetched / used": f"{tally.bytes / (2 * tally.tokens):.3f}",
        "requests a M tokens": tally.requests / tally.tokens * 1e6,
        "held MB": tally.most_held / 1e6,
    }


def make_other_stores(files: Path) -> None:
    """For the views that need BERT's lines, or preference pairs. A pair is three stretches of one document."""
    ss.build(ensure(), files / "lines", "google-bert/bert-base-uncased", sentences=True, progress=False)
    pairs = files / "pairs.jsonl"
    if not pairs.exists():
        with pairs.open("w") as out:
            for text in ss.read_documents(ensure()):
                if len(text) >= 1500:
                    pair = {"prompt": text[:500], "chosen": text[500:1000], "rejected": text[1000:1500]}
                    out.write(json.dumps(pair) + "\n")
    fields = {"prompt_field": "prompt", "chosen_field": "chosen", "rejected_field": "rejected"}
    ss.build(pairs, files / "pairs", "openai-community/gpt2", progress=False, **fields)


def table(files: Path) -> list[dict]:
    make_other_stores(files)
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        chunks = ss.Chunks(repeated(files / "shardstore", 400, folder / "huge"), SEQ_LEN)
        mixture = ss.Mixture(dict.fromkeys("abc", chunks), [0.6, 0.3, 0.1])
        for label, view in {"Chunks": chunks, "Mixture of three Chunks": mixture}.items():
            rows += [{"view": label} | count(view, world_size, rounds=4) for world_size in (1, 8, 64, 512)]
        rows.append({"view": "Chunks, shuffle=True"} | count(chunks, shuffle=True))

        documents = repeated(files / "shardstore", 12, folder / "documents")
        lines = repeated(files / "lines", 2, folder / "lines")
        pairs = repeated(files / "pairs", 50, folder / "pairs")
        views = {
            "Packed": ss.Packed(documents, SEQ_LEN),
            "Padded": ss.Padded(documents, SEQ_LEN),
            'Padded, overflow="split"': ss.Padded(documents, SEQ_LEN, "split"),
            "Preferences": ss.Preferences(pairs, SEQ_LEN),
            "MaskedLM, 512": ss.MaskedLM(lines, 512),
            'MaskedLM, 512, pairs="nsp"': ss.MaskedLM(lines, 512, "nsp"),
        }
        rows += [{"view": label} | count(view) for label, view in views.items()]
    return rows
