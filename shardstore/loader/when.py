"""From a document to the places where a run has it, for `Loader.when`. It is `inspect` run backwards:

    document -> the view's rows that hold it -> how many rows the run has before each -> the step, the rank and the row

Each arrow is arithmetic, so the cost grows with the number of places, and not with the length of the run.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardstore.errors import OptionError
from shardstore.loader.row_order import RowOrder
from shardstore.loader.schedule import Cursor, Pace, find_step
from shardstore.loader.steps import Timeline
from shardstore.loader.trace import documents_of_rows


class _Place(NamedTuple):
    cursor: Cursor  # of the step
    pace: Pace
    offset: int  # within the global batch


def _share_and_row(offset: int, batch: int, world_size: int) -> tuple[int, int]:
    """Return the share of a global batch that has this row, and its place there. The first shares take the spare rows.

    >>> [_share_and_row(offset, batch=5, world_size=2) for offset in range(5)]
    [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]
    """
    size, spare = divmod(batch, world_size)
    if offset < spare * (size + 1):
        return divmod(offset, size + 1)
    return divmod(offset - spare, size)


def _still_holds(order: RowOrder, place: _Place, document: int) -> bool:
    """After a change of `seq_len`, one row lacks the tokens that shorter rows have had."""
    located = order.locate(place.cursor, np.array([place.offset]), place.pace.length)
    documents_in_row = documents_of_rows(order.view, located, with_origins=False)[0]
    return any(found["document"] == document for found in documents_in_row)


def _described(order: RowOrder, timeline: Timeline, place: _Place, world_size: int) -> dict[str, Any]:
    share, row = _share_and_row(place.offset, place.pace.batch, world_size)
    [share_of_rank_0] = order.shares_of(0, world_size, place.cursor, place.pace, 1).tolist()
    described = {"step": place.cursor.step, "rank": (share - share_of_rank_0) % world_size, "row": row}
    number = timeline.step_with(place.cursor.rows)
    return described if number is None else described | {"optimizer_step": number}


def places_of(
    order: RowOrder, timeline: Timeline, document: int, source: str | None, until: int, world_size: int
) -> list[dict[str, Any]]:
    """Describe each place before the step `until` that holds the document."""
    view = order.source_view(source)
    indices = view.rows_with_document(document)
    if indices is None:
        raise OptionError(
            f"`when` works with Chunks, Packed, Padded and Preferences, and not with a {type(view).__name__}. "
            "`inspect` lists the documents of any one step."
        )
    history = [(start, pace) for start, pace in timeline.history if start.step < until]
    if not history or not len(indices):
        return []
    end, _ = find_step(timeline.history, until)
    places = []
    for (start, pace), (stop, _) in pairwise([*history, (end, None)]):
        assert pace is not None
        for row in np.sort(order.rows_before(indices, source, start, stop.rows, pace)).tolist():
            cursor = pace.at(start, pace.step_with(start, row))
            places.append(_Place(cursor, pace, row - cursor.rows))
    if any(start.used for start in order.starts.values()):
        number = document % view.backing_stores()[0].num_documents
        places = [place for place in places if _still_holds(order, place, number)]
    return [_described(order, timeline, place, world_size) for place in places]
