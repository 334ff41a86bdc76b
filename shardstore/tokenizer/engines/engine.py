"""`Engine`: send each text to the native engine if that is sure to be right for it, and else to the reference."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardstore.ranges import offsets_of
from shardstore.texts import Texts
from shardstore.tokenizer.base import Flat, Tokenizer
from shardstore.tokenizer.engines.audit import Auditor
from shardstore.tokenizer.engines.isolate import isolated
from shardstore.tokenizer.engines.native import NativeResult, native_engine
from shardstore.tokenizer.engines.reference import encode_with_reference

LARGEST_IN_PROCESS = 1 << 26  # bytes; the native engine needs up to 25 for each


class Engine:
    """An encoder of many texts at once for one tokenizer. It counts in `characters` how much text each engine took.

    With `parse`, text that spells a special token becomes its id. Without `fast`, only the reference runs.
    """

    def __init__(self, tokenizer: Tokenizer, *, parse: bool = False, fast: bool = True) -> None:
        self.tokenizer = tokenizer
        self.parse = parse
        self.fast = fast
        self.native = native_engine(tokenizer, parse) if fast else None
        self.characters: Counter[str] = Counter()
        self._auditor = Auditor(self.native, tokenizer, parse) if self.native else None
        self._defers_audit = False

    def __getstate__(self) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer, "parse": self.parse, "fast": self.fast}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Engine.__init__(self, state["tokenizer"], parse=state["parse"], fast=state.get("fast", True))

    def encode(self, texts: Sequence[str]) -> Flat:
        if not len(texts):
            return np.zeros(0, np.uint32), np.zeros(0, np.int64)
        if self.tokenizer.kind == "bytes" and not self.parse:
            return self._encode_bytes(Texts.of(texts))
        if self.native is None:
            return self._encode_with_reference(texts)
        texts = Texts.of(texts)
        if texts.sizes.max() > LARGEST_IN_PROCESS:
            result = isolated(self.encode_natively, texts)
        else:
            result = self.encode_natively(texts)
        if result.characters:
            self.characters[self.native.name] += result.characters
        if not len(result.unproven):
            return result.ids, result.lengths
        return _filled_in(result, self._encode_with_reference(texts[result.unproven]))

    def encode_natively(self, texts: Texts) -> NativeResult:
        assert self.native is not None
        assert self._auditor is not None
        result = self.native.encode(texts)
        self._auditor.take_samples(texts, result)
        if not self._defers_audit:
            self._auditor.check()
        return result

    @contextlib.contextmanager
    def audited_at_end(self) -> Iterator[None]:
        """Let the audit's samples gather until the block ends. Until then, none of the ids may count as final."""
        self._defers_audit = True
        try:
            yield
        finally:
            self._defers_audit = False
        if self._auditor is not None:
            self._auditor.check()

    def _encode_bytes(self, texts: Texts) -> Flat:
        """Encode for the `bytes` tokenizer, which NumPy does without the GIL and without making strings."""
        is_first_byte = texts.joined().view(np.int8) >= -0x40  # all but 0x80 to 0xBF
        self.characters["bytes"] += int(np.count_nonzero(is_first_byte))
        return self.tokenizer.encode_flat(texts)

    def _encode_with_reference(self, texts: Sequence[str]) -> Flat:
        strings = list(texts)
        flat = encode_with_reference(self.tokenizer, strings, self.parse)
        self.characters[self.tokenizer.library] += sum(map(len, strings))
        return flat


def _filled_in(result: NativeResult, missing: Flat) -> Flat:
    """Put the reference's ids where the native engine left the unproven texts out."""
    missing_ids, missing_lengths = missing
    places = offsets_of(result.lengths)[result.unproven]
    lengths = result.lengths.copy()
    lengths[result.unproven] = missing_lengths
    return np.insert(result.ids, np.repeat(places, missing_lengths), missing_ids), lengths
