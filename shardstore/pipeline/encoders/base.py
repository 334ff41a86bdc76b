"""`Encoder`: the steps that all kinds of documents share."""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardstore.chat.notes import SPELLED, Note
from shardstore.errors import RecordError
from shardstore.format.index import DTYPES, Framing, dtype_for
from shardstore.inputs.tally import Tally
from shardstore.pipeline.options import BuildOptions
from shardstore.records.documents import DocumentBatch
from shardstore.records.tokens import TokenBatch
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.markers import describe_framing, frame
from shardstore.tokenizer.spelled import special_spellings

NO_TOKENS = "documents with no tokens"
FRAMED_ALREADY = "documents that had their BOS or EOS already"
_OUT_OF_MEMORY = "there is not enough memory to tokenize the document. Cut it up, or use a larger machine"


def _framing_of(tokenizer: Tokenizer, options: BuildOptions) -> Framing:
    """Return the ids that go before and after each document. A conversation has its own markers, and gets none."""
    if options.is_chat:
        return Framing([], [])
    bos = True if options.bos is None and options.bos_token else options.bos
    if options.ids_field:  # Ids get only the markers that are asked for.
        return Framing(*frame(tokenizer, bool(bos), bool(options.eos_token if options.eos is None else options.eos)))
    eos = True if options.eos is None and not options.is_text else options.eos  # a completion must learn to end
    return Framing(*frame(tokenizer, bos, eos))


class Encoder(ABC):
    """Gives documents their tokens. A subclass tokenizes them, and this class adds the framing and reports faults."""

    warnings: Sequence[str] = ()  # about the options, before any document is read

    def __init__(self, tokenizer: Tokenizer, options: BuildOptions, tally: Tally, engines: list[Engine]) -> None:
        self.tokenizer = tokenizer
        self.options = options
        self.tally = tally
        self.engines = engines
        self.dtype = DTYPES[dtype_for(tokenizer.vocab_size)]
        self.framing = _framing_of(tokenizer, options)
        self.spellings = special_spellings(tokenizer)

    @property
    def characters(self) -> Counter[str]:
        """How many characters each engine has encoded."""
        return sum((engine.characters for engine in self.engines), Counter())

    @contextlib.contextmanager
    def audited_at_end(self) -> Iterator[None]:
        """Have the engines check their samples together, when the block ends."""
        with contextlib.ExitStack() as stack:
            for engine in self.engines:
                stack.enter_context(engine.audited_at_end())
            yield

    def describe_markers(self) -> str:
        return describe_framing(self.tokenizer, self.framing.prefix, self.framing.suffix)

    @abstractmethod
    def _tokenize(self, documents: DocumentBatch) -> DocumentBatch:
        """Return the documents with the sizes of their texts, and with their tokens, which have no framing yet."""

    def _notes_on_spelling(self, *sides: Texts) -> list[Note]:
        """Return a note for each document that spells a special token in one of its sides, if that stays text."""
        if self.options.parses_special_text:
            return []
        return [SPELLED] * int(np.any([self.spellings.found_in(texts) for texts in sides], axis=0).sum())

    def _encode(self, documents: DocumentBatch) -> DocumentBatch:
        """Return the documents with their framed tokens, less any that have no tokens."""
        documents = self._tokenize(documents)
        tokens = documents.encoded
        # A normalizer can erase a whole text. Framed, it is still a document; bare, it would be nothing.
        framed_lengths = np.diff(tokens.token_offsets) + len(self.framing.prefix + self.framing.suffix)
        has_tokens = (tokens.sequence_counts > 0) & (framed_lengths > 0)
        self.tally.count(NO_TOKENS, int((~has_tokens).sum()))
        documents = documents.where(has_tokens)
        return dataclasses.replace(documents, tokens=self._framed(documents.encoded))

    def _own_ending(self, tokens: TokenBatch) -> np.ndarray:
        """Return how many of each document's last tokens are its own EOS: 0, 1, or 2 with a line break after it."""
        sizes = np.diff(tokens.token_offsets)
        last, before_last = (tokens.ids.take(tokens.token_offsets[1:] - back, mode="clip") for back in (1, 2))
        (eos,) = self.framing.suffix
        ending = ((last == eos) & (sizes >= 1)).astype(np.int64)
        if not self.options.ids_field:  # ChatML's templates, for one, print a line break after the last EOS.
            for i in np.flatnonzero((before_last == eos) & (last != eos) & (sizes >= 2)).tolist():
                ending[i] = 2 * self.tokenizer.decode([int(last[i])]).isspace()
        return ending

    def _framed_once(self, tokens: TokenBatch) -> TokenBatch:
        """Put the framing around each document. Where a document may hold its own markers, those aren't doubled."""
        prefix, suffix = self.framing.prefix, self.framing.suffix
        if not (self.options.parses_special_text or self.options.ids_field) or not len(tokens.ids):
            return tokens.framed(prefix, suffix)
        heads = tails = np.zeros(len(tokens), np.int64)
        if suffix:
            tails = self._own_ending(tokens)
        if prefix:
            has_room = np.diff(tokens.token_offsets) > tails
            heads = (has_room & (tokens.ids.take(tokens.token_offsets[:-1], mode="clip") == prefix[0])).astype(np.int64)
        self.tally.count(FRAMED_ALREADY, int(np.count_nonzero(heads + tails)))
        framed = tokens.trimmed(heads, tails).framed(prefix, suffix)
        if suffix and tokens.mask is not None and framed.mask is not None:
            # A document's own EOS keeps its mask. After a row of ids, an added one takes that of the row's last token,
            # or a row that was cut within its prompt would teach the model to stop there.
            back = np.maximum(tails, np.diff(tokens.token_offsets) > 0) if self.options.ids_field else tails
            ends = back > 0
            framed.mask[framed.token_offsets[1:][ends] - 1] = tokens.mask[(tokens.token_offsets[1:] - back)[ends]]
        return framed

    def _framed(self, tokens: TokenBatch) -> TokenBatch:
        """Put the framing around each document, or around each side of a preference pair."""
        if not self.options.is_preferences:
            return self._framed_once(tokens)
        sides = self._framed_once(TokenBatch.from_lengths(tokens.ids, tokens.lengths, tokens.mask))
        return dataclasses.replace(sides, sequence_counts=tokens.sequence_counts)

    def _report(self, notes: Iterable[Note]) -> None:
        """Count the notes in the tally. Call this last, since the documents of a failed batch are encoded again."""
        for note, count in Counter(notes).items():
            self.tally.count(note.cause, count)
            if note.warning:
                self.tally.warn(note.warning)

    def encode(self, documents: DocumentBatch) -> Iterator[DocumentBatch]:
        """Yield the documents in order, with their tokens.

        If the batch fails, each document is tried alone, so that the bad one can be named.
        """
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
