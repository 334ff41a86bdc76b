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
from shardstore.tokenizer.hub import MODELS, hub_folder
from shardstore.tokenizer.kinds.byte import ByteTokenizer
from shardstore.tokenizer.kinds.sentencepiece import SentencePieceTokenizer
from shardstore.tokenizer.kinds.tiktoken import TiktokenTokenizer

ReadFile = Callable[[str], bytes]
COMPOSITE_SIDE = "A side of a composite tokenizer can't be composite itself."


class SavedTokenizer(NamedTuple):
    kind: str
    special_ids: dict[str, int]
    read: ReadFile


def saved_in_store(folder: Path) -> SavedTokenizer | None:
    """A store's tokenizer, whose files are checked as they are read. Other tools also write an index.json."""
    try:
        is_store = "format_version" in _read_object(folder / INDEX)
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
    """Take all that `load_tokenizer` takes, but a store whose tokenizer is composite."""
    if isinstance(source, Tokenizer):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_object(source)
    name = os.fspath(source)
    if source == "bytes":
        return ByteTokenizer()
    if name.startswith("tiktoken:"):
        return TiktokenTokenizer.from_name(name.removeprefix("tiktoken:"))
    path = Path(name).expanduser()
    try:
        if path.is_file():
            return _from_file(path, name)
        if path.is_dir() and (found := _from_folder(path, name)):
            return found
        if isinstance(source, str) and not name.startswith((".", "/", "~")) and path.suffix not in (".json", ".model"):
            path = hub_folder(name)  # also past a folder of that name with no tokenizer in it, such as the output
            if found := _from_folder(path, name):
                return found
    except OSError as error:
        raise TokenizerError(f"Can't read the tokenizer {name}: {error}") from error
    reason = "has no tokenizer.json or SentencePiece .model" if path.exists() else "doesn't exist"
    raise TokenizerError(f"The tokenizer {name} {reason}. Give such a file, its folder, a Hub name or `bytes`.")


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


def _read(path: Path) -> bytes:
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise TokenizerError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data.removeprefix(b"\xef\xbb\xbf")


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(orjson.loads(_read(path))) if path.is_file() else {}
    except (TypeError, ValueError) as error:
        raise TokenizerError(f"{path} is not a JSON object: {error}") from None


def _from_file(path: Path, name: str) -> Tokenizer:
    if path.suffix.lower() == ".model":
        return SentencePieceTokenizer(_read(path), name)
    if path.suffix.lower() == ".pkl":
        raise TokenizerError(
            f"{path} is a pickle, and loading one can run any code. "
            "If you trust it, unpickle it in Python and pass the object as the tokenizer."
        )
    if path.name == "tiktoken.json":
        return TiktokenTokenizer(_read(path), name)
    config: dict[str, Any] = {}
    if path.name == "tokenizer.json":  # only then do the files beside it speak of this tokenizer
        for file in ("config.json", "special_tokens_map.json", "tokenizer_config.json"):
            config |= {key: value for key, value in _read_object(path.parent / file).items() if value is not None}
        if (template := path.parent / "chat_template.jinja").is_file():
            config["chat_template"] = template.read_text("utf-8")
    return _huggingface(_read(path), config, name)


def _from_folder(folder: Path, name: str) -> Tokenizer | None:
    if saved := saved_in_store(folder):
        return restore_single(*saved, name=name)
    files = [folder / file for file in ("tokenizer.json", "tiktoken.json", *MODELS, "tokenizer.pkl")]
    return next((_from_file(file, name) for file in files if file.is_file()), None)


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
