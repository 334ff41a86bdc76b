"""Make a `Tokenizer` from a name, a path or a library's object, or from the files that a store keeps."""

import os
from pathlib import Path
from typing import Any

import orjson

from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.kinds.composite import CompositeTokenizer
from shardstore.tokenizer.single import ReadFile, load_single, restore_single, saved_in_store


def load_tokenizer(source: Any) -> Tokenizer:
    """Load a tokenizer.

    `source` is "bytes", a Hub name (NAME or NAME@REVISION), "tiktoken:NAME", a model's folder or its vocabulary file,
    or a store. It can also be a `tokenizers`, `transformers`, `tiktoken` or `sentencepiece` object, which is copied.
    """
    is_path = isinstance(source, str | os.PathLike) and source != "bytes"
    if is_path and (saved := saved_in_store(Path(source).expanduser())):
        return restore(*saved, name=os.fspath(source))
    return load_single(source)


def restore(kind: str, special_ids: dict[str, int], read: ReadFile, name: str) -> Tokenizer:
    """Load a tokenizer from what its `files()` gave."""
    if kind != "composite":
        return restore_single(kind, special_ids, read, name)
    sides = orjson.loads(read("composite.json"))

    def restore_side(side: str) -> Tokenizer:
        def read_side(file: str) -> bytes:
            return read(f"{side}.{file}")

        return restore_single(sides[side]["kind"], sides[side]["special_ids"], read_side, f"{name} ({side})")

    return CompositeTokenizer(restore_side("prompt"), restore_side("completion")).with_special_ids(special_ids)
