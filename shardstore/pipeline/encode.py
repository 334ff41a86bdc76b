"""From parsed documents to framed ids. There is one encoder each for texts, lines, pairs and conversations."""

import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from shardstore.chat.messages import Layout, read_messages
from shardstore.errors import OptionError, RecordError
from shardstore.format.index import DTYPES, Framing, dtype_for
from shardstore.inputs.tally import Tally
from shardstore.native.arrays import join_ranges
from shardstore.pipeline.options import BuildOptions
from shardstore.records.documents import DocumentBatch
from shardstore.records.tokens import TokenBatch
from shardstore.texts import Texts, offsets_of
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.composite import CompositeTokenizer
from shardstore.tokenizer.markers import describe_framing, frame

NO_TOKENS = "documents with no tokens"
_OUT_OF_MEMORY = "there is not enough memory to tokenize the document. Cut it up, or use a larger machine"


def with_markers(tokenizer: Tokenizer, options: BuildOptions) -> Tokenizer:
    """The tokenizer with the BOS and the EOS that the options name."""
    named = {"bos": options.bos_token, "eos": options.eos_token}
    ids = {role: tokenizer.token_id(spelling) for role, spelling in named.items() if spelling is not None}
    return tokenizer.with_special_ids(tokenizer.special_ids | ids) if ids else tokenizer


def framing_of(tokenizer: Tokenizer, options: BuildOptions) -> Framing:
    if options.messages_field:
        return Framing([], [])
    bos = True if options.bos is None and options.bos_token else options.bos
    eos = True if options.eos is None and options.prompt_field else options.eos  # a completion must learn to end
    return Framing(*frame(tokenizer, bos, eos))


class Encoder(ABC):
    def __init__(self, tokenizer: Tokenizer, options: BuildOptions, tally: Tally, engines: list[Engine]) -> None:
        self.tokenizer, self.options, self.tally, self.engines = tokenizer, options, tally, engines
        self.dtype = DTYPES[dtype_for(tokenizer.vocab_size)]
        self.framing = framing_of(tokenizer, options)

    @property
    def characters(self) -> Counter[str]:
        """How much text each engine took."""
        return sum((engine.characters for engine in self.engines), Counter())

    def describe_markers(self) -> str:
        return describe_framing(self.tokenizer, self.framing.prefix, self.framing.suffix)

    @abstractmethod
    def _tokenize(self, values: Sequence[Any]) -> tuple[TokenBatch, np.ndarray]:
        """The documents' tokens with no framing, and the size of each one's text in bytes."""

    def _encode(self, documents: DocumentBatch) -> DocumentBatch:
        tokens, text_sizes = self._tokenize(documents.values)
        documents = dataclasses.replace(documents, tokens=tokens, text_sizes=text_sizes)
        # A normalizer can erase a whole text. Framed, it is still a document; bare, it would be nothing.
        framed_lengths = np.diff(tokens.token_offsets) + len(self.framing.prefix + self.framing.suffix)
        has_tokens = (tokens.sequence_counts > 0) & (framed_lengths > 0)
        self.tally.count(NO_TOKENS, int((~has_tokens).sum()))
        documents = documents.where(has_tokens)
        return dataclasses.replace(documents, tokens=documents.encoded.framed(self.framing.prefix, self.framing.suffix))

    def encode(self, documents: DocumentBatch) -> Iterator[DocumentBatch]:
        """Yield the documents in order, with their tokens. If the batch fails, each is tried alone, to name it."""
        try:
            encoded = self._encode(documents)
        except RecordError as error:
            reason = str(error)
        except MemoryError:
            reason = _OUT_OF_MEMORY
        else:
            yield encoded
            return
        if len(documents) == 1:
            self.tally.reject(documents.origins.place(0), reason, self.options.on_error)
            return
        for i in range(len(documents)):
            yield from self.encode(documents.between(i, i + 1))


class TextEncoder(Encoder):
    def _tokenize(self, values: Sequence[str]) -> tuple[TokenBatch, np.ndarray]:
        texts = Texts.of(values)
        ids, lengths = self.engines[0].encode(texts)
        return TokenBatch.from_lengths(ids.astype(self.dtype, copy=False), lengths), texts.sizes


class LineEncoder(TextEncoder):
    """Each line that isn't blank is a sequence of its document."""

    def _tokenize(self, values: Sequence[str]) -> tuple[TokenBatch, np.ndarray]:
        all_lines = [[line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] for text in values]
        kept_lines = [[line for line in lines if line and not line.isspace()] for lines in all_lines]
        tokens, line_sizes = super()._tokenize([line for lines in kept_lines for line in lines])
        has_tokens = tokens.lengths > 0
        self.tally.count("blank lines", sum(map(len, all_lines)) - int(has_tokens.sum()))
        first_lines = offsets_of(np.array([len(lines) for lines in kept_lines]))[:-1]
        sequence_counts = np.add.reduceat(has_tokens, first_lines, dtype=np.int64)
        text_sizes = np.add.reduceat(line_sizes, first_lines)
        return TokenBatch(tokens.ids, tokens.lengths[has_tokens], sequence_counts), text_sizes


