"""Other tools' token files: what their headers and siblings say about them."""

import gzip
import os
import struct
from dataclasses import dataclass

import numpy as np

from shardstore.errors import StoreError
from shardstore.format import idx

LLMC_HEADER = 1024
LLMC: dict[tuple[int, int], np.dtype] = {(20240520, 1): np.dtype("<u2"), (20240801, 7): np.dtype("<u4")}
_LLMC_EVAL = 20240522
_SAMPLE = 1 << 16


@dataclass(slots=True)
class TokenFile:
    """A run of ids in a file, with whatever stands beside it."""

    path: str
    tokens: int
    header: int = 0  # bytes before the ids
    documents: int | None = None  # None until the boundaries have been read
    sequences: int | None = None
    boundaries: str | None = None  # an .idx, a .ds.index or a .csv.gz
    mask: str | None = None  # a .mask with a bit for each token, or a .ds.loss with a byte
    checksums: dict[str, str] | None = None  # of a store's own shard, by extension
    zstd_size: int | None = None  # If it is set, `path` is a .bin.zst.

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        for name, value in ({"checksums": None, "zstd_size": None} | state[1]).items():  # Release 1 had neither.
            setattr(self, name, value)

    def file(self, extension: str) -> str:
        if extension == "sums":
            return self.path.removesuffix(".zst").removesuffix("bin") + extension
        return {"bin": self.path, "idx": self.boundaries, "mask": self.mask}[extension] or ""

    def size(self, extension: str, id_size: int) -> int:
        """Of that file in bytes, before any compression."""
        if extension == "bin":
            return self.header + self.tokens * id_size
        if extension == "idx":
            return idx.HEADER.size + 12 * (self.sequences or 0) + 8 * ((self.documents or 0) + 1)
        if self.mask is None:
            return 0
        return (self.tokens + 7) // 8 if self.mask.endswith(".mask") else self.tokens


def llmc_header(dtype: np.dtype, tokens: int) -> bytes:
    magic, version = next(key for key, known in LLMC.items() if known == dtype)
    return struct.pack("<3i", magic, version, tokens).ljust(LLMC_HEADER, b"\0")


def _head(path: str, size: int) -> bytes:
    with open(path, "rb") as file:
        return file.read(size)


def _existing(path: str) -> str | None:
    return path if os.path.exists(path) else None


def _megatron(path: str, index: str) -> tuple[np.dtype, TokenFile]:
    columns = idx.parse_idx(np.memmap(index, np.uint8, "r") if os.path.getsize(index) else b"", index)
    return columns.dtype, TokenFile(
        path, columns.tokens, 0, len(columns.firsts) - 1, len(columns.lengths), index, _existing(index[:-3] + "mask")
    )


def _datatrove(path: str, size: int, given: np.dtype | None) -> tuple[np.dtype | None, TokenFile]:
    file = TokenFile(path, 0, boundaries=_existing(path + ".index"), mask=_existing(path + ".loss"))
    width = None
    if file.boundaries and (index_size := os.path.getsize(file.boundaries)) >= 8:
        file.tokens = int(np.fromfile(file.boundaries, "<u8", 1, offset=index_size - 8)[0])
        file.documents = file.sequences = index_size // 8
        width = 4 if size == 4 * file.tokens else 2
    elif _existing(path + ".metadata"):
        width = {b"2": 2, b"4": 4}.get(_head(path + ".metadata", 4096).split(b"\n")[0].rpartition(b"|")[2].strip())
    elif not size:
        width = 2
    if file.mask and not os.path.getsize(file.mask):
        file.mask = None
    return np.dtype(f"<u{width}") if width else given, file


def read_ends(path: str) -> np.ndarray:
    """Where each document ends, in tokens, by datatrove's .ds.index or OLMo's .csv.gz."""
    if path.endswith(".index"):
        return np.fromfile(path, "<i8")
    try:
        with gzip.open(path, "rb") as file:
            return np.fromiter((int(line.split(b",", 2)[1]) for line in file if line.strip()), np.int64)
    except (OSError, EOFError, ValueError, IndexError) as error:
        raise StoreError(f"{path} is not OLMo's list of documents: {error}.") from None


