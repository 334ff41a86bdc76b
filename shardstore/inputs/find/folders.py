"""Choose what to read among the files of a folder, be it local, remote or an archive. Only names and sizes count.

1. Leave out what is hidden, and what --include and --exclude don't want.
2. If --include has brought in files that aren't named like data, the folder is a source tree: each file is a document.
3. Otherwise keep the data files, less the side files. Archives count as data only where there is no other.
4. If the files are named as splits, follow the names.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from shardstore.inputs.find.names import (
    SPLIT_WORDS,
    format_by_name,
    has_side_name,
    is_hidden,
    is_named_archive,
    is_named_compressed,
    side_files,
    splits_of,
)
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import UnreadableError
from shardstore.inputs.source import PassedOver, Validation
from shardstore.wording import counted, join_names

_STRAY_TEXT_SHARE = 0.01  # Plain text that is less than this share of a folder's tables may only describe them.


class Entry(NamedTuple):
    """A file in a folder or an archive."""

    path: str  # within the folder
    size: int
    is_dataset: bool = False  # a folder that `datasets` saved


@dataclass
class Selection:
    """What to read of a folder, what was passed over, and the warnings about that."""

    files: list[Entry] = field(default_factory=list)
    validation: list[Entry] = field(default_factory=list)
    are_source_files: bool = False
    passed_over: list[PassedOver] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@lru_cache
def _compile(glob: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    from_top = glob.startswith(("/", "./"))
    relative = glob.removeprefix("./").strip("/")
    return re.compile(glob_translate(relative if from_top else f"**/{relative}"))


def _matches(path: str, globs: Sequence[str]) -> bool:
    """Return whether a glob matches the path, or any folder above it."""
    while path.strip("/"):
        if any(_compile(glob).match(path) for glob in globs):
            return True
        path = posixpath.dirname(path)
    return False


def _has_hidden_part(path: str) -> bool:
    return any(is_hidden(name) for name in path.split("/") if name not in (".", ".."))


class Globs:
    """The globs of --include and --exclude.

    A glob may match at any depth, and a glob that matches a folder matches all within it:

        *.py         a.py, src/b.py
        tests        tests/a.py, src/tests/data/b.txt
        src/*.c      src/a.c, repo-1.0/src/a.c; but not src/lib/a.c, which src/**/*.c matches
        /setup.py    only at the top
    """

    def __init__(self, options: ReadOptions) -> None:
        self.include = options.include or ()
        self.exclude = options.exclude or ()
        self.for_hidden = list(filter(_has_hidden_part, self.include))  # So *.py doesn't reach into .venv.

    def excludes(self, path: str) -> bool:
        return bool(self.exclude) and _matches(path, self.exclude)

    def hides(self, path: str) -> bool:
        """Return whether the path is hidden, and no glob of --include asks for it by a hidden name."""
        return _has_hidden_part(path) and not _matches(path, self.for_hidden)

    def includes(self, path: str) -> bool:
        return not self.include or _matches(path, self.include)

    def names(self, path: str) -> bool:
        """Return whether --include spells out this file's name."""
        return posixpath.basename(path) in map(posixpath.basename, self.include)


def _is_table(entry: Entry) -> bool:
    """Return whether the file is named as a format with fields, such as JSONL, CSV or Parquet."""
    return format_by_name(entry.path) not in (None, "text")


def _is_data(entry: Entry) -> bool:
    is_compressed_file = is_named_compressed(entry.path) and not is_named_archive(entry.path)
    return entry.is_dataset or is_compressed_file or format_by_name(entry.path) is not None


def _size(entries: list[Entry]) -> int:
    return sum(entry.size for entry in entries)


def _names(entries: list[Entry]) -> str:
    return join_names([entry.path for entry in entries])


