"""Read a Parquet column of texts whose pages are too large to leave to pyarrow.

pyarrow writes up to 1,024 rows into one page, however long they are. To read a page it needs twice its size, so a file
of books takes gigabytes in every worker. Here each page is instead decompressed into a temporary file, and the texts
are taken from there one at a time. A column has these pages, each after a header in Thrift's compact form:

    dictionary page   the distinct texts, each after its size
    data page         which rows aren't null; then their texts in the same form, or their numbers in the dictionary

The numbers of the headers' fields are those of parquet.thrift.
"""

import contextlib
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice, repeat
from typing import IO, Any

import pyarrow as pa

LARGE_PAGE = 16 << 20  # bytes, uncompressed
_BLOCK = 1 << 20
_STREAMED_CODECS = ("ZSTD", "GZIP", "BROTLI")
_CODECS = ("UNCOMPRESSED", "SNAPPY", *_STREAMED_CODECS)
_ENCODINGS = {"PLAIN", "RLE", "PLAIN_DICTIONARY", "RLE_DICTIONARY"}
_PLAIN = 0
# The fields of a PageHeader. The last three are structs, of which a page has one.
_SIZE, _COMPRESSED_SIZE, _CRC, _DATA, _DICTIONARY, _DATA_V2 = 2, 3, 4, 5, 7, 8
_NUM_VALUES, _ENCODING, _ENCODING_V2, _LEVELS_SIZE_V2, _IS_COMPRESSED_V2 = 1, 2, 4, 5, 7  # within those structs


class _CountingStream:
    """A buffered stream that knows how far it has been read, which Arrow's own doesn't tell."""

    def __init__(self, stream: Any) -> None:
        self._buffered = pa.BufferedInputStream(stream, 1 << 16)
        self.position = 0

    def read(self, size: int) -> bytes:
        self.position += size
        return self._buffered.read(size)


def _exactly(stream: Any, size: int) -> bytes:
    data = stream.read(size) if size >= 0 else b""
    if len(data) != size:
        raise pa.ArrowInvalid("a page ends too early")
    return data


