"""Tell a file's format from its first bytes and its name."""

import re

from shardstore.errors import RecordError
from shardstore.inputs import streams
from shardstore.inputs.find.names import extension_of, format_by_name
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.parse.values import parse_json
from shardstore.inputs.raw import UnreadableError

_COLUMNAR = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_UNREADABLE = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"\xd0\xcf\x11\xe0": "it is an Office file. Save it as CSV or as plain text",
    rb"%PDF-|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|\x89PNG": "it is in a binary format. Extract its text",
}

_SNIFFED = 8000  # bytes, as Git has it
# The control characters that no text has many of: all but backspace, tab, the line breaks and escape.
_CONTROLS = bytes([*range(8), *range(14, 27), *range(28, 32)])


def check_readable(head: bytes) -> None:
    """Raise if the first bytes show a format that holds no readable text, such as PDF."""
    for magic, reason in _UNREADABLE.items():
        if re.match(magic, head):
            raise UnreadableError(reason)


def archive_format(head: bytes, path: str) -> str | None:
    """Return "zip" or "tar" if the file is such an archive, and otherwise None."""
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if head[257:262] != b"ustar" and extension_of(path) != ".tar":
        return None
    import tarfile

    try:  # Prose has "ustar" too, as in "ajustar", but no header's checksum.
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return "tar" if extension_of(path) == ".tar" else None
    return "tar"


def is_mostly_controls(head: bytes) -> bool:
    """Return whether the first bytes have too many control characters to be a text in UTF-8.

    UTF-16 in Russian or Arabic is also valid UTF-8, in which about every other character is a control.
    """
    start = head[:_SNIFFED]
    controls = len(start) - len(start.translate(None, _CONTROLS))
    return controls > max(len(start) // 8, 2)


def is_binary(head: bytes) -> bool:
    has_magic = bool(streams.compression_of(head)) or any(re.match(magic, head) for magic in _UNREADABLE)
    return has_magic or b"\0" in head[:_SNIFFED] or is_mostly_controls(head)


def has_only_cr(head: bytes) -> bool:
    """Return whether the lines end in a bare CR, as on the classic Mac and in some files from Excel for the Mac."""
    return b"\r" in head and b"\r\n" not in head and b"\n" not in head.rstrip()


def columnar_format(head: bytes, path: str, options: ReadOptions) -> str | None:
    """Return "parquet" or "arrow" if the file has that format, and otherwise None."""
    by_content = next((kind for magic, kind in _COLUMNAR.items() if head.startswith(magic)), None)
    kind = by_content or options.format or format_by_name(path)
    return kind if kind in ("parquet", "arrow") else None


def _is_json(line: bytes) -> bool:
    try:
        parse_json(line)
    except RecordError:
        return False
    return True


def _json_layout(start: bytes, named: str) -> str:
    """Return "json" or "jsonl". People give either name to either layout, so the first two lines decide."""
    first_line, _, rest = start.partition(b"\n")
    if start.startswith(b"["):
        is_stray_record = named == "jsonl" and rest.lstrip().startswith(b"{") and first_line.strip() != b"["
        return "jsonl" if is_stray_record else "json"
    if _is_json(first_line):
        return "jsonl"
    is_indented = first_line.strip() == b"{"
    return "json" if is_indented or (named == "json" and not rest.startswith(b'{"')) else "jsonl"


def text_format(head: bytes, path: str, options: ReadOptions) -> str:
    """Return the format of a file in UTF-8: "jsonl", "json", "csv", "tsv" or "text"."""
    named = options.format or format_by_name(path)
    start = head.removeprefix(streams.BOM).lstrip()
    if named is None:
        named = "json" if re.match(rb'\{\s*"|\[\s*(\{\s*)?"', start) else "text"
    if named in ("json", "jsonl"):
        return "json" if options.records_field else _json_layout(start, named)
    return "text" if named == "source" else named


def is_plain_jsonl(head: bytes, path: str, options: ReadOptions) -> bool:
    """Return whether the file is uncompressed JSON Lines in UTF-8, so that a reader can start at any line."""
    if streams.compression_of(head) or head.startswith(tuple(_COLUMNAR)) or archive_format(head, path):
        return False
    if has_only_cr(head) or is_mostly_controls(head):
        return False
    return streams.encoding_of(head, options.encoding) == "utf-8" and text_format(head, path, options) == "jsonl"
