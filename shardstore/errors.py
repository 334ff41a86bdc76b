"""The exceptions and the warning. A message names the place and the fix."""

import warnings
from typing import Any

from shardstore.wording import one_line

HOW_TO_MEND = (
    "`shardstore verify` lists all bad files. To mend them, run `shardstore copy GOOD_COPY STORE --overwrite`, or "
    "build the store again with --overwrite."
)


class ShardstoreError(Exception):
    """Something that the caller can fix."""

    def __init__(self, message: str, *further_lines: str) -> None:
        # A line break within one of these comes from a user's text, and mustn't start a line that looks like ours.
        super().__init__("\n".join(map(one_line, (message, *further_lines))))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self.args[0].split("\n")), vars(self)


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
    warnings.warn(one_line(message), ShardstoreWarning, stacklevel=3)
