"""From what the user named to a list of sources, in a stable order."""

import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardstore.errors import InputError, warn
from shardstore.inputs import datasets, remote
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.source import Source
from shardstore.wording import join_names

EXTENSIONS = {
    **dict.fromkeys([".jsonl", ".ndjson", ".jsonlines", ".jl"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".txt", ".text", ".md", ".rst"], "text"),
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
}
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|xz|bz2)$", re.IGNORECASE)
_ABOUT = re.compile(r"(readme|licen[cs]e|dataset_infos?)(\.\w+)?", re.IGNORECASE)


def format_by_name(path: str) -> str | None:
    return EXTENSIONS.get(os.path.splitext(_COMPRESSED.sub("", remote.without_secrets(path)))[1].lower())


def is_named_compressed(path: str) -> bool:
    return bool(_COMPRESSED.search(remote.without_secrets(path)))


def looks_compressed(path: str) -> bool:
    return is_named_compressed(path) or format_by_name(path) == "parquet"


def file_source(path: str) -> Source:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # a pipe
        return Source(path)
    return Source(os.path.abspath(path), size=status.st_size, version=str(status.st_mtime_ns))


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    validation: list[Source] = field(default_factory=list)  # the datasets' own validation splits
    passed_over: list[str] = field(default_factory=list)


class _Finder:
    def __init__(self, options: ReadOptions, output: Path | None, take_validation: bool) -> None:
        self.options, self.take_validation = options, take_validation
        self.output = os.path.realpath(output) if output else None
        self.found = Found()

    def add(self, item: Any) -> None:
        if datasets.is_dataset(item):
            return self._dataset(item, f"<{type(item).__name__} {len(self.found.sources) + 1}>", "object")
        if not isinstance(item, str | os.PathLike):
            raise InputError(
                f"An input is a path, a glob, a URL or a `datasets` object; got a {type(item).__name__}. "
                "For texts made in your program, use shardstore.Writer."
            )
        name = os.fspath(item)
        path = os.path.expanduser(name)
        if name == "-":
            self.found.sources.append(Source("<stdin>", "stdin"))
        elif os.path.exists(path):  # before globbing: a real name may hold brackets
            self._local(path)
        elif "://" in name:
            self._remote(name)
        elif name.startswith("hf:"):
            self._dataset(datasets.load(name, "hub", self.options.dataset_config), name, "hub")
        elif matches := sorted(glob.glob(path, recursive=True), key=lambda match: match.split(os.sep)):
            # `**` can match the files below a folder as well as the folder.
            inside = self._is_output(re.split(r"[*?[]", path)[0] + "x")
            for match, following in zip(matches, [*matches[1:], ""]):
                if (inside or not self._is_output(match)) and not following.startswith(os.path.join(match, "")):
                    self._local(match)
        else:
            hint = " For a Hub dataset, write hf:NAME." * bool(re.fullmatch(r"[\w-]+/[\w-]+", name))
            raise InputError(f"No file, folder or match for the input {name!r:.200}.{hint}")

    def _is_output(self, path: str) -> bool:
        return self.output is not None and (os.path.realpath(path) + os.sep).startswith(self.output + os.sep)

    def _dataset(self, dataset: Any, path: str, kind: str) -> None:
        split, validation, others = datasets.choose_splits(dataset, path, self.options.dataset_split)
        self.found.sources.append(datasets.describe(dataset, path, kind, split))
        if validation and self.take_validation:
            self.found.validation.append(datasets.describe(dataset, path, kind, validation))
            others.remove(validation)
        self.found.passed_over += [f"{path} (split {name})" for name in others]

    def _local(self, path: str) -> None:
        if not os.path.isdir(path):
            self.found.sources.append(file_source(path))
        elif datasets.is_saved(Path(path)):
            self._dataset(datasets.load(path, "saved", None), os.path.abspath(path), "saved")
        elif os.path.realpath(path) == self.output:
            raise InputError(f"{path} is both an input and the output. Write the store to a folder of its own.")
        else:
            paths = list(self._walk(path, set()))
            saved = {entry for entry in paths if os.path.isdir(entry)}
            files = set(self._data_files([entry for entry in paths if entry not in saved], path, bool(saved)))
            for entry in paths:
                if entry in saved or entry in files:
                    self._local(entry)

    def _walk(self, folder: str, seen: set[str]) -> Iterable[str]:
        """The files and the saved datasets below a folder."""
        seen.add(os.path.realpath(folder))
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if not entry.is_dir():
                yield entry.path
            elif os.path.realpath(entry.path) == self.output:
                continue
            elif entry.name.startswith((".", "__MACOSX")) or os.path.realpath(entry.path) in seen:
                self.found.passed_over.append(entry.path)
            elif datasets.is_saved(Path(entry.path)):
                yield entry.path
            else:
                yield from self._walk(entry.path, seen)

    def _data_files(self, paths: list[str], folder: str, has_datasets: bool = False) -> list[str]:
        """Of a folder's files, those that are named like data. Beside tables, a README is not one of them."""
        formats = {path: self.options.format or format_by_name(path) for path in paths}
        names = {path: os.path.basename(path) for path in paths}
        tables = has_datasets or any(
            kind not in (None, "text") and not _ABOUT.fullmatch(names[path]) for path, kind in formats.items()
        )
        chosen: list[str] = []
        for path, name in names.items():
            known = formats[path] or (_COMPRESSED.search(name) and ".tar." not in name)
            wanted = known and not name.startswith(".") and not (tables and _ABOUT.fullmatch(name))
            (chosen if wanted else self.found.passed_over).append(path)
        if not chosen and not has_datasets:
            raise InputError(
                f"{folder} has no data files; it holds: {join_names(list(names.values()))}. "
                "To read them whatever their names, give --format."
            )
        return chosen

    def _remote(self, url: str) -> None:
        system, path = remote.filesystem(url)
        if not remote.is_http(url) and glob.has_magic(path):
            matches = remote.with_retries(url, lambda: system.glob(path, detail=True))
            entries = {system.unstrip_protocol(name): info for name, info in matches.items() if info["type"] == "file"}
            if not entries:
                raise InputError(f"No file matches {url}.")
        elif (info := remote.with_retries(url, lambda: system.info(path)))["type"] == "directory":
            below = remote.with_retries(url, lambda: system.find(path, detail=True))
            entries = {system.unstrip_protocol(name): info for name, info in below.items()}
            entries = {name: entries[name] for name in self._data_files(sorted(entries), url)}
        else:
            entries = {url: info}
        for name, info in sorted(entries.items()):
            version = next((str(info[key]) for key in ("ETag", "blob_id", "md5Hash", "mtime") if info.get(key)), None)
            self.found.sources.append(Source(name, "url", info.get("size"), version))


def find(inputs: Any, options: ReadOptions, output: Path | None = None, *, take_validation: bool = False) -> Found:
    """List the sources of `inputs`: one input or several. A folder or a glob around `output` leaves it out."""
    single = isinstance(inputs, str | os.PathLike) or datasets.is_dataset(inputs) or not isinstance(inputs, Iterable)
    finder = _Finder(options, output, take_validation)
    try:
        for item in [inputs] if single else inputs:
            finder.add(item)
    except OSError as error:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from error
    if not finder.found.sources:
        raise InputError("There are no input files.")
    if twice := [path for path, count in Counter(source.path for source in finder.found.sources).items() if count > 1]:
        warn(f"These inputs are named more than once, and will be read each time: {join_names(twice)}.")
    return finder.found
