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
    """Records whose values have the same types are judged together, so that no verdict depends on a neighbour."""
    columns = {name: documents.columns[FIELD + name] for name in condition.names}
    alike: dict[tuple[type, ...], list[int]] = {}
    for row, values in enumerate(zip(*columns.values())):
        alike.setdefault(tuple(map(type, values)), []).append(row)
    passes, is_open = np.zeros(len(documents), bool), np.zeros(len(documents), bool)
    for rows in alike.values():
        table = table_of({name: [column[row] for row in rows] for name, column in columns.items()})
        passes[rows], is_open[rows] = condition.judge(table)
    return passes, is_open


def passing(documents: DocumentBatch, options: ReadOptions, tally: Tally) -> Iterator[DocumentBatch]:
    """If the condition doesn't fit some value, the batch is halved until its record can be named."""
    try:
        passes, is_open = _judge(documents, condition_of(options.where))
    except RecordError as error:
        if len(documents) == 1:
            tally.reject(documents.origins.place(0), str(error), options.on_error)
            return
        middle = len(documents) // 2
        yield from passing(documents.between(0, middle), options, tally)
        yield from passing(documents.between(middle, len(documents)), options, tally)
        return
    tally.count(FAILED, int((~passes & ~is_open).sum()))
    tally.count(UNDECIDED, int(is_open.sum()))
    if passes.any():
        yield documents.where(passes)
