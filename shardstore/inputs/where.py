"""--where: leave out the documents whose fields don't meet a condition."""

from collections.abc import Iterator

from shardstore.columns.condition import FAILED, UNDECIDED, condition_of
from shardstore.columns.tables import table_of
from shardstore.errors import RecordError
from shardstore.inputs.options import FIELD, ReadOptions
from shardstore.inputs.tally import Tally
from shardstore.records.documents import DocumentBatch


def passing(documents: DocumentBatch, options: ReadOptions, tally: Tally) -> Iterator[DocumentBatch]:
    """If the condition doesn't fit some value, the batch is halved until its record can be named."""
    condition = condition_of(options.where)
    try:
        passes, is_open = condition.judge(table_of({name: documents.columns[FIELD + name] for name in condition.names}))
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
