"""Arithmetic on many ranges of whole numbers at once."""

from itertools import pairwise

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Return where each run of these lengths starts, and then where the last one ends.

    >>> offsets_of(np.array([3, 0, 2]))
    array([0, 3, 3, 5])
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def numbers_in(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return all the numbers of these ranges, joined.

    >>> numbers_in(np.array([10, 50, 3]), np.array([3, 0, 2]))
    array([10, 11, 12,  3,  4])
    """
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def runs_of_equal(keys: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and the stop of each run of equal keys. No key may be negative.

    >>> runs_of_equal(np.array([0, 0, 4, 7, 7]))
    [(0, 2), (2, 3), (3, 5)]
    """
    return list(pairwise(np.flatnonzero(np.diff(keys, prepend=-1, append=-1)).tolist()))
