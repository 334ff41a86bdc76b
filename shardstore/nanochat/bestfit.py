"""nanochat's own packing: every row starts with BOS, and is filled to its end.

1. Top the buffer up to `buffer_size` documents, a group at a time, in the store's order.
2. Take the longest one that fits the rest of the row. Among equals, take the oldest.
3. If none fits, take the shortest, and crop it. The rest of it is never trained on.

This needs only the documents' lengths. So every rank packs the rows of all ranks, and reads its own. They all have the
same state, which is the list of the documents in the buffer.
"""

import itertools
from bisect import bisect_left
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardstore.checks import check_flag, check_int
from shardstore.device import BatchMemory, Destination
from shardstore.errors import OptionError, StateError
from shardstore.loader.background import Background
from shardstore.loader.ranks import rank_and_world_size
from shardstore.nanochat.loaders import split_of
from shardstore.ranges import offsets_of
from shardstore.read.store import Store

Piece = tuple[int, int]  # where a document's text starts, and how many tokens of it follow the BOS
Step = tuple[Any, Any, dict[str, Any]]  # the inputs, the targets and the state


class _Buffer:
    """The documents that wait for a row, each as (length with BOS, arrival, start of the text).

    Arrivals count documents through all epochs.
    """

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

    def saved(self) -> dict[str, Any]:
        """Describe the buffer by how long ago each document arrived."""
        # One string, because nanochat's checkpoints give each item of a list a line.
        ages = " ".join([str(self.arrived - arrival) for _, arrival, _ in self.entries])
        return {"data": self.store.fingerprint, "arrived": self.arrived, "ages": ages}

    def restore(self, saved: dict[str, Any]) -> None:
        self.arrived = saved["arrived"]
        for age in saved["ages"].split():
            self.load(self.arrived - int(age), 1)
        self.entries.sort()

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


def _check_state(state: dict[str, Any], store: Store) -> None:
    if "bestfit" not in state:
        raise StateError("This state is from another loader, whose place this one can't tell. Pass None.")
    if state["bestfit"]["data"] != store.fingerprint:
        raise StateError(f"The state is of other data than {store.path}. Open that store, or pass None.")


class _Packing(NamedTuple):
    store: Store
    bos: int
    rows: int  # of a rank's batch
    width: int  # of a row, with its last target
    buffer_size: int
    group: int  # documents that enter the buffer at once

    def blocks(
        self, state: dict[str, Any] | None, ranks: tuple[int, int], memory: BatchMemory
    ) -> Generator[list[Step], None, None]:
        """Yield one step at a time, from the one that `state` came with."""
        store, (rank, world_size) = self.store, ranks
        buffer = _Buffer(store, self.buffer_size, self.group)
        if state is not None:
            buffer.restore(state["bestfit"])
        for step in itertools.count(0 if state is None else state["pq_idx"]):
            saved_buffer = buffer.saved()
            all_rows = [buffer.take_row(self.width) for _ in range(self.rows * world_size)]
            rank_rows = all_rows[rank * self.rows : (rank + 1) * self.rows]
            starts, lengths = np.array([piece for row in rank_rows for piece in row]).T
            text = store.reader.stream.gather(starts[lengths > 0], (starts + lengths)[lengths > 0])
            ids = np.insert(text, offsets_of(lengths)[:-1], self.bos).reshape(self.rows, self.width)
            [inputs] = memory.split(memory.copy_of(ids[:, :-1]), 1)
            [targets] = memory.split(memory.copy_of(ids[:, 1:]), 1)
            epoch, last_document = divmod(buffer.arrived - 1, store.num_documents)
            place = {"pq_idx": step, "rg_idx": last_document + 1, "epoch": epoch + 1}
            yield [(inputs, targets, place | {"bestfit": saved_buffer})]


def _steps(packing: _Packing, state: dict[str, Any] | None, device: Any, background: bool) -> Iterator[Step]:
    destination, ranks = Destination.of(device), rank_and_world_size(None, None)
    step_bytes = 16 * packing.rows * packing.width
    steps_to_skip = 0
    while True:  # The blocks end only in a forked process. That starts a thread of its own, from the latest state.
        memory = destination.batch_memory()
        blocks = packing.blocks(state, ranks, memory)
        ready = Background(blocks, lambda _: step_bytes) if background else blocks
        for [(inputs, targets, latest_state)] in itertools.islice(ready, steps_to_skip, None):
            state, steps_to_skip = dict(latest_state), 1
            if memory.send is not None:
                inputs, targets = memory.send(inputs), memory.send(targets)
            yield inputs, targets, latest_state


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
    *,
    background: bool = True,
) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """Yield (inputs, targets, state) for ever. A state resumes every rank at the batch that it came with.

    `store` is a store's path, or an open store of it. `tokenizer_threads` is taken and not needed. In the state,
    `pq_idx` is the step, `rg_idx` the documents read in this epoch, and `epoch` counts from 1. A thread reads ahead,
    unless `background` is False.
    """
    store = split_of(store, split)
    packing = _Packing(
        store,
        bos=_bos_of(store),
        rows=check_int("B", B),
        width=check_int("T", T) + 1,
        buffer_size=check_int("buffer_size", buffer_size),
        group=check_int("tokenizer_batch_size", tokenizer_batch_size),
    )
    if resume_state_dict is not None:
        _check_state(resume_state_dict, store)
    return _steps(packing, resume_state_dict, device, check_flag("background", background))


def tokenizing_distributed_data_loader_bos_bestfit(*args: Any, **kwargs: Any) -> Iterator[tuple[Any, Any]]:
    """Yield best-fit (inputs, targets) with no state, as nanochat's `evaluate_bpb` takes them."""
    batches = tokenizing_distributed_data_loader_with_state_bos_bestfit(*args, **kwargs)
    return ((inputs, targets) for inputs, targets, _ in batches)
