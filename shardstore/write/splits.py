"""`SplitWriter`: send encoded documents to the train or the val split, and count their bytes."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest

from shardstore.format.index import DTYPES, Index, Split
from shardstore.native.arrays import sum_by_id
from shardstore.records.documents import DocumentBatch
from shardstore.records.metadata import Metadata
from shardstore.records.tokens import TokenBatch
from shardstore.texts import Texts
from shardstore.write.folder import Folder
from shardstore.write.shards import ShardForm, ShardWriter

_SAID = ("role", "content", "from", "value")  # the keys of a message, in OpenAI's layout and in ShareGPT's


def _only_what_is_said(value: Any) -> Any:
    """Return the value with only the speaker and the content of each message.

    Two copies of a chat may differ in the ids of their tool calls, which most templates never print.
    """
    if isinstance(value, list | tuple):
        return list(map(_only_what_is_said, value))
    if not isinstance(value, dict):
        return value
    keys = _SAID if "role" in value or "from" in value else value
    return {key: _only_what_is_said(value[key]) for key in keys if value.get(key) is not None}


def _bytes_of(value: Any) -> bytes:
    """Return the bytes by which a document is hashed for the val split."""
    if isinstance(value, np.ndarray | array):
        return value.tobytes()
    if isinstance(value, str):
        return value.encode()
    try:
        return orjson.dumps(_only_what_is_said(value), default=str, option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONEncodeError, RecursionError):  # It is nested more than 255 deep, or has a huge integer.
        return repr(value).encode()


class HoldOut(NamedTuple):
    """Picks a share of the documents for the val split, by a hash of their text, so that duplicates stay together."""

    share: float
    seed: int

    def picks(self, values: Sequence[Any]) -> np.ndarray:
        """Return one flag for each document: whether it is held out."""
        contents: Iterable[Any] = values.views() if isinstance(values, Texts) else map(_bytes_of, values)
        hashes = np.array([xxh3_64_intdigest(content, self.seed) for content in contents], np.uint64)
        return hashes < int(self.share * 2.0**64)


class Kept(NamedTuple):
    """Which of the documents' metadata goes into the store."""

    origins: bool
    columns: Mapping[str, str]  # from each one's name in the store to its name in a batch

    def metadata_of(self, documents: DocumentBatch) -> Metadata:
        origins = documents.origins if self.origins else None
        if not self.columns:
            return Metadata(origins)
        from shardstore.columns.tables import table_of

        return Metadata(origins, table_of({name: documents.columns[key] for name, key in self.columns.items()}))


class SplitWriter:
    """Writes the shards of each split into `folder`. Leaving its `with` block removes any that is unfinished."""

    def __init__(
        self,
        folder: Folder,
        label: str,
        index: Index,
        token_bytes: np.ndarray,
        form: ShardForm,
        hold_out: HoldOut | None = None,
    ) -> None:
        self.folder = folder
        self.label = label
        self.form = form
        self.hold_out = hold_out
        self.dtype = DTYPES[index.dtype]
        self.token_bytes = token_bytes.astype(np.int32, copy=False)
        self.framing_bytes = int(token_bytes[index.framing.prefix + index.framing.suffix].sum())
        if index.preferences:  # Each side is framed.
            self.framing_bytes *= 2
        self.writers: dict[str, ShardWriter] = {}

    def add(self, documents: DocumentBatch, split: str, kept: Kept) -> None:
        """Write encoded documents to `split`. A hold-out sends its share of the train documents to val."""
        parts = {split: documents}
        if self.hold_out and split == "train":
            is_held = self.hold_out.picks(documents.values)
            parts = {"train": documents.where(~is_held), "val": documents.where(is_held)}
        for name, part in parts.items():
            text_size = None if part.text_sizes is None else int(part.text_sizes.sum())
            self.add_tokens(part.encoded, kept.metadata_of(part), name, text_size)

    def add_tokens(self, tokens: TokenBatch, metadata: Metadata, split: str, text_size: int | None) -> None:
        """Write documents to `split`, and count their bytes. `text_size` is None if their text is unknown."""
        if not len(tokens):
            return
        if split not in self.writers:
            self.writers[split] = ShardWriter(self.folder, self.label, split, self.dtype, self.form)
        self.writers[split].add(tokens, metadata)
        totals = self.writers[split].split
        totals.bytes = None if text_size is None or totals.bytes is None else totals.bytes + text_size
        table_bytes = sum_by_id(self.token_bytes, tokens.ids) - self.framing_bytes * len(tokens)
        totals.table_bytes = (totals.table_bytes or 0) + table_bytes

    def finish(self, *, is_shuffled: bool = False) -> dict[str, Split]:
        """Seal the last shards, and return the splits. Each records how its order relates to the input's."""
        splits = {name: writer.finish() for name, writer in self.writers.items()}
        for name, split in splits.items():
            if is_shuffled and (name == "train" or self.hold_out):
                split.order = "shuffled"
            elif self.hold_out:
                split.order = "gaps" if name == "train" else "scattered"
        return splits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for writer in self.writers.values():
            writer.abandon()
