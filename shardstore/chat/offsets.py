"""Find where each token lies in its text, which the loss mask needs.

The tokenizer's own library, the reference, gives these offsets, but slowly. If a tokenizer keeps every byte, there is
a quicker way:

1. Look up the size of each token in bytes.
2. Take one off where the tokenizer has put in a space that the text lacks.
3. Check that the sizes add up to the size of the text. If they do, their running sums are the offsets.

For example:

    text      <s>Hi there            (SentencePiece puts a space before "Hi")
    tokens    <s>   _Hi   _there
    sizes     3     3-1   6
"""

import unicodedata

import numpy as np

from shardstore.ranges import offsets_of
from shardstore.tokenizer.base import utf8_size
from shardstore.tokenizer.engines.isolate import isolated
from shardstore.tokenizer.engines.reference import LONGEST_IN_PROCESS
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer
from shardstore.tokenizer.structure import SPACE_MARK, is_byte_level, kinds, steps

_ABOUT_SPACES = [
    {"type": "Prepend", "prepend": SPACE_MARK},
    {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK},
]


def _ask_reference(tokenizer: HuggingFaceTokenizer, text: str, renamed: bool) -> tuple[list[int], np.ndarray]:
    reference = tokenizer.renamed[0] if renamed else tokenizer.reference(parse=True)
    encoding = reference.encode(text, add_special_tokens=False)
    return encoding.ids, np.array(encoding.offsets).reshape(-1, 2)


def character_offsets(tokenizer: HuggingFaceTokenizer, text: str, renamed: bool) -> tuple[list[int], np.ndarray]:
    """Return the reference's ids, and their starts and ends in characters, as an array of the shape (tokens, 2).

    With `renamed`, the text calls the special tokens by the private names of `HuggingFaceTokenizer.renamed`.
    """
    if len(text) > LONGEST_IN_PROCESS:
        return isolated(_ask_reference, tokenizer, text, renamed)
    return _ask_reference(tokenizer, text, renamed)


def _is_sentencepiece_bpe(tokenizer: HuggingFaceTokenizer) -> bool:
    """Return whether this is BPE that changes a text only by marking its spaces, and perhaps by adding leading ones."""
    spec = tokenizer.spec
    is_plain = all(step in _ABOUT_SPACES for step in steps(spec, "normalizer"))
    is_plain = is_plain and kinds(spec, "pre_tokenizer") in ([], ["Metaspace"], ["Split"])
    has_odd_tokens = any(token.lstrip or token.rstrip or token.normalized for token in tokenizer.added.values())
    return spec["model"]["type"] == "BPE" and spec["model"].get("byte_fallback") and is_plain and not has_odd_tokens


def sums_by_text(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the sum of each text's values. Text i has the values from `bounds[i]` up to `bounds[i + 1]`.

    >>> sums_by_text(np.array([1, 2, 4]), np.array([0, 2, 2, 3])).tolist()
    [3, 0, 4]
    """
    sums = np.add.reduceat(np.append(values, values.dtype.type(0)), bounds)[:-1]
    return np.where(np.diff(bounds) > 0, sums, 0)


class TokenOffsets:
    """The tables for the quick way, which finds the offsets of tokens from their sizes."""

    def __init__(self, tokenizer: HuggingFaceTokenizer) -> None:
        self.is_byte_level = is_byte_level(tokenizer.spec) and set(kinds(tokenizer.spec, "normalizer")) <= {"NFC"}
        self.is_sentencepiece = _is_sentencepiece_bpe(tokenizer)
        self.sizes = tokenizer.token_bytes.copy()
        self.sizes[list(tokenizer.special_tokens.values())] = list(map(utf8_size, tokenizer.special_tokens))
        self.is_added = np.zeros(tokenizer.vocab_size, bool)
        self.is_added[list(tokenizer.added)] = True
        pre_tokenizers = steps(tokenizer.spec, "pre_tokenizer")
        self.prefixes_only_start = any(step.get("prepend_scheme") == "first" for step in pre_tokenizers)

    def may_follow_from_sizes(self, text: str) -> bool:
        """Return whether the quick way may be tried on `text`, because the tokenizer should keep all its bytes."""
        if self.is_sentencepiece:
            return SPACE_MARK not in text
        return self.is_byte_level and (text.isascii() or unicodedata.is_normalized("NFC", text))

    def _maybe_prefixed(self, ids: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Return for each token whether it may hold a space that the text lacks.

        Such a token is the first of a text, or of a stretch between added tokens.
        """
        is_added = self.is_added[ids]
        starts_stretch = np.append(False, is_added & (not self.prefixes_only_start))
        starts_stretch[bounds] = True
        return starts_stretch[:-1] & ~is_added

    def sizes_of(self, ids: np.ndarray, lengths: np.ndarray, text_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each token's size in bytes, and for each text whether its tokens add up to its size.

        `ids` holds the tokens of several texts end to end, and `lengths` says how many each text has.
        """
        sizes = self.sizes.take(ids)
        bounds = offsets_of(lengths)
        if self.is_sentencepiece:  # If only some of a text's stretches have that space, its total becomes too small.
            has_spaces_added = np.repeat(sums_by_text(sizes, bounds) > text_sizes, lengths)
            sizes -= self._maybe_prefixed(ids, bounds) & has_spaces_added
        return sizes, sums_by_text(sizes, bounds) == text_sizes
