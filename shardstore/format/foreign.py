"""Other tools' token files: what their headers and siblings say about them."""

import gzip
import os
import struct
from dataclasses import dataclass

import numpy as np

from shardstore.errors import StoreError
from shardstore.format import containers, idx
from shardstore.storage.local import exists

TOKEN_FILES = (".bin", ".ds", ".npy")
# By the start of the name of an OLMo file with ids, the start of that of its loss mask.
_OLMO_MASKS = {"token_ids": "labels_mask", "input_ids": "label_mask"}
LLMC_HEADER = 1024  # bytes
# The dtype of an llm.c shard, by the magic number and the version in its header.
LLMC: dict[tuple[int, int], np.dtype] = {(20240520, 1): np.dtype("<u2"), (20240801, 7): np.dtype("<u4")}
_LLMC_EVAL = 20240522
_SAMPLE = 1 << 16  # ids that are read to check a dtype


@dataclass(slots=True)
class TokenFile:
    """A run of ids in a file, with whatever stands beside it."""

    path: str
    tokens: int
    header: int = 0  # bytes before the ids
    documents: int | None = None  # None until the boundaries have been read
    sequences: int | None = None
    boundaries: str | None = None  # an .idx, a .ds.index or a .csv.gz
    mask: str | None = None  # a .mask with a bit for each token, or a .ds.loss or OLMo's mask with a byte
    checksums: dict[str, str] | None = None  # of a store's own shard, by extension
    zstd_size: int | None = None  # If it is set, `path` is a .bin.zst.
    has: tuple[str, ...] = ()  # as in the index of a store

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        defaults = {"checksums": None, "zstd_size": None, "has": ()}  # Earlier versions' pickles lack these.
        for name, value in (defaults | state[1]).items():
            setattr(self, name, value)

    def file(self, extension: str) -> str:
        """Return the path of the "bin", "idx", "mask" or "sums" file, or "" for an index or a mask that it lacks."""
        if extension == "sums":
            return self.path.removesuffix(".zst").removesuffix("bin") + extension
        return {"bin": self.path, "idx": self.boundaries, "mask": self.mask}[extension] or ""

    def size(self, extension: str, id_size: int) -> int:
        """Return the size in bytes of the "bin", "idx" or "mask" file, before any compression."""
        if extension == "bin":
            return self.header + self.tokens * id_size
        if extension == "idx":
            return idx.idx_size(self.sequences or 0, self.documents or 0)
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
    return path if exists(path) else None


def _megatron(path: str, index: str) -> tuple[np.dtype, TokenFile]:
    data = np.memmap(index, np.uint8, "r") if os.path.getsize(index) else b""  # An empty file can't be mapped.
    columns = idx.parse_idx(data, index)
    file = TokenFile(
        path,
        columns.tokens,
        documents=len(columns.firsts) - 1,
        sequences=len(columns.lengths),
        boundaries=index,
        mask=_existing(index[:-3] + "mask"),
    )
    return columns.dtype, file


def _datatrove(path: str, size: int, given: np.dtype | None) -> tuple[np.dtype | None, TokenFile]:
    """Describe a .ds file. The width of its ids comes from its .index, or else its .metadata, or else the caller."""
    file = TokenFile(path, 0, boundaries=_existing(path + ".index"), mask=_existing(path + ".loss"))
    width = None
    if file.boundaries and (index_size := os.path.getsize(file.boundaries)) >= 8:
        file.tokens = int(np.fromfile(file.boundaries, "<u8", 1, offset=index_size - 8)[0])
        file.documents = file.sequences = index_size // 8
        width = 4 if size == 4 * file.tokens else 2
    elif _existing(path + ".metadata"):
        first_line = _head(path + ".metadata", 4096).split(b"\n")[0]  # TOKENIZER|WIDTH
        width = {b"2": 2, b"4": 4}.get(first_line.rpartition(b"|")[2].strip())
    elif not size:
        width = 2
    if file.mask and not os.path.getsize(file.mask):
        file.mask = None
    dtype = np.dtype(f"<u{width}") if width else given
    return dtype, file


def read_ends(path: str) -> np.ndarray:
    """Return the token at which each document ends, from datatrove's .ds.index or OLMo's .csv.gz."""
    if path.endswith(".index"):
        return np.fromfile(path, "<i8")
    try:
        with gzip.open(path, "rb") as file:
            return np.fromiter((int(line.split(b",", 2)[1]) for line in file if line.strip()), np.int64)
    except (OSError, EOFError, ValueError, IndexError) as error:
        raise StoreError(f"{path} is not OLMo's list of documents: {error}.") from None


