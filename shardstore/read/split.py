"""`SplitReader`: all that the rest of the package may ask of an open split."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardstore.errors import OptionError, StoreError
from shardstore.format.foreign import TokenFile
from shardstore.format.index import Index, Split
from shardstore.format.stored import read_listed
from shardstore.read.boundaries import Boundaries, from_marker, from_sidecars
from shardstore.read.idx_boundaries import IdxBoundaries
from shardstore.read.stream import Stream
from shardstore.storage.address import storage_at


@dataclass(frozen=True)
class Contents:
    """What opening found. `index` and `split` list no shards; for other tools' files they hold what is known."""

    path: Any  # a Path, or a Url
    name: str
    format: str
    dtype: np.dtype
    index: Index
    split: Split
    shards: list[TokenFile]


class SplitReader:
    """`stream` has the ids and the loss mask, and `boundaries` says where documents and sequences start in it."""

    def __init__(self, contents: Contents, *, mapped: bool, check: bool) -> None:
        self.contents = contents
        self.index = contents.index
        self.framing = contents.index.framing
        self.special_ids = contents.index.tokenizer.special_ids if contents.index.tokenizer else {}
        self.storage = storage_at(contents.path)
        self.stream = Stream(self.storage, contents.shards, contents.dtype, mapped=mapped, check=check)
        self.has_mask = self.stream.has_mask
        self._mapped = mapped

    @cached_property
    def boundaries(self) -> Boundaries:
        paths = [shard.boundaries or "" for shard in self.stream.shards]
        if all(path.endswith(".idx") for path in paths):
            return IdxBoundaries(self.stream, mapped=self._mapped, has_lines=self.index.sentences)
        if all(paths):
            return from_sidecars(self.stream)
        if markers := self.framing.prefix or self.framing.suffix:
            return from_marker(self.stream, markers[0], before=bool(self.framing.prefix))
        raise StoreError(
            f"{self.contents.path} doesn't record where its documents start. Open it with the id that follows each, as "
            "eos_id=..., or the one that precedes each, as bos_id=... (--eos-id, --bos-id)."
        )

    def read_listed(self, name: str) -> bytes:
        """One of the store's own files, checked against its checksum."""
        if name not in self.index.files:
            raise StoreError(f"{self.contents.path} lists no {name}. Build or convert it again, with a tokenizer.")
        return read_listed(self.storage, name, self.index.files[name])

    def check_not_preferences(self) -> None:
        if self.index.preferences:
            raise OptionError(
                f"{self.contents.path} holds preference pairs, and this would train on the rejected answers too. "
                "Read it with shardstore.Preferences."
            )

    def check_length(self, tokens: int, seq_len: int) -> None:
        """Refuse a `seq_len` that needs more `tokens` than there are."""
        if self.stream.length < tokens:
            raise OptionError(
                f"The {self.contents.name} split of {self.contents.path} has {self.stream.length} tokens, and seq_len "
                f"{seq_len} needs {tokens}. Use a shorter seq_len, or more text."
            )
