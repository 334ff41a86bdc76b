"""All the documents of some inputs, in this process: for `read_documents`, `compare` and `train_tokenizer`."""

from collections.abc import Iterator, Sequence

from shardstore.errors import warn
from shardstore.inputs.find.find import Found
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.parse.parse import parse
from shardstore.inputs.raw import RawBatch
from shardstore.inputs.read import read_batches
from shardstore.inputs.shuffle import shuffled_batches
from shardstore.inputs.source import Source
from shardstore.inputs.tally import Tally
from shardstore.inputs.unused import warn_of_unused_options
from shardstore.records.documents import DocumentBatch
from shardstore.wording import join_names


def batches_in_order(sources: Sequence[Source], options: ReadOptions) -> Iterator[RawBatch]:
    for source in sources:
        yield from read_batches(source, options)


def document_batches(found: Found, options: ReadOptions) -> Iterator[DocumentBatch]:
    """Yield the documents up to --max-documents. At the end, warn of whatever was skipped."""
    if found.passed_over:
        warn(f"Passed over: {join_names(found.passed_over)}.")
    if options.shuffle is None:
        batches = batches_in_order(found.sources, options)
    else:
        batches = shuffled_batches(found.sources, options, None)
    tally = Tally()
    count = 0
    limit = options.max_documents
    try:
        for batch in batches:
            for documents in parse(batch, options, tally):
                yield documents.between(0, limit - count) if limit else documents
                count += len(documents)
                if limit and count >= limit:
                    warn_of_unused_options(options, tally, found.used_options)
                    return
        warn_of_unused_options(options, tally, found.used_options)
        if limit and not options.max_tokens:
            warn(f"The budget was {limit:,} documents, but the input has only {count:,}.")
    finally:
        for message in tally.warnings:
            warn(message)
        if tally.passed_over:
            warn(f"Passed over: {join_names(tally.passed_over)}.")
        if tally.places:
            first = tally.described_places()[0]
            warn(f"Some input was skipped or changed: {dict(tally.counts)}. The first place is {first}")
