"""`train_tokenizer`: train on a bounded, seeded sample of any input, and measure the result on text it hasn't seen."""

import contextlib
import math
import numbers
import os
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Unpack

import numpy as np

from shardstore.chat.canonical import read_messages
from shardstore.checks import check_choice, check_flag, check_int, parse_size
from shardstore.errors import InputError, OptionError, warn
from shardstore.inputs.documents import document_batches
from shardstore.inputs.find.find import Found
from shardstore.inputs.options import ReadOptions
from shardstore.measure.groups import grouped, with_group
from shardstore.measure.sample import Pieces, Sample, hold_out, pieces_of, within
from shardstore.measure.trained_files import check_free, paths_for, write_tokenizer
from shardstore.pipeline.keywords import ReadKeywords, shows_keywords
from shardstore.pipeline.stores import find_with_stores
from shardstore.records.documents import DocumentBatch
from shardstore.texts import Texts
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer
from shardstore.tokenizer.kinds.huggingface_file import check_library
from shardstore.wording import join_names
from shardstore.workers.progress import Bar

HELD_OUT = 20  # one piece in so many
_MANY_MARKS = 0.03  # of the characters. Hindi has about a third, and Thai a fifth.
_MUCH_UNKNOWN = 0.01  # of the tokens


def _texts_of(documents: DocumentBatch) -> Texts:
    """Return every text of every document. A pair has two, and a conversation has one for each message."""
    if isinstance(documents.values, Texts):
        return documents.values
    texts = []
    for value in documents.values:
        for field in value if isinstance(value, tuple) else [value]:
            turns = [{"content": field}] if isinstance(field, str) else read_messages(field)
            texts += [turn["content"] for turn in turns if isinstance(turn["content"], str)]
    return Texts.of(texts)


def _shares(weights: Mapping[Any, float] | None, by: str | None, inputs: Any) -> dict[str, float]:
    """Return each group's share of the sample. Without weights, all the text is the one group ""."""
    if weights is None:
        if by is not None:
            raise OptionError("--by says what the weights are for. Give those too, as in --weight en=3 --weight ja=1.")
        return {"": 1.0}
    values = list(weights.values()) if isinstance(weights, Mapping) else [-1]
    if not all(isinstance(value, numbers.Real) and 0 <= float(value) < math.inf for value in values) or not any(values):
        raise OptionError(f"Weights are finite numbers by name, not negative and not all 0; got {weights!r}.")
    shares = {str(name): weight / sum(values) for name, weight in weights.items()}
    names = list(map(str, inputs if isinstance(inputs, list | tuple) else [inputs]))
    if by is None and sorted(shares) != sorted(names):
        raise OptionError(f"Give one weight for each input ({join_names(names)}), or name a field with --by.")
    return shares


class _Reading:
    """The inputs, with the group that each one's text belongs to, or None if its records say that."""

    def __init__(self, inputs: Any, options: ReadOptions, by: str | None, is_weighted: bool) -> None:
        if options.max_tokens:
            raise OptionError("There is no tokenizer yet to count --max-tokens. Use --sample-size or --max-documents.")
        if options.ids_field:
            raise OptionError(
                "A tokenizer is trained on text, and not on ids. Give --text-field in place of --ids-field."
            )
        self.options = with_group(options, by)
        self.by = by
        parts = {"": inputs}
        if is_weighted and by is None:
            parts = {str(item): item for item in (inputs if isinstance(inputs, list | tuple) else [inputs])}
        self.found: dict[str, Found] = {name: find_with_stores(part, self.options) for name, part in parts.items()}

    def texts(self) -> Iterator[tuple[str, Texts]]:
        for name, found in self.found.items():
            for documents in document_batches(found, self.options):
                for group, part in grouped(documents, self.by).items():
                    yield name or group, _texts_of(part)


def _sample(
    reading: _Reading, file: IO[bytes], shares: dict[str, float], budget: int, seed: int, progress: bool
) -> np.ndarray:
    """Return the entries of a sample in which each group has its share of the bytes, in the order of their hashes."""
    samples = {name: Sample(file, budget * share, seed) for name, share in shares.items() if share}
    unnamed: set[str] = set()
    with contextlib.closing(Bar("Sampling", None, progress)) as bar:
        for name, texts in bar.following(reading.texts(), lambda item: int(item[1].sizes.sum())):
            if name in samples:
                samples[name].add(pieces_of(texts))
            elif name not in shares and len(unnamed) < 100:
                unnamed.add(name)
    if unnamed:
        warn(f"These groups have no weight, and are left out: {join_names(sorted(unnamed))}.")
    entries = {name: sample.entries() for name, sample in samples.items()}
    if empty := [name for name, found in entries.items() if not len(found)]:
        raise InputError(f"The input has no text to train on{f' for {join_names(empty)}' if any(empty) else ''}.")
    if len(entries) > 1:
        totals = {name: found["size"].sum() / shares[name] for name, found in entries.items()}
        scarcest = min(totals, key=totals.__getitem__)
        if totals[scarcest] < min(budget, sum(found["size"].sum() for found in entries.values())) / 2:
            warn(
                f"{scarcest} has so little text that the weights allow a sample of only {totals[scarcest]:,.0f} bytes."
            )
        entries = {name: within(found, round(totals[scarcest] * shares[name])) for name, found in entries.items()}
    joined = np.concatenate(list(entries.values()))
    return joined[np.argsort(joined["hash"], kind="stable")]


