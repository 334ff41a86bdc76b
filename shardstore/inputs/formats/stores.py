"""Read the text of a store. The source's `dataset` is a `StoredText`, which decodes it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from shardstore.inputs.context import ReadContext
from shardstore.inputs.raw import Decoded, RawBatch, UnreadableError
from shardstore.texts import Texts


def read_store(context: ReadContext) -> Iterator[RawBatch]:
    """Yield the documents of a store, or of the source's slice of it. Its columns serve as their fields."""
    options = context.options
    stored = context.source.dataset
    input_slice = context.source.input_slice
    if not options.is_text:
        raise UnreadableError("it is a store, which gives plain texts and has no fields for chats, pairs or ids")
    context.tally.read_as.add("store")
    wanted = {key: extra.name for key, extra in options.extras.items()}
    names = [name for name in stored.column_names if name in wanted.values()]
    for name in sorted(set(wanted.values()).difference(names)):
        context.tally.warn(f"The store {context.source.path} has no column {name!r}. Is it spelled so?")
    documents = range(input_slice.start, input_slice.stop) if input_slice else range(len(stored))
    done = 0
    for batch, table in stored.batches(documents, names):
        columns: dict[str, Any] = dict.fromkeys(wanted, [None] * len(batch))
        if names:
            from shardstore.inputs.formats.arrow import kept_values

            columns |= {key: kept_values(table[name]) for key, name in wanted.items() if name in names}
        done += len(batch)
        context.reach(done / len(documents))
        size = int(Texts.of(batch.values).sizes.sum())
        yield Decoded(first=context.first, size=size, documents=replace(batch, columns=columns))
