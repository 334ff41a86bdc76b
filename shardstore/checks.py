"""Small checks of a caller's arguments and of what is installed."""

import importlib
import operator
import re
from collections.abc import Collection
from decimal import Decimal
from fractions import Fraction
from types import ModuleType
from typing import Any

from shardstore.errors import MissingExtraError, OptionError, OutOfRangeError


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which can't be imported ({error}). "
            f'Install shardstore\'s `{extra}` extra: pip install ".[{extra}]" in its folder.'
        ) from error


def check_int(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < minimum:
        raise OptionError(f"{name} must be a whole number, {minimum} or more; got {value!r}.")
    return operator.index(value)


def check_flag(name: str, value: Any) -> bool:
    """Return `value` as a bool. A string such as "false", from a config file, would count as true."""
    if isinstance(value, str | bytes):
        raise OptionError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def resolve_index(index: Any, length: int, noun: str) -> int:
    """Resolve a Python index, which may be negative, into `range(length)`."""
    number = operator.index(index)
    if not -length <= number < length:
        raise OutOfRangeError(f"There is no {noun} {number:,}: there are {length:,}, counted from 0.")
    return number % length


COUNT_FORMS = "a whole number, such as 5000, 2e9 or 1.5B"
_NUMBER = re.compile(r"([-+]?(?:\d[\d_]{0,400}\.?|\.\d)\d{0,400}(?:e[-+]?\d{1,3})?) *([a-z]*)")
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_SIZE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def _number_and_unit(value: Any) -> tuple[Fraction, str] | None:
    match = _NUMBER.fullmatch(str(value).strip().lower())
    return (Fraction(Decimal(match[1])), match[2]) if match else None


def read_count(value: Any) -> int | None:
    """Read a whole number as people write it. Return None if it isn't one.

    >>> [read_count(text) for text in ("10_000", "2e9", "1.5B", "1M", "0.5")]
    [10000, 2000000000, 1500000000, 1000000, None]
    """
    number, unit = _number_and_unit(value) or (None, "")
    if number is None or unit not in _COUNT_UNITS:
        return None
    count = number * _COUNT_UNITS[unit]
    return int(count) if count.denominator == 1 else None


def parse_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return what `read_count` reads, or raise an error that names the argument."""
    count = read_count(value)
    if count is None:
        raise OptionError(f"{name} must be {COUNT_FORMS}; got {value!r}.")
    return check_int(name, count, minimum)


def parse_size(size: int | str) -> int:
    """Read a number of bytes, which may have a unit.

    >>> parse_size("512MB"), parse_size("1 KiB")
    (512000000, 1024)
    """
    number, unit = _number_and_unit(size) or (0, "")
    # A build's signature holds the result, so it must stay rounded as a float's product is.
    size_in_bytes = int(float(min(number, 1 << 63)) * _SIZE_UNITS.get(unit.removesuffix("b"), 0)) if number > 0 else 0
    if size_in_bytes < 1:
        raise OptionError(f"A size is a number of bytes, or one like 512MB or 1GiB; got {size!r}.")
    return size_in_bytes