class _Selector:
    def __init__(self, folder: str, options: ReadOptions, validation: Validation) -> None:
        self.folder = folder
        self.options = options
        self.validation = validation
        self.globs = Globs(options)
        self.selection = Selection()

    def _pass_over(self, entries: list[Entry], reason: str = "") -> None:
        self.selection.passed_over += [PassedOver(posixpath.join(self.folder, entry.path), reason) for entry in entries]

    def _keep(self, entries: list[Entry], kept: list[Entry]) -> list[Entry]:
        """Return `kept`, and note the other entries as passed over."""
        wanted = set(kept)
        self._pass_over([entry for entry in entries if entry not in wanted])
        return kept

    def _apply_globs(self, entries: list[Entry]) -> list[Entry]:
        """Return the entries that aren't hidden, and that --include and --exclude want."""
        visible = self._keep(entries, [entry for entry in entries if not self.globs.hides(entry.path)])
        allowed = [entry for entry in visible if not self.globs.excludes(entry.path)]
        wanted = [entry for entry in allowed if self.globs.includes(entry.path)]
        wanted = wanted or [entry for entry in allowed if is_named_archive(entry.path)]  # They may hold what is wanted.
        if left_out := len(visible) - len(wanted):
            files = counted(left_out, "files")
            self.selection.passed_over.append(PassedOver(f"{files} of {self.folder}, by --include or --exclude"))
        return wanted

    def _is_source_tree(self, entries: list[Entry]) -> bool:
        """Return whether each file is one document. Raise if --include took mostly tables, but other files too."""
        if all(is_named_archive(entry.path) for entry in entries):
            return False
        if self.options.format or not self.globs.include:
            return self.options.format == "source"
        code = [entry for entry in entries if not _is_data(entry) and not has_side_name(entry.path)]
        code = [entry for entry in code if not is_named_archive(entry.path)]
        tables = list(filter(_is_table, entries))
        if code and 2 * _size(tables) > _size(entries):
            raise UnreadableError(
                f"--include takes both tables ({_names(tables)}) and other files ({_names(code)}). Narrow it to one "
                "kind, or give --format source to make each file one document"
            )
        return bool(code)

    def _data_files(self, entries: list[Entry]) -> list[Entry]:
        """Return the data files, less the side files. Warn if most files aren't named like data."""
        readable = [entry for entry in entries if self.options.format or _is_data(entry)]
        archives = [entry for entry in entries if is_named_archive(entry.path)]
        paths = [entry.path for entry in dict.fromkeys(readable + archives) if not entry.is_dataset]
        side = side_files(paths, beside_datasets=any(entry.is_dataset for entry in entries))
        data = [entry for entry in readable if entry.path not in side or self.globs.names(entry.path)]
        # Beside data files, an archive is most often what they were unpacked from.
        data = [entry for entry in data if not is_named_archive(entry.path)] or archives
        if self.globs.include:  # But these were asked for.
            wanted = {*data, *archives}
            data = [entry for entry in entries if entry in wanted]
        unknown = [entry for entry in set(entries).difference(readable, data) if not has_side_name(entry.path)]
        if data and len(unknown) > len(data):
            self.selection.warnings.append(
                f"Most files of {self.folder} were passed over, since they aren't named like data: "
                f"{_names(sorted(unknown))}. To read source files, give a glob such as --include '*.py'."
            )
        return self._keep(entries, data)

    def _warn_of_stray_texts(self, entries: list[Entry]) -> None:
        texts = [entry for entry in entries if format_by_name(entry.path) == "text"]
        is_chosen = self.options.format or self.globs.include
        if texts and not is_chosen and _size(texts) < _STRAY_TEXT_SHARE * _size(list(filter(_is_table, entries))):
            self.selection.warnings.append(
                f"Beside its tables, {self.folder} has a little plain text, which is read too: {_names(texts)}. "
                "If that only describes the data, leave it out with --exclude."
            )

    def _follow_splits(self, entries: list[Entry]) -> list[Entry]:
        """Return the files of the wanted split, and note those of the validation split."""
        asked = self.options.dataset_split
        wanted = SPLIT_WORDS.get(asked or "train", asked or "")
        paths = [entry.path for entry in entries]
        splits = splits_of(paths, wanted)
        if splits is None:
            if asked and (known := splits_of(paths, "train")):
                names = join_names(sorted(set(filter(None, known))))
                raise UnreadableError(f"it has no split {asked!r}. Choose one with --dataset-split: {names}")
            return entries
        by_split: dict[str | None, list[Entry]] = {}
        for entry, split in zip(entries, splits):
            by_split.setdefault(split, []).append(entry)
        unnamed = by_split.pop(None, [])
        if 2 * len(unnamed) > len(entries) and not asked:
            held_out = [entry for split, files in by_split.items() if split != "train" for entry in files]
            self.selection.warnings.append(
                f"Most files of {self.folder} aren't named as splits, so these are read like the rest: "
                f"{_names(held_out)}. If they are held-out data, leave them out with --exclude."
            )
            return entries
        if unnamed:
            self._pass_over(unnamed, "no split")
            self.selection.warnings.append(
                f"The files of {self.folder} are named as splits, but for these, which are left out: "
                f"{_names(unnamed)}. To read them, name them as inputs."
            )
        if self.validation == "instead" and not asked and "validation" in by_split:
            wanted = "validation"
        if self.validation == "beside" and not asked:
            self.selection.validation = by_split.pop("validation", [])
        chosen = by_split.pop(wanted)
        for split, files in by_split.items():
            self._pass_over(files, f"split {split}")
        return chosen

    def select(self, entries: list[Entry]) -> Selection:
        if any("_delta_log" in entry.path.split("/") for entry in entries):
            self.selection.warnings.append(
                f"{self.folder} holds a Delta table. All its Parquet files are read, even those with rows that were "
                "deleted or replaced. Vacuum it first, if it has any."
            )
        files = self._apply_globs(entries)
        self.selection.are_source_files = self._is_source_tree(files)
        if not self.selection.are_source_files:
            files = self._follow_splits(self._data_files(files))
            self._warn_of_stray_texts(files)
        if not files:
            missing = "no file that --include takes" if self.globs.include else "no data files"
            raise UnreadableError(
                f"it has {missing}; it holds: {_names(entries)}. Choose source files with a glob such as "
                "--include '*.py', or give --format to read all files whatever their names"
            )
        self.selection.files = files
        return self.selection


def select(folder: str, entries: list[Entry], options: ReadOptions, validation: Validation) -> Selection:
    """Choose among a folder's entries, in their order.

    Raise `UnreadableError` if none fits or the choice is unclear.
    """
    return _Selector(folder, options, validation).select(entries)
