"""What a file's name says: its format, whether it is a side file, and which split it belongs to.

A side file comes with a corpus but is no part of it, as README.md, LICENSE and checksums.txt do.

The words and the separators of splits are those that `datasets` knows:

    data/train-00000-of-00002.parquet     train
    en/dev/part-1.jsonl                   validation
    wiki.test.txt                         test
    tests/contest.jsonl                   none
"""

import os
import posixpath
import re
from collections.abc import Callable, Sequence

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

# Spark and its kin keep unfinished copies and logs in these.
_WORK_FOLDERS = {"__MACOSX", "_temporary", "_delta_log", "_spark_metadata", "_change_data"}
_ABOUT = re.compile(r"(readme|licen[cs]e|dataset_infos?)(\.\w+)?", re.IGNORECASE)
# A word that could name a corpus, as in history.txt, counts only in capitals.
_ABOUT_IN_TEXT = re.compile(
    r"((?i:read_?me.*|changelog|copying|datasheet|data(set)?[_-]?card|code_of_conduct|contributing|requirements)"
    r"|(LICEN[CS]E|CHANGELOG|CHANGES|HISTORY|NOTICE|AUTHORS|CITATION|TERMS|ATTRIBUTION|SECURITY)([-_.].*)?)(\.\w+)?"
)
_BOOKKEEPING = re.compile(
    r"(.*[-_.])?((md5|sha\d*)(sums?)?|checksums?)(\.(txt|json|csv|tsv))?"
    r"|(.*[-_.])?(metadata|manifest|schema|stats|statistics|croissant)\.json"
    r"|_?(meta|config|index|info|state|summary|datapackage|dataset_dict)\.json"
    r"|_?(metadata|manifest)\.(jsonl|csv|tsv|txt|parquet)"
    r"|_(SUCCESS|(common_)?metadata|(started|committed)_\d+)",
    re.IGNORECASE,
)

# The one list of the words for splits. Of a dataset's several validation splits, the one that is first here is read.
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_SEPARATORS = re.compile(r"[-._ 0-9]+")
_SHARDED = re.compile(r"(?:.*/)?data/(\w+)-\d{5}-of-\d{5}[^/]*")


def _file_name(path: str) -> str:
    """Return the part of a path that names the file.

    In a chain such as zip://a.txt::s3://bucket/b.zip, that is the first link that names a file.
    """
    links = without_secrets(path).split("::") if "://" in path else [path]
    return next((link for link in links if "://" in link), links[-1])


def extension_of(path: str) -> str:
    """Return the extension in lower case, less that of any compression.

    >>> extension_of("data/a.JSONL.gz")
    '.jsonl'
    """
    return os.path.splitext(_COMPRESSED.sub("", _file_name(path)))[1].lower()


def format_by_name(path: str) -> str | None:
    return EXTENSIONS.get(extension_of(path))


def is_named_table(path: str) -> bool:
    """Return whether the file is named as a format with fields, such as JSONL, CSV or Parquet."""
    return format_by_name(path) not in (None, "text")


def is_named_code(path: str) -> bool:
    return not is_named_compressed(path) and bool(_CODE.fullmatch(extension_of(path)))


def is_named_archive(path: str) -> bool:
    return extension_of(path) in _ARCHIVE_EXTENSIONS


def is_named_compressed(path: str) -> bool:
    return bool(_COMPRESSED.search(_file_name(path)))


def looks_compressed(path: str) -> bool:
    """Return whether the name suggests that the file holds more text than its size, as .gz and .parquet do."""
    extension = extension_of(path)
    return is_named_compressed(path) or extension in _ARCHIVE_EXTENSIONS - {".tar"} or extension in (".parquet", ".pq")


def is_hidden(name: str) -> bool:
    """Return whether a file or a folder of this name is hidden. `name` has no slashes."""
    return name.startswith(".") or name in _WORK_FOLDERS


def _is_about(name: str) -> bool:
    """Return whether the name is that of a page about the corpus, such as a README or a licence."""
    return bool(_ABOUT.fullmatch(name) or (not is_named_table(name) and _ABOUT_IN_TEXT.fullmatch(name)))


def has_side_name(path: str) -> bool:
    name = posixpath.basename(path)
    return _is_about(name) or bool(_BOOKKEEPING.fullmatch(name))


def side_files(paths: Sequence[str], *, beside_datasets: bool = False) -> set[str]:
    """Return those of a folder's readable files that only describe the others. If there are no others, none does.

    >>> side_files(["README.md", "part-1.jsonl"])
    {'README.md'}
    >>> side_files(["README.md"])
    set()
    """
    bookkeeping = {path for path in paths if _BOOKKEEPING.fullmatch(posixpath.basename(path))}
    about = {path for path in paths if _is_about(posixpath.basename(path))}
    others = set(paths) - bookkeeping - about
    if not others and not beside_datasets:
        return about if bookkeeping else set()  # metadata.jsonl is the corpus in a folder of images
    has_tables = beside_datasets or any(map(is_named_table, others))
    is_documentation = not has_tables and any(extension_of(path) in (".md", ".rst") for path in others)
    return bookkeeping if is_documentation else bookkeeping | about


def _split_in(name: str) -> str | None:
    """Return the split that a name has a word for. Return None if it has none, or two as train_test_split does."""
    splits = {SPLIT_WORDS[word] for word in _SEPARATORS.split(name.lower()) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def _by_shard_name(path: str) -> str | None:
    """Return the file's split in the Hub's own layout, in which a split may have any name."""
    match = _SHARDED.fullmatch(path)
    return SPLIT_WORDS.get(match[1], match[1]) if match else None


def _by_folder_first(path: str) -> str | None:
    *folders, name = path.split("/")
    return next(filter(None, map(_split_in, [*reversed(folders), name])), None)


def _by_file_first(path: str) -> str | None:
    return next(filter(None, map(_split_in, reversed(path.split("/")))), None)


def splits_of(paths: Sequence[str], wanted: str) -> list[str | None] | None:
    """Return each file's split, by the first way of naming that finds the `wanted` split and another.

    Return None if no way does.

    >>> splits_of(["train.jsonl", "dev.jsonl", "more.jsonl"], "train")
    ['train', 'validation', None]
    """
    ways: tuple[Callable[[str], str | None], ...] = (_by_shard_name, _by_folder_first, _by_file_first)
    is_page = [extension_of(path) in (".md", ".rst") for path in paths]  # training.md and testing.md are no splits
    for way in ways:
        splits = [None if page else way(path) for path, page in zip(paths, is_page)]
        found = set(splits) - {None}
        if wanted in found and len(found) > 1:
            return splits
    return None
