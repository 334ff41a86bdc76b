"""`train_tokenizer`: train on a bounded, seeded sample of any input, and measure the result on text it hasn't seen."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

from xxhash import xxh3_64_intdigest

from shardstore.chat.canonical import read_messages
from shardstore.checks import check_flag, check_int, parse_size
from shardstore.errors import InputError, OptionError, warn
from shardstore.inputs.documents import document_batches
from shardstore.inputs.find.find import find
from shardstore.inputs.options import ReadOptions
from shardstore.pipeline.keywords import ReadKeywords, shows_keywords
from shardstore.storage.disk import write_atomically
from shardstore.tokenizer.base import utf8_size
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer
from shardstore.tokenizer.train import train

HELD_OUT = 20  # one piece in so many
_PIECE = 1 << 13


def _read_texts(inputs: Any, options: ReadOptions) -> Iterator[str]:
    """Yield every text of every document. A pair has two, and a conversation has one for each message."""
    if options.max_tokens:
        raise OptionError("There is no tokenizer yet to count --max-tokens. Use --sample-size or --max-documents.")
    if options.ids_field:
        raise OptionError("A tokenizer is trained on text, and not on ids. Give --text-field in place of --ids-field.")
    for documents in document_batches(find(inputs, options), options):
        for value in documents.values:
            for field in value if isinstance(value, tuple) else [value]:
                if isinstance(field, str):
                    yield field
                else:
                    yield from (turn["content"] for turn in read_messages(field) if isinstance(turn["content"], str))


def _pieces(text: str) -> list[str]:
    """Cut a text into pieces, so that even one huge document can be sampled, and can give held-out text too.

    A piece ends at a line break if there is one in its second half, and otherwise at a space if it has one.
    """
    pieces = []
    start = 0
    while start < len(text):
        stop = start + _PIECE
        if stop < len(text):
            cut = text.rfind("\n", start + _PIECE // 2, stop)
            if cut < 0:
                cut = text.rfind(" ", start + 1, stop)
            if cut >= 0:
                stop = cut
        pieces.append(text[start:stop])
        start = stop
    return pieces


def _sample(texts: Any, budget: int, seed: int) -> list[str]:
    """Return a random sample of distinct pieces from all over the input, which fits in `budget` bytes.

    The sample is the pieces with the smallest hashes, so one pass finds it in bounded memory:

    1. Keep each new piece whose hash is below a cutoff. At first that is every piece.
    2. When the kept pieces exceed the budget by half, drop those with the largest hashes until the rest fit, and lower
       the cutoff to the last hash that was dropped. One piece always stays, even if it is larger than the budget.

    >>> sample = _sample(["aa", "bb", "aa", "cc", "dd"], budget=5, seed=0)
    >>> len(sample), sample == _sample(["dd", "cc", "bb", "aa"], budget=5, seed=0)
    (2, True)
    """
    kept: dict[int, str] = {}  # by hash
    size = 0
    cutoff = 1 << 64

    def trim() -> None:
        nonlocal size, cutoff
        for key in sorted(kept, reverse=True)[:-1]:
            if size <= budget:
                break
            size -= utf8_size(kept.pop(key))
            cutoff = key

    for text in texts:
        for piece in _pieces(text):
            key = xxh3_64_intdigest(piece.encode(), seed)
            if key < cutoff and key not in kept:
                kept[key] = piece
                size += utf8_size(piece)
            if size > 1.5 * budget:
                trim()
    trim()
    return [kept[key] for key in sorted(kept)]


@shows_keywords(ReadKeywords)
def train_tokenizer(
    inputs: Any,
    output: str | os.PathLike[str],
    vocab_size: int,
    *,
    model: str = "bpe",
    pattern: str = "gpt2",
    special_tokens: list[str] | None = None,
    min_frequency: int = 2,
    single_digits: bool = False,
    sample_size: int | str = "200MB",
    seed: int = 0,
    **options: Unpack[ReadKeywords],
) -> dict[str, Any]:
    """Train byte-level BPE, or WordPiece, and write a tokenizer.json at `output`. `options` are those for reading.

    Return the `vocab_size` reached, the `train_bytes` and `held_out_bytes`, and the held-out `bytes_per_token`.
    """
    single_digits = check_flag("single_digits", single_digits)
    path = Path(output).expanduser()
    path = path / "tokenizer.json" if path.is_dir() or os.fspath(output).endswith("/") else path
    if (path.parent / "index.json").exists() and path.exists():
        raise OptionError(f"{path} belongs to a store, whose ids depend on it. Write the new one elsewhere.")
    settings: dict[str, Any] = {
        "vocab_size": check_int("vocab_size", vocab_size),
        "min_frequency": check_int("min_frequency", min_frequency, 0),
    }
    settings |= {"model": model, "pattern": pattern, "special_tokens": special_tokens, "single_digits": single_digits}
    train([], **settings)  # so that a bad setting fails before the input is read
    pieces = _sample(_read_texts(inputs, ReadOptions.of(options)), parse_size(sample_size), check_int("seed", seed, 0))
    if not pieces:
        raise InputError("The input has no text to train on.")
    count = min(max(len(pieces) // HELD_OUT, 1), len(pieces) - 1)
    held, seen = pieces[:count], pieces[count:]
    data = train(seen, **settings)
    tokenizer = HuggingFaceTokenizer(data, {}, str(path))
    if tokenizer.vocab_size < vocab_size:
        warn(f"The text gave only {tokenizer.vocab_size:,} of {vocab_size:,} tokens. Use more, or lower min_frequency.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    except OSError as error:
        raise OptionError(f"Can't write {path}: {error.strerror}.") from None
    held_bytes = sum(map(utf8_size, held))
    tokens = len(Engine(tokenizer).encode(held)[0])
    return {
        "path": str(path),
        "vocab_size": tokenizer.vocab_size,
        "train_bytes": sum(map(utf8_size, seen)),
        "held_out_bytes": held_bytes,
        "bytes_per_token": held_bytes / tokens if tokens else None,
    }
