"""`read_documents`: the texts that a build would see."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from shardstore.chat.messages import read_messages
from shardstore.errors import OptionError, listing, warn
from shardstore.inputs.batch import Tally
from shardstore.inputs.find import Found, find
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.records import Records, parse
from shardstore.pipeline.budget import Budget, Spender
from shardstore.pipeline.encode import Encoder, with_markers
from shardstore.pipeline.options import BuildOptions
from shardstore.pipeline.task import chosen_batches
from shardstore.tokenizer.load import load_tokenizer


def read_records(found: Found, options: ReadOptions, extra: tuple[str, ...] = ()) -> Iterator[Records]:
    """The documents within --max-documents, with their places. What was skipped is told in a warning at the end."""
    tally, budget, count = Tally(), Budget.of(options), 0
    if found.passed_over:
        warn(f"Passed over: {listing(found.passed_over)}.")
    try:
        for batch in chosen_batches(found.sources, options, None, extra):
            for records in parse(batch, options, tally):
                room = budget.documents - count
                yield Records(records.values[:room], records.places[:room], records.first)
                if (count := count + len(records.values)) >= budget.documents:
                    return
        if options.max_documents and not options.max_tokens:
            warn(f"The budget was {options.max_documents:,} documents, but the input has only {count:,}.")
    finally:
        if tally.places:
            place, reason = tally.places[0]
            warn(f"Some input was skipped or changed: {dict(tally.counts)}. The first place is {place}: {reason}")


def read_texts(inputs: Any, options: ReadOptions) -> Iterator[str]:
    """Every text of every document: a pair has two, and a conversation one for each message."""
    if options.max_tokens:
        raise OptionError("There is no tokenizer yet to count --max-tokens. Use --sample-size or --max-documents.")
    for records in read_records(find(inputs, options), options):
        for value in records.values:
            if options.messages_field:
                yield from (turn["content"] for turn in read_messages(value) if isinstance(turn["content"], str))
            else:
                yield from value if options.prompt_field else [value]


def _within_tokens(runs: Iterator[Records], encoder: Encoder, budget: Budget) -> Iterator[Any]:
    spender = Spender(encoder, budget)
    for encoded in spender.spend(runs):
        yield from encoded.values
    budget.warn_if_unfilled(*budget.less(*spender.left), spender.filled)


def read_documents(inputs: Any, *, tokenizer: Any = None, **options: Any) -> Iterator[Any]:
    """Yield the documents that `build` would tokenize, in its order: texts, pairs of texts, or conversations.

    It takes `build`'s options. `max_tokens` needs the `tokenizer` that counts them.
    """
    chosen = BuildOptions.of(options)
    if chosen.max_tokens and tokenizer is None:
        raise OptionError("max_tokens needs tokenizer=..., to count the tokens.")
    runs = read_records(find(inputs, chosen), chosen)
    if not chosen.max_tokens:
        return (value for records in runs for value in records.values)
    encoder = Encoder(with_markers(load_tokenizer(tokenizer), chosen), chosen, Tally(), datetime.now())
    return _within_tokens(runs, encoder, Budget.of(chosen))
