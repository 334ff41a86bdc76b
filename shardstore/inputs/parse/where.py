"""--where: leave out the documents whose fields don't meet a condition."""

from collections.abc import Iterator

import numpy as np

from shardstore.columns.condition import FAILED, UNDECIDED, Condition, condition_of
from shardstore.columns.tables import table_of
from shardstore.errors import RecordError
from shardstore.inputs.options import FIELD, ReadOptions
from shardstore.inputs.tally import Tally
from shardstore.records.documents import DocumentBatch


def _judge(documents: DocumentBatch, condition: Condition) -> tuple[np.ndarray, np.ndarray]:
    """Return two flags for each document: whether it meets the condition, and whether a null leaves that undecided.

    Records whose values have the same types are judged together, so that no verdict depends on a neighbour.
    """
    columns = {name: documents.columns[FIELD + name] for name in condition.names}
    rows_by_types: dict[tuple[type, ...], list[int]] = {}
    for row, values in enumerate(zip(*columns.values())):
        rows_by_types.setdefault(tuple(map(type, values)), []).append(row)
    passes = np.zeros(len(documents), bool)
    is_undecided = np.zeros(len(documents), bool)
    for rows in rows_by_types.values():
        table = table_of({name: [column[row] for row in rows] for name, column in columns.items()})
        passes[rows], is_undecided[rows] = condition.judge(table)
    return passes, is_undecided


def passing(documents: DocumentBatch, options: ReadOptions, tally: Tally) -> Iterator[DocumentBatch]:
    """Yield the documents that meet the condition, and count the others.

    If the condition doesn't fit some value, the batch is halved until that value's record can be named.
    """
    try:
        passes, is_undecided = _judge(documents, condition_of(options.where))
    except RecordError as error:
        if len(documents) == 1:
            tally.reject(documents.origins.place(0), str(error), options.on_error)
            return
        middle = len(documents) // 2
        yield from passing(documents.between(0, middle), options, tally)
        yield from passing(documents.between(middle, len(documents)), options, tally)
        return
    tally.count(FAILED, int((~passes & ~is_undecided).sum()))
    tally.count(UNDECIDED, int(is_undecided.sum()))
    if passes.any():
        yield documents.where(passes)