def _varint(stream: Any) -> int:
    """Read a number that has seven bits in each byte, the lowest first."""
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = _exactly(stream, 1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _struct(stream: Any) -> dict[int, Any]:
    """Read a Thrift struct, by the numbers of its fields. A field starts with a step in that number, and its type."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := _exactly(stream, 1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _varint(stream) >> 1
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):  # A signed integer has its sign in the lowest bit.
            value = _varint(stream)
            fields[number] = (value >> 1) ^ -(value & 1)
        elif kind == 8:
            fields[number] = _exactly(stream, _varint(stream))
        elif kind == 12:
            fields[number] = _struct(stream)
        else:
            raise pa.ArrowInvalid(f"a page's header has a field of the type {kind}")
    return fields


def _small_numbers(stream: Any, bits: int, count: int) -> list[int]:
    """Read numbers that stand in runs: either one number that is repeated, or groups of eight that are packed.

    >>> _small_numbers(pa.BufferReader(bytes([3 << 1, 1, 1 << 1 | 1, 0b101])), bits=1, count=6)
    [1, 1, 1, 1, 0, 1]
    """
    numbers: list[int] = []
    while len(numbers) < count:
        length, is_packed = divmod(_varint(stream), 2)
        if not is_packed:
            number = int.from_bytes(_exactly(stream, (bits + 7) // 8), "little")
            numbers += repeat(number, min(length, count))
            continue
        for _ in range(min(length, count)):
            group = int.from_bytes(_exactly(stream, bits), "little")
            numbers += [group >> (bits * i) & ((1 << bits) - 1) for i in range(8)]
    return numbers[:count]


def _text(page: IO[bytes]) -> bytes:
    return _exactly(page, int.from_bytes(_exactly(page, 4), "little"))


class LargePages:
    """One column of one row group. `file` is an Arrow `NativeFile`, and `chunk` is the column's metadata."""

    def __init__(self, file: Any, chunk: Any, is_nullable: bool) -> None:
        self.file = file
        self.chunk = chunk
        self.is_nullable = is_nullable
        self.start = chunk.dictionary_page_offset or chunk.data_page_offset

    def _header_at(self, offset: int) -> tuple[dict[int, Any], int]:
        """Return a page's header, and the offset of its body."""
        stream = _CountingStream(self.file.get_stream(offset, self.file.size() - offset))
        try:
            header = _struct(stream)
        except (OverflowError, RecursionError):
            header = {}
        if not all(type(header.get(field)) is int and header[field] >= 0 for field in (_SIZE, _COMPRESSED_SIZE)):
            raise pa.ArrowInvalid("a page's header makes no sense")
        return header, offset + stream.position

    def are_worth_it(self) -> bool:
        """Return whether the column's first page is large, and of a kind that this class reads."""
        chunk = self.chunk
        is_readable = chunk.compression in _CODECS and set(chunk.encodings) <= _ENCODINGS
        return is_readable and self._header_at(self.start)[0][_SIZE] > LARGE_PAGE

    def _check_sum(self, header: dict[int, Any], offset: int) -> None:
        crc = 0
        for block in iter(partial(self.file.get_stream(offset, header[_COMPRESSED_SIZE]).read, _BLOCK), b""):
            crc = zlib.crc32(block, crc)
        if crc != header[_CRC] & 0xFFFFFFFF:
            raise pa.ArrowInvalid("a page's checksum is wrong")

    def _unpack(self, header: dict[int, Any], offset: int, page: IO[bytes]) -> None:
        """Write the page's uncompressed body into `page`. A page of version 2 never compresses its first part."""
        if _CRC in header:
            self._check_sum(header, offset)
        version_2 = header.get(_DATA_V2, {})
        codec = self.chunk.compression if version_2.get(_IS_COMPRESSED_V2, True) else "UNCOMPRESSED"
        stream = self.file.get_stream(offset, header[_COMPRESSED_SIZE])
        page.write(_exactly(stream, version_2.get(_LEVELS_SIZE_V2, 0)))
        if codec == "SNAPPY":  # pyarrow can decompress this only as a whole.
            page.write(pa.decompress(stream.read_buffer(header[_COMPRESSED_SIZE]), header[_SIZE] - page.tell(), codec))
        else:
            shutil.copyfileobj(pa.CompressedInputStream(stream, codec) if codec in _STREAMED_CODECS else stream, page)
        if page.tell() != header[_SIZE]:
            raise pa.ArrowInvalid("a page doesn't have the size that its header gives")
        page.seek(0)

    def _presence(self, header: dict[int, Any], page: IO[bytes], count: int) -> list[int]:
        """Read the start of a data page, which has a 0 for each null and a 1 for each other row."""
        if not self.is_nullable:
            return [1] * count
        size = header[_DATA_V2][_LEVELS_SIZE_V2] if _DATA_V2 in header else int.from_bytes(_exactly(page, 4), "little")
        return _small_numbers(pa.BufferReader(_exactly(page, size)), 1, count)

    def _texts(self) -> Iterator[bytes | None]:
        offset = self.start
        dictionary: IO[bytes] | None = None
        places: list[int] = []  # of the dictionary's texts
        with contextlib.ExitStack() as kept:
            while offset < self.start + self.chunk.total_compressed_size:
                header, body = self._header_at(offset)
                offset = body + header[_COMPRESSED_SIZE]
                if _DICTIONARY in header:
                    dictionary = kept.enter_context(tempfile.TemporaryFile())
                    self._unpack(header, body, dictionary)
                    for _ in range(header[_DICTIONARY][_NUM_VALUES]):
                        places.append(dictionary.tell())
                        dictionary.seek(int.from_bytes(_exactly(dictionary, 4), "little"), 1)
                    continue
                with tempfile.TemporaryFile() as page:
                    self._unpack(header, body, page)
                    yield from self._texts_of_page(header, page, dictionary, places)

    def _texts_of_page(
        self, header: dict[int, Any], page: IO[bytes], dictionary: IO[bytes] | None, places: list[int]
    ) -> Iterator[bytes | None]:
        fields = header.get(_DATA) or header[_DATA_V2]
        count = fields[_NUM_VALUES]
        encoding = fields[_ENCODING if _DATA in header else _ENCODING_V2]
        are_present = self._presence(header, page, count)
        if encoding == _PLAIN or not any(are_present):
            yield from (_text(page) if is_present else None for is_present in are_present)
            return
        if dictionary is None:
            raise pa.ArrowInvalid("a column lacks its dictionary")
        (bits,) = _exactly(page, 1)
        numbers = iter(_small_numbers(page, bits, sum(are_present)))
        for is_present in are_present:
            if is_present:
                dictionary.seek(places[next(numbers)])
            yield _text(dictionary) if is_present else None

    def arrays(self, step: int) -> Iterator[Any]:
        """Yield the column as Arrow arrays of `step` rows. Their UTF-8 isn't checked, just as pyarrow doesn't."""
        texts = self._texts()
        for start in range(0, self.chunk.num_values, step):
            try:
                rows = list(islice(texts, step))
            except (LookupError, TypeError, AttributeError, OverflowError) as error:
                raise pa.ArrowInvalid(f"a page makes no sense: {error!r}") from None
            if len(rows) != min(step, self.chunk.num_values - start):
                raise pa.ArrowInvalid("a column doesn't have the number of rows that the file gives")
            yield pa.array(rows, pa.large_binary()).view(pa.large_string())


def columns_with_large_pages(file: Any, parquet: Any, group: int, names: list[str]) -> dict[str, LargePages]:
    """Return a reader for each of the named columns that holds plain texts in large pages, in this row group."""
    found = {}
    metadata = parquet.metadata.row_group(group)
    for number in range(metadata.num_columns):
        column = parquet.schema.column(number)
        is_flat = column.path == column.name and not column.max_repetition_level
        if not is_flat or column.name not in names or metadata.column(number).total_uncompressed_size <= LARGE_PAGE:
            continue
        if parquet.schema_arrow.field(column.name).type in (pa.string(), pa.large_string()):
            pages = LargePages(file, metadata.column(number), is_nullable=column.max_definition_level > 0)
            if pages.are_worth_it():
                found[column.name] = pages
    return found
