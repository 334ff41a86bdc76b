"""A source's bytes as a stream of blocks: decompressed, then recoded to UTF-8.

Python's own bz2 and lzma files pass over trailing garbage, and zstandard's reader takes a cut frame for a whole one.
So one loop drives all four decompressors, and checks that the last frame ended.
"""

import codecs
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from shardstore.inputs.raw import READ_BYTES, UnreadableError

Blocks = Iterator[bytes]
BOM = codecs.BOM_UTF8
# zstandard can't be told to stop, and a byte of zstd may stand for 32 KB. So it gets few bytes at a time.
_ZSTD_STEP = 1 << 11
_STEP = 1 << 16
MOST_LAYERS = 8  # of compression around one file
_MAGIC = {
    "gzip": re.compile(b"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "xz": re.compile(b"\xfd7zXZ\0"),
    "bzip2": re.compile(b"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
}
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
# What an encoding can't decode goes on as 0xFF, which is never valid UTF-8: so it is reported with its record.
codecs.register_error("shardstore.invalid", lambda error: ("\udcff", error.end))


def peek(blocks: Blocks) -> tuple[bytes, Blocks]:
    """Return the first block, and all the blocks again."""
    head = next(blocks, b"")
    return head, chain([head], blocks)


def rechunk(chunks: Iterable[bytes]) -> Blocks:
    """Yield blocks of one size, so that batches, and with them shards, don't depend on how the bytes arrived."""
    held: list[bytes] = []
    size = 0
    try:
        for chunk in chunks:
            held.append(chunk)
            size += len(chunk)
            if size >= READ_BYTES:
                data = b"".join(held)
                whole = size - size % READ_BYTES
                yield from (data[start : start + READ_BYTES] for start in range(0, whole, READ_BYTES))
                size -= whole
                held = [data[whole:]] if size else []
    except UnreadableError:
        if size:
            yield b"".join(held)
        raise
    if size:
        yield b"".join(held)


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def _decompressor(name: str) -> tuple[Callable[[], Any], type[Exception]]:
    """Return a function that makes a decompressor for one frame, and the error that it raises for bad data."""
    if name == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj, zstandard.ZstdError
    if name == "gzip":
        return lambda: zlib.decompressobj(31), zlib.error
    import bz2
    import lzma

    return (lzma.LZMADecompressor, lzma.LZMAError) if name == "xz" else (bz2.BZ2Decompressor, OSError)


def _expand(frame: Any, data: bytes) -> Blocks:
    """Yield what `data` decompresses to.

    bzip2 and xz can make gigabytes of a few bytes, so they are asked for one block at a time.
    """
    if not hasattr(frame, "needs_input"):
        yield frame.decompress(data)
        return
    yield frame.decompress(data, READ_BYTES)
    while not frame.needs_input and not frame.eof:
        yield frame.decompress(b"", READ_BYTES)


def decompress(blocks: Blocks, name: str) -> Blocks:
    """Yield the decompressed bytes of one or more frames. Raise if they are damaged, or if the last is cut short."""
    start_frame, error_type = _decompressor(name)
    step = _ZSTD_STEP if name == "zstd" else _STEP
    frame = None
    for block in blocks:
        for start in range(0, len(block), step):
            data = block[start : start + step]
            while data := (data if frame else data.lstrip(b"\0")):  # frames may be padded with zeros
                frame = frame or start_frame()
                try:
                    yield from _expand(frame, data)
                except error_type as error:
                    reason = f"the {name} data is damaged here or earlier ({error}). Fetch or copy it again"
                    raise UnreadableError(reason) from None
                if not frame.eof:
                    break
                data = frame.unused_data
                frame = None
    if frame:
        raise UnreadableError(f"the {name} data is cut short. Fetch or copy the file again")


def decompressed(head: bytes, blocks: Blocks) -> tuple[bytes, Blocks]:
    """Take off every layer of compression. Return the first block and all the blocks, as `peek` does."""
    for _ in range(MOST_LAYERS + 1):
        compression = compression_of(head)
        if compression is None:
            return head, blocks
        head, blocks = peek(rechunk(decompress(blocks, compression)))
    raise UnreadableError(f"it is compressed more than {MOST_LAYERS} times over. Decompress it first")


def has_mark(head: bytes) -> bool:
    """Return whether the bytes start with a byte-order mark."""
    return json.detect_encoding(head) in _MARKED


def encoding_of(head: bytes, declared: str | None) -> str:
    """Return the name of a file's encoding.

    A byte-order mark decides, and then the user. Failing both, zeros show unmarked UTF-16 that starts in Latin letters.
    """
    encoding = json.detect_encoding(head) if has_mark(head) or not declared else codecs.lookup(declared).name
    return encoding.removesuffix("-sig")


def recode(blocks: Blocks, encoding: str) -> Blocks:
    """Yield the blocks in UTF-8. Whatever `encoding` can't decode becomes the byte 0xFF."""
    decoder = codecs.getincrementaldecoder(encoding)("shardstore.invalid")
    if encoding in _MARKED:  # The decoder takes the mark off, and --verbatim keeps it.
        yield BOM
    try:
        for block in blocks:
            yield decoder.decode(block).encode("utf-8", "surrogateescape")
        yield decoder.decode(b"", True).encode("utf-8", "surrogateescape")
    except UnicodeError as error:
        raise UnreadableError(f"it can't be read as {encoding} ({error}). Check --encoding") from None


def unix_newlines(blocks: Blocks) -> Blocks:
    """Yield the blocks with each CRLF as LF, even one that two blocks share."""
    held = b""
    for block in blocks:
        block = held + block
        held = b"\r" if block.endswith(b"\r") else b""
        block = block.removesuffix(b"\r")
        yield block.replace(b"\r\n", b"\n")
    yield held


def as_text(blocks: Blocks) -> Iterator[str]:
    """Yield the blocks as strings. Invalid bytes become lone surrogates, to be reported with their record."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    yield from map(decoder.decode, blocks)
    yield decoder.decode(b"", True)
