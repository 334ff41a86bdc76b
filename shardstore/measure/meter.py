"""`BitsPerByte`: a loss that can be compared across tokenizers."""

import math
import sys
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardstore.device import import_torch
from shardstore.errors import OptionError

# If gloo's thread is the last to hold a tensor, it needs the GIL to free it. A program that ends right after `compute`
# would then abort or hang now and then, so the sums are held here. One isn't enough: gloo has several threads.
_RECENT_SUMS: deque[Any] = deque(maxlen=256)


def sum_over_ranks(values: list[float]) -> list[float]:
    """Add the values up over the ranks of `torch.distributed`, if it is running. Whole numbers are exact up to 2^53."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return values
    torch = import_torch()
    device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
    totals = torch.tensor(values, dtype=torch.float64, device=device)
    work = distributed.all_reduce(totals, async_op=True)
    work.wait()
    if device == "cpu":
        _RECENT_SUMS.append(work)
    return totals.tolist()


class BitsPerByte:
    """A meter that sums the loss and the bytes of the targets that stand for text. It takes tensors or NumPy arrays.

    Negative targets and control tokens add neither. The totals are 64-bit, and stay on the device until `compute`.
    To report by source, give a mixture's `sources`, and pass each batch's `source_ids` to `update`.
    """

    _sources: tuple[str, ...] = ()  # Older pickles lack it.

    def __init__(self, token_bytes: Any, sources: Iterable[str] = ()) -> None:
        table = token_bytes.cpu() if hasattr(token_bytes, "cpu") else token_bytes
        self._table = np.array(table, np.int64)
        self._sources = tuple(sources)
        self._on_device: Any = None
        self.reset()

    def reset(self) -> None:
        """Forget all that was counted so far."""
        self._nats: Any = 0.0
        self._bytes: Any = 0
        self._nats_by_source: Any = 0.0
        self._bytes_by_source: Any = 0

    def _add_by_source(self, losses: Any, sizes: Any, source_ids: Any, where: Any) -> None:
        """Add the flat losses and sizes to the totals of their rows' sources. A row of padding belongs to none."""
        numbers: Any = np.arange(len(self._sources))
        if hasattr(losses, "detach"):
            numbers, source_ids = (import_torch().as_tensor(ids).to(losses.device) for ids in (numbers, source_ids))
        else:
            source_ids = np.asarray(source_ids)
        if source_ids.ndim != 1 or not len(source_ids) or len(losses) % len(source_ids):
            raise OptionError(f"update needs one source id for each row; got the shape {tuple(source_ids.shape)}.")
        is_its_row = numbers[:, None] == source_ids  # (sources, rows)
        row_nats, row_bytes = (values.reshape(len(source_ids), -1).sum(1) for values in (losses, sizes))
        self._nats_by_source = self._nats_by_source + where(is_its_row, row_nats, 0.0).sum(1)
        self._bytes_by_source = self._bytes_by_source + where(is_its_row, row_bytes, 0).sum(1)

    def update(self, token_losses: Any, targets: Any, source_ids: Any = None) -> None:
        """Add each target's loss in nats, as `cross_entropy(..., reduction="none")` gives it."""
        if bool(self._sources) != (source_ids is not None):
            raise OptionError(
                "Give both the meter's sources, as mixture.sources, and each batch's source_ids, or neither."
            )
        shapes = tuple(np.shape(token_losses)), tuple(np.shape(targets))
        if shapes[0] != shapes[1] and (math.prod(shapes[0]) != math.prod(shapes[1]) or min(map(len, shapes)) != 1):
            raise OptionError(f'update needs a loss for each target (reduction="none"); got the shapes {shapes}.')
        if hasattr(token_losses, "detach"):
            torch = import_torch()
            device = token_losses.device
            if device.type == "mps":  # it has no float64
                token_losses = token_losses.cpu()
                device = torch.device("cpu")
            if self._on_device is None or self._on_device.device != device:
                self._on_device = torch.from_numpy(self._table).to(device)
            losses = token_losses.detach().reshape(-1).double()
            ids = torch.as_tensor(targets).to(device).long()
            table = self._on_device
            where = torch.where
            on_host = device.type == "cpu"
        else:
            losses = np.asarray(token_losses, np.float64).reshape(-1)
            ids = np.asarray(targets).astype(np.int64)
            table = self._table
            where = np.where
            on_host = True
        ids = ids.reshape(-1)
        if on_host and len(ids) and ids.max() >= len(table):  # on a GPU, looking would make it wait
            raise OptionError(
                f"The target {int(ids.max())} is outside the table of {len(table)} ids. Is it this tokenizer's?"
            )
        sizes = table[ids.clip(0)] * (ids >= 0)
        losses = where(sizes > 0, losses, 0.0)
        if self._sources:
            self._add_by_source(losses, sizes, source_ids, where)
        self._nats = self._nats + losses.sum()
        self._bytes = self._bytes + sizes.sum()

    def compute(self, *, across_ranks: bool = True) -> float:
        """Return the bits per byte so far.

        Under `torch.distributed`, this sums over all ranks, so every rank must call it, unless `across_ranks=False`.
        """
        totals = [float(self._nats), float(self._bytes)]
        nats, size = sum_over_ranks(totals) if across_ranks else totals
        if not size:
            raise OptionError("No target has stood for text yet, so there are no bits per byte. Call update first.")
        return nats / (math.log(2) * size)

    def compute_by_source(self, *, across_ranks: bool = True) -> dict[str, float]:
        """Return the bits per byte of each source that has given some text. It sums over ranks as `compute` does."""
        if not self._sources:
            raise OptionError("This meter has no sources. Make it as BitsPerByte(token_bytes, mixture.sources).")
        count = len(self._sources)
        totals: list[float] = []
        for by_source in (self._nats_by_source, self._bytes_by_source):
            totals += by_source.tolist() if hasattr(by_source, "tolist") else [0] * count
        totals = sum_over_ranks(totals) if across_ranks else totals
        sums = zip(self._sources, totals[:count], totals[count:])
        return {name: nats / (math.log(2) * size) for name, nats, size in sums if size}
