"""`Store`: one split, as a stream of tokens and a list of documents."""

import io
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from shardstore.checks import check_int, resolve_index
from shardstore.device import Destination, import_torch
from shardstore.errors import StoreError
from shardstore.format.index import TOKEN_BYTES
from shardstore.read.rows import RowReader, Runs
from shardstore.read.split import Contents, SplitReader
from shardstore.read.stream import Stream

if TYPE_CHECKING:
    from shardstore.tokenizer.base import Tokenizer


@lru_cache(maxsize=8)
def _windows(count: int, seq_len: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What all the batches of `get_batch` share. Making it each time would take a tenth of a batch's time."""
    return np.arange(count), np.full(count, seq_len + 1), np.zeros(count, bool)


class Tokens:
    """`store.tokens`: index or slice it like a read-only array."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.dtype, self.shape = stream.dtype, (stream.length,)

    def __len__(self) -> int:
        return self._stream.length

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            at = resolve_index(key, len(self), "token")
            return self._stream.slice(at, at + 1)[0]
        wanted = range(*key.indices(len(self)))
        low, high = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        return self._stream.slice(low, high + 1)[:: wanted.step]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)


class DocumentList:
    """`store.documents`: each one's ids, framing included."""

    def __init__(self, reader: SplitReader) -> None:
        self._stream, self._boundaries = reader.stream, reader.boundaries

    def __len__(self) -> int:
        return self._boundaries.documents

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return [self[i] for i in range(*key.indices(len(self)))]
        sequences = self._boundaries.sequences_of(resolve_index(key, len(self), "document"))
        if not sequences:
            return self._stream.slice(0, 0)
        start, _ = self._boundaries.sequence_span(sequences[0])
        _, stop = self._boundaries.sequence_span(sequences[-1])
        return self._stream.slice(start, stop)

    def __iter__(self) -> Iterator[np.ndarray]:
        for first in range(0, len(self), 4096):
            bounds = self._boundaries.document_edges(first, min(first + 4096, len(self))).tolist()
            yield from map(self._stream.slice, bounds, bounds[1:])


class Store:
    """One split of a store, or of another tool's files, as it was when `shardstore.open` returned it."""

    def __init__(
        self, contents: Contents, io: str = "mmap", tokenizer: "Tokenizer | None" = None, check: bool = True
    ) -> None:
        self._io, self._given, self._check = io, tokenizer, check
        self.reader = SplitReader(contents, mapped=io == "mmap", check=check)  # for the rest of the package; not public
        self.path, self.split, self.format = contents.path, contents.name, contents.format
        self.dtype = contents.dtype
        self.num_tokens: int = self.reader.stream.length
        self.num_bytes: int | None = contents.split.bytes  # of the text in UTF-8, if known
        self.vocab_size: int | None = contents.index.vocab_size or None
        self.fingerprint: str = contents.split.fingerprint  # of the content, however it is sharded
        self.tokens = Tokens(self.reader.stream)

    def __reduce__(self) -> tuple[Any, ...]:
        # Paths and counts, never ids: the copy is the same snapshot, and maps what it needs by itself.
        return type(self), (self.reader.contents, self._io, self._given, self._check)

    def __repr__(self) -> str:
        return f"<Store {self.path} ({self.split}): {self.num_tokens:,} tokens of {self.dtype}>"

    @property
    def num_documents(self) -> int:
        return self.reader.contents.split.documents or self.reader.boundaries.documents

    @cached_property
    def documents(self) -> DocumentList:
        return DocumentList(self.reader)

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from shardstore.tokenizer.load import restore

        entry = self.reader.index.tokenizer
        if entry is None:
            raise StoreError(f"{self.path} doesn't record its tokenizer. Open or convert it with tokenizer=... (-t).")
        name = f"the tokenizer of {self.path}"
        return self._given or restore(entry.kind, entry.special_ids, self.reader.read_listed, name)

    @cached_property
    def token_bytes(self) -> np.ndarray:
        """Per id, the UTF-8 bytes that it stands for: 0 for control tokens, 1 for the unknown token."""
        if TOKEN_BYTES not in self.reader.index.files:
            return self.tokenizer.token_bytes
        table = np.load(io.BytesIO(self.reader.read_listed(TOKEN_BYTES)), allow_pickle=False)
        table.flags.writeable = False
        return table

    def get_batch(
        self, batch_size: int, seq_len: int, *, device: Any = None, generator: Any = None, ignore_index: int = -100
    ) -> tuple[Any, Any]:
        """Draw windows at random offsets: int64 tensors x and y of shape (batch_size, seq_len), y shifted by one.

        Under the same torch seed these are nanoGPT's batches. Targets that the store doesn't score are `ignore_index`.
        """
        batch_size, seq_len = check_int("batch_size", batch_size), check_int("seq_len", seq_len)
        self.reader.check_not_preferences()
        self.reader.check_length(seq_len + 1, seq_len)
        drawn_on = "cpu" if generator is None else generator.device  # whatever torch's default device is
        drawn = import_torch().randint(self.num_tokens - seq_len, (batch_size,), generator=generator, device=drawn_on)
        starts = (drawn if drawn.is_cpu else drawn.cpu()).numpy()
        row_numbers, widths, skips_first = _windows(batch_size, seq_len)
        runs = Runs(row_numbers, starts, starts + widths, skips_first)
        destination = Destination.of(device)
        x, y = destination.empty((batch_size, seq_len)), destination.empty((batch_size, seq_len))
        rows = RowReader(self.reader.stream, runs, (seq_len, 0, ignore_index))
        rows.write(0, batch_size, 0, [x, y, None, None, None, None])
        return destination.deliver(x), destination.deliver(y)
