"""The native engine for one tokenizer: load it once, check it on a probe, and lend each thread an encoder."""

import contextlib
import importlib
import logging
import threading
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from shardstore import native
from shardstore.errors import RecordError, warn
from shardstore.texts import Texts
from shardstore.tokenizer import compiled
from shardstore.tokenizer.base import FINGERPRINT_TEXT, Tokenizer, unflatten
from shardstore.tokenizer.engines.kept_model import model_to_keep
from shardstore.tokenizer.engines.recipe import Recipe, UnsupportedError, check_vocab_size

if TYPE_CHECKING:
    from shardstore.native._native import Encoder, WordCounts

log = logging.getLogger(__name__)

# 260,000 pieces, in up to 13 MB for each thread. In a long build, the cache grows to two million pieces in 100 MB.
CACHE_BITS = 17
READERS = {"huggingface": "from_huggingface", "tiktoken": "from_tiktoken", "sentencepiece": "from_sentencepiece"}
_PROBE = [
    FINGERPRINT_TEXT,
    " ",
    "a",
    " leading and trailing \n \n ",
    "we're I'M she'Ll 'tis x'd x'\u017fx 007 3.14159 1,000,000 \u0663\u0664 \u00b2\u00bd",
    '\t\t{"a": [1, 2]} -->\r\n\r\n\x00\x7f\x85\u00a0\u2003\u2028\u3000\ufeff\ufffd /path//\n/x',
    "a \u2581 b",
    "\U0001f469\u200d\U0001f52c \u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e35 \u0928\u092e\u0938\u094d\u0924\u0947 " + "=" * 99,
]


class NativeResult(NamedTuple):
    ids: np.ndarray
    lengths: np.ndarray  # 0 for an unproven text
    unproven: np.ndarray  # the numbers of the texts that were left for the reference
    characters: int  # in the texts that were encoded


class NativeEngine:
    """One tokenizer's tables in the C extension. Threads may share it. `portable` turns AVX2 off, for the tests."""

    name = "native"

    def __init__(self, recipe: Recipe, vocab_size: int, *, cache_bits: int = CACHE_BITS, portable: bool = False):
        self.recipe = recipe
        self._dtype = np.dtype("<u2" if vocab_size <= 1 << 16 else "<i4")
        self._cache_bits = cache_bits
        self._portable = portable
        self._idle: list[Encoder] = []
        try:
            self._model = native.extension.new_model(recipe.tables(self._dtype.itemsize))
        except ValueError:
            raise UnsupportedError("a token is very long, or its vocabulary contradicts itself") from None

    def to_compile(self) -> compiled.Contents:
        """Return what a compiled file keeps of the engine. It points into the engine, so use it at once."""
        return model_to_keep(self.recipe.model, native.extension.merge_table(self._model))

    def _take_encoder(self) -> "Encoder":
        try:
            return self._idle.pop()
        except IndexError:
            return native.extension.new_encoder(self._model, self._cache_bits, self._portable)

    def count_words(self, counts: "WordCounts", texts: Texts) -> np.ndarray:
        """Add the texts' words to `counts`. Return the numbers of the texts that were left for the reference."""
        encoder = self._take_encoder()
        is_unproven = np.zeros(len(texts), bool)
        try:
            native.extension.count_words(counts, encoder, self.recipe.oracle, texts, is_unproven)
        finally:
            self._idle.append(encoder)
        return np.flatnonzero(is_unproven)

    def encode(self, texts: Texts) -> NativeResult:
        encoder = self._take_encoder()
        lengths = np.empty(len(texts), np.int64)
        try:
            ids, characters = native.extension.encode(encoder, self.recipe.oracle, texts, lengths)
        finally:
            self._idle.append(encoder)
        unproven = np.flatnonzero(lengths < 0)
        lengths[unproven] = 0
        return NativeResult(np.frombuffer(ids, self._dtype), lengths, unproven, characters)


def recipe_of(tokenizer: Tokenizer, parse: bool) -> Recipe:
    check_vocab_size(tokenizer.vocab_size)
    reader = importlib.import_module(f"shardstore.tokenizer.engines.{READERS[tokenizer.kind]}")
    return reader.read(tokenizer, parse)


