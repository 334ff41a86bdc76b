"""Choose what to read among the files of a folder, be it local, remote or an archive.

1. Leave out what is hidden, and what --include and --exclude don't want.
2. If --include has brought in files that aren't named like data, the folder is a source tree: each file is a document.
3. Otherwise keep the data files, less the side files. Archives count as data only where there is no other.
4. Where a dataset's card lists configurations, take one configuration's files, and its splits.
5. If the other files are named as splits, follow the names.
"""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from shardstore.inputs.find.cards import Config, is_card, read_configs
from shardstore.inputs.find.names import (
    SPLIT_WORDS,
    format_by_name,
    has_side_name,
    is_hidden,
    is_named_archive,
    is_named_compressed,
    is_named_table,
    side_files,
    splits_of,
)
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import UnreadableError
from shardstore.inputs.source import PassedOver, Validation
from shardstore.wording import counted, join_names

_STRAY_TEXT_SHARE = 0.01  # Plain text that is less than this share of a folder's tables may only describe them.
_LARGEST_SIDECAR = 1 << 16  # bytes of a .json file that describes the .txt file of the same name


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
    used_options: set[str] = field(default_factory=set)  # of those that choose files, the ones that had an effect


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


def _tables(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if is_named_table(entry.path)]


def _is_data(entry: Entry) -> bool:
    is_compressed_file = is_named_compressed(entry.path) and not is_named_archive(entry.path)
    return entry.is_dataset or is_compressed_file or format_by_name(entry.path) is not None


def _size(entries: list[Entry]) -> int:
    return sum(entry.size for entry in entries)


def _names(entries: list[Entry]) -> str:
    return join_names([entry.path for entry in entries])


def _sidecars(entries: list[Entry]) -> list[Entry]:
    """Return the .json files that each stand beside a .txt file, as in WebDataset, if most .txt files have one."""
    stems = {entry.path.removesuffix(".txt") for entry in entries if entry.path.endswith(".txt")}
    small = [entry for entry in entries if entry.path.endswith(".json") and entry.size <= _LARGEST_SIDECAR]
    sidecars = [entry for entry in small if entry.path.removesuffix(".json") in stems]
    return sidecars if 2 * len(sidecars) > len(stems) else []


def _in_any(entries: list[Entry], groups: list[list[Entry]]) -> list[Entry]:
    members = {entry for group in groups for entry in group}
    return [entry for entry in entries if entry in members]


def _by_listed_split(configs: list[Config], entries: list[Entry]) -> dict[str | None, list[Entry]]:
    """Return the files of each split that the configurations list.

    A split goes by its usual name, if that is free: "dev" becomes "validation", unless both are listed.
    """
    matches: dict[str | None, list[list[Entry]]] = {}
    for config in configs:
        for split, pattern in config.patterns.items():
            if files := [entry for entry in entries if pattern.match(entry.path)]:
                matches.setdefault(split, []).append(files)
    for word, usual in SPLIT_WORDS.items():
        if word in matches and usual not in matches:
            matches[usual] = matches.pop(word)
    return {split: _in_any(entries, groups) for split, groups in matches.items()}


