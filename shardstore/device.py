"""The int64 arrays that batches are written into, and their way to a torch device."""

from functools import cache
from typing import Any

import numpy as np

from shardstore.checks import require
from shardstore.errors import OptionError


@cache
def import_torch() -> Any:
    return require("torch", "torch")


class Destination:
    """Where batches go. Fill an array from `empty`, and then `deliver` it. This one keeps them as NumPy arrays."""

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.empty(shape, np.int64)

    def deliver(self, array: np.ndarray) -> Any:
        return array

    def copy_of(self, values: np.ndarray) -> np.ndarray:
        array = self.empty(values.shape)
        array[...] = values
        return array

    @staticmethod
    @cache
    def of(device: Any) -> "Destination":
        """For tensors on a torch device. None is the CPU."""
        torch = import_torch()
        device = torch.device("cpu" if device is None else device)
        if device.type == "cuda" and not torch.cuda.is_available():
            raise OptionError(f'The device {device} was asked for, but torch finds no CUDA here. Use device="cpu".')
        return _Host() if device.type == "cpu" else _Device(device)


class _Host(Destination):
    def __init__(self) -> None:
        self.deliver = import_torch().from_numpy  # type: ignore[method-assign]


class _Device(Destination):
    """For CUDA, each array is a pinned tensor of its own, so that its copy needn't block.

    torch's pinned allocator records an event for such a copy, and withholds the memory until that event has passed.
    So no buffer is reused while a copy is in flight.
    """

    def __init__(self, device: Any) -> None:
        self.device, self.is_cuda = device, device.type == "cuda"

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        torch = import_torch()
        return torch.empty(shape, dtype=torch.int64, device="cpu", pin_memory=self.is_cuda).numpy()

    def deliver(self, array: np.ndarray) -> Any:
        staged: Any = array.base  # the tensor, by whose storage the allocator knows the memory
        return staged.to(self.device, non_blocking=self.is_cuda)


def to_device(values: np.ndarray, device: Any) -> Any:
    """A new, contiguous int64 tensor."""
    destination = Destination.of(device)
    return destination.deliver(destination.copy_of(values))
