"""A source's bytes as a stream of blocks: decompressed, then recoded to UTF-8.

Python's own bz2 and lzma files pass over trailing garbage, and zstandard's reader takes a cut frame for a whole one.
So one loop drives all four decompressors, and checks that the last frame ended.
"""

import codecs
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from shardstore.inputs.raw import BLOCK, UnreadableError

Blocks = Iterator[bytes]
BOM = codecs.BOM_UTF8
_STEP = 1 << 16  # compressed bytes a call, which bounds what one call can expand to
_MAGIC = {
    "gzip": re.compile(b"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "xz": re.compile(b"\xfd7zXZ\0"),
    "bzip2": re.compile(b"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
}
_BOMS = {
    BOM: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# What an encoding can't decode goes on as 0xFF, which is never valid UTF-8: so it is reported with its record.
codecs.register_error("shardstore.invalid", lambda error: ("\udcff", error.end))


def peek(blocks: Blocks) -> tuple[bytes, Blocks]:
    head = next(blocks, b"")
    return head, chain([head], blocks)


def rechunk(chunks: Iterable[bytes]) -> Blocks:
    """Cut to blocks of one size, so that batches, and with them shards, don't depend on how the bytes arrived."""
    held: list[bytes] = []
    size = 0
    try:
        for chunk in chunks:
            held.append(chunk)
            size += len(chunk)
            if size >= BLOCK:
                data = b"".join(held)
                whole = size - size % BLOCK
                yield from (data[start : start + BLOCK] for start in range(0, whole, BLOCK))
                held, size = [data[whole:]] * (size > whole), size - whole
    except UnreadableError:
        if size:
            yield b"".join(held)
        raise
    if size:
        yield b"".join(held)


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def _decompressor(name: str) -> tuple[Callable[[], Any], type[Exception]]:
    if name == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj, zstandard.ZstdError
    if name == "gzip":
        return lambda: zlib.decompressobj(31), zlib.error
    import bz2
    import lzma

    return (lzma.LZMADecompressor, lzma.LZMAError) if name == "xz" else (bz2.BZ2Decompressor, OSError)


def decompress(blocks: Blocks, name: str) -> Blocks:
    begin, fault = _decompressor(name)
    frame = None
    for block in blocks:
        for start in range(0, len(block), _STEP):
            data = block[start : start + _STEP]
            while data := data if frame else data.lstrip(b"\0"):  # frames may be padded with zeros
                frame = frame or begin()
                try:
                    out = frame.decompress(data)
                except fault as error:
                    raise UnreadableError(
                        f"the {name} data is damaged here or earlier ({error}). Fetch or copy it again"
                    ) from None
                yield out
                data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise UnreadableError(f"the {name} data is cut short. Fetch or copy the file again")


def encoding_of(head: bytes, declared: str | None) -> str:
    """A byte-order mark decides; then the user; then the zeros of unmarked UTF-16."""
    if marked := next((name for mark, name in _BOMS.items() if head.startswith(mark)), None):
        return marked
    if declared:
        return codecs.lookup(declared).name.removesuffix("-sig")
    evens, odds = head[:4096:2].count(0), head[1:4096:2].count(0)
    if max(evens, odds) > max(len(head[:4096]) // 8, 8 * min(evens, odds), 1):
        return "utf-16-le" if odds > evens else "utf-16-be"
    return "utf-8"


def recode(blocks: Blocks, encoding: str) -> Blocks:
    decoder = codecs.getincrementaldecoder(encoding)("shardstore.invalid")
    try:
        for block in blocks:
            yield decoder.decode(block).encode("utf-8", "surrogateescape")
        yield decoder.decode(b"", True).encode("utf-8", "surrogateescape")
    except UnicodeError as error:
        raise UnreadableError(f"it can't be read as {encoding} ({error}). Check --encoding") from None


def unix_newlines(blocks: Blocks) -> Blocks:
    held = b""
    for block in blocks:
        block = held + block
        block, held = (block[:-1], b"\r") if block.endswith(b"\r") else (block, b"")
        yield block.replace(b"\r\n", b"\n")
    yield held


def as_text(blocks: Blocks) -> Iterator[str]:
    """Invalid bytes become lone surrogates, to be reported with their record."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    yield from map(decoder.decode, blocks)
    yield decoder.decode(b"", True)
