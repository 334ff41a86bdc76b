"""Tell a file's format from its first bytes and its name."""

import re

from shardstore.errors import RecordError
from shardstore.inputs import streams
from shardstore.inputs.find import format_by_name
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import UnreadableError
from shardstore.inputs.values import parse_json

_COLUMNAR = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_UNREADABLE = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"PK\x03\x04": "it is a zip archive, or an Office file. Unpack it, or save it as CSV",
    rb"(?s).{257}ustar[ \x00]": "it is a tar archive. Unpack it, and give the folder",
    rb"%PDF-|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|\x89PNG": "it is in a binary format. Extract its text",
}


def check_readable(head: bytes) -> None:
    for magic, reason in _UNREADABLE.items():
        if re.match(magic, head):
            raise UnreadableError(reason)


def columnar_format(head: bytes, path: str, options: ReadOptions) -> str | None:
    """ "parquet", "arrow" or None."""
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
    """People give the names .json and .jsonl to either layout, so the first two lines decide."""
    first_line, _, rest = start.partition(b"\n")
    if start.startswith(b"["):
        is_stray_record = named == "jsonl" and rest.lstrip().startswith(b"{") and first_line.strip() != b"["
        return "jsonl" if is_stray_record else "json"
    if _is_json(first_line):
        return "jsonl"
    is_indented = first_line.strip() == b"{"
    return "json" if is_indented or (named == "json" and not rest.startswith(b'{"')) else "jsonl"


def text_format(head: bytes, path: str, options: ReadOptions) -> str:
    """Of a file in UTF-8: "jsonl", "json", "csv", "tsv" or "text"."""
    named = options.format or format_by_name(path)
    start = head.removeprefix(streams.BOM).lstrip()
    if named is None:
        named = "json" if re.match(rb'\{\s*"|\[\s*(\{\s*)?"', start) else "text"
    return _json_layout(start, named) if named in ("json", "jsonl") else named


def is_plain_jsonl(head: bytes, path: str, options: ReadOptions) -> bool:
    """Whether a reader can start at any line of it."""
    if streams.compression_of(head) or head.startswith(tuple(_COLUMNAR)):
        return False
    return streams.encoding_of(head, options.encoding) == "utf-8" and text_format(head, path, options) == "jsonl"
