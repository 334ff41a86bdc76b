"""The extension's functions. Nearly all release the GIL, and raise ValueError for an offset out of range."""

from typing import Any, NewType, Protocol

import numpy as np

from shardstore.native.tables import Tables
from shardstore.texts import Texts

Model = NewType("Model", object)
Encoder = NewType("Encoder", object)
WordCounts = NewType("WordCounts", object)
Trainer = NewType("Trainer", object)
HAS_AVX2: bool

class Oracle(Protocol):
    def describe(self, code: int, /) -> int: ...
    def normalize(self, cluster: bytes, /) -> bytes | None: ...
    def find_sets(self, code: int, /) -> int: ...

def new_model(tables: Tables, /) -> Model:
    """Any number of threads may share the result."""

def merge_table(model: Model, /) -> memoryview:
    """Return the model's table of merges, which is empty unless it is BPE. Use it only while you hold the model."""

def new_encoder(model: Model, cache_bits: int, portable: bool, /) -> Encoder:
    """An encoder serves one call at a time. Its cache takes 96 << cache_bits bytes, and may grow eightfold."""

def encode(encoder: Encoder, oracle: Oracle, texts: Texts, lengths: np.ndarray, /) -> tuple[bytes, int]:
    """Return the ids and how many characters they stand for. Fill `lengths` (int64), with -1 for an unproven text."""

def new_word_counts() -> WordCounts:
    """Return an empty table of words. It serves one thread at a time, as a trainer does."""

def count_words(counts: WordCounts, encoder: Encoder, oracle: Oracle, texts: Texts, is_unproven: np.ndarray, /) -> None:
    """Count the words of the texts, but for those that it flags in `is_unproven` (bool)."""

def add_words(counts: WordCounts, words: Texts, times: np.ndarray, /) -> None: ...
def move_counts(counts: WordCounts, other: WordCounts, /) -> None: ...
def new_trainer(counts: WordCounts, byte_ids: bytes, least_count: int, /) -> Trainer:
    """Return a trainer, which has taken the words out of `counts`. c/trainer.h has the rule."""

def train_further(trainer: Trainer, most: int, /) -> bytes:
    """Return the left and the right id (uint32) of up to so many more merges."""

def read_jsonl(lines: bytes, path: Texts, out: np.ndarray, portable: bool, /) -> bytes:
    """Fill `out` with each record's text. Return eight int64 for each record: the `Field` of c/jsonl.h."""

def check_texts(texts: Texts, verdicts: np.ndarray, /) -> None:
    """Fill `verdicts` (uint8) with 0 for a good text, 1 for a blank one and 2 for invalid UTF-8."""

def join_ranges(ranges: Texts, before: np.ndarray, after: np.ndarray, out: np.ndarray, /) -> None: ...
def sum_by_id(table: np.ndarray, ids: np.ndarray, id_size: int, /) -> int: ...
def find_places(tokens: Texts, wanted: Texts, places: np.ndarray, /) -> None: ...
def count_lines(data: bytes, /) -> int: ...
def find_spelled(spellings: Texts, sequences: Texts, id_size: int, needle: bytes, found: np.ndarray, /) -> None: ...
def spell(spellings: Texts, sequences: Texts, id_size: int, ends: np.ndarray, /) -> bytes: ...
def hash_words(folded: Texts, texts: Texts, merges_numbers: bool, ends: np.ndarray, /) -> bytes: ...
def sign_documents(documents: Texts, factors: np.ndarray, signatures: np.ndarray, /) -> None: ...
def sum_blocks(data: Any, sums: np.ndarray, /) -> None: ...
def permute(positions: np.ndarray, sizes: np.ndarray, keys: np.ndarray, out: np.ndarray, /) -> None: ...
def gather(
    readers: tuple[Any, ...],
    first_row: int,
    stop_row: int,
    outputs: tuple[np.ndarray | None, ...],
    shape: tuple[int, int],
    steps: int,
    missing: list[tuple[int, int]],
    /,
) -> bool:
    """Write rows, as c/gather.h describes. Return False if a block is damaged, or if a file isn't at hand.

    For each such file, `missing` gets the number of its reader and of its shard. The tuples are the `RowReader`,
    `Outputs` and `RowShape` of read/rows.py.
    """