def _npy(path: str) -> tuple[np.dtype, TokenFile]:
    try:
        array = np.load(path, "r", allow_pickle=False)
    except ValueError as error:
        raise StoreError(f"{path} is not a NumPy array of ids: {error}.") from None
    if array.dtype.kind not in "iu" or array.dtype.byteorder == ">" or not array.flags.c_contiguous:
        raise StoreError(f"{path} holds {array.dtype}, not little-endian integers in C order.")
    return array.dtype, TokenFile(path, array.size, array.offset)


def check_width(file: TokenFile, dtype: np.dtype) -> None:
    """Catch a wrong guess at the dtype. Wide ids read as narrow ones leave every other value zero or nearly so."""
    ids = np.fromfile(file.path, dtype, min(file.tokens, _SAMPLE), offset=file.header)
    odd, even = ids[1::2], ids[::2]
    if dtype.itemsize < 4 and len(odd) >= 8 and odd.max() <= 3 < np.median(even) and len(np.unique(even)) > 4:
        raise StoreError(f"{file.path} seems to hold wider ids than {dtype}: every other one is near 0. Check dtype=.")
    if len(ids) and not 0 <= ids.min() <= ids.max() < 1 << 22:
        raise StoreError(f"{file.path} read as {dtype} has ids from {ids.min()} to {ids.max():,}. Check dtype=.")


def _recognize(path: str, size: int, given: np.dtype | None) -> tuple[str, np.dtype | None, TokenFile]:
    """By the file's header, then by its siblings, then by its name."""
    head, stem = _head(path, 12), os.path.splitext(path)[0]
    magic, version, count = struct.unpack("<3i", head.ljust(12, b"\0"))
    if (magic, version) in LLMC:
        return "llm.c", LLMC[magic, version], TokenFile(path, count, LLMC_HEADER)
    if magic == _LLMC_EVAL or magic in {key[0] for key in LLMC}:
        raise StoreError(f"{path} is an llm.c file of another kind (magic {magic}, version {version}), not a shard.")
    if head.startswith(b"\x93NUMPY"):
        return "NumPy", *_npy(path)
    if _existing(stem + ".idx"):
        return "Megatron", *_megatron(path, stem + ".idx")
    if path.endswith(".ds"):
        return "datatrove", *_datatrove(path, size, given)
    file = TokenFile(path, 0, boundaries=_existing(stem + ".csv.gz"))
    if os.path.basename(path) in ("train.bin", "val.bin"):
        return "nanoGPT", np.dtype("<u2") if given is None else given, file
    return "OLMo" if path.endswith(".npy") else "raw", given, file


def identify(path: str, given: np.dtype | None) -> tuple[str, np.dtype, TokenFile]:
    """The file's format and dtype. What the file records outranks what the caller says, and they must agree."""
    size = os.path.getsize(path)
    kind, dtype, file = _recognize(path, size, given)
    if dtype is None:
        raise StoreError(f'{path} doesn\'t record how wide its ids are. Pass dtype="uint16" or "uint32" (--dtype).')
    if given is not None and given.itemsize != dtype.itemsize:
        raise StoreError(f"{path} records that it holds {dtype}, not {given}. Leave the dtype out.")
    recorded = kind in ("llm.c", "NumPy", "Megatron") or file.documents is not None
    if not recorded:
        file.tokens = size // dtype.itemsize
    if size != (expected := file.header + file.tokens * dtype.itemsize):
        raise StoreError(f"{path} has {size:,} bytes, and {file.tokens:,} ids of {dtype} take {expected:,}. Is it cut?")
    if not recorded:
        check_width(file, dtype)
    return kind, dtype, file
