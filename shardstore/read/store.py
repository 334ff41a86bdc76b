"""`Store`: one split, as a stream of tokens and a list of documents."""

import io
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from shardstore.checks import check_flag, check_int, resolve_index
from shardstore.device import Destination, import_torch
from shardstore.errors import OptionError, StoreError, warn
from shardstore.format.index import TOKEN_BYTES
from shardstore.order import hash64, permute
from shardstore.read.choice import numbers_of
from shardstore.read.rows import Outputs, Rows, RowShape, Runs
from shardstore.read.selection import SelectedStream
from shardstore.read.split import Contents, SplitReader
from shardstore.read.stream import Stream

if TYPE_CHECKING:
    from shardstore.read.explore.near_duplicates import NearCopies, NearSearch
    from shardstore.tokenizer.base import Tokenizer


@lru_cache(maxsize=8)
def _windows(count: int, seq_len: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arrays that all batches of `get_batch` share. Making them anew would take a tenth of its time."""
    return np.arange(count), np.full(count, seq_len + 1), np.zeros(count, bool)


class Tokens:
    """The ids of a split, which `store.tokens` gives. Index or slice them like a read-only array."""

    def __init__(self, stream: Stream | SelectedStream) -> None:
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
    """The documents of a split, which `store.documents` gives. Each is an array of ids, framing included."""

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
        self,
        contents: Contents,
        io: str = "mmap",
        tokenizer: "Tokenizer | None" = None,
        check: bool = True,
        chosen: np.ndarray | None = None,
        muted: np.ndarray | None = None,
    ) -> None:
        self._io, self._given, self._check = io, tokenizer, check
        # The reader is for the rest of the package, and isn't public.
        self.reader = SplitReader(contents, mapped=io == "mmap", check=check, chosen=chosen, muted=muted)
        contents = self.reader.contents
        self.path = contents.path  # the folder, or the URL
        self.split = contents.name  # such as "train"
        self.format = contents.format  # "shardstore", or the name of another tool's format
        self.dtype = contents.dtype  # the NumPy type of the stored ids
        self.num_tokens: int = self.reader.stream.length  # framing included
        self.num_bytes: int | None = contents.split.bytes  # the size of the text in UTF-8, if known
        self.vocab_size: int | None = contents.index.vocab_size or None  # the largest id plus one, if known
        self.fingerprint: str = contents.split.fingerprint  # a hash of the content, however it is sharded
        self.tokens = Tokens(self.reader.stream)  # all ids in a row; index or slice it like a read-only array

    def __reduce__(self) -> tuple[Any, ...]:
        # Paths and counts, never ids: the copy is the same snapshot, and maps what it needs by itself.
        reader = self.reader
        return type(self), (reader.stored_contents, self._io, self._given, self._check, reader.chosen, reader.muted)

    def __repr__(self) -> str:
        chosen, muted = self.reader.chosen, self.reader.muted
        notes = [
            f", {len(numbers):,} {what}"
            for numbers, what in ((chosen, "selected"), (muted, "muted"))
            if numbers is not None
        ]
        return f"<Store {self.path} ({self.split}): {self.num_tokens:,} tokens of {self.dtype}{''.join(notes)}>"

    @property
    def num_documents(self) -> int:
        """The number of documents in the split."""
        return self.reader.documents

    @cached_property
    def documents(self) -> DocumentList:
        """Each document's ids, framing included. Index or slice it like a list."""
        return DocumentList(self.reader)

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        """The tokenizer that the store was built with."""
        from shardstore.tokenizer.load import restore

        entry = self.reader.index.tokenizer
        if entry is None:
            raise StoreError(f"{self.path} doesn't record its tokenizer. Open or convert it with tokenizer=... (-t).")
        name = f"the tokenizer of {self.path}"
        return self._given or restore(entry.kind, entry.special_ids, self.reader.read_listed, name)

    @cached_property
    def token_bytes(self) -> np.ndarray:
        """The number of UTF-8 bytes that each id stands for: 0 for control tokens, and 1 for the unknown token."""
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
        rows = Rows([self.reader.row_reader(runs, pad_id=0)], RowShape(seq_len, ignore_index))
        rows.write(range(batch_size), Outputs(input_ids=x, targets=y))
        return destination.deliver(x), destination.deliver(y)

    def origin(self, document: int) -> dict[str, Any] | None:
        """Return where a document came from, as in `{"input": "/data/a.jsonl", "line": 229}`, or None if unrecorded.

        Parquet has "row" in place of "line", and both count from 1. A file within an archive also has "member".
        """
        number = resolve_index(document, self.num_documents, "document")
        return self.reader.with_origins(np.array([number]))[0]["origin"]

    @property
    def columns(self) -> Any:
        """The kept and the added columns, as a pyarrow dataset in document order; None if there are none."""
        from shardstore.read.columns import dataset_of

        self.reader.forget_metadata()
        return dataset_of(self.reader)

    def add_column(self, name: str, values: Any, *, overwrite: bool = False) -> None:
        """Write a column into the store. `values` is a list, an array or a tensor, with one for each document."""
        self._check_takes_columns([name], overwrite=True)
        self._add_columns({name: values}, check_flag("overwrite", overwrite))

    def _check_takes_columns(self, names: list[str], *, overwrite: bool) -> None:
        """Refuse columns before their values are worked out."""
        if self.format != "shardstore" or self.reader.chosen is not None:
            raise OptionError("Only a whole store takes a column. Add it to the one that was opened, or convert this.")
        self.reader.forget_metadata()
        for name in names:
            if not isinstance(name, str) or not name:
                raise OptionError(f"A column's name is a text; got {name!r:.60}.")
            if not overwrite and name in self.reader.metadata.schema().names:
                raise OptionError(f"The split has a column {name!r} already. To replace it, give overwrite=True.")

    def _add_columns(self, columns: Mapping[str, Any], overwrite: bool) -> None:
        """Write all of these columns, or none."""
        from shardstore.write.add_column import add_columns
        from shardstore.write.bucket import folder_at

        add_columns(folder_at(self.path), self.split, self.fingerprint, columns, overwrite)
        self.reader.forget_metadata()

    def _changed(self, chosen: np.ndarray | None, muted: np.ndarray | None) -> "Store":
        return Store(self.reader.stored_contents, self._io, self._given, self._check, chosen, muted)

    def as_stored(self) -> "Store":
        """Return the whole split, with nothing selected or muted. This isn't public."""
        return self if self.reader.chosen is None and self.reader.muted is None else self._changed(None, None)

    def select(self, documents: Any) -> "Store":
        """Return a store of just these documents. It copies no tokens, and has its own fingerprint.

        `documents` is a boolean array, indices in the order that is wanted, or a condition such as "score >= 3".
        """
        numbers = numbers_of(documents, self.reader)
        if not len(numbers):
            raise OptionError(f"No document of {self.path} is selected, and a store can't be empty.")
        if repeats := int((np.diff(np.sort(numbers)) == 0).sum()):
            warn(f"{repeats:,} of the indices repeat others, so their documents come again. np.unique removes them.")
        return self._changed(self.reader.stored_numbers(numbers), self.reader.muted)

    def without(self, documents: Any) -> "Store":
        """Return a store of all but these documents, which are given as for `select`."""
        is_kept = np.ones(self.num_documents, bool)
        is_kept[numbers_of(documents, self.reader)] = False
        return self if is_kept.all() else self.select(is_kept)

    def mute(self, documents: Any) -> "Store":
        """Return the same store, but with no loss on these documents. They are given as for `select`.

        Rows, their order and the fingerprint stay, so a running job's state still fits.
        """
        muted = self.reader.stored_numbers(numbers_of(documents, self.reader))
        if not len(muted):
            return self
        if self.reader.muted is not None:
            muted = np.concatenate([muted, self.reader.muted])
        return self._changed(self.reader.chosen, np.unique(muted))

    def random_documents(self, count: int, seed: int = 0) -> np.ndarray:
        """Return the indices of a random sample, with no repeats. It has all the documents if there are no more."""
        positions = np.arange(min(check_int("count", count), self.num_documents))
        return permute(positions, self.num_documents, hash64(check_int("seed", seed, 0)))

    def duplicates(self, *, progress: bool = True) -> np.ndarray:
        """Return the indices of all documents that are exact copies of an earlier one, ready for `without`.

        A muted document counts as coming after all that aren't.
        """
        from shardstore.read.explore.duplicates import hashes_of, later_copies

        return later_copies(hashes_of(self.reader, progress), self.reader.muted_documents())

    def near_duplicates(
        self,
        threshold: float = 0.72,
        *,
        within: str | None = None,
        of: "Store | None" = None,
        save_as: str | None = None,
        overwrite: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
        executor: Executor | None = None,
        progress: bool = True,
    ) -> np.ndarray:
        """Return the indices of all documents that are near copies of an earlier one, ready for `without`.

        `threshold` is about the share of their runs of five words that two documents must both have. `within` names a
        column, and compares only documents with the same value there. With `of=train`, the result is the documents
        that have a near copy in that other store.

        `save_as="cluster"` adds the columns `cluster` and `cluster_size`, which `overwrite` lets it replace. `workers`,
        `scheduler` and `executor` are as for `build`.
        """
        from shardstore.read.explore.near_duplicates import NearSearch

        search = NearSearch(threshold, within, workers, scheduler, executor, progress)
        return self.near_copies(search, of, save_as, check_flag("overwrite", overwrite)).copies

    def near_copies(
        self, search: "NearSearch", of: "Store | None", save_as: str | None, overwrite: bool
    ) -> "NearCopies":
        """Do as `near_duplicates` does, but also return what each is a copy of. This isn't public."""
        if of is not None:
            if not isinstance(of, Store):
                raise OptionError(f"`of` takes what shardstore.open(path) returns; got a {type(of).__name__}.")
            if save_as is not None:
                raise OptionError("A comparison with another store makes no clusters, so it has none to save.")
            return search.copies_of(self, of)
        if save_as is None:
            return search.later_copies([self])
        self._check_takes_columns([save_as, f"{save_as}_size"], overwrite=overwrite)
        found = search.later_copies([self])
        assert found.firsts is not None
        self._add_columns(
            {save_as: found.firsts, f"{save_as}_size": np.bincount(found.firsts)[found.firsts]}, overwrite
        )
        return found

    def search(self, text: str, *, progress: bool = True) -> np.ndarray:
        """Return the indices of the documents that contain `text`, however it was cut into tokens."""
        from shardstore.read.explore.search import Search

        return Search(self.reader, self.tokenizer, text).documents(progress)

    def overlap(
        self,
        texts: Iterable[str],
        n: int = 13,
        *,
        words: int | None = None,
        boilerplate: int | None = None,
        progress: bool = True,
    ) -> np.ndarray:
        """Return a row (text index, document index) for each text and document that share a run of `n` tokens.

        With `words=13`, they share that many normalized words instead, whatever their letter case, punctuation and line
        breaks. A run that more than `boilerplate` documents have is ignored.
        """
        from shardstore.read.explore.overlap import ByTokens, ByWords, Overlap

        if words is not None and n != 13:
            raise OptionError("Give only one of n, which counts tokens, and words.")
        length = check_int("n", n) if words is None else check_int("words", words)
        by = ByTokens(self.tokenizer, self.reader.index.sentences) if words is None else ByWords(self.tokenizer)
        return Overlap(texts, by, length, boilerplate).pairs_in(self.reader, progress)

    def stats(self, by: str | None = None, *, progress: bool = True) -> dict[str, Any]:
        """Measure lengths, token counts, repetition and duplicates. docs/exploring.md lists the keys of the result.

        Tokens are summed for each input, or for each value of the column `by`.
        """
        from shardstore.read.explore.stats import stats

        return stats(self.reader, self.tokenizer if self.reader.index.tokenizer else None, by, progress)
