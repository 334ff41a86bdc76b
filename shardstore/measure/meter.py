"""`BitsPerByte`: a loss that can be compared across tokenizers."""

import math
import sys
from collections import deque
from typing import Any

import numpy as np

from shardstore.device import import_torch
from shardstore.errors import OptionError

# If gloo's thread is the last to hold a tensor, it needs the GIL to free it. A program that ends right after `compute`
# would then abort or hang now and then, so the sums are held here. One isn't enough: gloo has several threads.
_RECENT_SUMS: deque[Any] = deque(maxlen=256)


class BitsPerByte:
    """A meter that sums the loss and the bytes of the targets that stand for text. It takes tensors or NumPy arrays.

    Negative targets and control tokens add neither. The totals are 64-bit, and stay on the device until `compute`.
    """

    def __init__(self, token_bytes: Any) -> None:
        table = token_bytes.cpu() if hasattr(token_bytes, "cpu") else token_bytes
        self._table = np.array(table, np.int64)
        self._on_device: Any = None
        self.reset()

    def reset(self) -> None:
        """Forget all that was counted so far."""
        self._nats: Any = 0.0
        self._bytes: Any = 0

    def update(self, token_losses: Any, targets: Any) -> None:
        """Add each target's loss in nats, as `cross_entropy(..., reduction="none")` gives it."""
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
        self._nats = self._nats + where(sizes > 0, losses, 0.0).sum()
        self._bytes = self._bytes + sizes.sum()

    def compute(self, *, across_ranks: bool = True) -> float:
        """Return the bits per byte so far.

        Under `torch.distributed`, this sums over all ranks, so every rank must call it, unless `across_ranks=False`.
        """
        nats = float(self._nats)
        size = int(self._bytes)
        distributed = sys.modules.get("torch.distributed")
        if across_ranks and distributed and distributed.is_available() and distributed.is_initialized():
            torch = import_torch()
            device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
            totals = torch.tensor([nats, size], dtype=torch.float64, device=device)  # exact to 2^53 bytes
            work = distributed.all_reduce(totals, async_op=True)
            work.wait()
            if device == "cpu":
                _RECENT_SUMS.append(work)
            nats, size = totals.tolist()
        if not size:
            raise OptionError("No target has stood for text yet, so there are no bits per byte. Call update first.")
        return nats / (math.log(2) * size)
