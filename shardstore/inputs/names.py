"""What a file's name says about it."""

import os
import re

from shardstore.storage.secrets import without_secrets

EXTENSIONS = {
    **dict.fromkeys([".jsonl", ".ndjson", ".jsonlines", ".jl"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".txt", ".text", ".md", ".rst"], "text"),
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
}
_CODE = re.compile(
    r"\.(py[ix]?|ipynb|[ch](c|h|pp|xx)?|cuh?|cs|mm?|go|rs|zig|nim|d|java|kts?|scala|groovy|clj|swift|dart|[cm]?[jt]sx?"
    r"|vue|svelte|html?|s?css|php|rb|p[lm]|lua|r|hs|mli?|fs|exs?|erl|el|lisp|scm|rkt|f(90|95)?|asm|s|s?v|vhdl?|sol"
    r"|lean|(ba|z)?sh|ps1|bat|sql|proto|cmake|mk|tf|nix|toml|ya?ml|tex)"
)
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|xz|bz2)$", re.IGNORECASE)
_ARCHIVE_EXTENSIONS = {".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tzst"}


def _file_name(path: str) -> str:
    """Of a chain such as zip://a.txt::s3://bucket/b.zip, the first link that names a file counts."""
    links = without_secrets(path).split("::") if "://" in path else [path]
    return next((link for link in links if "://" in link), links[-1])


def extension_of(path: str) -> str:
    """In lower case, and past any compression: ".jsonl" for a.JSONL.gz."""
    return os.path.splitext(_COMPRESSED.sub("", _file_name(path)))[1].lower()


def format_by_name(path: str) -> str | None:
    return EXTENSIONS.get(extension_of(path))


def is_named_code(path: str) -> bool:
    return not is_named_compressed(path) and bool(_CODE.fullmatch(extension_of(path)))


def is_named_archive(path: str) -> bool:
    return extension_of(path) in _ARCHIVE_EXTENSIONS


def is_named_compressed(path: str) -> bool:
    return bool(_COMPRESSED.search(_file_name(path)))


def looks_compressed(path: str) -> bool:
    extension = extension_of(path)
    return is_named_compressed(path) or extension in _ARCHIVE_EXTENSIONS - {".tar"} or extension in (".parquet", ".pq")
