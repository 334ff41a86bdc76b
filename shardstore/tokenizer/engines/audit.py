"""Compare the native engine's ids with the reference's on a sample of the text, while a build runs."""

import threading

import numpy as np

from shardstore.errors import TokenizerError
from shardstore.order import hash64
from shardstore.ranges import offsets_of
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.engines.native import NativeEngine, NativeResult, first_difference

ONE_IN = 1000
# In bytes. The reference is far slower than the engine, so these keep the audit at about 5% of a build.
WINDOW = 1 << 11  # of a longer text, one stretch of this size is checked
LONG = 1 << 14  # a longer text counts as several
FIRST_BYTES = 256  # of an auditor's first text, which is always checked
MOST_WAITING = 1 << 15


class AuditError(TokenizerError):
    """The native engine gave wrong ids, so nothing else that it made can be trusted."""


class Auditor:
    def __init__(self, engine: NativeEngine, tokenizer: Tokenizer, parse: bool) -> None:
        self.engine = engine
        self.tokenizer = tokenizer
        self.parse = parse
        self.texts_seen = 0
        self._waiting: list[tuple[str, np.ndarray]] = []  # each sample that isn't checked yet, and the engine's ids
        self._lock = threading.Lock()  # for `_waiting`, since threads may share an engine

    def take_samples(self, texts: Texts, result: NativeResult) -> None:
        """Choose some of the texts, by a hash of their number and size. They are checked once enough are waiting."""
        if not self.texts_seen:
            self._take_stretch(texts, 0, 0, FIRST_BYTES)
        sizes = texts.sizes
        draws = hash64(sizes, np.arange(self.texts_seen, self.texts_seen + len(texts)))
        self.texts_seen += len(texts)
        is_chosen = (draws % (ONE_IN * LONG)).astype(np.int64) < np.maximum(sizes, LONG)
        is_chosen[result.unproven] = False
        for i in np.flatnonzero(is_chosen).tolist():
            if sizes[i] > WINDOW:
                self._take_stretch(texts, i, int(draws[i] >> 32) % int(sizes[i] - WINDOW), WINDOW)
            else:
                start, stop = offsets_of(result.lengths)[i : i + 2]
                self._take(texts[i], result.ids[start:stop])

    def _take_stretch(self, texts: Texts, i: int, offset: int, size: int) -> None:
        """Encode a part of text i as a text of its own. The engine answers from the same cache."""
        start = texts.starts[i] + offset
        stretch = texts.data[start : min(start + size, texts.stops[i])].tobytes().decode(errors="ignore")
        result = self.engine.encode(Texts.of([stretch]))
        if not len(result.unproven):
            self._take(stretch, result.ids)

    def _take(self, text: str, ids: np.ndarray) -> None:
        with self._lock:
            self._waiting.append((text, ids.copy()))
            is_full = sum(len(text) for text, _ in self._waiting) >= MOST_WAITING
        if is_full:
            self.check()

    def check(self) -> None:
        """Check the waiting samples. Each call may have to make a reduced model, so it pays to let many gather."""
        with self._lock:
            samples, self._waiting = self._waiting, []
        if not samples:
            return
        texts = [text for text, _ in samples]
        rows = [ids for _, ids in samples]
        text = first_difference(self.tokenizer, texts, rows, self.parse)
        if text is not None:
            raise AuditError(
                f"The audit found that the native engine gives other ids than {self.tokenizer.library} for the text "
                f"that starts {text[:60]!r}. Run again with --engine reference, and please report this."
            )
