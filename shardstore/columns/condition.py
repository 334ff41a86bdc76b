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

from shardstore.errors import OptionError, RecordError

LONGEST = 100_000  # characters
FAILED, UNDECIDED = "documents that fail --where", "documents that lack a value for --where"  # for summaries
Test = Callable[[Any], Any]  # from an Arrow table to a column

_COMPARISONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_STRING_OR_QUOTED_NAME = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]+)`""")
_WORDS = {"true": True, "false": False, "null": None}  # as JSON spells them
_HOW = "Write it like \"score >= 3 and language == 'en'\", with texts in quotes and an odd `name` in backticks"


def _is_text(value: Any) -> bool:
    return value.type in (pa.string(), pa.large_string())


def _is_number(value: Any) -> bool:
    return pa.types.is_integer(value.type) or pa.types.is_floating(value.type)


def _like(value: Any, other: Any) -> Any:
    """`value` in a type that can be compared with `other`. A text is read as the number or the date that it spells."""
    is_constant = isinstance(value, pa.Scalar)
    if _is_text(value) and not _is_text(other) and other.type != pa.null():
        return value.cast(pa.float64() if _is_number(other) else other.type)
    if is_constant and _is_number(value) and other.type == pa.float32():  # in which 0.1 is another number
        return value.cast(other.type, safe=False)
    return value


def _compare(function: str, left: Any, right: Any) -> Any:
    if pa.null() in (left.type, right.type):
        return pa.scalar(None, pa.bool_())
    return pc.call_function(function, [_like(left, right), _like(right, left)])


def _is_among(column: Any, constants: list[Any]) -> Any:
    if not constants or column.type == pa.null():
        return pa.scalar(None if constants else False, pa.bool_())
    wanted = pa.array(constants)
    if column.type == pa.float32():
        wanted = wanted.cast(column.type, safe=False)
    found = pc.is_in(_like(column, wanted), _like(wanted, column))
    return pc.if_else(pc.is_null(column), pa.scalar(None, pa.bool_()), found)


def _contains(column: Any, part: Any) -> Any:
    """A text within a text, or an item in a list."""
    if column.type == pa.null():
        return pa.scalar(None, pa.bool_())
    if pa.types.is_list(column.type):
        return pa.array([None if items is None else part in items for items in column.to_pylist()], pa.bool_())
    return pc.match_substring(column, str(part))


def _truth(value: Any) -> Any:
    if value.type not in (pa.bool_(), pa.null()):
        raise pa.ArrowTypeError(f"a value of the type {value.type} is neither true nor false")
    return value.cast(pa.bool_())


class _Reader:
    """Turns a syntax tree into a `Test`, and collects the columns' names."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self.quoted = quoted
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

    def _membership(self, left: ast.expr, right: ast.expr) -> Test:
        if isinstance(right, ast.Tuple | ast.List | ast.Set):
            column, constants = self.test(left), list(map(self._constant, right.elts))
            return lambda table: _is_among(column(table), constants)
        if self._is_constant(right):  # ('en') is a list of one to all but Python
            return self._comparison(left, ast.Eq(), right)
        column, part = self.test(right), self._constant(left)
        return lambda table: _contains(column(table), part)

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Test:
        is_about_null = self._is_constant(right) and self._constant(right) is None
        if isinstance(operator, ast.NotIn | ast.IsNot | ast.NotEq):
            opposite = self._comparison(left, ast.In() if isinstance(operator, ast.NotIn) else ast.Eq(), right)
            return lambda table: pc.invert(opposite(table))
        if isinstance(operator, ast.In):
            return self._membership(left, right)
        first, second = self.test(left), self.test(right)
        function = "equal" if isinstance(operator, ast.Is) else _COMPARISONS[type(operator)]
        if is_about_null and function == "equal":
            return lambda table: pc.is_null(first(table), nan_is_null=True)
        return lambda table: _compare(function, first(table), second(table))

    def test(self, node: ast.expr) -> Test:
        if self._is_constant(node):
            constant = pa.scalar(self._constant(node))
            return lambda table: constant
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self.test(node.operand)
            return lambda table: pc.invert(_truth(inner(table)))
        if isinstance(node, ast.BoolOp):
            return _joined(pc.and_kleene if isinstance(node.op, ast.And) else pc.or_kleene, map(self.test, node.values))
        if isinstance(node, ast.Compare):  # which may be a chain, as in 1 < score < 3
            lefts = [node.left, *node.comparators]
            return _joined(pc.and_kleene, map(self._comparison, lefts, node.ops, node.comparators))
        name = self._name(node)
        self.names.append(name)
        return lambda table: _plain(table[name])


def _plain(column: Any) -> Any:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _joined(join: Any, parts: Any) -> Test:
    tests = list(parts)
    return lambda table: functools.reduce(join, [_truth(test(table)) for test in tests])


class Condition:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text) > LONGEST:
            raise OptionError(f"A condition is a text of at most {LONGEST:,} characters. {_HOW}.")
        quoted: dict[str, str] = {}

        def stand_in(match: re.Match[str]) -> str:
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
        self.text, self.names = text, list(dict.fromkeys(reader.names))

    def judge(self, table: Any) -> tuple[np.ndarray, np.ndarray]:
        """For each row: whether it passes, and whether a null leaves that open. Such a row doesn't pass."""
        try:
            result = _truth(self._test(table))
        except pa.ArrowException as error:
            types = ", ".join(f"{field.name} is {field.type}" for field in table.schema)
            raise RecordError(f"the condition {self.text!r:.200} doesn't fit the values ({types}): {error}") from None
        if isinstance(result, pa.Scalar):
            result = pa.repeat(result, len(table))
        return np.asarray(result.fill_null(False), bool), np.asarray(result.is_null(), bool)


@functools.lru_cache(maxsize=8)
def condition_of(text: str) -> Condition:
    return Condition(text)
