"""`read_documents`: the documents that a build would see."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Unpack

from shardstore.errors import OptionError, warn
from shardstore.inputs.documents import document_batches
from shardstore.inputs.tally import Tally
from shardstore.pipeline.budget import Amount, BudgetLimit, budget_of, warn_unfilled
from shardstore.pipeline.encoders import encoder_for, with_markers
from shardstore.pipeline.encoders.base import Encoder
from shardstore.pipeline.keywords import BuildKeywords, shows_keywords
from shardstore.pipeline.options import BuildOptions
from shardstore.pipeline.peek import with_chat_noticed
from shardstore.pipeline.stores import find_with_stores
from shardstore.records.documents import DocumentBatch
from shardstore.tokenizer.kinds.composite import CompositeTokenizer
from shardstore.tokenizer.load import load_tokenizer
from shardstore.wording import join_names


def _within_budget(batches: Iterator[DocumentBatch], encoder: Encoder, budget: Amount) -> Iterator[DocumentBatch]:
    """Encode the documents to count their tokens, and yield those that fit in the budget."""
    limit = BudgetLimit(budget)
    yield from limit.take(encoded for documents in batches for encoded in encoder.encode(documents))
    if not limit.is_filled:
        warn_unfilled(budget, budget.minus(limit.remaining))


@shows_keywords(BuildKeywords)
def read_documents(
    inputs: Any, *, tokenizer: Any = None, completion_tokenizer: Any = None, **options: Unpack[BuildKeywords]
) -> Iterator[Any]:
    """Yield the documents that `build` would tokenize, in its order: texts, conversations, tuples of these, or ids.

    It takes `build`'s options. `max_tokens` needs the `tokenizer` that counts them.
    """
    settings = BuildOptions.of(options)
    store_options = BuildOptions.names_where(lambda facts: facts.needs_store)
    if ignored := sorted(name for name in store_options if options.get(name)):
        warn(f"read_documents ignores {join_names(ignored)}. It yields all splits' documents, in this process.")
    if settings.max_tokens and tokenizer is None:
        raise OptionError("max_tokens needs tokenizer=..., to count the tokens.")
    found = find_with_stores(inputs, settings)
    settings = with_chat_noticed(settings, found.sources)
    batches = document_batches(found, settings)
    if settings.max_tokens:
        if completion_tokenizer is not None:
            tokenizer = CompositeTokenizer(tokenizer, completion_tokenizer)
        encoder = encoder_for(with_markers(load_tokenizer(tokenizer), settings), settings, Tally(), datetime.now())
        batches = _within_budget(batches, encoder, budget_of(settings))
    values = (value for documents in batches for value in documents.values)
    return map(list, values) if settings.ids_field else values