def _warn_of_marks(pieces: Pieces) -> None:
    """Warn if combining marks are common in some of the pieces."""
    characters = Counter("".join(text[:200] for texts in pieces for text in texts))
    marks = sum(count for character, count in characters.items() if unicodedata.category(character).startswith("M"))
    if marks > _MANY_MARKS * characters.total():
        warn(
            f"{marks / characters.total():.0%} of the text is combining marks, such as the vowel signs of Hindi, Tamil "
            "and Thai. This pattern cuts words at each of them, which can double their tokens. Give --pattern o200k."
        )


def _report(path: Path, tokenizer: HuggingFaceTokenizer, size: int, seen: Pieces, held: Pieces) -> dict[str, Any]:
    """Measure the tokenizer on the held-out pieces, and warn of what is wrong with it."""
    engine = Engine(tokenizer)
    tokens = unknown = 0
    for texts in held if held.size else seen:
        ids, _ = engine.encode(texts)
        tokens += len(ids)
        unknown += int((ids == tokenizer.special_ids["unk"]).sum()) if "unk" in tokenizer.special_ids else 0
    if unknown > _MUCH_UNKNOWN * tokens:
        warn(
            f"With {size:,} tokens, {unknown / tokens:.0%} of the text's tokens are the unknown one. WordPiece keeps "
            "at most a third as many characters as tokens. Raise --vocab-size, or use BPE, which keeps all text."
        )
    elif tokenizer.vocab_size < size:
        warn(f"The text gave only {tokenizer.vocab_size:,} of {size:,} tokens. Use more, or lower min_frequency.")
    return {
        "path": str(path),
        "vocab_size": tokenizer.vocab_size,
        "train_bytes": seen.size,
        "held_out_bytes": held.size,
        "bytes_per_token": held.size / tokens if held.size and tokens else None,
    }


def _trainer(model: str, pattern: str, single_digits: bool, special_tokens: Any, min_frequency: int) -> Any:
    check_library()
    from shardstore.tokenizer.training.bpe import BpeTrainer
    from shardstore.tokenizer.training.wordpiece import WordPieceTrainer

    check_choice("model", model, ("bpe", "wordpiece"))
    special_tokens = [special_tokens] if isinstance(special_tokens, str) else special_tokens
    settings = check_flag("single_digits", single_digits), special_tokens, check_int("min_frequency", min_frequency, 0)
    if model == "bpe":
        return BpeTrainer(pattern, *settings)
    if pattern != "gpt2":
        warn("--pattern had no effect: it is for BPE.")
    return WordPieceTrainer(*settings)


class _Shown:
    """Pieces whose every loop moves a progress bar."""

    def __init__(self, pieces: Pieces, progress: bool) -> None:
        self.pieces = pieces
        self.progress = progress

    def __iter__(self) -> Iterator[Texts]:
        with contextlib.closing(Bar("Counting words", self.pieces.size, self.progress)) as bar:
            yield from bar.following(self.pieces, lambda texts: int(texts.sizes.sum()))


@shows_keywords(ReadKeywords)
def train_tokenizer(
    inputs: Any,
    output: str | os.PathLike[str],
    vocab_size: int | Sequence[int],
    *,
    model: str = "bpe",
    pattern: str = "gpt2",
    special_tokens: list[str] | None = None,
    min_frequency: int = 2,
    single_digits: bool = False,
    sample_size: int | str = "200MB",
    seed: int = 0,
    weights: Mapping[Any, float] | None = None,
    by: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Unpack[ReadKeywords],
) -> Any:
    """Train byte-level BPE, or WordPiece, and write a tokenizer.json at `output`. `options` are those for reading.

    `pattern` is "gpt2", "gpt4", "nanochat", "o200k" or a regular expression. `weights` are shares of the sample, by
    input, or by the values of the field `by`.

    Return a dict with the `path`, the `vocab_size` reached, the `train_bytes` and `held_out_bytes`, and the held-out
    `bytes_per_token`. Given a list of sizes, write a tokenizer for each, and return a list of such dicts.
    """
    is_sweep = isinstance(vocab_size, list | tuple)
    asked = vocab_size if isinstance(vocab_size, list | tuple) else [vocab_size]
    sizes = [check_int("vocab_size", size) for size in asked]
    trainer = _trainer(model, pattern, single_digits, special_tokens, min_frequency)
    if min(sizes, default=0) < trainer.least_size:
        raise OptionError(f"vocab_size must be at least {trainer.least_size}, for the alphabet and the special tokens.")
    shares = _shares(weights, by, inputs)
    reading = _Reading(inputs, ReadOptions.of(options), by, is_weighted=weights is not None)
    paths = paths_for(output, sizes, is_sweep=is_sweep)
    sources = [source for found in reading.found.values() for source in found.sources]
    check_free(paths, sources, check_flag("overwrite", overwrite))

    reports = []
    with tempfile.TemporaryFile() as file:
        entries = _sample(reading, file, shares, parse_size(sample_size), check_int("seed", seed, 0), progress)
        seen, held = hold_out(file, entries, HELD_OUT)
        if trainer.cuts_at_marks():
            _warn_of_marks(Pieces(file, entries[:500]))
        for path, size, data in zip(paths, sizes, trainer.train(_Shown(seen, progress), sizes, progress)):
            tokenizer = HuggingFaceTokenizer(data, {}, str(path))
            write_tokenizer(path, tokenizer)
            reports.append(_report(path, tokenizer, size, seen, held))
    return reports if is_sweep else reports[0]
