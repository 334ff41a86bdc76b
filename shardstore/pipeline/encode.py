"""From parsed documents to framed ids: text, lines, pairs or conversations."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from shardstore.chat.messages import read_messages
from shardstore.errors import OptionError, RecordError
from shardstore.format.documents import Documents, edges
from shardstore.format.index import DTYPES, dtype_for
from shardstore.inputs.batch import Tally
from shardstore.inputs.records import Records
from shardstore.pipeline.options import BuildOptions
from shardstore.tokenizer.base import Tokenizer, unflatten, utf8_size
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.composite import CompositeTokenizer
from shardstore.tokenizer.markers import frame

NO_TOKENS = "documents with no tokens"


@dataclass(frozen=True)
class Encoded:
    values: list[Any]
    documents: Documents
    sizes: np.ndarray  # of each document's text, in UTF-8 bytes

    def where(self, keep: np.ndarray) -> "Encoded":
        if keep.all():
            return self
        values = [value for value, kept in zip(self.values, keep.tolist()) if kept]
        return Encoded(values, self.documents.where(keep), self.sizes[keep])


def with_markers(tokenizer: Tokenizer, options: BuildOptions) -> Tokenizer:
    named = {"bos": options.bos_token, "eos": options.eos_token}
    chosen = {role: tokenizer.token_id(spelling) for role, spelling in named.items() if spelling is not None}
    return tokenizer.with_roles(tokenizer.special_ids | chosen)


def framing(tokenizer: Tokenizer, options: BuildOptions) -> tuple[list[int], list[int]]:
    if options.messages_field:
        return [], []
    bos = True if options.bos is None and options.bos_token else options.bos
    eos = True if options.eos is None and options.prompt_field else options.eos  # a completion must learn to end
    return frame(tokenizer, bos, eos)


def _sizes(texts: list[str]) -> np.ndarray:
    return np.fromiter(map(utf8_size, texts), np.int64, len(texts))


class Encoder:
    """`today` is the date that a chat template sees: the same for all workers, and after a resume."""

    def __init__(self, tokenizer: Tokenizer, options: BuildOptions, tally: Tally, today: datetime) -> None:
        self.tokenizer, self.options, self.tally = tokenizer, options, tally
        self.dtype = DTYPES[dtype_for(tokenizer.vocab_size)]
        self.prefix, self.suffix = framing(tokenizer, options)
        self.engines: list[Engine] = []
        self.layout: Any = None
        fast = options.engine == "auto"
        if isinstance(tokenizer, CompositeTokenizer):
            if not options.prompt_field:
                raise OptionError("A composite tokenizer is for pairs: give --prompt-field and --completion-field.")
            self.engines = [Engine(side, fast=fast) for side in tokenizer.sides.values()]
        elif options.messages_field and options.roles is None:
            from shardstore.chat.template import TemplateLayout

            self.layout = TemplateLayout(tokenizer, today, fast=fast)
            self.engines = [self.layout.engine]
        else:
            self.engines = [Engine(tokenizer, parse=options.special_text == "parse", fast=fast)]
        if options.roles is not None:
            from shardstore.chat.roles import RoleLayout

            self.layout = RoleLayout(self.engines[0], options.roles)
        if options.prompt_field:
            self.separator, self.separator_size = self._separator()

    def _separator(self) -> tuple[list[int], int]:
        tokenizer, text = self.tokenizer, self.options.pair_separator
        if text is None and "sep" in tokenizer.special_ids:
            return [tokenizer.special_ids["sep"]], 0
        text = "\n" if text is None else text
        if text in tokenizer.special_tokens:
            return [tokenizer.special_tokens[text]], 0
        # Encoded as it would be after other text: at a text's start, some tokenizers put a space before it.
        lead, ids = tokenizer.encode("a"), tokenizer.encode("a" + text, special_text="parse")
        ids = ids[len(lead) :] if ids[: len(lead)] == lead else tokenizer.encode(text, special_text="parse")
        if text and not ids:
            raise OptionError(f"{tokenizer.name} makes no token of {text!r}. Give another --pair-separator.")
        return ids, int(tokenizer.token_bytes[ids].sum())

    @property
    def characters(self) -> Counter[str]:
        """How much text each engine took."""
        return sum((engine.characters for engine in self.engines), Counter())

    def _texts(self, texts: list[str]) -> tuple[Documents, np.ndarray]:
        ids, lengths = self.engines[0].encode(texts)
        return Documents.whole(ids.astype(self.dtype, copy=False), lengths), _sizes(texts)

    def _lines(self, texts: list[str]) -> tuple[Documents, np.ndarray]:
        rows = [[line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] for text in texts]
        kept = [[line for line in row if line and not line.isspace()] for row in rows]
        lines, sizes = self._texts([line for row in kept for line in row])
        firsts = edges(np.array([len(row) for row in kept]))[:-1]
        filled = lines.lengths > 0
        if blank := sum(map(len, rows)) - int(filled.sum()):
            self.tally.counts["blank lines"] += blank
        counts = np.add.reduceat(filled, firsts, dtype=np.int64)
        return Documents(lines.ids, lines.lengths[filled], counts), np.add.reduceat(sizes, firsts)

    def _pairs(self, pairs: list[tuple[str, str]]) -> tuple[Documents, np.ndarray]:
        offsets = getattr(self.tokenizer, "offsets", {})
        sides, sizes = [], np.full(len(pairs), self.separator_size)
        for name, engine, texts in zip(("prompt", "completion"), self.engines * 2, map(list, zip(*pairs))):
            ids, lengths = engine.encode(texts)
            sides.append(unflatten((ids.astype(self.dtype) + offsets.get(name, 0), lengths)))
            sizes += _sizes(texts)
        separator = np.array(self.separator, self.dtype)
        runs = [run for prompt, completion in zip(*sides) for run in (prompt, separator, completion)]
        lengths = np.array([len(run) for run in runs])
        mask = np.repeat(np.tile([False, False, True], len(pairs)), lengths)
        return Documents.whole(np.concatenate(runs), lengths.reshape(-1, 3).sum(1), mask), sizes

    def _conversations(self, values: list[Any]) -> tuple[Documents, np.ndarray]:
        rendered = [self.layout.render(read_messages(value)) for value in values]
        if not all(one.mask[1:].any() for one in rendered):
            raise RecordError("the conversation has nothing to score: it needs a reply from the assistant")
        ids, masks, sizes, omitted = zip(*rendered)
        if any(omitted):
            self.tally.counts["messages or tool calls that the layout leaves out"] += sum(omitted)
        lengths = np.array([len(row) for row in ids])
        return Documents.whole(np.concatenate(ids).astype(self.dtype), lengths, np.concatenate(masks)), np.array(sizes)

    def _encode(self, values: list[Any]) -> Encoded:
        options = self.options
        if options.messages_field:
            encoded = Encoded(values, *self._conversations(values))
        elif options.prompt_field:
            encoded = Encoded(values, *self._pairs(values))
        else:
            encoded = Encoded(values, *(self._lines if options.sentences else self._texts)(values))
        # A normalizer can erase a whole text. Framed, it is still a document; bare, it would be nothing.
        framed = len(self.prefix + self.suffix)
        filled = (encoded.documents.counts > 0) & (np.diff(encoded.documents.starts) + framed > 0)
        if not filled.all():
            self.tally.counts[NO_TOKENS] += int((~filled).sum())
            encoded = encoded.where(filled)
        return Encoded(encoded.values, encoded.documents.framed(self.prefix, self.suffix), encoded.sizes)

    def encode(self, records: Records) -> Iterator[Encoded]:
        """Yield the records' documents in order. One that can't be encoded is reported with its place."""
        spans = [(0, len(records.values))]
        while spans:
            start, stop = spans.pop()
            try:
                encoded = self._encode(records.values[start:stop])
            except (RecordError, MemoryError) as error:
                if stop - start == 1:
                    self.tally.reject(records.place(start), str(error) or "no memory", self.options.on_error)
                else:
                    spans += [(i, i + 1) for i in reversed(range(start, stop))]
            else:
                yield encoded
