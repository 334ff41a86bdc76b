"""Deal an endless run of positions among sources, by exact quota and with no state.

Sources are the leaves of a binary tree. Of its first n positions a node gives round(n * share) to its left child, so
the source of any position, and how many it had before, follow from arithmetic alone. Rounding errs by half a row at
each level, scaled by the leaf's share of that level. So the tree pairs nodes of like weight, lightest first, which
shrinks those shares fastest. With weights of 1, 1 and 2 for a, b and c:

    the root gives every other position to a node, and the rest to c     . c . c . c . c
    that node gives every other one of its own to a, and the rest to b   a . b . a . b .
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np


def _given_left(numerator: Any, denominator: Any, positions: Any) -> Any:
    """Return how many of its first `positions` a node gives to its left child: their share, rounded half up."""
    return (positions * (2 * numerator) + denominator) // (2 * denominator)


def _way_to(name: str, root: Any) -> list[tuple[Fraction, bool]] | None:
    """Return the share of each node from the root down to a source, and whether the way goes left there."""
    unvisited: list[tuple[Any, list[tuple[Fraction, bool]]]] = [(root, [])]
    while unvisited:
        node, way = unvisited.pop()
        if node == name:
            return way
        if not isinstance(node, str):
            share, left, right = node
            unvisited += [(left, [*way, (share, True)]), (right, [*way, (share, False)])]
    return None


class _Nodes(NamedTuple):
    """The tree as arrays, so that all positions can go down one level at once. The leaves come first.

    A leaf has a share of 0 and is its own right child, so a position that has arrived there stays.
    """

    names: list[str]  # of the leaves
    numerators: np.ndarray  # of each node's share, as Python's integers
    denominators: np.ndarray
    children: np.ndarray  # of the shape (nodes, 2): the right one, and then the left one
    root: int

    @classmethod
    def of(cls, root: Any) -> "_Nodes":
        nodes, unvisited = [], [root]
        while unvisited:
            nodes.append(node := unvisited.pop())
            unvisited += [] if isinstance(node, str) else node[1:]
        nodes.sort(key=lambda node: not isinstance(node, str))
        numbers = {id(node): number for number, node in enumerate(nodes)}
        branches = [(Fraction(0), node, node) if isinstance(node, str) else node for node in nodes]
        return cls(
            names=[node for node in nodes if isinstance(node, str)],
            numerators=np.array([share.numerator for share, _, _ in branches], object),
            denominators=np.array([share.denominator for share, _, _ in branches], object),
            children=np.array([(numbers[id(right)], numbers[id(left)]) for _, left, right in branches]),
            root=numbers[id(root)],
        )

    def given_left(self, nodes: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Apply `_given_left` exactly, for each node and its positions."""
        if 4 * (int(positions.max()) + 1) * self.denominators.max() < 1 << 63:
            return _given_left(
                self.numerators.astype(np.int64)[nodes], self.denominators.astype(np.int64)[nodes], positions
            )
        # Python's integers are exact at any size, but slow. They are needed only where a float is too close to call.
        estimates = positions * (self.numerators / self.denominators).astype(float)[nodes] + 0.5
        given = estimates.astype(np.int64)
        close = np.flatnonzero(np.abs(estimates - np.rint(estimates)) <= estimates * 2.0**-49)
        close_nodes = nodes[close]
        given[close] = _given_left(
            self.numerators[close_nodes], self.denominators[close_nodes], positions[close].astype(object)
        )
        return given


class Quota:
    _nodes: _Nodes | None = None  # made on first use, since older pickles lack it

    def __init__(self, weights: dict[str, float]) -> None:
        # By its decimal digits, 0.001 is exactly a thousandth. A node is a name, or (share, left, right).
        nodes: list[tuple[Fraction, Any]] = [(Fraction(repr(w)), name) for name, w in sorted(weights.items()) if w]
        while len(nodes) > 1:
            nodes.sort(key=lambda node: node[0])
            at = next((i for i in range(len(nodes) - 1) if nodes[i + 1][0] <= 2 * nodes[i][0]), 0)
            (light, left), (heavy, right) = nodes[at : at + 2]
            nodes[at : at + 2] = [(light + heavy, (light / (light + heavy), left, right))]
        self.root = nodes[0][1]

    def __getstate__(self) -> dict[str, Any]:
        return {"root": self.root}

    def counts(self, positions: int) -> dict[str, int]:
        """Return how many of the first `positions` go to each source."""
        counts, stack = {}, [(self.root, positions)]
        while stack:
            node, count = stack.pop()
            if isinstance(node, str):
                counts[node] = count
            else:
                share, left, right = node
                left_count = _given_left(share.numerator, share.denominator, count)
                stack += [(left, left_count), (right, count - left_count)]
        return counts

    def deal(self, positions: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return each position's source, as its number in `names`, and how many rows that source gave before it.

        >>> Quota({"code": 1, "web": 3}).deal(np.arange(8), ["code", "web"])
        (array([1, 0, 1, 1, 1, 0, 1, 1]), array([0, 0, 1, 2, 3, 1, 4, 5]))
        """
        tree = self._nodes = self._nodes or _Nodes.of(self.root)
        nodes = np.full(len(positions), tree.root)
        while nodes.max() >= len(tree.names):
            left_before = tree.given_left(nodes, positions)
            goes_left = tree.given_left(nodes, positions + 1) - left_before
            positions = np.where(goes_left, left_before, positions - left_before)  # as the child counts them
            nodes = tree.children[nodes, goes_left]
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers[name] for name in tree.names])[nodes], positions

    def positions_of(self, name: str, drawn: np.ndarray) -> np.ndarray:
        """Undo `deal`: return the positions at which a source gives a row after `drawn` others.

        >>> Quota({"code": 1, "web": 3}).positions_of("code", np.arange(3))
        array([1, 5, 9])
        """
        counts = drawn.astype(object) + 1  # Going up the tree, it is how many positions a node needs to have had.
        for share, is_left in reversed(_way_to(name, self.root) or []):
            halves = (2 * counts - 1) * share.denominator
            if is_left:
                counts = -(-halves // (2 * share.numerator))
            else:
                counts = halves // (2 * (share.denominator - share.numerator)) + 1
        return (counts - 1).astype(np.int64)
