"""Checksums, and writes that a crash can't leave half done."""

import dataclasses
import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import xxhash


def checksum(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def file_checksum(path: Path) -> str:
    hasher = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def scratch_name(path: Path) -> Path:
    """A name beside `path` that no other process or machine will pick."""
    return path.with_name(f"{path.name}.{os.urandom(8).hex()}.tmp")


def write_atomically(path: Path, data: bytes, *, sync: bool = True) -> None:
    scratch = scratch_name(path)
    try:
        with scratch.open("wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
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


def json_bytes(value: Any) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # a file name that isn't Unicode, or a huge seed
        return json.dumps(value, indent=2, default=dataclasses.asdict).encode()


def read_json(path: Path) -> Any:
    """The file's value, or None if it is missing or damaged: for files that can be made again."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def npy_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()
