"""Where a trained tokenizer is written, and what it must not replace."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson

from shardstore.errors import OptionError, TokenizerError
from shardstore.inputs.source import Source
from shardstore.storage.disk import remove_drafts, write_atomically
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer
from shardstore.tokenizer.published.configuration import read_object

_NAME, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_CLASS = {"tokenizer_class": "PreTrainedTokenizerFast"}  # With this, `transformers` takes the file just as it is.
_MODEL_FILES = ("config.json", "*.safetensors", "pytorch_model*", "*.pt", "*.pth", "*.ckpt", "*.gguf")


def paths_for(output: str | os.PathLike[str], sizes: list[int], *, is_sweep: bool) -> list[Path]:
    """Return the file for each size. A sweep puts the size into a file's name, or makes a subfolder for it.

    >>> [str(path) for output in ("bpe.json", "bpe/") for path in paths_for(output, [512], is_sweep=True)]
    ['bpe-512.json', 'bpe/512/tokenizer.json']
    """
    path = Path(output).expanduser()
    path = path / _NAME if path.is_dir() or os.fspath(output).endswith("/") else path
    if not is_sweep:
        return [path]
    return [
        path.parent / str(size) / _NAME if path.name == _NAME else path.with_stem(f"{path.stem}-{size}")
        for size in sizes
    ]


def _is_our_config(config: dict[str, Any]) -> bool:
    """Return whether a tokenizer_config.json has just what `write_tokenizer` puts into one."""
    has_our_class = _CLASS.items() <= config.items()
    return has_our_class and all(key in _CLASS or key.endswith("_token") for key in config)


def _would_replace_other_work(path: Path) -> bool:
    """Return whether writing at `path` would replace something that no earlier training has left there."""
    has_standard_name = path.name == _NAME
    try:
        if path.exists() and not read_object(path).keys() >= {"model", "added_tokens"}:
            return True
        config = read_object(path.with_name(_CONFIG)) if has_standard_name else {}
    except (TokenizerError, OSError):
        return True
    if config and not _is_our_config(config):
        return True
    return has_standard_name and path.exists() and any(any(path.parent.glob(name)) for name in _MODEL_FILES)


def check_free(paths: list[Path], sources: Sequence[Source], overwrite: bool) -> None:
    """Refuse to replace an input or a store's tokenizer. Without `overwrite`, refuse to replace a model's too."""
    inputs = {os.path.realpath(source.path) for source in sources if source.kind == "file"}
    for path in paths:
        if os.path.realpath(path) in inputs:
            raise OptionError(f"{path} is one of the inputs. Write the tokenizer elsewhere.")
        if (path.parent / "index.json").exists() and path.exists():
            raise OptionError(f"{path} belongs to a store, whose ids depend on it. Write the new one elsewhere.")
        if not overwrite and _would_replace_other_work(path):
            raise OptionError(
                f"{path} would replace a model's tokenizer, or a file that is no tokenizer. If you mean that, give "
                "--overwrite."
            )


def write_tokenizer(path: Path, tokenizer: HuggingFaceTokenizer) -> None:
    """Write the tokenizer. Beside a tokenizer.json, also name its EOS and other markers for `transformers`."""
    spellings = {token: spelling for spelling, token in tokenizer.special_tokens.items()}
    markers = {f"{role}_token": spellings[token] for role, token in tokenizer.special_ids.items() if token in spellings}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_drafts(path.parent, glob.escape(path.name))
        write_atomically(path, tokenizer.data)
        if path.name == _NAME:
            remove_drafts(path.parent, _CONFIG)
            write_atomically(path.with_name(_CONFIG), orjson.dumps(_CLASS | markers, option=orjson.OPT_INDENT_2))
    except OSError as error:
        raise OptionError(f"Can't write {path}: {error.strerror}.") from None
