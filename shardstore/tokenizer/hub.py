"""Fetch a tokenizer's files from the Hugging Face Hub.

Importing the client and asking the Hub takes longer than tokenizing 50 MB, so an answer is remembered for a day.
"""

import contextlib
import time
from pathlib import Path
from urllib.parse import quote

import orjson

from shardstore.cache import cache_folder
from shardstore.errors import TokenizerError

FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json", "chat_template.jinja"]
MODELS = ["tokenizer.model", "spiece.model", "sentencepiece.bpe.model"]
DAY = 24 * 3600


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class Quiet(tqdm):
        def __init__(self, *args: object, **options: object) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"disable": True})  # type: ignore[call-overload]

    repository, _, revision = name.partition("@")
    try:
        for patterns in (FILES, MODELS):
            folder = snapshot_download(repository, revision=revision or None, allow_patterns=patterns, tqdm_class=Quiet)
            if Path(folder, "tokenizer.json").exists():
                break
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise TokenizerError(
            f"The tokenizer {name!r} is no file or folder here, and the Hugging Face Hub didn't supply it: {reason}\n"
            "Check the spelling; for a gated model, run `hf auth login`. `bytes` needs no download."
        ) from None
    return Path(folder)


def hub_folder(name: str) -> Path:
    note = cache_folder() / "hub" / quote(name, safe="")
    with contextlib.suppress(OSError, ValueError):
        folder, files = orjson.loads(note.read_bytes())
        if time.time() - note.stat().st_mtime < DAY and files and all(Path(folder, file).exists() for file in files):
            return Path(folder)
    folder = _download(name)
    with contextlib.suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(orjson.dumps([str(folder), [file for file in FILES + MODELS if (folder / file).exists()]]))
    return folder
