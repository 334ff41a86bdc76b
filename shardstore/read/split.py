"""`SplitReader`: all that the rest of the package may ask of an open split."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from shardstore.errors import OptionError, StoreError
from shardstore.format.foreign import TokenFile
from shardstore.format.index import DTYPES, ORDERS, Index, Split
from shardstore.format.serialize import checksum
from shardstore.format.stored import check_sizes, read_history, read_index, read_listed
from shardstore.ranges import offsets_of
from shardstore.read.boundaries import Boundaries, from_marker, from_sidecars
from shardstore.read.idx_boundaries import IdxBoundaries
from shardstore.read.metadata import MetadataReader
from shardstore.read.rows import Muted, RowReader, Runs
from shardstore.read.selection import SelectedStream, document_spans, select
from shardstore.read.stream import Stream
from shardstore.storage.address import storage_at
from shardstore.storage.base import Storage
from shardstore.wording import join_names

_DOCUMENTS_AT_ONCE = 1 << 18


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


def own_contents(storage: Storage, name: str) -> Contents:
    folder, index = storage.root, read_index(storage)
    if name not in index.splits:
        hint = " Build with --val or --val-input to make one." if name == "val" else ""
        raise StoreError(f"{folder} has no split {name!r}; it has: {join_names(index.splits)}.{hint}")
    split, dtype, root = index.splits[name], DTYPES[index.dtype], storage.locate("")
    check_sizes(storage, split.shards, dtype.itemsize)
    shards = []
    for shard in split.shards:
        mask = root + shard.file("mask") if "mask" in shard.checksums else None
        counts = shard.documents, shard.sequences
        ids = TokenFile(root + shard.file("bin"), shard.tokens, 0, *counts, root + shard.file("idx"), mask)
        ids.checksums, ids.zstd_size, ids.has = shard.checksums, shard.zstd_size, shard.has
        shards.append(ids)
    bare = replace(index, splits={}), replace(split, shards=[])
    return Contents(folder, name, "shardstore", dtype, *bare, shards)


def _selected_split(whole: Split, chosen: np.ndarray, tokens: int) -> Split:
    steps = np.diff(chosen)
    order = "input" if (steps == 1).all() else "scattered" if (steps > 0).all() else "shuffled"
    fingerprint = checksum(whole.fingerprint.encode() + chosen.astype("<i8").tobytes())
    return Split(tokens, len(chosen), None, None, max(order, whole.order, key=ORDERS.index), fingerprint)


class SplitReader:
    """An open split. `stream` has its ids and its loss mask, and `boundaries` says where its documents start.

    `chosen` makes it a selection, and `muted` takes the loss off documents. Both are numbers in the stored split.
    """

    def __init__(
        self,
        contents: Contents,
        *,
        mapped: bool,
        check: bool,
        chosen: np.ndarray | None = None,
        muted: np.ndarray | None = None,
    ) -> None:
        self.contents = self.stored_contents = contents
        self.index = contents.index
        self.framing = contents.index.framing
        self.special_ids = contents.index.tokenizer.special_ids if contents.index.tokenizer else {}
        self.storage = storage_at(contents.path)
        self._stored_stream = Stream(self.storage, contents.shards, contents.dtype, mapped=mapped, check=check)
        self.stream: Stream | SelectedStream = self._stored_stream
        self.has_mask = self.stream.has_mask or muted is not None  # whether any token takes no loss
        self.checks_blocks = check
        self._known_boundaries: Boundaries | None = None
        self._selected_boundaries: Boundaries | None = None
        self.chosen, self.muted = chosen, muted
        self._muted_spans = None if muted is None else Muted(*document_spans(self._stored_boundaries, muted))
        if chosen is not None:
            self.stream, self._selected_boundaries = select(self._stored_stream, self._stored_boundaries, chosen)
            self.contents = replace(contents, split=_selected_split(contents.split, chosen, self.stream.length))

    @property
    def has_known_framing(self) -> bool:
        """Whether `framing` tells all. A chat's markers come from its template, and other tools record none."""
        is_plain_text = self.contents.format == "shardstore" and not self._stored_stream.has_mask
        return is_plain_text or bool(self.framing.prefix or self.framing.suffix)

    @property
    def boundaries(self) -> Boundaries:
        return self._selected_boundaries or self._known_boundaries or self._stored_boundaries

    @property
    def _stored_boundaries(self) -> Boundaries:
        # This is no cached_property, whose lock a Loader's thread could be holding at a fork.
        if self._known_boundaries is None:
            self._known_boundaries = self._find_boundaries()
        return self._known_boundaries

    def _find_boundaries(self) -> Boundaries:
        stream = self._stored_stream
        paths = [shard.boundaries or "" for shard in stream.shards]
        if all(path.endswith(".idx") for path in paths):
            return IdxBoundaries(stream, has_lines=self.index.sentences)
        if all(paths):
            return from_sidecars(stream)
        if markers := self.framing.prefix or self.framing.suffix:
            return from_marker(stream, markers[0], before=bool(self.framing.prefix))
        raise StoreError(
            f"{self.contents.path} doesn't record where its documents start. Open it with the id that follows each, as "
            "eos_id=..., or the one that precedes each, as bos_id=... (--eos-id, --bos-id)."
        )

    def row_reader(self, runs: Runs, pad_id: int) -> RowReader:
        """Return the reader of these runs, whose rows end in `pad_id` where they aren't full."""
        if isinstance(self.stream, SelectedStream):
            runs = self.stream.stored_runs(runs)
        return RowReader(self._stored_stream.native_shards, runs, pad_id, self._stored_stream, self._muted_spans)

    def is_muted(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return one flag for each token of the spans: whether it is muted."""
        flags = np.zeros((stops - starts).sum(), bool)
        if self._muted_spans is not None:
            if isinstance(self.stream, SelectedStream):
                starts, stops = self.stream.stored(starts, stops)
            offsets = offsets_of(stops - starts)
            for span, low, high in self._muted_spans.overlaps(starts, stops):
                flags[offsets[span] + low : offsets[span] + high] = True
        return flags

    def takes_loss(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return one flag for each token of the spans: whether the stored mask scores it, and it isn't muted.

        Only the stored mask decides how rows are packed, so that muting never moves them.
        """
        scored = self.stream.scored(starts, stops)
        return scored if self.muted is None else scored & ~self.is_muted(starts, stops)

    @property
    def documents(self) -> int:
        return self.contents.split.documents or self.boundaries.documents

    def stored_numbers(self, documents: np.ndarray | range) -> np.ndarray:
        numbers = np.arange(documents.start, documents.stop) if isinstance(documents, range) else documents
        return numbers if self.chosen is None else self.chosen[numbers]

    def batches_of_documents(self) -> list[range]:
        """Cut the documents into runs whose metadata fits in memory. For a whole store, those are its shards."""
        edges = [*range(0, self.documents, _DOCUMENTS_AT_ONCE), self.documents]
        if self.chosen is None and self.contents.format == "shardstore":
            edges = self.metadata.first_documents.tolist()
        return [range(first, stop) for first, stop in pairwise(edges)]

    @cached_property
    def metadata(self) -> MetadataReader:
        return MetadataReader(self.storage, self.contents.shards, is_store=self.contents.format == "shardstore")

    def with_origins(self, documents: np.ndarray) -> list[dict[str, Any]]:
        """Describe each document, as in `{"document": 17, "origin": {"input": "a.jsonl", "line": 19}}`."""
        origins = self.metadata.origins(self.stored_numbers(documents))
        numbers = documents.tolist()
        return [{"document": number, "origin": origins.place(i).as_origin()} for i, number in enumerate(numbers)]

    def muted_documents(self) -> np.ndarray:
        """Return one flag for each document: whether it is muted."""
        if self.muted is None:
            return np.zeros(self.documents, bool)
        return np.isin(self.stored_numbers(range(self.documents)), self.muted)

    def forget_metadata(self) -> None:
        """Have the list of metadata files read anew. Call this before reading columns, which may have been replaced."""
        vars(self).pop("metadata", None)

    def read_listed(self, name: str) -> bytes:
        """Read one of the store's own files, and check it against its checksum."""
        if name not in self.index.files:
            raise StoreError(f"{self.contents.path} lists no {name}. Build or convert it again, with a tokenizer.")
        return read_listed(self.storage, name, self.index.files[name])

    def bos_id(self) -> int:
        """Return the id with which `start_with_bos` starts a row."""
        known = [*self.framing.prefix, *([self.special_ids["bos"]] if "bos" in self.special_ids else [])]
        if not known:
            raise OptionError(
                f"start_with_bos needs a BOS, and {self.contents.path} records none. Build it with --bos-token, or "
                "open another tool's files with their tokenizer."
            )
        return known[0]

    def before_appends(self) -> list[Split]:
        """Return the totals and the fingerprint that this split, or this selection of it, had before each append."""
        if self.contents.format != "shardstore":
            return []
        records = [record.get("appended_to", {}).get(self.contents.name) for record in read_history(self.storage)]
        earlier = [Split(**totals) for totals in records if totals]
        if self.chosen is None:
            return earlier
        selections = []
        for whole in earlier:
            count = int((self.chosen < whole.documents).sum())
            if count and self.chosen[:count].max() < whole.documents:  # The old documents come first.
                tokens = int(self.boundaries.document_edges(count - 1, count)[-1])
                selections.append(_selected_split(whole, self.chosen[:count], tokens))
        return selections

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
