"""Tell a dataset's splits from the names of its files, with the words and the separators that `datasets` knows.

data/train-00000-of-00002.parquet     train
en/dev/part-1.jsonl                   validation
wiki.test.txt                         test
tests/contest.jsonl                   none
"""

import re
from collections.abc import Callable, Sequence

from shardstore.inputs.names import extension_of

WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "dev", "val"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_SEPARATORS = re.compile(r"[-._ 0-9]+")
_SHARDED = re.compile(r"(?:.*/)?data/(\w+)-\d{5}-of-\d{5}[^/]*")


def _split_in(name: str) -> str | None:
    """None also for a name that has the words of two, such as train_test_split."""
    splits = {WORDS[word] for word in _SEPARATORS.split(name.lower()) if word in WORDS}
    return splits.pop() if len(splits) == 1 else None


def _by_shard_name(path: str) -> str | None:
    """The Hub's own layout, in which a split may have any name."""
    match = _SHARDED.fullmatch(path)
    return WORDS.get(match[1], match[1]) if match else None


def _by_folder_first(path: str) -> str | None:
    *folders, name = path.split("/")
    return next(filter(None, map(_split_in, [*reversed(folders), name])), None)


def _by_file_first(path: str) -> str | None:
    return next(filter(None, map(_split_in, reversed(path.split("/")))), None)


def splits_of(paths: Sequence[str], wanted: str) -> list[str | None] | None:
    """Each file's split, by the first way of naming that finds the `wanted` one and another. Else None."""
    ways: tuple[Callable[[str], str | None], ...] = (_by_shard_name, _by_folder_first, _by_file_first)
    is_page = [extension_of(path) in (".md", ".rst") for path in paths]  # training.md and testing.md are no splits
    for way in ways:
        splits = [None if page else way(path) for path, page in zip(paths, is_page)]
        found = set(splits) - {None}
        if wanted in found and len(found) > 1:
            return splits
    return None
