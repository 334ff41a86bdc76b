"""Read documents in groups, by a field of their records or by their file."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from shardstore.inputs.options import INPUT, Extra, ReadOptions, option
from shardstore.records.documents import DocumentBatch

_GROUP = "group"  # the name of its column in a DocumentBatch


@dataclass(frozen=True, kw_only=True)
class _OptionsWithGroup(ReadOptions):
    """The options for reading each record with the field that names its group."""

    by: str = option("", INPUT, "the field that names a document's group")

    @property
    def extras(self) -> dict[str, Extra]:
        return super().extras | {_GROUP: Extra(self.by, is_named=True)}


def with_group(options: ReadOptions, by: str | None) -> ReadOptions:
    """Return the options that also read what `grouped` needs."""
    return options if by in (None, "file") else _OptionsWithGroup(**vars(options), by=str(by))


def grouped(documents: DocumentBatch, by: str | None) -> dict[str, DocumentBatch]:
    """Return the documents of each group. Without `by`, they all make the group ""."""
    if by is None:
        return {"": documents}
    if by == "file":
        names = [documents.origins.inputs[number].path for number in documents.origins.input_numbers.tolist()]
    else:
        names = list(map(str, documents.columns[_GROUP]))
    is_in: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(names), bool))
    for i, name in enumerate(names):
        is_in[name][i] = True
    return {name: documents.where(flags) for name, flags in is_in.items()}