def first_difference(tokenizer: Tokenizer, texts: list[str], rows: list[np.ndarray], parse: bool) -> str | None:
    """Return the first text to which the reference doesn't give the ids in its row, or None if there is none.

    A reduced model can only agree. If it doesn't, it may have lacked a token, so the whole one has the last word.
    """
    with contextlib.suppress(RecordError):
        reduced = tokenizer.encode_reduced(texts, parse)
        if reduced is not None and all(map(np.array_equal, rows, unflatten(reduced))):
            return None
    for text, row in zip(texts, rows):
        try:
            if not np.array_equal(row, tokenizer.encode_flat([text], parse)[0]):
                return text
        except RecordError:
            return text
    return None


def _passes_probe(engine: NativeEngine, tokenizer: Tokenizer, parse: bool) -> bool:
    """Return whether the engine gives the reference's ids on some awkward texts.

    Those include the first and the last added tokens, in several surroundings.
    """
    added = [*tokenizer.special_tokens, *engine.recipe.raw_tokens, *engine.recipe.normalized_tokens]
    texts = _PROBE + [f"{token}a {token} b{token}{token}\n" for token in dict.fromkeys(added[:16] + added[-16:])]
    ours = engine.encode(Texts.of(texts))
    rows = unflatten((ours.ids, ours.lengths))
    proven = [i for i in range(len(texts)) if i not in ours.unproven]
    return first_difference(tokenizer, [texts[i] for i in proven], [rows[i] for i in proven], parse) is None


def _keep(engine: NativeEngine, tokenizer: Tokenizer) -> None:
    """Write the tokenizer's compiled file, if it lacks one and is large enough to gain from it."""
    if tokenizer.compiled_path and not tokenizer.compiled and tokenizer.vocab_size >= compiled.SMALLEST_VOCABULARY:
        compiled.save_compiled(tokenizer.compiled_path, tokenizer.to_compile() | engine.to_compile())


def _load(tokenizer: Tokenizer, parse: bool) -> NativeEngine | str:
    """Return the engine, or else the reason why there can be none."""
    try:
        engine = NativeEngine(recipe_of(tokenizer, parse), tokenizer.vocab_size)
    except UnsupportedError as error:
        log.info("%s runs on %s, not on the native engine, because %s.", tokenizer.name, tokenizer.library, error)
        return str(error)
    if not _passes_probe(engine, tokenizer, parse):
        warn(f"The native engine gave other ids than the reference for {tokenizer.name}, so the reference will run.")
        return "it failed its check"
    _keep(engine, tokenizer)
    return engine


_loaded: WeakKeyDictionary[Tokenizer, dict[bool, NativeEngine | str]] = WeakKeyDictionary()
_loading = threading.Lock()


def _loaded_once(tokenizer: Tokenizer, parse: bool) -> NativeEngine | str | None:
    if not native.IS_COMPILED or tokenizer.kind not in READERS:
        return None
    with _loading:
        engines = _loaded.setdefault(tokenizer, {})
        if parse not in engines:
            engines[parse] = _load(tokenizer, parse)
        return engines[parse]


def native_engine(tokenizer: Tokenizer, parse: bool) -> NativeEngine | None:
    """Return the tokenizer's native engine, which is loaded only once, or None if it can't have one.

    With `parse`, text that spells a special token becomes its id.
    """
    engine = _loaded_once(tokenizer, parse)
    return engine if isinstance(engine, NativeEngine) else None


def warn_if_unsupported(tokenizer: Tokenizer, parse: bool) -> None:
    reason = _loaded_once(tokenizer, parse)
    if isinstance(reason, str):
        warn(
            f"Tokenizing will be many times slower than usual. {tokenizer.name} must run in {tokenizer.library}, and "
            f"not on the native engine, because {reason}. To accept that without a warning, give --engine reference."
        )


def warn_if_not_compiled(*tokenizers: Tokenizer) -> None:
    if not native.IS_COMPILED and any(tokenizer.kind != "bytes" for tokenizer in tokenizers):
        warn(
            f"Tokenizing will be many times slower than it could be, with the same ids. The native engine is "
            f"missing: {native.why_missing()}. Fix that, and install shardstore again."
        )
