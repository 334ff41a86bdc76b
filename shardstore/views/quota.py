"""Deal an endless run of positions among sources, by exact quota and with no state.

Sources are the leaves of a binary tree. Of its first n positions a node gives round(n * share) to its left child, so
the source of any position, and how many it had before, follow from arithmetic alone. Rounding errs by half a row at
each level, scaled by the leaf's share of that level. So the tree pairs nodes of like weight, lightest first, which
shrinks those shares fastest.
"""

from fractions import Fraction
from typing import Any

import numpy as np


class Quota:
    def __init__(self, weights: dict[str, float]) -> None:
        # By its decimal digits, 0.001 is exactly a thousandth. A node is a name, or (share, left, right).
        nodes: list[tuple[Fraction, Any]] = [(Fraction(repr(w)), name) for name, w in sorted(weights.items()) if w]
        while len(nodes) > 1:
            nodes.sort(key=lambda node: node[0])
            at = next((i for i in range(len(nodes) - 1) if nodes[i + 1][0] <= 2 * nodes[i][0]), 0)
            (light, left), (heavy, right) = nodes[at : at + 2]
            nodes[at : at + 2] = [(light + heavy, (light / (light + heavy), left, right))]
        self.root = nodes[0][1]

    @staticmethod
    def _left(share: Fraction, positions: Any) -> Any:
        return (positions * (2 * share.numerator) + share.denominator) // (2 * share.denominator)

    def counts(self, positions: int) -> dict[str, int]:
        """How many of the first `positions` go to each source."""
        counts, stack = {}, [(self.root, positions)]
        while stack:
            node, count = stack.pop()
            if isinstance(node, str):
                counts[node] = count
            else:
                left = self._left(node[0], count)
                stack += [(node[1], left), (node[2], count - left)]
        return counts

    def deal(self, positions: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each source: which of `positions` are its, and how many rows it gave before each."""
        dealt, stack = {}, [(self.root, np.arange(len(positions)), positions)]
        while stack:
            node, where, local = stack.pop()
            if isinstance(node, str):
                dealt[node] = where, local.astype(np.int64)
            elif len(where):
                if 4 * (int(local.max()) + 1) * node[0].denominator >= 1 << 63:
                    local = local.astype(object)  # Python's integers are exact at any size, and slow.
                before = self._left(node[0], local)
                left = self._left(node[0], local + 1) > before
                stack += [(node[1], where[left], before[left]), (node[2], where[~left], (local - before)[~left])]
        return dealt
