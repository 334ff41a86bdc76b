"""The extension's functions. Each releases the GIL, and raises ValueError for an offset or a table out of range."""

from typing import NewType, Protocol

import numpy as np

from shardstore.native.tables import Tables
from shardstore.texts import Texts

Model = NewType("Model", object)
Encoder = NewType("Encoder", object)
HAS_AVX2: bool

class Oracle(Protocol):
    def describe(self, code: int, /) -> int: ...
    def normalize(self, cluster: bytes, /) -> bytes | None: ...

def new_model(tables: Tables, /) -> Model:
    """Any number of threads may share the result."""

def new_encoder(model: Model, cache_bits: int, portable: bool, /) -> Encoder:
    """An encoder serves one call at a time. Its cache takes up to 96 << cache_bits bytes."""

def encode(encoder: Encoder, oracle: Oracle, texts: Texts, lengths: np.ndarray, /) -> tuple[bytes, int]:
    """Return the ids and how many characters they stand for. Fill `lengths` (int64), with -1 for an unproven text."""

def read_jsonl(lines: bytes, path: Texts, out: np.ndarray, portable: bool, /) -> bytes | None:
    """Fill `out` with each record's text. Return (line, start, stop) as int64 for each, or None if Python must look."""

def check_texts(texts: Texts, verdicts: np.ndarray, /) -> None:
    """Fill `verdicts` (uint8) with 0 for a good text, 1 for a blank one and 2 for invalid UTF-8."""

def join_ranges(ranges: Texts, before: np.ndarray, after: np.ndarray, out: np.ndarray, /) -> None: ...
def sum_by_id(table: np.ndarray, ids: np.ndarray, id_size: int, /) -> int: ...
