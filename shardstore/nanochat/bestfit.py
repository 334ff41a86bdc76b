"""nanochat's own packing: every row starts with BOS, and is filled to its end.

1. Top the buffer up to `buffer_size` documents, a group at a time, in the store's order.
2. Take the longest one that fits the rest of the row. Among equals, take the oldest.
3. If none fits, take the shortest, and crop it. The rest of it is never trained on.

This needs only the documents' lengths. So every rank packs the rows of all ranks, and reads its own. They all have the
same state, which is the list of the documents in the buffer.
"""

import itertools
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardstore.checks import check_int
from shardstore.device import to_device
from shardstore.errors import OptionError, StateError
from shardstore.loader.ranks import rank_and_world_size
from shardstore.nanochat.loaders import split_of
from shardstore.ranges import offsets_of
from shardstore.read.store import Store

Piece = tuple[int, int]  # where a document's text starts, and how many tokens of it follow the BOS


class _Buffer:
    """Each entry is (length with BOS, arrival, start of the text). Arrivals count documents through all epochs."""

    def __init__(self, store: Store, size: int, group: int) -> None:
        self.store, self.size, self.group = store, size, group
        self.entries: list[tuple[int, int, int]] = []
        self.arrived = 0

    def load(self, first_arrival: int, count: int) -> None:
        reader, first = self.store.reader, first_arrival % self.store.num_documents
        edges = reader.boundaries.document_edges(first, first + count)
        starts, stops = edges[:-1] + len(reader.framing.prefix), edges[1:] - len(reader.framing.suffix)
        lengths = np.maximum(stops - starts, 0) + 1
        self.entries += zip(lengths.tolist(), range(first_arrival, first_arrival + count), starts.tolist())

    def _top_up(self) -> None:
        while len(self.entries) < self.size:
            count = min(self.group, self.store.num_documents - self.arrived % self.store.num_documents)
            self.load(self.arrived, count)
            self.entries.sort()
            self.arrived += count

    def take_row(self, room: int) -> list[Piece]:
        entries, pieces = self.entries, []
        while room:
            self._top_up()
            fitting = bisect_left(entries, (room + 1,))
            length, _, start = entries.pop(bisect_left(entries, entries[fitting - 1][:1]) if fitting else 0)
            length = min(length, room)
            pieces.append((start, length - 1))
            room -= length
        return pieces


def _bos_of(store: Store) -> int:
    reader = store.reader
    if reader.has_mask:
        raise OptionError(f"{store.path} has a loss mask, which this loader would ignore. Use nanochat.ChatLoader.")
    if not reader.framing.prefix and "bos" not in reader.special_ids:
        raise OptionError(f"Can't tell which token of {store.path} is BOS. Build it with --bos-token.")
    return reader.framing.prefix[0] if reader.framing.prefix else reader.special_ids["bos"]


def _resume(buffer: _Buffer, state: dict[str, Any]) -> int:
    """Return the step."""
    saved = state.get("bestfit")
    if saved is None:
        raise StateError("This state is from another loader, whose place this one can't tell. Pass None.")
    if saved["data"] != buffer.store.fingerprint:
        raise StateError(f"The state is of other data than {buffer.store.path}. Open that store, or pass None.")
    buffer.arrived = saved["arrived"]
    for age in saved["ages"].split():
        buffer.load(buffer.arrived - int(age), 1)
    buffer.entries.sort()
    return state["pq_idx"]


def tokenizing_distributed_data_loader_with_state_bos_bestfit(
    store: Any,
    B: int,
    T: int,
    split: str,
    tokenizer_threads: int = 4,
    tokenizer_batch_size: int = 128,
    device: Any = "cuda",
    resume_state_dict: dict[str, Any] | None = None,
    buffer_size: int = 1000,
) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """Yield (inputs, targets, state) for ever. A state resumes every rank at the batch that it came with.

    `store` is a store's path, or an open store of it. `tokenizer_threads` is taken and not needed. In the state,
    `pq_idx` is the step, `rg_idx` the documents read in this epoch, and `epoch` counts from 1.
    """
    store = split_of(store, split)
    bos, rows, width = _bos_of(store), check_int("B", B), check_int("T", T) + 1
    buffer = _Buffer(
        store, check_int("buffer_size", buffer_size), check_int("tokenizer_batch_size", tokenizer_batch_size)
    )
    first_step = 0 if resume_state_dict is None else _resume(buffer, resume_state_dict)

    def batches() -> Iterator[tuple[Any, Any, dict[str, Any]]]:
        rank, world_size = rank_and_world_size(None, None)
        for step in itertools.count(first_step):
            # One string, because nanochat's checkpoints give each item of a list a line.
            ages = " ".join([str(buffer.arrived - arrival) for _, arrival, _ in buffer.entries])
            before = {"data": store.fingerprint, "arrived": buffer.arrived, "ages": ages}
            all_rows = [buffer.take_row(width) for _ in range(rows * world_size)]
            starts, lengths = np.array([piece for row in all_rows[rank * rows : (rank + 1) * rows] for piece in row]).T
            text = store.reader.stream.gather(starts[lengths > 0], (starts + lengths)[lengths > 0])
            ids = np.insert(text, offsets_of(lengths)[:-1], bos).reshape(rows, width)
            epoch, last_document = divmod(buffer.arrived - 1, store.num_documents)
            state = {"pq_idx": step, "rg_idx": last_document + 1, "epoch": epoch + 1, "bestfit": before}
            yield to_device(ids[:, :-1], device), to_device(ids[:, 1:], device), state

    return batches()


def tokenizing_distributed_data_loader_bos_bestfit(*args: Any, **kwargs: Any) -> Iterator[tuple[Any, Any]]:
    """Yield best-fit (inputs, targets) with no state, as nanochat's `evaluate_bpb` takes them."""
    batches = tokenizing_distributed_data_loader_with_state_bos_bestfit(*args, **kwargs)
    return ((inputs, targets) for inputs, targets, _ in batches)
