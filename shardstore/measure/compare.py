"""Compare several tokenizers on the same documents. Start at `compare`, at the end of this file."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from shardstore.errors import InputError, OptionError, TokenizerError
from shardstore.format.index import DTYPES, dtype_for
from shardstore.inputs.documents import document_batches
from shardstore.inputs.find.find import find
from shardstore.inputs.options import INPUT, Extra, ReadOptions, option
from shardstore.pipeline.keywords import ReadKeywords, shows_keywords
from shardstore.records.documents import DocumentBatch
from shardstore.tokenizer.base import Tokenizer, unflatten, utf8_size
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.engines.native import warn_if_not_compiled
from shardstore.tokenizer.load import load_tokenizer
from shardstore.tokenizer.markers import frame

MAX_GROUPS = 500
_GROUP = "group"  # the name of its column in a DocumentBatch


@dataclass
class _Totals:
    counts: np.ndarray  # of each id
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(int))


class _Contestant:
    """One tokenizer in a comparison, with its running totals for each group of documents."""

    def __init__(self, name: str, tokenizer: Tokenizer) -> None:
        self.name = name
        self.tokenizer = tokenizer
        self.engine = Engine(tokenizer)
        self.groups: dict[str, _Totals] = {}
        self.engine.encode(["The first call pays for starting up."])
        try:
            self.framing = sum(map(len, frame(tokenizer, None, None)))
        except TokenizerError:
            self.framing = 0

    def add(self, group: str, texts: list[str], shared: dict[str, int]) -> None:
        """Encode the texts, and add them to the group's totals. `shared` has the counts that no tokenizer affects."""
        tokenizer = self.tokenizer
        began = time.perf_counter()
        flat = self.engine.encode(texts)
        seconds = time.perf_counter() - began
        same = sum(tokenizer.decode(ids) == text for ids, text in zip(unflatten(flat), texts))
        totals = self.groups.setdefault(group, _Totals(np.zeros(tokenizer.vocab_size, np.int64)))
        totals.counts += np.bincount(flat[0], minlength=tokenizer.vocab_size)
        for key, value in (shared | {"seconds": seconds, "same": same}).items():
            totals.sums[key] += value

    def row(self, group: str | None) -> dict[str, Any]:
        """Return the figures of one group, or of all documents if `group` is None."""
        parts = list(self.groups.values()) if group is None else [self.groups[group]]
        sums: dict[str, Any] = {key: sum(part.sums[key] for part in parts) for key in parts[0].sums}
        tokenizer = self.tokenizer
        counts = np.sum([part.counts for part in parts], 0)
        tokens = int(counts.sum())
        used = counts[counts > 0]
        size = sums["bytes"]
        documents = sums["documents"]
        unknown = int(counts[tokenizer.special_ids["unk"]]) if "unk" in tokenizer.special_ids else 0
        width = DTYPES[dtype_for(tokenizer.vocab_size)].itemsize
        return {
            "tokenizer": self.name,
            "group": group,
            "vocab_size": tokenizer.vocab_size,
            "documents": documents,
            "bytes": size,
            "tokens": tokens,
            "bytes_per_token": size / max(tokens, 1),
            "tokens_per_word": tokens / max(sums["words"], 1),
            "unknown_rate": unknown / max(tokens, 1),
            "vocab_used": len(used) / tokenizer.vocab_size,
            "round_trip": sums["same"] / documents,
            "unigram_bits_per_byte": float((used * np.log2(tokens / used)).sum() / size),
            "store_bytes": (tokens + self.framing * documents) * width + 20 * documents,  # .bin and .idx
            "mb_per_second": size / 1e6 / max(sums["seconds"], 1e-9),
            "comparable": sums["same"] == documents,
        }


def load_all(tokenizers: Any) -> dict[str, Tokenizer]:
    """Load the tokenizers, and return them by name. A name is the key in a mapping, or else the tokenizer's own."""
    if isinstance(tokenizers, Mapping):
        return {str(name): load_tokenizer(source) for name, source in tokenizers.items()}
    loaded: dict[str, Tokenizer] = {}
    sources = tokenizers if isinstance(tokenizers, list | tuple) else [tokenizers]
    for number, source in enumerate(sources, 1):
        tokenizer = load_tokenizer(source)
        name = f"{tokenizer.name} ({number})" if tokenizer.name in loaded else tokenizer.name
        loaded[name] = tokenizer
    return loaded


@dataclass(frozen=True, kw_only=True)
class _OptionsWithGroup(ReadOptions):
    """The options for reading each record with the field that names its group."""

    by: str = option("", INPUT, "the field that names a document's group")

    @property
    def extras(self) -> dict[str, Extra]:
        return super().extras | {_GROUP: Extra(self.by, is_named=True)}


def _grouped(documents: DocumentBatch, by: str | None) -> dict[str, list[str]]:
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for i, text in enumerate(documents.values):
        if by == "file":
            groups[documents.origins.place(i).path].append(text)
        else:
            groups["" if by is None else str(documents.columns[_GROUP][i])].append(text)
    return groups


@shows_keywords(ReadKeywords)
def compare(
    inputs: Any, tokenizers: Any, *, by: str | None = None, **options: Unpack[ReadKeywords]
) -> list[dict[str, Any]]:
    """Run several tokenizers on the same documents, and return rows of figures.

    First comes a row for each tokenizer over all documents, whose `group` is None. With `by`, which is "file" or a
    field of the records, a row for each group and tokenizer follows. `tokenizers` is a list, or a mapping from names.
    `options` are those for reading. docs/train-and-compare-tokenizers.md defines the columns.
    """
    chosen = ReadOptions.of(options)
    if chosen.max_tokens or not chosen.is_text:
        raise OptionError("compare reads plain documents, and the same for all: use --text-field and --max-documents.")
    contestants = [_Contestant(name, tokenizer) for name, tokenizer in load_all(tokenizers).items()]
    if not contestants:
        raise OptionError("Give at least one tokenizer to compare.")
    warn_if_not_compiled(*(contestant.tokenizer for contestant in contestants))
    if by not in (None, "file"):
        chosen = _OptionsWithGroup(**vars(chosen), by=str(by))
    for documents in document_batches(find(inputs, chosen), chosen):
        groups = _grouped(documents, by)
        if len(groups.keys() | contestants[0].groups.keys()) > MAX_GROUPS:
            raise OptionError(f"--by {by} makes more than {MAX_GROUPS} groups. Choose a field with fewer values.")
        for group, texts in groups.items():
            words = sum(len(text.split()) for text in texts)
            shared = {"documents": len(texts), "bytes": sum(map(utf8_size, texts)), "words": words}
            for contestant in contestants:
                contestant.add(group, texts, shared)
    if not contestants[0].groups:
        raise InputError("The input has no documents to compare on.")
    if contestants[0].groups.keys() == {"None"}:
        raise InputError(f"No record has a value in the field {by!r}. Check --by, or give --by file.")
    group_names = sorted(contestants[0].groups) if by else []
    return [contestant.row(group) for group in [None, *group_names] for contestant in contestants]
