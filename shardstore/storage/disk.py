"""Read and write the small local files of work folders and caches, so that a crash can't leave one half written."""

import json
import os
from pathlib import Path
from typing import Any, BinaryIO


def scratch_name(path: Path) -> Path:
    """Return a name beside `path` that no other process or machine will pick."""
    return path.with_name(f"{path.name}.{os.urandom(8).hex()}.tmp")


def remove_drafts(folder: Path, pattern: str) -> None:
    """Remove what killed writers have left of the files that match a glob. Nothing else may be writing those."""
    for draft in folder.glob(f"{pattern}.{'[0-9a-f]' * 16}.tmp"):
        draft.unlink(missing_ok=True)


def sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes, *, sync: bool = True) -> None:
    scratch = scratch_name(path)
    try:
        with scratch.open("wb") as file:
            file.write(data)
            if sync:
                sync_file(file)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Make the renames in a folder outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        pass  # some network and FUSE file systems can't sync a folder
    finally:
        os.close(descriptor)


def read_json(path: Any) -> Any:
    """Return the value in a JSON file, or None if it is missing or damaged. Use it for files that can be made again."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
