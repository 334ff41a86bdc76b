"""The exceptions and the warning. A message names the place and the fix."""

import warnings

from shardstore.wording import printable


class ShardstoreError(Exception):
    """Something that the caller can fix."""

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
