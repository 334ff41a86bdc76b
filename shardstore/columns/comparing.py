"""What the parts of a condition mean, for Arrow's columns and constants. A misfit raises one of Arrow's errors.

Numbers and dates often come as texts, from CSV or JSON. Such a text is read as what it is compared with, so that "10"
is never less than "9".
"""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardstore.columns.tables import is_number

_NULL = pa.scalar(None, pa.bool_())
_ISO_DATE = r"^\d{4}-\d\d"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _is_text(value: Any) -> bool:
    return value.type in (pa.string(), pa.large_string())


def plain(column: Any) -> Any:
    """Return the column in a type that Arrow can compare, and with null for NaN."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type == pa.float16():
        column = column.cast(pa.float32())
    return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column


def _as_numbers(texts: Any) -> Any:
    texts = pc.utf8_trim_whitespace(texts)
    try:
        return texts.cast(pa.int64())  # A float would round a long id.
    except pa.ArrowInvalid:
        return texts.cast(pa.float64())


def _constant_like(constant: Any, column: Any) -> Any:
    """Return the constant in a type that compares as expected with the column."""
    if is_number(constant.type) and column.type == pa.float32():  # in which 0.1 is another number
        return constant.cast(column.type, safe=False)
    if pa.types.is_integer(constant.type) and column.type == pa.uint64():
        return constant.cast(column.type)
    if not _is_text(constant) or _is_text(column):
        return constant
    if pa.types.is_timestamp(column.type) and not re.search(r":.*(Z|[-+][\d:]+)$", str(constant)):
        return constant.cast(pa.timestamp(column.type.unit)).cast(column.type)  # as UTC, if the column has a zone
    return _as_numbers(constant) if is_number(column.type) else constant.cast(column.type)


def _column_like(column: Any, other: Any) -> Any:
    """Return a column of texts as numbers if `other` holds numbers, and any other column as it is."""
    return _as_numbers(column) if _is_text(column) and is_number(other.type) else column


def _are_dates(texts: Any) -> bool:
    return pc.all(pc.match_substring_regex(texts, _ISO_DATE)).as_py() is not False  # Only nulls give None.


def _for_ordering(column: Any, other: Any) -> tuple[Any, Any]:
    """Return two sides of text, ready to be put in order: as numbers, unless the alphabet is surely meant.

    It is meant for ISO dates, and for a constant that isn't a number.
    """
    if not isinstance(other, pa.Scalar):
        are_dates = _are_dates(column) and _are_dates(other)
        return (column, other) if are_dates else (_as_numbers(column), _as_numbers(other))
    if _NUMBER.fullmatch(other.as_py()):
        return _as_numbers(column), _as_numbers(other)
    if re.match(_ISO_DATE, other.as_py()):
        is_date = pc.match_substring_regex(column, _ISO_DATE)
        not_dates = column.filter(pc.invert(is_date))
        if len(not_dates):
            raise pa.ArrowInvalid(
                f"{not_dates[0].as_py()!r:.40} is not a date like 2024-01-31, so it can't be put in order"
            )
    return column, other


def _in_like_types(function: str, column: Any, other: Any) -> tuple[Any, Any]:
    """Return both sides in types that Arrow can compare. `other` is a constant or a second column."""
    if function != "equal" and _is_text(column) and _is_text(other):  # date >= '2024-01-01'
        return _for_ordering(column, other)
    if not isinstance(other, pa.Scalar):  # upvotes > downvotes
        return _column_like(column, other), _column_like(other, column)
    if function == "equal" and is_number(column.type) and _is_text(other):  # id == '01234', which 1234 must not meet
        return column.cast(other.type), other
    column = _column_like(column, other)  # score >= 3
    return column, _constant_like(other, column)


def compare(function: str, left: Any, right: Any) -> Any:
    """Compare two columns or constants. `function` is "equal", "less", "greater", "less_equal" or "greater_equal"."""
    if pa.null() in (left.type, right.type):
        return _NULL
    is_swapped = isinstance(left, pa.Scalar)
    column, other = (right, left) if is_swapped else (left, right)
    if isinstance(column, pa.Scalar):
        return pc.call_function(function, [left, right])
    column, other = _in_like_types(function, column, other)
    return pc.call_function(function, [other, column] if is_swapped else [column, other])


def is_among(column: Any, wanted: Any) -> Any:
    """Return whether each value is in `wanted`, an array of constants. A null among those matches the nulls."""
    known = wanted.drop_null()
    if column.type == pa.null() or not len(known):
        found = pa.repeat(False, len(column))
    elif _is_text(known):
        found = pc.is_in(column.cast(known.type), known)
    else:
        numbers = _column_like(column, known)
        found = pc.is_in(numbers, _constant_like(known, numbers))
    return pc.if_else(pc.is_null(column), True if wanted.null_count else _NULL, found)


def contains(column: Any, part: Any) -> Any:
    """Return whether each text has `part` within it, or each list has it as an item."""
    if column.type == pa.null():
        return _NULL
    if pa.types.is_nested(column.type):
        return pa.array([None if items is None else part in items for items in column.to_pylist()], pa.bool_())
    return pc.match_substring(column.cast(pa.large_string()), str(part))


def truth(value: Any) -> Any:
    """Return the value as booleans. Raise for any other type, so that a number never counts as true."""
    if value.type not in (pa.bool_(), pa.null()):
        raise pa.ArrowTypeError(f"a value of the type {value.type} is neither true nor false")
    return value.cast(pa.bool_())
