"""`Condition`: a test of columns, such as "score >= 3 and language in ('en', 'de')".

It is written as in Python, and Python's parser reads it. But it is never run: `_Reader` knows only names, constants,
comparisons, `and`, `or` and `not`. A comparison with a null is neither true nor false, as in SQL.
"""

import ast
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardstore.columns.comparing import compare, contains, is_among, plain, truth
from shardstore.errors import OptionError, RecordError

LONGEST = 100_000  # characters
# Causes in a summary.
FAILED = "documents that fail --where"
UNDECIDED = "documents that lack a value for --where"
Test = Callable[[Any], Any]  # from an Arrow table to a column

_COMPARISONS = {
    ast.Eq: "equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_STRING_OR_QUOTED_NAME = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]+)`""")
_WORDS = {"true": True, "false": False, "null": None}  # as JSON spells them
_HOW = "Write it like \"score >= 3 and language == 'en'\", with texts in quotes and an odd `name` in backticks"


class _Reader:
    """Turns a syntax tree into a `Test`, and collects the columns' names."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self.quoted = quoted  # the names that were in backticks, by the identifiers that stand in for them
        self.names: list[str] = []

    def _name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._name(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            raise ValueError(f"{ast.unparse(node)!r:.60} is no name, constant or comparison")
        return self.quoted.get(node.id, node.id)

    def _constant(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and node.id in _WORDS:
            return _WORDS[node.id]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -self._constant(node.operand)
        if not isinstance(node, ast.Constant) or not isinstance(node.value, str | int | float | None):
            raise ValueError(f"{ast.unparse(node)!r:.60} must be a number, or a text in quotes")
        return node.value

    def _is_constant(self, node: ast.expr) -> bool:
        is_negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
        return is_negative or isinstance(node, ast.Constant) or (isinstance(node, ast.Name) and node.id in _WORDS)

    def _column(self, node: ast.expr) -> Test:
        name = self._name(node)
        self.names.append(name)
        return lambda table: plain(table[name])

    def _membership(self, left: ast.expr, right: ast.expr) -> Test:
        """Return the test for `left in right`: a column among constants, or a constant within a column."""
        if isinstance(right, ast.Tuple | ast.List | ast.Set):
            column = self._column(left)
            constants = pa.array(map(self._constant, right.elts))
            return lambda table: is_among(column(table), constants)
        if self._is_constant(right):  # ('en') is a list of one to all but Python
            return self._comparison(left, ast.Eq(), right)
        column = self._column(right)
        part = self._constant(left)
        return lambda table: contains(column(table), part)

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Test:
        if isinstance(operator, ast.NotIn | ast.IsNot | ast.NotEq):
            opposite = self._comparison(left, ast.In() if isinstance(operator, ast.NotIn) else ast.Eq(), right)
            return lambda table: pc.invert(opposite(table))
        if isinstance(operator, ast.In):
            return self._membership(left, right)
        first, second = self.test(left), self.test(right)
        function = "equal" if isinstance(operator, ast.Is) else _COMPARISONS[type(operator)]
        for side, other in ((left, second), (right, first)):
            if function == "equal" and self._is_constant(side) and self._constant(side) is None:
                return lambda table: pc.is_null(other(table))
        return lambda table: compare(function, first(table), second(table))

    def test(self, node: ast.expr) -> Test:
        """Return the function that evaluates this node on a table."""
        if self._is_constant(node):
            constant = pa.scalar(self._constant(node))
            return lambda table: constant
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self.test(node.operand)
            return lambda table: pc.invert(truth(inner(table)))
        if isinstance(node, ast.BoolOp):
            join = pc.and_kleene if isinstance(node.op, ast.And) else pc.or_kleene
            return _joined(join, map(self.test, node.values))
        if isinstance(node, ast.Compare):  # which may be a chain, as in 1 < score < 3
            lefts = [node.left, *node.comparators]
            return _joined(pc.and_kleene, map(self._comparison, lefts, node.ops, node.comparators))
        return self._column(node)


def _joined(join: Any, parts: Any) -> Test:
    tests = list(parts)
    return lambda table: functools.reduce(join, [truth(test(table)) for test in tests])


class Condition:
    """A parsed condition. `names` lists the columns that it needs.

    >>> condition = Condition("score >= 3")
    >>> condition.names
    ['score']
    >>> condition.judge(pa.table({"score": [5, 1, None]}))
    (array([ True, False, False]), array([False, False,  True]))
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text) > LONGEST:
            raise OptionError(f"A condition is a text of at most {LONGEST:,} characters. {_HOW}.")
        quoted: dict[str, str] = {}

        def stand_in(match: re.Match[str]) -> str:
            """Replace a name in backticks by an identifier that Python can parse. Leave a string as it is."""
            if match[1]:
                return match[1]
            name = f"_quoted_name_{len(quoted)}"
            quoted[name] = match[2]
            return name

        reader = _Reader(quoted)
        try:
            tree = ast.parse(f"({_STRING_OR_QUOTED_NAME.sub(stand_in, text)}\n)", mode="eval")
            self._test = reader.test(tree.body)
        except (SyntaxError, TypeError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            reason = "its syntax is wrong" if isinstance(error, SyntaxError) else error
            raise OptionError(f"Can't read the condition {text!r:.200}: {reason}. {_HOW}.") from None
        if not reader.names:
            raise OptionError(f"The condition {text!r:.200} names no field. {_HOW}.")
        self.text = text
        self.names = list(dict.fromkeys(reader.names))

    def judge(self, table: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return two flags for each row: whether it passes, and whether a null leaves that undecided.

        An undecided row doesn't pass.
        """
        try:
            result = truth(self._test(table))
        except pa.ArrowException as error:
            types = ", ".join(f"{field.name} is {field.type}" for field in table.schema)
            raise RecordError(f"the condition {self.text!r:.200} doesn't fit the values ({types}): {error}") from None
        if isinstance(result, pa.Scalar):
            result = pa.repeat(result, len(table))
        return np.asarray(result.fill_null(False), bool), np.asarray(result.is_null(), bool)


@functools.lru_cache(maxsize=8)
def condition_of(text: str) -> Condition:
    return Condition(text)