def _separator_of(tokenizer: Tokenizer, text: str | None) -> tuple[list[int], int]:
    """The ids between a prompt and its completion, and how many bytes of text they stand for."""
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


class PairEncoder(Encoder):
    """A prompt, a separator and a completion, of which only the last is scored. It has an engine for each side."""

    def __init__(self, tokenizer: Tokenizer, options: BuildOptions, tally: Tally, engines: list[Engine]) -> None:
        super().__init__(tokenizer, options, tally, engines)
        self.separator, self.separator_size = _separator_of(tokenizer, options.pair_separator)
        self.id_offsets = tokenizer.offsets if isinstance(tokenizer, CompositeTokenizer) else {}

    def _encode_side(self, engine: Engine, texts: Texts, side: str) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = engine.encode(texts)
        return ids.astype(self.dtype) + self.id_offsets.get(side, 0), lengths

    def _tokenize(self, values: Sequence[tuple[str, str]]) -> tuple[TokenBatch, np.ndarray]:
        prompts, completions = map(Texts.of, zip(*values))
        prompt_ids, prompt_lengths = self._encode_side(self.engines[0], prompts, "prompt")
        completion_ids, completion_lengths = self._encode_side(self.engines[1], completions, "completion")

        # All the ids stand in one array, and each pair is three runs of it. These two have the shape (pairs, 3).
        ids = np.concatenate([prompt_ids, np.array(self.separator, self.dtype), completion_ids])
        separator_lengths = np.full(len(values), len(self.separator))
        lengths = np.stack([prompt_lengths, separator_lengths, completion_lengths], axis=1)
        separator_starts = np.full(len(values), len(prompt_ids))
        completion_starts = offsets_of(completion_lengths)[:-1] + len(prompt_ids) + len(self.separator)
        starts = np.stack([offsets_of(prompt_lengths)[:-1], separator_starts, completion_starts], axis=1)

        joined = join_ranges(ids, starts.ravel(), (starts + lengths).ravel())
        mask = np.repeat(np.tile([False, False, True], len(values)), lengths.ravel())
        text_sizes = prompts.sizes + self.separator_size + completions.sizes
        return TokenBatch.from_lengths(joined, lengths.sum(axis=1), mask), text_sizes


class ChatEncoder(Encoder):
    def __init__(self, tokenizer: Tokenizer, options: BuildOptions, tally: Tally, layout: Layout) -> None:
        super().__init__(tokenizer, options, tally, [layout.engine])
        self.layout = layout

    def describe_markers(self) -> str:
        return f"those of the {'role spec' if self.options.roles else 'chat template'}"

    def _tokenize(self, values: Sequence[Any]) -> tuple[TokenBatch, np.ndarray]:
        chats = [self.layout.render(read_messages(value)) for value in values]
        if not all(chat.mask[1:].any() for chat in chats):
            raise RecordError("the conversation has nothing to score: it needs a reply from the assistant")
        self.tally.count("messages or tool calls that the layout leaves out", sum(chat.omitted for chat in chats))
        ids = np.concatenate([chat.ids for chat in chats]).astype(self.dtype)
        lengths = np.array([len(chat.ids) for chat in chats])
        mask = np.concatenate([chat.mask for chat in chats])
        return TokenBatch.from_lengths(ids, lengths, mask), np.array([chat.size for chat in chats])


def _layout_for(tokenizer: Tokenizer, options: BuildOptions, today: datetime, fast: bool) -> Layout:
    if options.roles is not None:
        from shardstore.chat.roles import RoleLayout

        return RoleLayout(Engine(tokenizer, fast=fast), options.roles)
    from shardstore.chat.template import TemplateLayout

    return TemplateLayout(tokenizer, today, fast=fast)


def encoder_for(tokenizer: Tokenizer, options: BuildOptions, tally: Tally, today: datetime) -> Encoder:
    """`today` is the date that a chat template sees."""
    fast = options.engine == "auto"
    is_composite = isinstance(tokenizer, CompositeTokenizer)
    if options.prompt_field:
        sides = tokenizer.sides.values() if isinstance(tokenizer, CompositeTokenizer) else [tokenizer, tokenizer]
        return PairEncoder(tokenizer, options, tally, [Engine(side, fast=fast) for side in sides])
    if is_composite:
        raise OptionError("A composite tokenizer is for pairs: give --prompt-field and --completion-field.")
    if options.messages_field:
        return ChatEncoder(tokenizer, options, tally, _layout_for(tokenizer, options, today, fast))
    engine = Engine(tokenizer, parse=options.special_text == "parse", fast=fast)
    return (LineEncoder if options.sentences else TextEncoder)(tokenizer, options, tally, [engine])
