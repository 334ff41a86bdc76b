"""Load a tokenizer of any kind but the composite, which is made of two of these."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from shardstore.errors import TokenizerError
from shardstore.format.index import INDEX
from shardstore.format.stored import read_index, read_listed
from shardstore.storage.local import LocalStorage
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.kinds.byte import ByteTokenizer
from shardstore.tokenizer.kinds.sentencepiece import SentencePieceTokenizer
from shardstore.tokenizer.kinds.tiktoken import TiktokenTokenizer
from shardstore.tokenizer.published.configuration import read_object
from shardstore.tokenizer.published.files import from_file, from_folder, is_named_as_a_file
from shardstore.tokenizer.published.hub import hub_folder

ReadFile = Callable[[str], bytes]
COMPOSITE_SIDE = "A side of a composite tokenizer can't be composite itself."


class SavedTokenizer(NamedTuple):
    kind: str
    special_ids: dict[str, int]
    read: ReadFile


def saved_in_store(folder: Path) -> SavedTokenizer | None:
    """Return the tokenizer that a store keeps, or None if `folder` is no store or keeps none.

    The files are checked as they are read. An index.json alone doesn't make a store, since other tools write one too.
    """
    try:
        is_store = "format_version" in read_object(folder / INDEX)
    except OSError as error:
        raise TokenizerError(f"Can't read the tokenizer {folder}: {error}") from error
    storage = LocalStorage(folder)
    index = read_index(storage) if is_store else None
    if index is None or index.tokenizer is None:
        return None

    def read(file: str) -> bytes:
        return read_listed(storage, file, index.files.get(file, ""))

    return SavedTokenizer(index.tokenizer.kind, index.tokenizer.special_ids, read)


def load_single(source: Any) -> Tokenizer:
    """Load anything that `load_tokenizer` takes, except a store whose tokenizer is composite."""
    if isinstance(source, Tokenizer):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_object(source)
    name = os.fspath(source)
    if source == "bytes":
        return ByteTokenizer()
    if name.startswith("tiktoken:"):
        return TiktokenTokenizer.from_name(name.removeprefix("tiktoken:"))
    try:
        return _from_name(name, may_be_on_hub=isinstance(source, str))
    except OSError as error:
        raise TokenizerError(f"Can't read the tokenizer {name}: {error}") from error


def _from_name(name: str, may_be_on_hub: bool) -> Tokenizer:
    """Load the file or the folder of this name, or else the Hub's model."""
    path = Path(name).expanduser()
    if path.is_file():
        return from_file(path, name)
    if path.is_dir() and (found := _from_folder(path, name)):
        return found
    lack = "is a folder with no tokenizer.json or other vocabulary" if path.exists() else "is no file or folder here"
    if not may_be_on_hub or name.startswith((".", "/", "~")) or is_named_as_a_file(path):
        raise TokenizerError(f"The tokenizer {name} {lack}. Give such a file, its folder, a Hub name or `bytes`.")
    try:  # The Hub is asked even if there is a folder of that name with no tokenizer in it, such as the output.
        found = from_folder(hub_folder(name), name)
    except ConnectionError as error:
        raise TokenizerError(
            f"The tokenizer {name!r} {lack}, and the Hugging Face Hub didn't supply it: {error}",
            "Check the spelling; for a gated model, run `hf auth login`. `bytes` needs no download.",
        ) from None
    assert found is not None
    return found


def restore_single(kind: str, special_ids: dict[str, int], read: ReadFile, name: str) -> Tokenizer:
    """Load a tokenizer from what its `files()` gave."""
    tokenizer: Tokenizer
    if kind == "bytes":
        tokenizer = ByteTokenizer()
    elif kind == "huggingface":
        tokenizer = _huggingface(read("tokenizer.json"), orjson.loads(read("tokenizer_config.json")), name)
    elif kind == "tiktoken":
        tokenizer = TiktokenTokenizer(read("tiktoken.json"), name)
    elif kind == "sentencepiece":
        tokenizer = SentencePieceTokenizer(read("tokenizer.model"), name)
    elif kind == "composite":
        raise TokenizerError(COMPOSITE_SIDE)
    else:
        raise TokenizerError(f"{name} is a tokenizer of the kind {kind!r}, which this shardstore lacks. Upgrade it.")
    return tokenizer.with_special_ids(special_ids)


def _huggingface(data: bytes, config: dict[str, Any], name: str) -> Tokenizer:
    from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer

    return HuggingFaceTokenizer(data, config, name)


def _from_folder(folder: Path, name: str) -> Tokenizer | None:
    saved = saved_in_store(folder)
    return restore_single(*saved, name=name) if saved else from_folder(folder, name)


def _from_object(source: Any) -> Tokenizer:
    if hasattr(source, "_mergeable_ranks"):
        return TiktokenTokenizer.from_encoding(source)
    if hasattr(source, "serialized_model_proto"):
        return SentencePieceTokenizer(source.serialized_model_proto(), "a SentencePiece model")
    backend = getattr(source, "backend_tokenizer", source)
    name = getattr(source, "name_or_path", None) or f"a {type(source).__name__}"
    if not hasattr(backend, "to_str"):
        raise TokenizerError(
            f"Can't use {name} as a tokenizer. Pass a name, a path, or an object of `tokenizers`, `tiktoken`, "
            "`sentencepiece` or `transformers` (a fast one)."
        )
    try:
        data = backend.to_str().encode()
    except Exception as error:
        raise TokenizerError(f"{name} can't be saved, so workers and readers couldn't load it: {error}") from None
    config = {**getattr(source, "special_tokens_map", {}), "chat_template": getattr(source, "chat_template", None)}
    tokenizer = _huggingface(data, config, name)
    for token, added in backend.get_added_tokens_decoder().items():
        if added.special and tokenizer.special_tokens.get(added.content) != token:
            raise TokenizerError(f"{name} gives {added.content!r} another id once saved. Save it, and load that copy.")
    return tokenizer
