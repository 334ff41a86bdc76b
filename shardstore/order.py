"""Keyed hashing and permutation: all the randomness that a stored position depends on.

NumPy's generators may change between versions, and a shuffle table for 10^12 rows wouldn't fit in memory. So order is
a pure function, written here and frozen by golden vectors. Changing any constant breaks every saved loader state.

A call costs about as much for 32 positions as for a thousand: pass many at once.
"""

from collections.abc import Callable

import numpy as np

from shardstore import native

_ALL = (1 << 64) - 1
_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = 6
BLOCK_ROWS = 256
WINDOW_ROWS = 256 * BLOCK_ROWS


def _mix(x: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finalizer in place. It is a bijection on uint64."""
    x ^= x >> 30
    x *= 0xBF58476D1CE4E5B9
    x ^= x >> 27
    x *= 0x94D049BB133111EB
    x ^= x >> 31
    return x


def hash64(*parts: int | np.ndarray) -> np.ndarray:
    """Hash whole numbers, broadcasting arrays. With the other parts fixed, no two values of the last collide."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        value = part.astype(np.uint64) if isinstance(part, np.ndarray) else np.uint64(int(part) & _ALL)
        state = _mix(state + _GOLDEN + value)
    return state


def _feistel(x: np.ndarray, bits: int, key: np.ndarray) -> np.ndarray:
    low_bits, high_bits = bits // 2, bits - bits // 2
    high, low = x >> low_bits, x & ((1 << low_bits) - 1)
    for turn in range(1, _ROUNDS + 1):
        noise = _mix(low + (key + (turn * _GOLDEN & _ALL)))
        high, low = low, (high + noise) & ((1 << high_bits) - 1)
        high_bits, low_bits = low_bits, high_bits
    return (high << low_bits) | low


def _feistel_backwards(x: np.ndarray, bits: int, key: np.ndarray) -> np.ndarray:
    low_bits, high_bits = bits // 2, bits - bits // 2
    high, low = x >> low_bits, x & ((1 << low_bits) - 1)
    for turn in range(_ROUNDS, 0, -1):
        noise = _mix(high + (key + (turn * _GOLDEN & _ALL)))
        high, low = (low - noise) & ((1 << low_bits) - 1), high
        high_bits, low_bits = low_bits, high_bits
    return (high << low_bits) | low


def permute_with_numpy(
    positions: np.ndarray, sizes: np.ndarray, keys: np.ndarray, network: Callable[..., np.ndarray] = _feistel
) -> np.ndarray:
    """Do what native/c/order.c does. A Feistel network permutes the next power of two after each size.

    What lands past the size goes through again. With a size of 10, position 3 may go to 14, then to 11, and then to 6.
    """
    out = positions.astype(np.uint64)
    for size in np.unique(sizes).tolist():
        bits = max((size - 1).bit_length(), 4)
        unfinished = np.flatnonzero(sizes == size)
        while len(unfinished):
            out[unfinished] = landed = network(out[unfinished], bits, keys[unfinished])
            unfinished = unfinished[landed >= size]
    return out.astype(np.int64)


def permute(positions: np.ndarray, size: int | np.ndarray, key: np.ndarray) -> np.ndarray:
    """Send each position through the permutation of `range(size)` that `key` picks.

    There may be one size and one key for all, or one for each position.

    >>> permute(np.arange(5), 5, hash64(0))
    array([1, 3, 0, 4, 2])
    """
    positions = np.ascontiguousarray(positions, np.int64)
    sizes = np.full(len(positions), size, np.int64)
    keys = np.full(len(positions), key, np.uint64)
    if not native.IS_COMPILED:
        return permute_with_numpy(positions, sizes, keys)
    out = np.empty(len(positions), np.int64)
    native.extension.permute(positions, sizes, keys, out)
    return out


def unpermute(rows: np.ndarray, size: int | np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return the positions that `permute` sends to these rows.

    >>> unpermute(np.array([1, 3, 0, 4, 2]), 5, hash64(0))
    array([0, 1, 2, 3, 4])
    """
    sizes, keys = np.full(len(rows), size, np.int64), np.full(len(rows), key, np.uint64)
    return permute_with_numpy(rows, sizes, keys, _feistel_backwards)


def permute_blocks(positions: np.ndarray, size: int, key: np.ndarray) -> np.ndarray:
    """Permute with locality: shuffle blocks of neighbouring rows, and then the rows within each window of blocks."""
    out = np.empty(len(positions), np.int64)
    windows = positions // WINDOW_ROWS
    for window in np.unique(windows).tolist():
        first = window * WINDOW_ROWS
        in_window = windows == window
        window_rows = min(WINDOW_ROWS, size - first)
        out[in_window] = first + permute(positions[in_window] - first, window_rows, hash64(key, window))
    blocks = size // BLOCK_ROWS
    full = out < blocks * BLOCK_ROWS
    out[full] = permute(out[full] // BLOCK_ROWS, blocks, key) * BLOCK_ROWS + out[full] % BLOCK_ROWS
    return out


def unpermute_blocks(rows: np.ndarray, size: int, key: np.ndarray) -> np.ndarray:
    """Return the positions that `permute_blocks` sends to these rows."""
    places, blocks = rows.copy(), size // BLOCK_ROWS
    full = rows < blocks * BLOCK_ROWS
    places[full] = unpermute(rows[full] // BLOCK_ROWS, blocks, key) * BLOCK_ROWS + rows[full] % BLOCK_ROWS
    windows, within = np.divmod(places, WINDOW_ROWS)
    firsts = windows * WINDOW_ROWS
    return firsts + unpermute(within, np.minimum(WINDOW_ROWS, size - firsts), hash64(key, windows))


Order = Callable[[np.ndarray, int, np.ndarray], np.ndarray]


def permute_windows(order: Order, positions: np.ndarray, size: int, key: np.ndarray, window: int) -> np.ndarray:
    """Permute groups of `window` rows, and keep each group in order. So the groups come alike at any row length."""
    if window == 1:
        return order(positions, size, key)
    groups, within = np.divmod(positions, window)
    return order(groups, size // window, key) * window + within
