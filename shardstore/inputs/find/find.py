"""List the sources that the user named, in a stable order. Start at `find`, at the end of this file."""

import dataclasses
import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

from shardstore.errors import InputError, warn
from shardstore.format.index import INDEX, TOKEN_BYTES
from shardstore.inputs.download import download, list_files
from shardstore.inputs.find.folders import Entry, Globs, select
from shardstore.inputs.find.names import SPLIT_WORDS, format_by_name, is_hidden, is_named_archive, is_named_code
from shardstore.inputs.formats import datasets
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import UnreadableError
from shardstore.inputs.source import PassedOver, Source, Validation
from shardstore.storage.secrets import without_secrets
from shardstore.wording import join_names

_FOR_TEXTS = "To build from texts, pass a generator of them, such as iter(texts), or use shardstore.Writer."


def file_source(path: str) -> Source:
    """Return the source for a local file. Its modification time serves as its version."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # a pipe
        return Source(path)
    return Source(os.path.abspath(path), size=status.st_size, version=str(status.st_mtime_ns))


@dataclass
class Found:
    """The sources to read, and the inputs that were passed over."""

    sources: list[Source] = field(default_factory=list)
    validation: list[Source] = field(default_factory=list)  # the inputs' own validation splits
    passed_over: list[PassedOver] = field(default_factory=list)
    used_options: set[str] = field(default_factory=set)  # of those that choose files, the ones that had an effect


class Stores(Protocol):
    """A way to open stores as inputs. The code that reads a store stands above this package, and hands it in."""

    def is_open(self, item: Any) -> bool: ...

    def splits(self, path: str) -> list[str]: ...

    def source(self, item: Any, split: str | None = None) -> Source: ...


def _is_store(folder: str) -> bool:
    return all(os.path.isfile(os.path.join(folder, name)) for name in (INDEX, TOKEN_BYTES))


def _not_found(name: str) -> InputError:
    message = f"No file, folder or match for the input {name!r:.200}."
    if re.fullmatch(r"[\w-]+/[\w-]+", name):
        return InputError(f"{message} For a Hub dataset, write hf:NAME.")
    return InputError(message if _could_be_a_path(name) else f"{message} {_FOR_TEXTS}")


class _Finder:
    """Collects the sources of one input after another in `found`."""

    def __init__(
        self, options: ReadOptions, output: Path | None, validation: Validation, stores: Stores | None
    ) -> None:
        self.stores = stores
        self.options = options
        self.validation = validation
        self.globs = Globs(options)
        self.output = os.path.realpath(output) if output else None
        self.found = Found()

    def add(self, item: Any) -> None:
        if self.stores and self.stores.is_open(item):
            return self.found.sources.append(self.stores.source(item))
        if datasets.is_dataset(item):
            return self._add_dataset(item, f"<{type(item).__name__} {len(self.found.sources) + 1}>", "object")
        if not isinstance(item, str | os.PathLike):
            raise InputError(
                f"An input is a path, a glob, a URL or a `datasets` object; got a {type(item).__name__}. {_FOR_TEXTS}"
            )
        name = os.fspath(item)
        path = os.path.expanduser(name)
        if name == "-":
            self._add_named_file(Source("<stdin>", "stdin"), name)
        elif os.path.exists(path):  # before globbing: a real name may hold brackets
            self._add_local(path)
        elif "://" in name:
            self._add_url(name)
        elif name.startswith("hf:"):
            self.found.used_options.add("dataset_config")
            commit = datasets.commit_now(name)
            self._add_dataset(datasets.load_stream(name, self.options.dataset_config, commit), name, "hub", commit)
        else:
            self._add_glob(path, name)

    def _add_glob(self, pattern: str, name: str) -> None:
        matches = sorted(glob.glob(pattern, recursive=True), key=lambda match: match.split(os.sep))
        if not matches:
            raise _not_found(name)
        is_within_output = self._is_output(re.split(r"[*?[]", pattern)[0] + "x")
        for match, following in zip(matches, [*matches[1:], ""]):
            has_matches_below = following.startswith(os.path.join(match, ""))  # as with **
            if not has_matches_below and (is_within_output or not self._is_output(match)):
                self._add_local(match)

    def _is_output(self, path: str) -> bool:
        """Return whether the path is the output folder, or lies within it."""
        return self.output is not None and (os.path.realpath(path) + os.sep).startswith(self.output + os.sep)

    def _add_dataset(self, dataset: Any, path: str, kind: str, commit: str | None = None) -> None:
        split, validation, others = datasets.choose_splits(dataset, path, self.options.dataset_split)
        if split is not None:
            self.found.used_options.add("dataset_split")
        if validation and self.validation != "leave":
            others.remove(validation)
            if self.validation == "beside":
                self.found.validation.append(datasets.describe(dataset, path, kind, validation, commit))
            else:
                others = [str(split), *others]
                split = validation
        self.found.sources.append(datasets.describe(dataset, path, kind, split, commit))
        self.found.passed_over += [PassedOver(path, f"split {name}") for name in others]

    def _add_store(self, path: str) -> None:
        """Add the wanted split of a store, and treat its val split as that of a folder is treated."""
        if self.stores is None:
            raise InputError(f"{path} is a store, which can't be read here. Export it with `convert --to jsonl`.")
        others = self.stores.splits(path)
        asked = self.options.dataset_split
        wanted = "val" if SPLIT_WORDS.get(asked or "") == "validation" else asked or "train"
        if not asked and "val" in others and self.validation == "instead":
            wanted = "val"
        self.found.sources.append(self.stores.source(path, wanted))
        self.found.used_options.add("dataset_split")
        others.remove(wanted)
        if not asked and "val" in others and self.validation == "beside":
            self.found.validation.append(self.stores.source(path, "val"))
            others.remove("val")
        self.found.passed_over += [PassedOver(without_secrets(path), f"split {name}") for name in others]

    def _add_named_file(self, source: Source, name: str) -> None:
        """Add a file that the user gave by its name or by a glob, unless --exclude leaves it out."""
        if self.globs.excludes(without_secrets(name)):
            self.found.used_options.add("exclude")
            self.found.passed_over.append(PassedOver(without_secrets(source.path)))
            return
        is_code = self.options.format == "source" if self.options.format else is_named_code(name)
        is_code = is_code and not is_named_archive(name)
        self._add_file(source, is_source_file=is_code)

    def _add_file(self, source: Source, *, is_source_file: bool) -> None:
        source = dataclasses.replace(source, validation=self.validation, is_source_file=is_source_file)
        self.found.sources.append(source)

    def _add_folder(self, folder: str, entries: list[Entry], source_of: Callable[[Entry], Source]) -> None:
        """Add the files that `select` chooses among a folder's entries."""

        def read(entry: Entry) -> bytes:
            source = source_of(entry)
            return b"".join(download(source)) if source.kind == "url" else Path(source.path).read_bytes()

        try:
            selection = select(folder, entries, read, self.options, self.validation)
        except UnreadableError as fault:
            raise InputError(f"Can't read {folder}: {fault.reason}.") from None
        for message in selection.warnings:
            warn(message)
        self.found.passed_over += selection.passed_over
        self.found.used_options |= selection.used_options
        for entry in selection.files:
            if entry.is_dataset:
                self._add_local(os.path.join(folder, entry.path))
                continue
            self._add_file(source_of(entry), is_source_file=selection.are_source_files)
        self.found.validation += map(source_of, selection.validation)

    def _add_local(self, path: str) -> None:
        if not os.path.isdir(path):
            self._add_named_file(file_source(path), path)
        elif datasets.is_saved(Path(path)):
            self._add_dataset(datasets.load_saved(path), os.path.abspath(path), "saved")
        elif os.path.realpath(path) == self.output:
            raise InputError(f"{path} is both an input and the output. Write the store to a folder of its own.")
        elif _is_store(path):
            self._add_store(path)
        else:
            entries = list(self._walk(path, "", set()))
            self._add_folder(path, entries, lambda entry: self._source_below(path, entry))

    def _source_below(self, folder: str, entry: Entry) -> Source:
        path = os.path.join(folder, entry.path)
        if not entry.is_dataset:
            return file_source(path)
        dataset = datasets.load_saved(path)
        split, _, _ = datasets.choose_splits(dataset, path, None)
        return datasets.describe(dataset, os.path.abspath(path), "saved", split)

    def _walk(self, folder: str, prefix: str, seen: set[str]) -> Iterator[Entry]:
        """Yield the files and saved datasets below a folder, in name order. A hidden folder is listed, not entered."""
        seen.add(os.path.realpath(folder))
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = prefix + entry.name
            if not entry.is_dir():
                yield Entry(name, entry.stat().st_size if entry.is_file() else 0)
            elif os.path.realpath(entry.path) == self.output:
                continue
            elif self.globs.excludes(name):
                self.found.used_options.add("exclude")
                self.found.passed_over.append(PassedOver(entry.path))
            elif os.path.realpath(entry.path) in seen:
                self.found.passed_over.append(PassedOver(entry.path))
            elif _is_store(entry.path):
                warn(f"{entry.path} is a store, and is left out. To read its text, name it as an input.")
                self.found.passed_over.append(PassedOver(entry.path, "a store"))
            elif is_hidden(entry.name) and not self.globs.for_hidden:
                yield Entry(name, 0)
            elif datasets.is_saved(Path(entry.path)):
                yield Entry(name, 0, is_dataset=True)
            else:
                yield from self._walk(entry.path, name + "/", seen)

    def _add_url(self, url: str) -> None:
        is_folder, sources = list_files(url)
        if not is_folder:
            for source in sources.values():
                self._add_named_file(source, source.path)
            return
        if sources.keys() >= {INDEX, TOKEN_BYTES}:
            return self._add_store(url)
        entries = [Entry(name, source.size or 0) for name, source in sources.items()]
        self._add_folder(without_secrets(url), entries, lambda entry: sources[entry.path])


