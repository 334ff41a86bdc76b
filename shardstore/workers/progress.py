"""How far the calls have come, in bytes."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from shardstore.workers.pool import take_core

T = TypeVar("T")

# Seconds. A bar appears only once the work has taken this long. A log then gets a line as often.
QUIET_ON_SCREEN = 0.5
QUIET_IN_LOG = 30.0


class Progress:
    """A worker's count of the bytes that it has done. It tells the parent through a file, about once a second.

    The file also reaches a parent on another machine, if the two share a disk.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.done = 0
        self._told_at = time.monotonic()

    def add(self, size: int) -> None:
        take_core()
        self.done += size
        if time.monotonic() > self._told_at + 1:
            with contextlib.suppress(FileNotFoundError):  # With no shared disk, the bar moves only as calls end.
                self.path.write_text(str(self.done))
            self._told_at = time.monotonic()


def read_progress(path: Path) -> int:
    try:
        return int(path.read_text())
    except (OSError, ValueError):  # not written yet, or just being written
        return 0


class Bar:
    """The progress bar that the parent shows."""

    def __init__(self, label: str, total: int | None, is_shown: bool, unit: str = "B") -> None:
        self.label = label
        self.unit = unit
        self.total = total
        self.is_shown = is_shown
        self._is_on_screen = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._appears_at = time.monotonic() + (QUIET_ON_SCREEN if self._is_on_screen else QUIET_IN_LOG)
        self._bar: Any = None
        self._followed = 0

    def show(self, done: int) -> None:
        if not self.is_shown or time.monotonic() < self._appears_at:
            return
        done = min(done, self.total or done)
        if self._bar is None:
            from tqdm import tqdm

            interval = 0.2 if self._is_on_screen else QUIET_IN_LOG
            style: dict[str, Any] = {"unit": self.unit, "unit_scale": True, "smoothing": 0.05, "miniters": 1}
            self._bar = tqdm(desc=self.label, total=self.total, initial=done, mininterval=interval, **style)
        self._bar.update(max(done - self._bar.n, 0))

    def following(self, items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[T]:
        """Yield the items, and move the bar on by the size of each. This is for work that has no workers."""
        for item in items:
            self._followed += size_of(item)
            self.show(self._followed)
            yield item

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
