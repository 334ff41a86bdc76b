"""Recognize the files that hold more than bare ids. Read as ids, their headers and offsets would reach the model."""

import os
import re
import struct
from typing import Any

_CONVERT = "If it is a table with input_ids, make a store of it: shardstore convert FILE -o STORE -t TOKENIZER."
_UNPACK = "Unpack it first."
_LOAD = "Load it with its own library, and give each document to shardstore.Writer.add_tokens."
HEAD = 512  # bytes that are enough to tell
# By the pattern that its bytes start with, what a file is and what to do with it.
_BY_START = {
    rb"PAR1": ("a Parquet file", _CONVERT),
    rb"ARROW1|\xff\xff\xff\xff...\0\x10\0\0\0": ("an Arrow file", _CONVERT),
    rb"(\xef\xbb\xbf)?\[?\s*\{\s*\"[ -~]{1,40}\"\s*:": ("JSON", _CONVERT),
    rb"\x1f\x8b\x08[\0-\x1f]": ("compressed with gzip", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", _UNPACK),
    rb"\xfd7zXZ\0": ("compressed with xz", _UNPACK),
    rb"BZh\d1AY&SY": ("compressed with bzip2", _UNPACK),
    rb"\x04\x22\x4d\x18": ("compressed with LZ4", _UNPACK),
    rb".{257}ustar": ("a tar archive", _UNPACK),
    rb"PK\x03\x04": ("a zip archive, such as torch.save and numpy.savez write", _LOAD),
    rb"\x80[\x04\x05]\x95....\0{4}|\x80\x02\x8a\x0al\xfc": ("a pickle", _LOAD),
    rb"....\0{4}\{\"[ -~]{8}": ("a safetensors file", _LOAD),
    rb"\x89HDF\r\n": ("an HDF5 file", _LOAD),
    rb"SQLite format 3": ("an SQLite database", _LOAD),
    rb"LITPKDS": ("a chunk of Lit-GPT's PackedDataset", _LOAD),
    rb"MMIDIDX": ("Megatron's index", "Name its .bin file."),
    rb"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull`."),
}
_BY_EXTENSION = {
    ".mds": "a shard of MosaicML's streaming",
    ".tfrecord": "a TFRecord file",
    ".tfrecords": "a TFRecord file",
    ".array_record": "an ArrayRecord file",
}


def _has_table_of_offsets(path: str, head: bytes, size: int) -> bool:
    """Return whether the file starts as litdata's chunks do: with a count, and the offsets of that many items."""
    count, first_offset = struct.unpack("<2I", head[:8].ljust(8, b"\0"))
    if not count or first_offset != 4 * (count + 2):
        return False
    with open(path, "rb") as file:
        file.seek(first_offset - 4)
        return int.from_bytes(file.read(4), "little") == size


def why_not_ids(path: str, head: bytes, size: int, *, holds_bytes: bool) -> str | None:
    """Return a message that names the file's container, or None. With `holds_bytes`, its ids may well spell JSON."""
    if name := _BY_EXTENSION.get(os.path.splitext(path)[1]):
        return f"{path} is {name}, not bare ids. {_LOAD}"
    for start, (name, advice) in _BY_START.items():
        if re.match(start, head, re.DOTALL) and not (holds_bytes and name == "JSON"):
            return f"{path} is {name}, not bare ids. {advice}"
    if _has_table_of_offsets(path, head, size):
        return f"{path} is a chunk of litdata's, not bare ids. {_LOAD}"
    return None


def whose_index(index: Any) -> str | None:
    """Return a sentence that names the other tool that wrote this index.json, or None."""
    if not isinstance(index, dict) or "format_version" in index:
        return None
    if index.keys() >= {"chunks", "config"}:
        return f"is litdata's index, not a store's. {_LOAD}"
    if index.keys() >= {"shards", "version"}:
        return f"is the index of MosaicML's streaming, not a store's. {_LOAD}"
    return None
