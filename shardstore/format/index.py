"""index.json: what a store holds. Parsing checks everything that can be checked without opening a shard."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from shardstore.errors import StoreError
from shardstore.format.containers import whose_index
from shardstore.format.idx import idx_size
from shardstore.format.serialize import checksum, json_bytes
from shardstore.format.sums import SUM_SIZE, SUMS, block_count
from shardstore.wording import join_names

FORMAT_VERSION = 1
FEATURES = {"mask", "preferences", "zstd"}
INDEX = "index.json"
BUILD = "build.json"
METADATA_LIST = "shard-details.json"
TOKEN_BYTES = "token_bytes.npy"
WORK = ".shardstore-build"
DTYPES: dict[str, np.dtype] = {"uint16": np.dtype("<u2"), "int32": np.dtype("<i4")}
# How a split's documents relate to their neighbours in the input, from most faithful to least.
ORDERS = ("input", "gaps", "scattered", "shuffled")
METADATA_KINDS = frozenset({"origins", "columns"})
SHARD_NAME = re.compile(r"(?<![^/])(\d{8})-([0-9a-f]{16})\.bin$")
_INSIDE = re.compile(r"(?:\w[\w.-]*/)*\w[\w.-]*", re.ASCII)


def dtype_for(vocab_size: int) -> str:
    return "uint16" if vocab_size <= 1 << 16 else "int32"


@dataclass
class MetadataFiles:
    """A shard's files of origins and of columns. shard-details.json lists these, and the index doesn't."""

    origins: str | None = None  # the file's extension: CHECKSUM.origins
    lines_before: int = 0  # to add to its numbers, if its worker started in the middle of a file
    columns: str | None = None  # CHECKSUM.parquet
    schema: str | None = None  # of the columns

    def extensions(self) -> list[str]:
        return [extension for extension in (self.origins, self.columns) if extension]

    def kinds(self) -> set[str]:
        """Return which of the words "origins" and "columns" apply, as in a shard's `has`."""
        return {kind for kind in METADATA_KINDS if getattr(self, kind)}


@dataclass(slots=True)
class Shard:
    """A shard's entry in the index. `path` is that of its .bin, within the store."""

    path: str
    tokens: int
    documents: int
    sequences: int
    checksums: dict[str, str]  # by extension: bin, idx and perhaps mask
    zstd_size: int | None = None  # If it is set, the ids are in a .bin.zst of this size.
    metadata: MetadataFiles | None = field(default=None, compare=False)
    # The further files that it surely has: "columns", "origins" and "sums". It may have more.
    has: tuple[str, ...] = ()

    def record_files(self, *kinds: str) -> None:
        """Add these kinds to `has`, and those of the shard's present metadata files."""
        self.has = tuple(sorted({*self.has, *kinds, *(self.metadata.kinds() if self.metadata else ())}))

    def file(self, extension: str) -> str:
        """Return the path of the shard's file with this extension."""
        if extension == "bin" and self.zstd_size:
            return f"{self.path}.zst"
        return self.path[:-3] + extension

    def files(self) -> list[str]:
        """Return the paths of all the shard's files. That includes the .sums, which version 0.1.0 didn't write."""
        return [self.file(extension) for extension in (*self.checksums, SUMS)] + self.metadata_files()

    def metadata_files(self) -> list[str]:
        return [self.file(extension) for extension in self.metadata.extensions()] if self.metadata else []

    def size(self, extension: str, itemsize: int) -> int:
        """Return the exact size in bytes of one of the shard's files, as it is stored."""
        return self.zstd_size if extension == "bin" and self.zstd_size else self.raw_size(extension, itemsize)

    def raw_size(self, extension: str, itemsize: int) -> int:
        """Return the size in bytes of one of the shard's files, before any compression."""
        if extension == SUMS:
            return SUM_SIZE * sum(block_count(self.raw_size(other, itemsize)) for other in self.checksums)
        if extension == "idx":
            return idx_size(self.sequences, self.documents)
        return self.tokens * itemsize if extension == "bin" else (self.tokens + 7) // 8


@dataclass
class Split:
    """The shards of one split, in order, with their totals."""

    tokens: int = 0
    documents: int = 0
    bytes: int | None = 0  # the UTF-8 size of the text
    table_bytes: int | None = 0  # token_bytes summed over the text's tokens
    order: str = "input"
    fingerprint: str = "0" * 16
    shards: list[Shard] = field(default_factory=list)


