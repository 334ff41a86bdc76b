"""Fetch a tokenizer's files from the Hugging Face Hub.

Importing the client and asking the Hub takes longer than tokenizing 50 MB, so an answer is remembered for a day.
Only the Hub's own list of files counts as an answer: other programs leave parts of a model in its cache.
"""

import contextlib
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import orjson

from shardstore.cache import cache_folder
from shardstore.errors import TokenizerError, warn
from shardstore.tokenizer.published.configuration import FILES
from shardstore.tokenizer.published.files import VOCABULARIES

DAY = 24 * 3600


class _Answer(NamedTuple):
    folder: Path
    age: float  # in seconds


def _note(name: str) -> Path:
    return cache_folder() / "tokenizers" / quote(name, safe="")


def _remembered(name: str) -> _Answer | None:
    with contextlib.suppress(OSError, ValueError):
        folder, files = orjson.loads(_note(name).read_bytes())
        if all(Path(folder, file).exists() for file in files):
            return _Answer(Path(folder), time.time() - _note(name).stat().st_mtime)
    return None


def _needed(listed: list[str]) -> list[str]:
    """Return the files to download: the best kind of vocabulary, and then the configuration.

    The list is empty if the model has no vocabulary.
    """

    def matching(pattern: str) -> list[str]:
        return [file for file in listed if fnmatchcase(file, pattern) and file.count("/") == pattern.count("/")]

    vocabulary = next(filter(None, map(matching, VOCABULARIES)), [])
    if vocabulary == ["merges.txt"]:
        vocabulary += matching("vocab.json")
    return vocabulary and vocabulary + [file for pattern in FILES for file in matching(pattern)]


def _download(repository: str, revision: str | None) -> tuple[Path, list[str]]:
    """Fetch the needed files into the Hub's cache. Return their folder and their names.

    Each file is asked for by its name, because some mirrors can't list a repository's tree. All are taken from one
    commit, even if the branch moves meanwhile.
    """
    from huggingface_hub import HfApi, hf_hub_download

    model = HfApi().model_info(repository, revision=revision)
    files = _needed([file.rfilename for file in model.siblings or []])
    if not files:
        raise FileNotFoundError("the model has no tokenizer in a form that shardstore reads")

    # The first file settles the commit. The cache notes that one as the branch's, so `_cached` will find them all.
    vocabulary = Path(hf_hub_download(repository, files[0], revision=revision))
    commit = vocabulary.parents[files[0].count("/")].name  # The path ends in snapshots/COMMIT/FILE.
    for file in files[1:]:
        hf_hub_download(repository, file, revision=commit)
    return vocabulary.parent, files


def _cached(repository: str, revision: str | None, reason: str) -> Path | None:
    """Return the model's folder in the Hub's cache, or None if the cache has no vocabulary for it.

    The cache should also have tokenizer_config.json, or the Hub's word that there is none. Otherwise, warn if
    config.json can stand in for it, and raise if it can't. `reason` says why the Hub couldn't be asked.
    """
    from huggingface_hub import try_to_load_from_cache

    def look_up(file: str) -> object:
        """Return the file's path, or None if the cache doesn't know, or another value if the model lacks the file."""
        with contextlib.suppress(ValueError):  # It isn't a model's name.
            return try_to_load_from_cache(repository, file, revision=revision)
        return None

    vocabulary = next((found for found in map(look_up, VOCABULARIES) if isinstance(found, str)), None)
    if vocabulary is None:
        return None
    if look_up("tokenizer_config.json") is None:
        partly = f"The Hub can't be reached ({reason}), and its cache lacks the tokenizer_config.json of {repository}"
        if not isinstance(look_up("config.json"), str):
            raise TokenizerError(f"{partly}, which names the EOS. Run once online, or give {vocabulary} itself.")
        warn(f"{partly}, if it has one. So its EOS is that of config.json, and it has no chat template.")
    return Path(vocabulary).parent


def hub_folder(name: str) -> Path:
    """Return a local folder with the tokenizer of a Hub model, which is named as NAME or NAME@REVISION.

    If neither the Hub nor a cache supplies it, raise `ConnectionError` with the reason.
    """
    answer = _remembered(name)
    if answer is not None and answer.age < DAY:
        return answer.folder
    repository, _, revision = name.partition("@")
    try:
        folder, files = _download(repository, revision or None)
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        if kept := answer.folder if answer else _cached(repository, revision or None, reason):
            return kept
        raise ConnectionError(reason) from None
    with contextlib.suppress(OSError):
        _note(name).parent.mkdir(parents=True, exist_ok=True)
        _note(name).write_bytes(orjson.dumps([str(folder), files]))
    return folder
