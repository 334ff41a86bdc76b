"""`Encoder`: the steps that all kinds of documents share."""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardstore.chat.notes import Note
from shardstore.errors import RecordError
from shardstore.format.index import DTYPES, Framing, dtype_for
from shardstore.inputs.tally import Tally
from shardstore.pipeline.options import BuildOptions
from shardstore.records.documents import DocumentBatch
from shardstore.records.tokens import TokenBatch
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.markers import describe_framing, frame

NO_TOKENS = "documents with no tokens"
_OUT_OF_MEMORY = "there is not enough memory to tokenize the document. Cut it up, or use a larger machine"


def _framing_of(tokenizer: Tokenizer, options: BuildOptions) -> Framing:
    """Return the ids that go before and after each document. A conversation has its own markers, and gets none."""
    if options.is_chat:
        return Framing([], [])
    bos = True if options.bos is None and options.bos_token else options.bos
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
    def _tokenize(self, documents: DocumentBatch) -> tuple[TokenBatch, np.ndarray]:
        """Return the documents' tokens with no framing, and the size of each one's text in bytes."""

    def _encode(self, documents: DocumentBatch) -> DocumentBatch:
        """Return the documents with their framed tokens, less any that have no tokens."""
        tokens, text_sizes = self._tokenize(documents)
        documents = dataclasses.replace(documents, tokens=tokens, text_sizes=text_sizes)
        # A normalizer can erase a whole text. Framed, it is still a document; bare, it would be nothing.
        framed_lengths = np.diff(tokens.token_offsets) + len(self.framing.prefix + self.framing.suffix)
        has_tokens = (tokens.sequence_counts > 0) & (framed_lengths > 0)
        self.tally.count(NO_TOKENS, int((~has_tokens).sum()))
        documents = documents.where(has_tokens)
        return dataclasses.replace(documents, tokens=self._framed(documents.encoded))

    def _framed(self, tokens: TokenBatch) -> TokenBatch:
        """Put the framing around each document, or around each side of a preference pair."""
        if not self.options.is_preferences:
            return tokens.framed(self.framing.prefix, self.framing.suffix)
        sides = TokenBatch.from_lengths(tokens.ids, tokens.lengths, tokens.mask)
        sides = sides.framed(self.framing.prefix, self.framing.suffix)
        return dataclasses.replace(sides, sequence_counts=tokens.sequence_counts)

    def _report(self, notes: Iterable[Note]) -> None:
        """Count the notes in the tally. Call this last, since the documents of a failed batch are encoded again."""
        for note, count in Counter(notes).items():
            self.tally.count(note.cause, count)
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