@dataclass
class TokenizerEntry:
    kind: str
    fingerprint: str
    special_ids: dict[str, int]


@dataclass
class Framing:
    """The ids, such as BOS and EOS, that stand before and after each document."""

    prefix: list[int]
    suffix: list[int]


@dataclass
class Index:
    """The contents of index.json."""

    dtype: str
    vocab_size: int
    tokenizer: TokenizerEntry | None
    framing: Framing
    sentences: bool = False
    files: dict[str, str] = field(default_factory=dict)  # the tokenizer's files and the byte table, with checksums
    splits: dict[str, Split] = field(default_factory=dict)
    preferences: bool = False  # whether each document is two sequences, the chosen and the rejected

    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def paths(self) -> set[str]:
        """Return the path of every file that the index names, and of the shards' metadata."""
        shards = self.shards()
        metadata_list = [METADATA_LIST] if any(shard.metadata for shard in shards) else []
        return {*self.files, *metadata_list, *(file for shard in shards for file in shard.files())}

    def layout(self) -> dict[str, Any]:
        """Return what two stores must share for their documents to stand in one."""
        return {
            "tokenizer": self.tokenizer and self.tokenizer.fingerprint,
            "dtype": self.dtype,
            "ids before a document": self.framing.prefix,
            "ids after a document": self.framing.suffix,
            "sentences": self.sentences,
            "preference pairs": self.preferences,
        }

    def _fields(self) -> dict[str, Any]:
        """Return the index as JSON values, with the features that a reader must know under "requires"."""
        requires = ["mask"] if any("mask" in shard.checksums for shard in self.shards()) else []
        fields = dict(vars(self))
        if fields.pop("preferences", False):
            requires.append("preferences")
        if any(shard.zstd_size for shard in self.shards()):
            requires.append("zstd")
        fields = orjson.loads(orjson.dumps(fields))
        for shard in (shard for split in fields["splits"].values() for shard in split["shards"]):
            del shard["metadata"]
            if shard["zstd_size"] is None:
                del shard["zstd_size"]
            if not shard["has"]:
                del shard["has"]
        return {"format_version": FORMAT_VERSION, "requires": requires, **fields}

    def checksum(self) -> str:
        """Return a checksum of what the index says, so that other keys and other spacing don't change it."""
        fields = self._fields()
        for shard in (shard for split in fields["splits"].values() for shard in split["shards"]):
            shard.pop("has", None)  # Version 0.2.0 checks this checksum, and doesn't know that key.
        return checksum(orjson.dumps(fields, option=orjson.OPT_SORT_KEYS))

    def to_bytes(self) -> bytes:
        return json_bytes(self._fields() | {"checksum": self.checksum()})


def name_digest(checksums: dict[str, str]) -> str:
    """Return the hash of a shard's checksums, with which its name ends."""
    return checksum("".join(checksums.values()).encode())


def _check_names(index: Index) -> None:
    """Raise if a shard's name doesn't match its position and its checksums.

    This guards an index from version 0.1.0, which has no checksum of its own.
    """
    for split in index.splits.values():
        for position, shard in enumerate(split.shards):
            named = SHARD_NAME.search(shard.path)
            if named and (int(named[1]), named[2]) != (position, name_digest(shard.checksums)):
                raise ValueError(f"the entry for {shard.path} is out of its place, or has other checksums than it had")


def _get(parent: Any, key: str, kind: type, *, nullable: bool = False) -> Any:
    """Return `parent[key]`. Raise if it isn't exactly of this type, or is a whole number that is negative or huge."""
    value = parent[key]
    if value is None and nullable:
        return None
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 1 << 63):
        raise ValueError(f"{key} is {value!r:.80}")
    return value


def _inside(path: str) -> str:
    """Return the path. Raise if it could lead out of the store's folder."""
    if not _INSIDE.fullmatch(path):
        raise ValueError(f"the path {path!r} is not a plain path inside the store's folder")
    return path


def _check_ids(values: Any, vocab_size: int) -> None:
    if not all(type(value) is int and 0 <= value < vocab_size for value in values):
        raise ValueError(f"the special ids {list(values)!r:.80} are not all in a vocabulary of {vocab_size}")