class _Selector:
    def __init__(
        self, folder: str, read: Callable[[Entry], bytes], options: ReadOptions, validation: Validation
    ) -> None:
        self.folder = folder
        self.read = read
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
        self.selection.used_options |= {"include", "exclude"} if len(allowed) < len(visible) else {"include"}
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
        tables = _tables(entries)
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

    def _without_sidecars(self, entries: list[Entry]) -> list[Entry]:
        sidecars = _sidecars(entries) if self.options.fields == (None,) and not self.options.records_field else []
        if not sidecars:
            return entries
        self.selection.warnings.append(
            "A .json file beside a .txt file of the same name is taken to describe that text, as in WebDataset, and is "
            "left out. To read the .json files instead, give --include '*.json'."
        )
        left_out = set(sidecars)
        return self._keep(entries, [entry for entry in entries if entry not in left_out])

    def _warn_of_stray_texts(self, entries: list[Entry]) -> None:
        texts = [entry for entry in entries if format_by_name(entry.path) == "text"]
        is_chosen = self.options.format or self.globs.include
        if texts and not is_chosen and _size(texts) < _STRAY_TEXT_SHARE * _size(_tables(entries)):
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
        return self._choose_split(by_split, wanted)

    def _choose_split(self, by_split: dict[str | None, list[Entry]], wanted: str) -> list[Entry]:
        """Return the files of the `wanted` split, or of the validation split if that is what the caller is after."""
        asked = self.options.dataset_split
        self.selection.used_options.add("dataset_split")
        if self.validation == "instead" and not asked and "validation" in by_split:
            wanted = "validation"
        if self.validation == "beside" and not asked:
            self.selection.validation += by_split.pop("validation", [])
        chosen = by_split.pop(wanted)
        is_chosen = set(chosen)  # A card may list a file in two splits.
        for split, files in by_split.items():
            self._pass_over([entry for entry in files if entry not in is_chosen], f"split {split}")
        return chosen

    def _choose_configs(self, card: Entry, configs: list[Config], entries: list[Entry]) -> list[Config]:
        """Return the configuration that is asked for, or else the default one, or else all that have files here.

        A download may well have left out all but some configurations.
        """
        present = [config for config in configs if any(config.has(entry.path) for entry in entries)]
        names = join_names([config.name for config in present or configs])
        if asked := self.options.dataset_config:
            self.selection.used_options.add("dataset_config")
            for config in present:
                if config.name == asked:
                    return [config]
            fault = "has no files here for the" if any(config.name == asked for config in configs) else "lists no"
            raise UnreadableError(
                f"{card.path} {fault} configuration {asked!r}. Choose one with --dataset-config: {names}"
            )
        candidates = [config for config in present if config.is_default] or present
        if len(candidates) > 1:
            self.selection.warnings.append(
                f"{posixpath.join(self.folder, card.path)} lists several configurations and no default among them, so "
                f"all are read, though they may hold the same documents. Choose one with --dataset-config: {names}."
            )
        return candidates

    def _follow_card(self, card: Entry, configs: list[Config], entries: list[Entry]) -> list[Entry]:
        """Return the files of one split of the card's chosen configurations."""
        chosen = self._choose_configs(card, configs, entries)
        if not chosen:
            return self._follow_splits(entries)
        name = join_names([config.name for config in chosen])
        others = [entry for entry in entries if not any(config.has(entry.path) for config in chosen)]
        self._pass_over(others, f"not in the configuration {name}")
        if unlisted := [entry for entry in others if not any(other.has(entry.path) for other in configs)]:
            self.selection.warnings.append(
                f"No configuration in {posixpath.join(self.folder, card.path)} has these files, so they are left out: "
                f"{_names(unlisted)}. To read them, name them as inputs."
            )
        by_split = _by_listed_split(chosen, entries)
        asked = self.options.dataset_split
        wanted = asked if asked and asked in by_split else SPLIT_WORDS.get(asked or "train", asked or "")
        if wanted in by_split:
            unnamed = by_split.pop(None, [])
            return self._choose_split(by_split, wanted) + self._follow_splits(unnamed)
        if asked and None not in by_split:
            names = join_names(sorted(map(str, by_split)))
            raise UnreadableError(f"{name} has no split {asked!r}. Choose one with --dataset-split: {names}")
        held_out: dict[str | None, list[Entry]] = {split: by_split[split] for split in by_split if split in SPLIT_WORDS}
        rest = _in_any(entries, [files for split, files in by_split.items() if split not in held_out])
        if held_out and rest and not asked:  # No split is called train, so the others stand in for it.
            return self._choose_split({**held_out, "train": self._follow_splits(rest)}, "train")
        return self._follow_splits(_in_any(entries, list(by_split.values())))

    def _follow_cards_and_splits(self, everything: list[Entry], files: list[Entry]) -> list[Entry]:
        """Return the files to read. Each card decides about those below it, and names decide about the rest."""
        cards = [entry for entry in everything if is_card(entry.path, entry.size)]
        cards.sort(key=lambda card: (card.path.count("/"), card.path))  # An outer card comes first.
        chosen = set()
        rest = files
        for card in cards:
            prefix = posixpath.join(posixpath.dirname(card.path), "")
            below = [entry for entry in rest if entry.path.startswith(prefix) and entry != card]
            if below and (configs := read_configs(card.path, self.read(card))):
                chosen.update(self._follow_card(card, configs, below))
                rest = [entry for entry in rest if not entry.path.startswith(prefix)]
        chosen.update(self._follow_splits(rest))
        return [entry for entry in files if entry in chosen]

    def select(self, entries: list[Entry]) -> Selection:
        if any("_delta_log" in entry.path.split("/") for entry in entries):
            self.selection.warnings.append(
                f"{self.folder} holds a Delta table. All its Parquet files are read, even those with rows that were "
                "deleted or replaced. Vacuum it first, if it has any."
            )
        files = self._apply_globs(entries)
        self.selection.are_source_files = self._is_source_tree(files)
        if not self.selection.are_source_files:
            files = self._follow_cards_and_splits(entries, self._without_sidecars(self._data_files(files)))
            self._warn_of_stray_texts(files)
        if not files:
            missing = "no file that --include takes" if self.globs.include else "no data files"
            raise UnreadableError(
                f"it has {missing}; it holds: {_names(entries)}. Choose source files with a glob such as "
                "--include '*.py', or give --format to read all files whatever their names"
            )
        self.selection.files = files
        return self.selection


def select(
    folder: str, entries: list[Entry], read: Callable[[Entry], bytes], options: ReadOptions, validation: Validation
) -> Selection:
    """Choose among a folder's entries, in their order. `read` gives the bytes of one that may be a dataset's card.

    Raise `UnreadableError` if none fits or the choice is unclear.
    """
    return _Selector(folder, read, options, validation).select(entries)
