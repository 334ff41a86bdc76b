"""The move from narrow NumPy arrays to int64 tensors on a torch device."""

from functools import cache
from typing import Any

import numpy as np

from shardstore.checks import require
from shardstore.errors import OptionError


@cache
def import_torch() -> Any:
    return require("torch", "torch")


def is_host(device: Any) -> bool:
    return device is None or str(device).startswith("cpu")


def to_device(array: np.ndarray, device: Any) -> Any:
    """Return a new, contiguous int64 tensor with the values of `array`."""
    if is_host(device):
        return import_torch().from_numpy(array.astype(np.int64, order="C"))
    return widen_on(array, device)


def widen_on(array: np.ndarray, device: Any) -> Any:
    """Send `array` as narrow as it is, and widen it on the device: uint16 ids cross the bus at a quarter of the size.

    For CUDA each call stages its own pinned tensor. torch's pinned allocator records an event for a non-blocking
    copy and withholds the block until that event has passed, so no buffer is reused while a copy is in flight.
    """
    torch = import_torch()
    unsigned = array.dtype == np.uint16
    if array.dtype.kind == "u" and array.itemsize > 1:  # few torch kernels take unsigned types
        array = array.view(f"i{array.itemsize}")
    cuda = torch.device(device).type == "cuda"
    if cuda and not torch.cuda.is_available():
        raise OptionError(f'The device {device} was asked for, but torch finds no CUDA here. Use device="cpu".')
    staged = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=cuda)
    staged.numpy()[...] = array
    wide = staged.to(device, non_blocking=cuda).to(torch.int64)
    return wide.bitwise_and_(0xFFFF) if unsigned else wide
