"""Go on under another `seq_len`, for `Chunks` with a `window` and mixtures of them.

Windows come in the same order at every length, so all that matters is how many tokens each source has given. With
windows of 8, after five rows of 2:

    tokens        a b c d e f g h | i j k l m n o p
    rows of 2     0   1   2   3     4   5   6   7
    rows of 4     0       1         2       3

The run goes on at row 2, of which `i j` are used. So that one row is `k l` and padding.
"""

from typing import NamedTuple

import numpy as np

from shardstore.loader.schedule import Cursor
from shardstore.views.mixture import Mixture, Stages

ONLY_SOURCE = ""  # the name of a view that is no mixture


class Start(NamedTuple):
    """Where a source stood when `seq_len` last changed."""

    rows: int  # of the present length, in all epochs
    used: int  # tokens of the next row


Starts = dict[str, Start]


def _converted(rows: int, start: Start | None, old_length: int, new_length: int) -> Start:
    used = start.used if start and start.rows == rows else 0
    return Start(*divmod(rows * old_length + used, new_length))


def rescale_chunks(
    cursor: Cursor, starts: Starts, old_length: int, new_length: int, new_rows: int
) -> tuple[Cursor, Starts]:
    earlier_rows = cursor.epoch * new_rows * new_length // old_length
    start = _converted(earlier_rows + cursor.position, starts.get(ONLY_SOURCE), old_length, new_length)
    position = start.rows - cursor.epoch * new_rows
    return cursor._replace(position=position, rows=cursor.rows * old_length // new_length), {ONLY_SOURCE: start}


def rescale_mixture(
    mixture: Mixture, stages: Stages, cursor: Cursor, starts: Starts, old_length: int
) -> tuple[Cursor, Starts]:
    """The mixture's own rows are counted anew too, so that a stage starts after as many tokens at either length."""
    counts = mixture.resumed(stages, cursor.rows, {name: start.rows for name, start in starts.items()}).counts(
        cursor.rows
    )
    new_length = mixture.seq_len
    starts = {name: _converted(counts[name], starts.get(name), old_length, new_length) for name in mixture.sources}
    position, rows = (count * old_length // new_length for count in (cursor.position, cursor.rows))
    return cursor._replace(position=position, rows=rows), starts


def resumed_mixture(mixture: Mixture, stages: Stages, row: int, starts: Starts) -> Mixture:
    resumed = mixture.resumed(stages, row, {name: start.rows for name, start in starts.items()})
    resumed.sources = dict(resumed.sources)
    for name, start in starts.items():
        if start.used:
            [index], [epoch] = resumed.rows_of_source(name, np.array([start.rows]))
            resumed.sources[name] = resumed.sources[name].with_started_row(index, epoch, start.used)  # type: ignore[attr-defined]
    return resumed
