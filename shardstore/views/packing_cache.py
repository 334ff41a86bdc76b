"""Keep a packer's result on disk, outside the store, so that it is made once and all ranks map the same files."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardstore.cache import cache_folder
from shardstore.errors import warn
from shardstore.format.serialize import checksum, json_bytes
from shardstore.storage.disk import read_json
from shardstore.storage.mapping import map_file
from shardstore.views import packer
from shardstore.views.packer import Columns, Packer

_ABOUT = "plan.json"


class Packing(NamedTuple):
    columns: Columns
    stats: dict[str, int]


def _folder_for(request: Packer) -> Path:
    store = request.store
    key: list[Any] = [store.fingerprint, store.num_tokens, store.num_documents]
    key += [request.length, request.overflow, request.shares_rows, packer.BLOCK]
    if store.format != "shardstore":  # its fingerprint is of a sample
        key += [(shard.path, os.stat(shard.path).st_mtime_ns) for shard in store.reader.stream.shards]
    return cache_folder() / "packing" / checksum(json_bytes([*key, "with checksums"]))


def _checksums(folder: Path) -> list[str]:
    checksums = []
    for name in Columns._fields:
        with (folder / name).open("rb") as file:
            checksums.append(hashlib.file_digest(file, xxhash.xxh3_64).hexdigest())
    return checksums


def _map_column(path: Path) -> np.ndarray:
    try:
        return np.asarray(map_file(str(path))).view("<i8")
    except (OSError, ValueError):  # maps are refused here, or the file is empty
        return np.fromfile(path, "<i8")


def _map_columns(folder: Path) -> Columns:
    return Columns(*(_map_column(folder / name) for name in Columns._fields))


def _load(folder: Path) -> Packing | None:
    """None means that it is missing or damaged."""
    try:
        about = read_json(folder / _ABOUT)
        return Packing(_map_columns(folder), about["stats"]) if _checksums(folder) == about["checksums"] else None
    except (OSError, KeyError, TypeError, ValueError):
        return None


def _write(request: Packer, folder: Path) -> Packing:
    for block in request.blocks():
        for name, column in block._asdict().items():
            with (folder / name).open("ab") as file:
                file.write(column.astype("<i8").tobytes())
    for name in Columns._fields:
        with (folder / name).open("ab") as file:
            os.fsync(file.fileno())
    (folder / _ABOUT).write_bytes(json_bytes({"stats": request.stats, "checksums": _checksums(folder)}))
    return Packing(_map_columns(folder), dict(request.stats))


def _make(request: Packer, folder: Path) -> Packing:
    """Ranks may race here. The first to finish leaves its copy as the cache."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        own = _write(request, draft)
        if shared := _load(folder):
            return shared
        shutil.rmtree(folder, ignore_errors=True)  # a damaged one
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():
                raise
        return own
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def cached_packing(request: Packer) -> Packing:
    folder = _folder_for(request)
    try:
        return _load(folder) or _make(request, folder)
    except OSError as error:
        warn(f"Can't cache the packing plan in {folder.parent} ({error.strerror}). Set SHARDSTORE_CACHE.")
        with tempfile.TemporaryDirectory() as temporary:
            return _write(request, Path(temporary))