def _parse_shard(raw: Any) -> Shard:
    counts = _get(raw, "tokens", int), _get(raw, "documents", int), _get(raw, "sequences", int)
    shard = Shard(_inside(_get(raw, "path", str)), *counts, _get(raw, "checksums", dict))
    if raw.get("zstd_size") is not None:
        shard.zstd_size = _get(raw, "zstd_size", int)
    if "has" in raw:
        shard.has = tuple(map(str, _get(raw, "has", list)))
    if not shard.path.endswith(".bin") or not shard.tokens or not 0 < shard.documents <= shard.sequences:
        raise ValueError(f"the entry for {shard.path} is impossible")
    shard.checksums = {key: _get(shard.checksums, key, str) for key in ("bin", "idx", "mask") if key in shard.checksums}
    if "bin" not in shard.checksums or "idx" not in shard.checksums:
        raise ValueError(f"{shard.path} lacks a checksum")
    return shard


def parse_split(raw: Any) -> Split:
    split = Split(
        _get(raw, "tokens", int),
        _get(raw, "documents", int),
        _get(raw, "bytes", int, nullable=True),
        _get(raw, "table_bytes", int, nullable=True),
        _get(raw, "order", str),
        _get(raw, "fingerprint", str),
        [_parse_shard(shard) for shard in _get(raw, "shards", list)],
    )
    totals = sum(shard.tokens for shard in split.shards), sum(shard.documents for shard in split.shards)
    if not split.shards or totals != (split.tokens, split.documents):
        raise ValueError(f"a split claims {split.tokens} tokens in {split.documents} documents; its shards, {totals}")
    if split.order not in ORDERS or not re.fullmatch("[0-9a-f]{16}", split.fingerprint):
        raise ValueError("a split's order or fingerprint is malformed")
    return split


def _parse(raw: Any) -> Index:
    dtype = _get(raw, "dtype", str)
    vocab_size = _get(raw, "vocab_size", int)
    if dtype not in DTYPES or not 0 < vocab_size <= np.iinfo(DTYPES[dtype]).max + 1:
        raise ValueError(f"dtype {dtype!r:.80} can't hold a vocabulary of {vocab_size}")
    tokenizer = None
    if (entry := _get(raw, "tokenizer", dict, nullable=True)) is not None:
        special_ids = _get(entry, "special_ids", dict)
        _check_ids(special_ids.values(), vocab_size)
        tokenizer = TokenizerEntry(_get(entry, "kind", str), _get(entry, "fingerprint", str), special_ids)
    framing = Framing(_get(raw["framing"], "prefix", list), _get(raw["framing"], "suffix", list))
    _check_ids(framing.prefix + framing.suffix, vocab_size)
    files = {_inside(name): _inside(_get(raw["files"], name, str)) for name in _get(raw, "files", dict)}
    splits = {_inside(name): parse_split(split) for name, split in _get(raw, "splits", dict).items()}
    index = Index(dtype, vocab_size, tokenizer, framing, _get(raw, "sentences", bool), files, splits)
    index.preferences = "preferences" in raw["requires"]
    shards = index.shards()
    if index.preferences and any(shard.sequences != 2 * shard.documents for shard in shards):
        raise ValueError("it holds preference pairs, but not two sequences for each")
    if not shards or len({shard.path for shard in shards}) != len(shards):
        raise ValueError("it lists no shard, or one shard twice")
    if ("mask" in raw["requires"]) != any("mask" in shard.checksums for shard in shards):
        raise ValueError("`requires` and the shards disagree about loss masks")
    if "checksum" not in raw:
        _check_names(index)
    elif raw["checksum"] != index.checksum():
        raise ValueError("it doesn't match its own checksum")
    return index


def parse_index(data: bytes, path: str) -> Index:
    """Parse and check the bytes of index.json. Raise `StoreError` if it is damaged, or needs a later shardstore."""
    try:
        raw = orjson.loads(data)
        if verdict := whose_index(raw):
            raise StoreError(f"{path} {verdict}")
        version = _get(raw, "format_version", int)
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{path} has format version {version}, and this shardstore reads up to {FORMAT_VERSION}. Upgrade it."
            )
        if version < 1:
            raise ValueError("format_version is 0")
        if unknown := set(_get(raw, "requires", list)) - FEATURES:
            raise StoreError(f"{path} needs features that this shardstore lacks: {join_names(unknown)}. Upgrade it.")
        return _parse(raw)
    except (KeyError, TypeError, ValueError) as error:
        reason = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise StoreError(f"{path} is damaged or not a store's: {reason}. Restore it.") from None
