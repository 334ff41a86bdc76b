"""A shard's .origins file: JSON, compressed by zstd.

Each document has the number of its input, and of its line or row. Both are stored as steps from the document before,
since those compress to almost nothing. Lines 1, 2 and 4 of a.jsonl, and then line 1 of b.jsonl, are:

    {"inputs": [{"input": "a.jsonl", "unit": "line"}, {"input": "b.jsonl", "unit": "line"}],
     "input_steps": [0, 0, 0, 1], "number_steps": [1, 1, 2, -3]}
"""

import json
from typing import Any

import numpy as np
import zstandard

from shardstore.records.origins import NOWHERE, Origins, Place


def _entry(place: Place) -> dict[str, str] | None:
    return None if place == NOWHERE else place.as_input() | {"unit": place.stored_unit}


def _place(entry: Any) -> Place:
    if entry is None:
        return NOWHERE
    if "member" in entry:
        return Place(f"{entry['input']}/{entry['member']}", entry["unit"], 0, archive=entry["input"])
    return Place(entry["input"], entry["unit"], 0)


def origins_bytes(origins: Origins) -> bytes:
    fields = {
        "inputs": list(map(_entry, origins.inputs)),
        "input_steps": np.diff(origins.input_numbers, prepend=0).tolist(),
        "number_steps": np.diff(origins.numbers, prepend=0).tolist(),
    }
    return zstandard.compress(json.dumps(fields, separators=(",", ":")).encode())


def parse_origins(data: bytes, lines_before: int) -> Origins:
    """Return the origins in a file's bytes, with `lines_before` added to each line number."""
    fields = json.loads(zstandard.decompress(data))
    input_numbers = np.cumsum(fields["input_steps"], dtype=np.int32)
    numbers = np.cumsum(fields["number_steps"], dtype=np.int64) + lines_before
    return Origins(list(map(_place, fields["inputs"])), input_numbers, numbers)
