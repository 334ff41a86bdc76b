"""Run an iterator of blocks of batches on a thread of its own, a bounded way ahead of whoever takes them.

Two queues join the threads. `ready` carries each block to the caller, and `taken` carries its size back, which tells
the reader that there is room again. Both are `SimpleQueue`s, which Ctrl-C can interrupt at any moment without leaving a
lock held, and which a finalizer may use.
"""

import _thread
import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")  # a block

MOST_BYTES_READY = 24 << 20  # With the blocks in the caller's hands and the spare one, that stays under 64 MB.
MOST_BLOCKS_READY = 8
_SECONDS_AT_EXIT = 1.0  # that a reader gets to finish its block


class _Reader(threading.Thread, Generic[T]):
    """The thread. It holds nothing that leads back to its `Background`, so that dropping that can stop it."""

    def __init__(self, blocks: Generator[T, None, None], size_of: Callable[[T], int]) -> None:
        super().__init__(name="shardstore-reader", daemon=True)
        self.blocks, self.size_of = blocks, size_of
        self.ready: SimpleQueue[tuple[T, int] | BaseException | None] = SimpleQueue()  # None is the end.
        self.taken: SimpleQueue[int] = SimpleQueue()
        self.is_stopped = False
        self.process = os.getpid()

    def _read_all(self) -> None:
        ready_blocks = ready_bytes = 0
        for block in self.blocks:
            size = self.size_of(block)
            self.ready.put((block, size))
            del block
            ready_blocks += 1
            ready_bytes += size
            # There is always room for two blocks. The next one is taken to be as large as this one.
            while ready_blocks >= 2 and (ready_blocks >= MOST_BLOCKS_READY or ready_bytes + size > MOST_BYTES_READY):
                if self.is_stopped:
                    return
                ready_bytes -= self.taken.get()
                ready_blocks -= 1
            if self.is_stopped:
                return

    def run(self) -> None:
        try:
            with contextlib.closing(self.blocks):
                self._read_all()
        except BaseException as error:
            self.ready.put(error)
        self.ready.put(None)

    def start_unless_stopped(self) -> None:
        try:
            if not self.is_stopped:
                self.start()
        except RuntimeError as error:  # The system allows no more threads.
            self.ready.put(error)
            self.ready.put(None)

    def stop(self) -> None:
        """Have the thread end after its present block, without waiting for that. A read may be stalled for long."""
        self.is_stopped = True
        self.taken.put(0)

    def drop_blocks(self) -> None:
        with contextlib.suppress(Empty):
            while True:
                self.ready.get_nowait()


def _abandon(reader: _Reader[T]) -> None:
    if reader.process == os.getpid():
        reader.stop()
        reader.drop_blocks()


class Background(Generic[T]):
    """An iterator of the same blocks. `size_of` gives a block's size in bytes.

    An error is raised in its block's place. In a forked process the blocks end early, since the thread isn't there.
    """

    def __init__(self, blocks: Generator[T, None, None], size_of: Callable[[T], int]) -> None:
        self._reader = _Reader(blocks, size_of)
        weakref.finalize(self, _abandon, self._reader).atexit = False
        # `Thread.start` waits on a lock, which Ctrl-C can leave broken. No signal interrupts another thread.
        _thread.start_new_thread(self._reader.start_unless_stopped, ())

    def __iter__(self) -> "Background[T]":
        return self

    def __next__(self) -> T:
        reader = self._reader
        item = reader.ready.get() if reader.process == os.getpid() else None
        if item is None:
            reader.ready.put(None)  # for whoever asks again
            raise StopIteration
        if isinstance(item, BaseException):
            try:
                raise item
            finally:
                del item  # The traceback holds this frame, which mustn't hold the error in turn.
        block, size = item
        reader.taken.put(size)
        return block


@atexit.register
def _stop_all_readers() -> None:
    """Let the readers end before Python does. It would kill them anywhere, and within torch that aborts the process."""
    readers = [thread for thread in threading.enumerate() if isinstance(thread, _Reader)]
    for reader in readers:
        reader.stop()
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    for reader in readers:
        if reader.is_alive():
            reader.join(max(deadline - time.monotonic(), 0))
