"""Where things that can be made again are kept: never inside a store, which may be read-only."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("SHARDSTORE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardstore"