def is_olmo_mask(path: str) -> bool:
    return path.endswith(".npy") and os.path.basename(path).startswith(tuple(_OLMO_MASKS.values()))


def _olmo_mask(path: str, tokens: int) -> str | None:
    """Return the file with the loss mask for OLMo's ids at `path`, or None. Raise if it doesn't fit them."""
    folder, name = os.path.split(path)
    for ids_name, mask_name in _OLMO_MASKS.items():
        mask = os.path.join(folder, mask_name + name.removeprefix(ids_name))
        if not name.startswith(ids_name) or not name.endswith(".npy") or not exists(mask):
            continue
        if os.path.getsize(mask) != tokens or max(_head(mask, _SAMPLE), default=0) > 1:
            raise StoreError(
                f"The loss mask {mask} has {os.path.getsize(mask):,} bytes, and must have just a 0 or a 1 for each of "
                f"the {tokens:,} ids in {name}. Check the dtype. If the mask has a header, write it with `tofile`."
            )
        return mask
    return None


def _npy(path: str) -> tuple[np.dtype, TokenFile]:
    try:
        array = np.load(path, "r", allow_pickle=False)
    except ValueError as error:
        raise StoreError(f"{path} is not a NumPy array of ids: {error}.") from None
    if array.dtype.kind not in "iu" or array.dtype.byteorder == ">" or not array.flags.c_contiguous:
        raise StoreError(f"{path} holds {array.dtype}, not little-endian integers in C order.")
    return array.dtype, TokenFile(path, array.size, array.offset)


def _check_width(file: TokenFile, dtype: np.dtype) -> None:
    """Raise if the dtype seems a wrong guess. Wide ids read as narrow ones leave every other value near zero."""
    ids = np.fromfile(file.path, dtype, min(file.tokens, _SAMPLE), offset=file.header)
    odd, even = ids[1::2], ids[::2]
    if dtype.itemsize < 4 and len(odd) >= 8 and odd.max() <= 3 < np.median(even) and len(np.unique(even)) > 4:
        raise StoreError(f"{file.path} seems to hold wider ids than {dtype}: every other one is near 0. Check dtype=.")
    if len(ids) and not 0 <= ids.min() <= ids.max() < 1 << 22:
        raise StoreError(f"{file.path} read as {dtype} has ids from {ids.min()} to {ids.max():,}. Check dtype=.")


def _recognize(path: str, size: int, given: np.dtype | None) -> tuple[str, np.dtype | None, TokenFile]:
    """Return the file's format, its dtype if known, and its description.

    The file's header decides, then the files beside it, and then its name.
    """
    head = _head(path, containers.HEAD)
    stem = os.path.splitext(path)[0]
    magic, version, count = struct.unpack("<3i", head[:12].ljust(12, b"\0"))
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
    if reason := containers.why_not_ids(path, head, size, holds_bytes=given is not None and given.itemsize == 1):
        raise StoreError(reason)
    file = TokenFile(path, 0, boundaries=_existing(stem + ".csv.gz"))
    if os.path.basename(path) in ("train.bin", "val.bin"):
        return "nanoGPT", np.dtype("<u2") if given is None else given, file
    kind = "OLMo" if path.endswith(".npy") else "raw"
    return kind, given, file


def identify(path: str, given: np.dtype | None) -> tuple[str, np.dtype, TokenFile]:
    """Return the file's format, its dtype and its description.

    Raise if the file records another width than the `given` dtype has, or if its size doesn't fit.
    """
    if is_olmo_mask(path):
        raise StoreError(f"{path} is OLMo's loss mask, not its ids. Open the ids, and the mask is used too.")
    size = os.path.getsize(path)
    kind, dtype, file = _recognize(path, size, given)
    if dtype is None:
        raise StoreError(f'{path} doesn\'t record how wide its ids are. Pass dtype="uint16" or "uint32" (--dtype).')
    if given is not None and given.itemsize != dtype.itemsize:
        raise StoreError(f"{path} records that it holds {dtype}, not {given}. Leave the dtype out.")
    is_count_recorded = kind in ("llm.c", "NumPy", "Megatron") or file.documents is not None
    if not is_count_recorded:
        file.tokens = size // dtype.itemsize
    if size != (expected := file.header + file.tokens * dtype.itemsize):
        raise StoreError(f"{path} has {size:,} bytes, and {file.tokens:,} ids of {dtype} take {expected:,}. Is it cut?")
    if not is_count_recorded:
        _check_width(file, dtype)
    file.mask = file.mask or _olmo_mask(path, file.tokens)
    return kind, dtype, file
