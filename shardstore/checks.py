"""Small checks of a caller's arguments and of what is installed."""

import importlib
import operator
import re
from collections.abc import Collection
from decimal import Decimal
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


_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


def parse_count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number, also written as 1e9, 10_000 or 1.5B."""
    match = re.fullmatch(r"(\d[\d_]{0,30}(?:\.\d+)?(?:e\+?\d\d?)?) *([kmbgt]?)", str(value).strip().lower())
    count = Decimal(match[1]) * _SUFFIXES[match[2]] if match else None
    if count is None or count != int(count):
        raise OptionError(f"{name} must be a whole number, such as 5000, 2e9 or 1.5B; got {value!r}.")
    return check_int(name, int(count), minimum)
