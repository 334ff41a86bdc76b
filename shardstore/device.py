"""The int64 arrays that batches are written into, and their way to a torch device."""

import contextlib
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from shardstore.checks import require
from shardstore.errors import OptionError

_LARGEST_BUFFER = 12 << 20  # bytes of one that is used again
_MOST_BUFFER_BYTES = 60 << 20
_MOST_BUFFERS = 64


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

    def batch_memory(self) -> "BatchMemory":
        """Return memory for one reader. Call this on the trainer's thread, whose current GPU counts."""
        return _HostMemory(self.deliver)

    @staticmethod
    @cache
    def of(device: Any) -> "Destination":
        """Return the destination for tensors on a torch device. None is the CPU."""
        torch = import_torch()
        device = torch.device("cpu" if device is None else device)
        if device.type == "cuda" and not torch.cuda.is_available():
            raise OptionError(f'The device {device} was asked for, but torch finds no CUDA here. Use device="cpu".')
        return _Host() if device.type == "cpu" else _Device(device)


AS_NUMPY = Destination()


class _Host(Destination):
    def __init__(self) -> None:
        self.deliver = import_torch().from_numpy  # type: ignore[method-assign]


class _Device(Destination):
    """A destination off the CPU. For CUDA, each array is a pinned tensor of its own, so that its copy needn't block.

    torch's pinned allocator records an event for such a copy, and withholds the memory until that event has passed.
    So no buffer is reused while a copy is in flight.
    """

    def __init__(self, device: Any) -> None:
        self.device, self.is_cuda = device, device.type == "cuda"

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        torch = import_torch()
        return torch.empty(shape, dtype=torch.int64, device="cpu", pin_memory=self.is_cuda).numpy()

    def deliver(self, array: np.ndarray) -> Any:
        return self.send(array.base)  # That is the tensor, by whose storage the allocator knows the memory.

    def send(self, staged: Any) -> Any:
        return staged.to(self.device, non_blocking=self.is_cuda)

    def batch_memory(self) -> "BatchMemory":
        return _StagingMemory(self)


class BatchMemory(ABC):
    """The arrays of a reader, which may be on another thread than the trainer.

    The reader fills an array from `empty` with the rows of several steps, and has it `split` into one part a step. If
    there is a `send`, the trainer's thread calls it on each part. Otherwise the parts are ready as they are.
    """

    send: Callable[[Any], Any] | None = None

    @abstractmethod
    def empty(self, shape: tuple[int, ...]) -> np.ndarray: ...

    @abstractmethod
    def split(self, array: np.ndarray, steps: int) -> list[Any]: ...

    def copy_of(self, values: np.ndarray) -> np.ndarray:
        array = self.empty(values.shape)
        array[...] = values
        return array


class _HostMemory(BatchMemory):
    """Memory for arrays and CPU tensors, which uses a buffer again once all the batches in it are gone.

    Fresh memory would cost the reader a page fault for each page, and the trainer the time to unmap it.
    """

    def __init__(self, deliver: Callable[[np.ndarray], Any]) -> None:
        self._deliver = deliver
        self._buffers: list[tuple[np.ndarray, weakref.ref[np.ndarray]]] = []  # with their loans, the latest first

    def _take_free_buffer(self, size: int) -> np.ndarray | None:
        """Take out the free buffer that was used last, since it may still be in the processor's cache."""
        for place, (buffer, loan) in enumerate(self._buffers):
            if loan() is None and size <= len(buffer) <= 2 * size:
                del self._buffers[place]
                return buffer
        return None

    def _make_room(self, size: int) -> None:
        """Forget the oldest buffers. One that is still in use is then freed with its last batch."""
        del self._buffers[_MOST_BUFFERS:]
        while self._buffers and 8 * (size + sum(len(buffer) for buffer, _ in self._buffers)) > _MOST_BUFFER_BYTES:
            self._buffers.pop()

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape)
        if not 0 < 8 * size <= _LARGEST_BUFFER:
            return np.empty(shape, np.int64)
        buffer = self._take_free_buffer(size)
        if buffer is None:
            self._make_room(size)
            buffer = np.empty(size, np.int64)
        # A view's `base` skips other views, but stops at an array over a memoryview. So all parts keep `loan` alive.
        loan = np.frombuffer(buffer.data, np.int64, size)
        self._buffers.insert(0, (buffer, weakref.ref(loan)))
        return loan.reshape(shape)

    def split(self, array: np.ndarray, steps: int) -> list[Any]:
        return list(map(self._deliver, array.reshape(steps, len(array) // steps, *array.shape[1:])))


class _StagingMemory(BatchMemory):
    def __init__(self, destination: _Device) -> None:
        self._destination, self.send = destination, destination.send
        self._gpu = None
        if destination.is_cuda:
            index = destination.device.index
            self._gpu = import_torch().cuda.current_device() if index is None else index

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        # A new thread's current GPU is the first one, on which every rank would then make a context.
        with contextlib.nullcontext() if self._gpu is None else import_torch().cuda.device(self._gpu):
            return self._destination.empty(shape)

    def split(self, array: np.ndarray, steps: int) -> list[Any]:
        staged: Any = array.base
        return list(staged.split(len(array) // steps))


def to_device(values: np.ndarray, device: Any) -> Any:
    """Return the values as a new, contiguous int64 tensor."""
    destination = Destination.of(device)
    return destination.deliver(destination.copy_of(values))
