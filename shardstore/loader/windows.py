"""Go on under another `seq_len`, for `Chunks` with a `window` and mixtures of them.

Windows come in the same order at every length, so all that matters is how many tokens each source has given. With
windows of 8, after five rows of 2:

    tokens        a b c d e f g h | i j k l m n o p
    rows of 2     0   1   2   3     4   5   6   7
    rows of 4     0       1         2       3

The run goes on at row 2, of which `i j` are used. So that one row is `k l` and padding.
"""

from typing import NamedTuple, cast

import numpy as np

from shardstore.loader.schedule import Cursor
from shardstore.views.base import View
from shardstore.views.chunks import Chunks
from shardstore.views.mixture import Mixture, Stages

ONLY_SOURCE = ""  # the name of a view that is no mixture


class Start(NamedTuple):
    """Where a source stood when `seq_len` last changed."""

    rows: int  # of the present length, in all epochs
    used: int  # tokens of the next row


Starts = dict[str, Start]


def _converted(rows: int, start: Start | None, old_length: int, new_length: int) -> Start:
    """Turn a number of old rows into new rows and tokens. Five rows of 2 are two rows of 4, and 2 tokens."""
    used_tokens = start.used if start and start.rows == rows else 0
    return Start(*divmod(rows * old_length + used_tokens, new_length))


def _rows_before(starts: Starts) -> dict[str, int]:
    return {name: start.rows for name, start in starts.items()}


def with_started_row(view: View, index: int, epoch: int, used_tokens: int) -> View:
    """Return a copy of a view with windows, in which that row lacks the tokens that shorter rows have had."""
    chunks = cast(Chunks, view.without_transforms())
    return view.with_same_transforms(chunks.with_started_row(index, epoch, used_tokens))


def rescale_chunks(
    cursor: Cursor, starts: Starts, old_length: int, new_length: int, new_rows: int
) -> tuple[Cursor, Starts]:
    """Return the same place in rows of the new length, of which an epoch has `new_rows`."""
    earlier_rows = cursor.epoch * new_rows * new_length // old_length
    start = _converted(earlier_rows + cursor.position, starts.get(ONLY_SOURCE), old_length, new_length)
    position = start.rows - cursor.epoch * new_rows
    return cursor._replace(position=position, rows=cursor.rows * old_length // new_length), {ONLY_SOURCE: start}


def rescale_mixture(
    mixture: Mixture, stages: Stages, cursor: Cursor, starts: Starts, old_length: int
) -> tuple[Cursor, Starts]:
    """Return the same place in each source, in rows of the mixture's present length.

    The mixture's own rows are counted anew too, so that a stage starts after as many tokens at either length.
    """
    as_saved = mixture.resumed(stages, cursor.rows, _rows_before(starts))
    counts = as_saved.counts(cursor.rows)
    new_length = mixture.seq_len
    starts = {name: _converted(counts[name], starts.get(name), old_length, new_length) for name in mixture.sources}
    position = cursor.position * old_length // new_length
    rows = cursor.rows * old_length // new_length
    return cursor._replace(position=position, rows=rows), starts


def resumed_mixture(mixture: Mixture, stages: Stages, row: int, starts: Starts) -> Mixture:
    """Return a copy of the mixture that goes on at `row`, after the saved `stages` and `starts`."""
    resumed = mixture.resumed(stages, row, _rows_before(starts))
    resumed.sources = dict(resumed.sources)
    for name, start in starts.items():
        if start.used:
            number = list(resumed.sources).index(name)
            [index], [epoch] = resumed.rows_of_sources(np.array([number]), np.array([start.rows]))
            resumed.sources[name] = with_started_row(resumed.sources[name], index, epoch, start.used)
    return resumed