def _could_be_a_path(text: str) -> bool:
    """Return whether the text is a path, even a mistyped one, and not a document."""
    if text == "-" or os.path.exists(os.path.expanduser(text)):
        return True
    is_named_so = "/" in text or text.startswith("hf:") or format_by_name(text) is not None or is_named_code(text)
    return is_named_so and not any(map(str.isspace, text))


def _lists_inputs(first: Any) -> bool:
    """Return whether a generator with this first item yields inputs, as `Path.glob` does, and not documents."""
    if isinstance(first, str):
        return _could_be_a_path(first)
    return isinstance(first, os.PathLike) or datasets.is_dataset(first)


def find(
    inputs: Any,
    options: ReadOptions,
    output: Path | None = None,
    validation: Validation = "leave",
    stores: Stores | None = None,
) -> Found:
    """List the sources of `inputs`: one input or several. A folder or a glob around `output` leaves it out."""
    if isinstance(inputs, Iterator):
        head = list(islice(inputs, 1))
        inputs = chain(head, inputs)
        if head and not _lists_inputs(head[0]):
            return Found([Source("<generator>", "object", dataset=inputs)])
    if isinstance(inputs, str | os.PathLike) or datasets.is_dataset(inputs) or not isinstance(inputs, Iterable):
        inputs = [inputs]
    finder = _Finder(options, output, validation, stores)
    try:
        for item in inputs:
            finder.add(item)
    except OSError as error:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from error
    if not finder.found.sources:
        raise InputError("There are no input files" + (", after --exclude." if options.exclude else "."))
    counts = Counter((source.path, source.split) for source in finder.found.sources)
    if twice := [without_secrets(path) for (path, _), count in counts.items() if count > 1]:
        warn(f"These inputs are named more than once, and will be read each time: {join_names(twice)}.")
    return finder.found
