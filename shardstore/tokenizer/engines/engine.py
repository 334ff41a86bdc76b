"""Encode in bulk: cut long texts, send each piece to the fastest engine that is right for it, and audit the result."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from shardstore.errors import RecordError, TokenizerError
from shardstore.order import hash64
from shardstore.tokenizer.base import Flat, Tokenizer, unflatten
from shardstore.tokenizer.engines.fast import is_failure

PIECE = 1 << 16  # characters; a longer text is cut where its ids provably don't change
REFERENCE_GROUP = 1 << 17  # characters a call; the reference needs about 150 bytes of memory for each byte
FAST_GROUP = 1 << 20
LONGEST_UNCUT = 1 << 26  # characters that the reference is asked to take in one piece
AUDIT_ONE_IN = 1000


def cut(text: str, tokenizer: Tokenizer) -> list[str]:
    pieces, start = [], 0
    while tokenizer.cut_points and len(text) - start > PIECE:
        match = tokenizer.cut_points.search(text, start + PIECE // 2)
        if match is None:
            break
        pieces.append(text[start : match.end()])
        start = match.end()
    return [*pieces, text[start:]]


def _groups(texts: list[str], size: int) -> Iterator[list[str]]:
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
    stops = [*(np.flatnonzero(np.diff(ends // size)) + 1).tolist(), len(texts)]
    return (texts[start:stop] for start, stop in zip([0, *stops], stops))


def _join(parts: list[Flat]) -> Flat:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([ids for ids, _ in parts]), np.concatenate([lengths for _, lengths in parts])


class Engine:
    """Gives a tokenizer's ids, and counts in `characters` how much text each engine took."""

    def __init__(self, tokenizer: Tokenizer, *, parse: bool = False, fast: bool = True) -> None:
        self.tokenizer, self.parse = tokenizer, parse
        self.accelerator = tokenizer.accelerator(parse) if fast else None
        self.characters: Counter[str] = Counter()
        self._seen = 0

    def encode(self, texts: list[str]) -> Flat:
        if not texts:
            return np.zeros(0, np.uint32), np.zeros(0, np.int64)
        if max(map(len, texts)) <= PIECE:
            return self._encode_pieces(texts)
        cuts = [cut(text, self.tokenizer) if len(text) > PIECE else [text] for text in texts]
        ids, lengths = self._encode_pieces([piece for pieces in cuts for piece in pieces])
        return ids, np.add.reduceat(lengths, np.cumsum([0, *map(len, cuts)])[:-1])

    def _encode_pieces(self, texts: list[str]) -> Flat:
        if self.accelerator is None:
            return self._reference(texts)
        refused = [i for i, accepted in enumerate(map(self.accelerator.accepts, texts)) if not accepted]
        parts: list[Flat] = []
        start = 0
        for stop in [*refused, len(texts)]:
            if start < stop:
                parts += map(self._accelerated, _groups(texts[start:stop], FAST_GROUP))
            if stop < len(texts):
                parts.append(self._reference([texts[stop]]))
            start = stop + 1
        return _join(parts)

    def _reference(self, texts: list[str]) -> Flat:
        if (longest := max(map(len, texts))) > LONGEST_UNCUT:
            raise RecordError(
                f"{longest:,} characters in a row offer no place where {self.tokenizer.name} can cut them safely, "
                f"and the limit is {LONGEST_UNCUT:,}. Split the document, for example with --split-on"
            )
        self.characters[self.tokenizer.library] += sum(map(len, texts))
        return _join([self.tokenizer.encode_flat(group, self.parse) for group in _groups(texts, REFERENCE_GROUP)])

    def _accelerated(self, texts: list[str]) -> Flat:
        assert self.accelerator is not None
        try:
            flat = self.accelerator.encode(texts)
            self._audit(texts, flat)
        except BaseException as error:
            if isinstance(error, AuditError) or not is_failure(error):
                raise
            if len(texts) == 1:
                return self._reference(texts)
            half = len(texts) // 2  # so that the other texts don't wait for the reference too
            return _join([self._accelerated(texts[:half]), self._accelerated(texts[half:])])
        self.characters[self.accelerator.name] += sum(map(len, texts))
        return flat

    def _audit(self, texts: list[str], flat: Flat) -> None:
        """Compare a hash-chosen sample with the reference, and always the start of an engine's first text."""
        assert self.accelerator is not None
        chosen = hash64(flat[1], np.arange(self._seen, self._seen + len(texts))) % AUDIT_ONE_IN == 0
        sample: list[tuple[str, np.ndarray | None]] = [(texts[0][:2000], None)] if not self._seen else []
        self._seen += len(texts)
        if chosen.any():
            rows = unflatten(flat)
            # Of a piece that couldn't be cut, the reference might not fit in memory.
            sample += [(texts[i][:PIECE], rows[i] if len(texts[i]) <= PIECE else None) for i in np.flatnonzero(chosen)]
        for text, ids in sample:
            ids = self.accelerator.encode([text])[0] if ids is None else ids
            if not np.array_equal(ids, self.tokenizer.encode_flat([text], self.parse)[0]):
                raise AuditError(
                    f"The audit found that {self.accelerator.name} gives other ids than {self.tokenizer.library} for "
                    f"the text that starts {text[:60]!r}. Run again with --engine reference, and please report this."
                )


class AuditError(TokenizerError):
    """An accelerator gave wrong ids, so nothing else that it made can be trusted."""
