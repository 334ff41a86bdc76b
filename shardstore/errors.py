"""Exceptions and the small checks that raise them. A message names the place and the mend."""

import importlib
import operator
import re
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

# C0 and C1 controls but tab and newline, the marks that reorder text on screen, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class ShardstoreError(Exception):
    """Something that the caller can mend."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class OptionError(ShardstoreError, ValueError):
    """An argument is out of range, or at odds with another."""


class OutOfRangeError(ShardstoreError, IndexError):
    """There is no such token, document or row."""


class InputError(ShardstoreError):
    """An input can't be found or read."""


class RecordError(InputError):
    """One record is bad. Whoever knows its place catches this, then fails or skips."""


class TokenizerError(ShardstoreError):
    """A tokenizer can't be loaded, or can't do what was asked."""


class StoreError(ShardstoreError):
    """A store is missing, damaged or of a newer format."""


class BuildError(ShardstoreError):
    """A build can't start, go on or finish."""


class StateError(ShardstoreError):
    """A loader state belongs to another run."""


class MissingExtraError(ShardstoreError, ImportError):
    """An optional dependency isn't installed."""


class ShardstoreWarning(UserWarning):
    """The work went on, but its result may not be what was meant."""


def warn(message: str) -> None:
    warnings.warn(printable(message), ShardstoreWarning, stacklevel=3)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which can't be imported ({error}). "
            f'Install shardstore\'s `{extra}` extra: pip install ".[{extra}]" in its folder.'
        ) from error


def whole(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < minimum:
        raise OptionError(f"{name} must be a whole number, {minimum} or more; got {value!r}.")
    return operator.index(value)


def check_flag(name: str, value: Any) -> bool:
    """Return `value` as a bool. A string such as "false", from a config file, would count as true."""
    if isinstance(value, str | bytes):
        raise OptionError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def position(index: Any, length: int, noun: str) -> int:
    """Resolve a Python index, which may be negative, into `range(length)`."""
    number = operator.index(index)
    if not -length <= number < length:
        raise OutOfRangeError(f"There is no {noun} {number:,}: there are {length:,}, counted from 0.")
    return number % length


def counted(number: int, plural: str) -> str:
    return f"{number:,} {plural.removesuffix('s') if number == 1 else plural}"


def listing(items: Collection[str | Path], most: int = 10) -> str:
    shown = ", ".join(str(item) for item, _ in zip(items, range(most)))
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "") or "none"


def differences(before: Mapping[str, Any], now: Mapping[str, Any], labels: tuple[str, str] = ("was", "now")) -> str:
    """Show both sides of each key that differs, one a line."""
    keys = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    lines = [f"  {key}: {labels[0]} {before.get(key)!r:.200}, {labels[1]} {now.get(key)!r:.200}" for key in keys[:10]]
    return "\n".join(lines + [f"  and {len(keys) - 10:,} more"] * (len(keys) > 10))
