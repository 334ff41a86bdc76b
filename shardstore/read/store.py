"""`Store`: one split, as a stream of tokens and a list of documents."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardstore.device import import_torch, is_host, to_device, widen_on
from shardstore.errors import OptionError, StoreError, position, whole
from shardstore.format.foreign import TokenFile
from shardstore.format.index import TOKEN_BYTES, Index, Split, read_listed
from shardstore.read import boundaries
from shardstore.read.stream import Stream

if TYPE_CHECKING:
    from shardstore.tokenizer.base import Tokenizer


@dataclass(frozen=True)
class Contents:
    """What opening found. `index` and `split` list no shards; for other tools' files they hold what is known."""

    path: Path
    name: str
    format: str
    dtype: np.dtype
    index: Index
    split: Split
    shards: list[TokenFile]


class Tokens:
    """`store.tokens`: index or slice it like a read-only array."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.dtype, self.shape = stream.dtype, (stream.length,)

    def __len__(self) -> int:
        return self._stream.length

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            at = position(key, len(self), "token")
            return self._stream.slice(at, at + 1)[0]
        wanted = range(*key.indices(len(self)))
        low, high = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        return self._stream.slice(low, high + 1)[:: wanted.step]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)


class DocumentList:
    """`store.documents`: each one's ids, framing included."""

    def __init__(self, store: "Store") -> None:
        self._stream, self._boundaries = store._stream, store._boundaries

    def __len__(self) -> int:
        return self._boundaries.documents

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return [self[i] for i in range(*key.indices(len(self)))]
        lines, span = (
            self._boundaries.sequences_of(position(key, len(self), "document")),
            self._boundaries.sequence_span,
        )
        return self._stream.slice(span(lines[0])[0], span(lines[-1])[1]) if lines else self._stream.slice(0, 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        for first in range(0, len(self), 4096):
            bounds = self._boundaries.document_edges(first, min(first + 4096, len(self))).tolist()
            yield from map(self._stream.slice, bounds, bounds[1:])


class Store:
    """One split of a store, or of another tool's files, as it was when `shardstore.open` returned it."""

    def __init__(self, contents: Contents, io: str = "mmap", tokenizer: "Tokenizer | None" = None) -> None:
        self._contents, self._io, self._given = contents, io, tokenizer
        self._stream = Stream(contents.shards, contents.dtype, mapped=io == "mmap")
        self.path, self.split, self.format = contents.path, contents.name, contents.format
        self.dtype = contents.dtype
        self.num_tokens: int = self._stream.length
        self.num_bytes: int | None = contents.split.bytes  # of the text in UTF-8, if known
        self.vocab_size: int | None = contents.index.vocab_size or None
        self.fingerprint: str = contents.split.fingerprint  # of the content, however it is sharded
        self.tokens = Tokens(self._stream)

    def __reduce__(self) -> tuple[Any, ...]:
        # Paths and counts, never ids: the copy is the same snapshot, and maps what it needs by itself.
        return type(self), (self._contents, self._io, self._given)

    def __repr__(self) -> str:
        return f"<Store {self.path} ({self.split}): {self.num_tokens:,} tokens of {self.dtype}>"

    @cached_property
    def _boundaries(self) -> boundaries.Boundaries:
        paths, framing = [shard.boundaries or "" for shard in self._stream.shards], self._contents.index.framing
        if all(path.endswith(".idx") for path in paths):
            return boundaries.IdxBoundaries(self._stream, mapped=self._io == "mmap")
        if all(paths):
            return boundaries.from_sidecars(self._stream)
        if markers := framing.prefix or framing.suffix:
            return boundaries.from_marker(self._stream, markers[0], before=bool(framing.prefix))
        raise StoreError(
            f"{self.path} doesn't record where its documents start. Open it with the id that follows each, as "
            "eos_id=..., or the one that precedes each, as bos_id=... (--eos-id, --bos-id)."
        )

    @property
    def num_documents(self) -> int:
        return self._contents.split.documents or self._boundaries.documents

    @cached_property
    def documents(self) -> DocumentList:
        return DocumentList(self)

    def _listed(self, name: str) -> bytes:
        files = self._contents.index.files
        if name not in files:
            raise StoreError(f"{self.path} lists no {name}. Build or convert it again, with a tokenizer.")
        return read_listed(self.path, name, files[name])

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from shardstore.tokenizer.load import restore

        entry = self._contents.index.tokenizer
        if entry is None:
            raise StoreError(f"{self.path} doesn't record its tokenizer. Open or convert it with tokenizer=... (-t).")
        return self._given or restore(entry.kind, entry.special_ids, self._listed, f"the tokenizer of {self.path}")

    @cached_property
    def token_bytes(self) -> np.ndarray:
        """Per id, the UTF-8 bytes that it stands for: 0 for control tokens, 1 for the unknown token."""
        if TOKEN_BYTES not in self._contents.index.files:
            return self.tokenizer.token_bytes
        table = np.load(io.BytesIO(self._listed(TOKEN_BYTES)), allow_pickle=False)
        table.flags.writeable = False
        return table

    def get_batch(
        self, batch_size: int, seq_len: int, *, device: Any = None, generator: Any = None, ignore_index: int = -100
    ) -> tuple[Any, Any]:
        """Draw windows at random offsets: int64 tensors x and y of shape (batch_size, seq_len), y shifted by one.

        Under the same torch seed these are nanoGPT's batches. Targets that the store doesn't score are `ignore_index`.
        """
        torch, stream = import_torch(), self._stream
        batch_size, seq_len = whole("batch_size", batch_size), whole("seq_len", seq_len)
        self._need(seq_len + 1, seq_len)
        starts = torch.randint(self.num_tokens - seq_len, (batch_size,), generator=generator).tolist()
        rows = stream.windows(starts, seq_len + 1).reshape(batch_size, -1)
        if stream.has_mask:
            scored = stream.scored(np.array(starts), np.array(starts) + seq_len + 1).reshape(batch_size, -1)
            targets = np.where(scored[:, 1:], rows[:, 1:].astype(np.int32), np.int32(ignore_index))
            return to_device(rows[:, :-1], device), to_device(targets, device)
        if is_host(device):
            return to_device(rows[:, :-1], None), to_device(rows[:, 1:], None)
        wide = widen_on(rows, device)
        return wide[:, :-1].clone(memory_format=torch.contiguous_format), wide[:, 1:].contiguous()

    def _need(self, tokens: int, seq_len: int) -> None:
        if self.num_tokens < tokens:
            raise OptionError(
                f"The {self.split} split of {self.path} has {self.num_tokens} tokens, and seq_len {seq_len} needs "
                f"{tokens}. Use a shorter seq_len, or more text."
            )
