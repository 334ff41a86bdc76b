"""The figures by which `compare` judges a tokenizer. docs/comparing-tokenizers.md says what each predicts."""

import math
import re

import numpy as np

from shardstore.ranges import offsets_of
from shardstore.tokenizer.base import Flat
from shardstore.tokenizer.speller import Speller

RENYI_POWER = 2.5
Z_95 = 1.96
_NUMBER = re.compile(rb"[0-9]+")


def _pairs(flat: Flat, vocab_size: int) -> np.ndarray:
    """Return each token together with the one before it, as one number. `vocab_size` stands before a text's first."""
    ids, lengths = flat
    before = np.roll(ids.astype(np.int64), 1)
    before[offsets_of(lengths)[:-1][lengths > 0]] = vocab_size
    return before * vocab_size + ids


def _discount(counts: np.ndarray) -> float:
    """Return Ney's estimate of what to take off each count. Too few counts give the customary 0.75."""
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return float(once / (once + 2 * twice)) if once and twice else 0.75


def bigram_bits(seen: Flat, held_out: Flat, vocab_size: int) -> float:
    """Return the bits that the held-out texts take under an interpolated Kneser-Ney bigram of the `seen` ones.

    Each pair's count gives up a discount. What is given up goes to the tokens by how many different tokens they have
    followed, and those numbers in turn give up a discount to all ids alike.
    """
    pairs, counts = np.unique(_pairs(seen, vocab_size), return_counts=True)
    contexts, tokens = np.divmod(pairs, vocab_size)
    predecessors = np.bincount(tokens, minlength=vocab_size)
    lower_discount = _discount(predecessors)
    to_all = lower_discount * np.count_nonzero(predecessors) / vocab_size
    fallback = (np.maximum(predecessors - lower_discount, 0) + to_all) / len(pairs)

    context_counts = np.bincount(contexts, counts, vocab_size + 1)
    successors = np.bincount(contexts, minlength=vocab_size + 1)
    discount = _discount(counts)
    asked, times = np.unique(_pairs(held_out, vocab_size), return_counts=True)
    context, token = np.divmod(asked, vocab_size)
    places = np.minimum(pairs.searchsorted(asked), len(pairs) - 1)
    own = np.where(pairs[places] == asked, counts[places] - discount, 0)
    mixed = (own + discount * successors[context] * fallback[token]) / np.maximum(context_counts[context], 1)
    chances = np.where(context_counts[context] > 0, mixed, fallback[token])
    return float(-(times * np.log2(chances)).sum())


def renyi_efficiency(counts: np.ndarray) -> float:
    """Return the Renyi entropy of the tokens, over the most that a vocabulary of this size can have.

    >>> renyi_efficiency(np.array([5, 5, 0, 0]))
    0.5
    """
    chances = counts[counts > 0] / counts.sum()
    return float(np.log2((chances**RENYI_POWER).sum()) / (1 - RENYI_POWER) / np.log2(len(counts)))


def is_whole_characters(piece: bytes | memoryview) -> bool:
    try:
        str(piece, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def number_f1(cuts: set[int], digits: int) -> float:
    """Return how well the cuts within a number match groups of three from the right, as an F1 score.

    >>> number_f1({1, 4}, 7), number_f1({3, 6}, 7), number_f1(set(), 2), number_f1({1, 2, 3}, 4)
    (1.0, 0.0, 1.0, 0.5)
    """
    ideal = set(range(digits - 3, 0, -3))
    return 2 * len(cuts & ideal) / (len(cuts) + len(ideal)) if cuts or ideal else 1.0


def number_scores(flat: Flat, speller: Speller) -> list[float]:
    """Return the F1 score of each run of ASCII digits in the texts."""
    ids, lengths = flat
    edges = offsets_of(lengths)
    spelled = speller.spell(ids, edges[:-1], edges[1:])
    starts_token = np.zeros(len(spelled.data) + 1, np.uint8)
    starts_token[offsets_of(speller.pieces.sizes[ids])] = 1
    flags = starts_token.tobytes()
    scores = []
    for start, stop in zip(spelled.starts.tolist(), spelled.stops.tolist()):
        for number in _NUMBER.finditer(spelled.data.data, start, stop):
            digits = number.end() - number.start()
            scores.append(number_f1({at for at in range(1, digits) if flags[number.start() + at]}, digits))
    return scores


def ratio_margin(products: np.ndarray) -> float | None:
    """Return half the width of a 95% interval for total bytes over total tokens, with the document as the unit.

    `products` is X'X, where X has a row for each document: 1, its bytes and its tokens.
    """
    documents, size, tokens = products[0]
    if documents < 2 or not tokens:
        return None
    residual = np.array([0, 1, -size / tokens])
    return Z_95 * math.sqrt(max(residual @ products @ residual, 0) * documents / (documents - 1)) / tokens


def counts_differ(products: np.ndarray) -> bool:
    """Return whether two tokenizers differ in their tokens a document, by a paired test at the 5% level.

    `products` is X'X, where X has a row for each document: 1, and its tokens under each of the two.
    """
    documents = products[0, 0]
    if documents < 2:
        return False
    first_less_second = np.array([0, 1, -1])
    sum_of_differences = products[0] @ first_less_second
    sum_of_squares = first_less_second @ products @ first_less_second
    spread = max(sum_of_squares - sum_of_differences**2 / documents, 0)
    standard_error = math.sqrt(spread * documents / (documents - 1))  # of the sum
    return bool(abs(sum_of_differences) > Z_95 * standard_error)
