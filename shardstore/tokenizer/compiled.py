"""The file in the cache folder that keeps what was worked out from a large vocabulary, so that it is done only once.

Every process maps the same file, and so they share its memory. It holds JSON values and plain arrays, never a pickle:

    8 bytes    the checksum of all the rest
    8 bytes    the size of the header
    header     JSON: the values, and the type, the place and the length of each array
    arrays     each starting at a multiple of 64 bytes

A file that is missing, damaged or can't be written only costs time.
"""

import contextlib
import logging
import mmap
import os
import time
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import xxhash

from shardstore.cache import cache_folder
from shardstore.storage.disk import scratch_name

log = logging.getLogger(__name__)

Contents = dict[str, Any]  # by name: a JSON value, or an array of one dimension

SMALLEST_VOCABULARY = 10_000  # A smaller one is loaded about as quickly without a file.
_ALIGNMENT = 64
_SECONDS_KEPT = 30 * 24 * 3600  # since a file was last used
_PACKAGE = Path(__file__).parents[1]


@cache
def _own_code_hash() -> bytes:
    """Return a hash of all the code that decides what a file holds. A version number would miss a changed checkout."""
    hasher = xxhash.xxh3_128(unicodedata.unidata_version.encode())
    for path in sorted([*_PACKAGE.glob("tokenizer/**/*.py"), *_PACKAGE.glob("native/*.*")]):
        hasher.update(path.read_bytes())
    return hasher.digest()


def path_for(data: bytes, library: Any) -> Path:
    """Return where the file belongs, for the tokenizer that is saved as `data` and run by the module `library`."""
    hasher = xxhash.xxh3_128(_own_code_hash())
    hasher.update(f"{library.__name__} {getattr(library, '__version__', '')}\n".encode())
    hasher.update(data)
    return cache_folder() / "compiled" / hasher.hexdigest()


def _chunks(contents: Contents) -> list[bytes | memoryview]:
    """Return the parts of the file that follow its checksum."""
    values, places = {}, {}
    array_chunks: list[bytes | memoryview] = []
    for name, value in contents.items():
        if isinstance(value, np.ndarray):
            places[name] = value.dtype.str, sum(map(len, array_chunks)), len(value)
            array_chunks += [np.ascontiguousarray(value).view(np.uint8).data, bytes(-value.nbytes % _ALIGNMENT)]
        else:
            values[name] = value
    header = orjson.dumps([values, places])
    header += b" " * (-(16 + len(header)) % _ALIGNMENT)
    return [len(header).to_bytes(8, "little"), header, *array_chunks]


def _remove_unused(folder: Path) -> None:
    for path in folder.iterdir():
        if path.stat().st_mtime < time.time() - _SECONDS_KEPT:
            path.unlink()


def save_compiled(path: Path, contents: Contents) -> None:
    chunks = _chunks(contents)
    hasher = xxhash.xxh3_64()
    for chunk in chunks:
        hasher.update(chunk)
    draft = scratch_name(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.writelines([hasher.digest(), *chunks])
        # On a network file system, replacing a file would take it from those who map it.
        if load_compiled(path) is None:
            draft.replace(path)
        _remove_unused(path.parent)
    except OSError as error:
        log.info("The compiled tokenizer isn't kept: %s", error)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def load_compiled(path: Path) -> Contents | None:
    """Return what the file holds, with its arrays mapped, or None if it isn't there or isn't whole."""
    try:
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):  # An empty file can't be mapped.
        return None
    if data[:8] != xxhash.xxh3_64_digest(data[8:]):
        log.info("The compiled tokenizer %s is damaged, and will be made again.", path)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    header_end = 16 + int.from_bytes(data[8:16], "little")
    values, places = orjson.loads(data[16:header_end])
    for name, (dtype, offset, length) in places.items():
        values[name] = np.frombuffer(data, dtype, length, header_end + offset)
    return values
