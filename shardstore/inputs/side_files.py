"""Know the files that come with a corpus and are no part of it."""

import posixpath
import re
from collections.abc import Sequence

from shardstore.inputs.names import extension_of, format_by_name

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


def is_hidden(name: str) -> bool:
    """Of a file's or a folder's own name."""
    return name.startswith(".") or name in _WORK_FOLDERS


def _is_about(name: str) -> bool:
    return bool(_ABOUT.fullmatch(name) or (format_by_name(name) in (None, "text") and _ABOUT_IN_TEXT.fullmatch(name)))


def has_side_name(path: str) -> bool:
    name = posixpath.basename(path)
    return _is_about(name) or bool(_BOOKKEEPING.fullmatch(name))


def side_files(paths: Sequence[str], *, beside_datasets: bool = False) -> set[str]:
    """Those of a folder's readable files that only describe the others. If there are no others, none does."""
    bookkeeping = {path for path in paths if _BOOKKEEPING.fullmatch(posixpath.basename(path))}
    about = {path for path in paths if _is_about(posixpath.basename(path))}
    others = set(paths) - bookkeeping - about
    if not others and not beside_datasets:
        return about if bookkeeping else set()  # metadata.jsonl is the corpus in a folder of images
    has_tables = beside_datasets or any(format_by_name(path) not in (None, "text") for path in others)
    is_documentation = not has_tables and any(extension_of(path) in (".md", ".rst") for path in others)
    return bookkeeping if is_documentation else bookkeeping | about
