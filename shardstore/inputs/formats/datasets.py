"""Hugging Face `datasets`: objects, saved folders and Hub names."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shardstore.errors import InputError
from shardstore.inputs.find.names import SPLIT_WORDS
from shardstore.inputs.hub import commit_of
from shardstore.inputs.source import Source
from shardstore.storage.retries import Retries, status_of
from shardstore.wording import join_names

VALIDATION = [word for word, split in SPLIT_WORDS.items() if split == "validation"]


def is_dataset(value: Any) -> bool:
    """Return whether the value is an object of the `datasets` library, without importing that."""
    return any(kind.__module__.split(".")[0] == "datasets" for kind in type(value).__mro__)


def is_saved(folder: Path) -> bool:
    """Return whether the folder was written by `save_to_disk`."""
    files = {name for name in ("dataset_dict.json", "dataset_info.json", "state.json") if (folder / name).is_file()}
    return "dataset_dict.json" in files or len(files) > 1


@contextlib.contextmanager
def _explaining_failure(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lines = f"Can't load the dataset {path}: {error}".splitlines()
        if "script" in str(error).lower() or path.partition("@")[0].replace(":", "/").endswith("/bookcorpus"):
            lines.append(
                "`datasets` no longer runs loading scripts. Use a copy that holds only data files, "
                "such as hf:rojagtap/bookcorpus for BookCorpus."
            )
        elif "config" in str(error).lower():
            lines.append("Choose a configuration with --dataset-config.")
        raise InputError(" ".join(lines)) from None


def load_saved(path: str) -> Any:
    import datasets

    with _explaining_failure(path):
        return datasets.load_from_disk(path)


def commit_now(path: str) -> str | None:
    """Return the commit that hf:NAME or hf:NAME@REVISION stands for, or None if NAME is a local folder."""
    name = path.removeprefix("hf:")
    if Path(name).exists():
        return None
    name, _, revision = name.partition("@")
    with _explaining_failure(path):
        return commit_of(path, "dataset", name, revision or None)


@functools.lru_cache(8)
def _load_commit(path: str, config: str | None, commit: str) -> Any:
    """Load a dataset only once in a process, since that asks the Hub many questions."""
    import datasets

    name = path.removeprefix("hf:").partition("@")[0]
    retries = Retries(path)
    while True:
        try:
            return datasets.load_dataset(name, config, revision=commit, streaming=True)
        except Exception as error:
            if status_of(error) is None:  # The fault is in the dataset, and not on the way to it.
                raise
            retries.wait_after(error)


def load_stream(path: str, config: str | None, commit: str | None) -> Any:
    """Load hf:NAME as a stream, at a commit from `commit_now`."""
    import datasets

    with _explaining_failure(path):
        if commit is None:
            return datasets.load_dataset(path.removeprefix("hf:"), config, streaming=True)
        return _load_commit(path, config, commit)


def choose_splits(dataset: Any, path: str, wanted: str | None) -> tuple[str | None, str | None, list[str]]:
    """Return the split to read, the dataset's own validation split, and the names of all splits but the one to read."""
    if not isinstance(dataset, Mapping):
        return None, None, []
    names = [str(name) for name in dataset]
    chosen = wanted or (names[0] if len(names) == 1 else "train")
    if chosen not in names:
        raise InputError(f"{path} has no split {chosen!r}. Choose one with --dataset-split: {join_names(names)}.")
    others = [name for name in names if name != chosen]
    validation = None if wanted else next((name for name in VALIDATION if name in others), None)
    return chosen, validation, others


def describe(dataset: Any, path: str, kind: Any, split: str | None, commit: str | None = None) -> Source:
    """Return the source for one split of a dataset, with its size and its version where those are known."""
    part = dataset[split] if split else dataset
    if not hasattr(part, "_fingerprint"):  # streaming
        return Source(path, kind, version=commit, split=split, dataset=dataset)
    size = part.data.nbytes * len(part) // max(part.data.num_rows, 1)
    version = None if has_transform(part) else part._fingerprint  # noqa: SLF001 - it has no public name
    if kind == "saved":  # a fingerprint outlives a change to the files
        version = str(max(file.stat().st_mtime_ns for file in Path(path).rglob("*.arrow")))
    return Source(path, kind, size, version, split=split, dataset=dataset)


def dataset_of(source: Source, config: str | None) -> Any:
    """Return the source's split of its dataset. A worker that wasn't handed the dataset loads it again."""
    dataset = source.dataset
    if dataset is None:
        dataset = (
            load_saved(source.path) if source.kind == "saved" else load_stream(source.path, config, source.version)
        )
    return dataset[source.split] if source.split else dataset


def is_on_disk(source: Source) -> bool:
    """Return whether a dataset object is mapped from files, so that it pickles as their paths."""
    return source.version is not None and bool(dataset_of(source, None).cache_files)


def has_transform(dataset: Any) -> bool:
    return dataset.format["type"] == "custom"
