"""Values as the bytes of a store's files, and their checksums."""

import dataclasses
import io
import json
from typing import Any

import numpy as np
import orjson
import xxhash


def checksum(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def json_bytes(value: Any) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # a file name that isn't Unicode, or a huge seed
        return json.dumps(value, indent=2, default=dataclasses.asdict).encode()


def npy_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()
