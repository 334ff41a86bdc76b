"""How far the calls have come, in bytes."""

import sys
import time
from pathlib import Path
from typing import Any

from shardstore.workers.pool import check_cancelled

QUIET_SECONDS = 1.0  # Shorter work shows no bar.


class Progress:
    """A worker's side. It tells the parent through a file, which also works across machines."""

    def __init__(self, path: Path) -> None:
        self.path, self.done = path, 0
        self._told_at = time.monotonic()

    def add(self, size: int) -> None:
        check_cancelled()
        self.done += size
        if time.monotonic() > self._told_at + 1:
            self.path.write_text(str(self.done))
            self._told_at = time.monotonic()


def read_progress(path: Path) -> int:
    try:
        return int(path.read_text())
    except (OSError, ValueError):  # not written yet, or just being written
        return 0


class Bar:
    """The parent's side."""

    def __init__(self, label: str, total: int | None, is_shown: bool) -> None:
        self.label, self.total, self.is_shown = label, total, is_shown
        self._began = time.monotonic()
        self._bar: Any = None

    def show(self, done: int) -> None:
        if not self.is_shown or time.monotonic() < self._began + QUIET_SECONDS:
            return
        done = min(done, self.total or done)
        if self._bar is None:
            from tqdm import tqdm

            is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
            pace: dict[str, Any] = {"smoothing": 0.05, "miniters": 1, "mininterval": 0.2 if is_watched else 30}
            self._bar = tqdm(desc=self.label, total=self.total, initial=done, unit="B", unit_scale=True, **pace)
        self._bar.update(max(done - self._bar.n, 0))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
