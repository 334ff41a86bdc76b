"""Find the vocabulary in a model's folder, and load a vocabulary file of any kind."""

import re
from pathlib import Path

from shardstore.errors import TokenizerError
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.kinds.sentencepiece import SentencePieceTokenizer
from shardstore.tokenizer.kinds.tiktoken import TiktokenTokenizer
from shardstore.tokenizer.published import ranks
from shardstore.tokenizer.published.configuration import Configuration, read_file

# In the order of preference. A vocab.json needs its merges.txt.
VOCABULARIES = ["tokenizer.json", "tiktoken.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"]
VOCABULARIES += ["spm.model", "tekken.json", "*.model.v[0-9]*", "merges.txt", "vocab.txt", "qwen.tiktoken"]
_MODEL_NAME = re.compile(r".*\.(model(\.v\d\w*)?|tiktoken)", re.IGNORECASE)


def is_named_as_a_file(path: Path) -> bool:
    return path.suffix in (".json", ".txt") or bool(_MODEL_NAME.fullmatch(path.name))


def _from_json(data: bytes, path: Path, name: str) -> Tokenizer:
    from shardstore.tokenizer.published.configured import configured_huggingface

    # Only beside a file of the usual name does the configuration speak of this tokenizer.
    configuration = Configuration.of(path.parent) if path.name == "tokenizer.json" else Configuration({}, [])
    return configured_huggingface(data, configuration, name)


def from_file(path: Path, name: str, *, is_in_folder: bool = False) -> Tokenizer:
    """Load a vocabulary file of any kind, which is told from its name or its content.

    A .model that the user named directly has SentencePiece's own ids. With `is_in_folder`, the user named its folder,
    and it gets that folder's configuration too.
    """
    if path.suffix.lower() == ".pkl":
        raise TokenizerError(
            f"{path} is a pickle, and loading one can run any code. "
            "If you trust it, unpickle it in Python and pass the object as the tokenizer."
        )
    data = read_file(path)
    if path.name == "vocab.txt":
        from shardstore.tokenizer.published.older_files import from_word_list

        return from_word_list(path, name)
    if path.name in ("vocab.json", "merges.txt") and (path.parent / "merges.txt").is_file():
        from shardstore.tokenizer.published.older_files import from_vocab_and_merges

        return from_vocab_and_merges(path.parent, name)
    if path.name == "tiktoken.json":
        return TiktokenTokenizer(data, name)
    if ranks.is_rank_file(data):
        return ranks.from_rank_file(data, path, name)
    if not _MODEL_NAME.fullmatch(path.name):
        return ranks.from_tekken(data, path, name) if ranks.is_tekken(data) else _from_json(data, path, name)
    if is_in_folder:
        from shardstore.tokenizer.published.configured import configured_sentencepiece

        return configured_sentencepiece(path, name)
    return SentencePieceTokenizer(data, name)


def from_folder(folder: Path, name: str) -> Tokenizer | None:
    """Load the most preferred kind of vocabulary in a model's folder, or return None if it has none."""
    for pattern in [*VOCABULARIES, "tokenizer.pkl"]:
        paths = [path for path in sorted(folder.glob(pattern)) if path.is_file()]
        if len(paths) > 1:
            raise TokenizerError(f"{folder} has both {paths[0].name} and {paths[1].name}. Name the one to use.")
        if paths:
            return from_file(paths[0], name, is_in_folder=True)
    return None
