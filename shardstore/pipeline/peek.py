"""Look at the first record, to tell whether prompts and answers are texts or lists of messages.

A plan must know that before any worker starts, because only texts get an EOS after them.
"""

import contextlib
import dataclasses
from collections.abc import Sequence

from shardstore.chat.pairs import decoded_turns
from shardstore.inputs.formats.datasets import is_dataset
from shardstore.inputs.parse.parse import parse
from shardstore.inputs.read import read_batches
from shardstore.inputs.source import Source
from shardstore.inputs.tally import Tally
from shardstore.pipeline.options import BuildOptions


def _can_read_twice(source: Source) -> bool:
    return not source.is_pipe and (source.kind != "object" or is_dataset(source.dataset))


def with_chat_noticed(options: BuildOptions, sources: Sequence[Source]) -> BuildOptions:
    """Return the options, with `as_chat` set if the first record holds messages and not only texts."""
    if options.is_text or options.is_chat or options.ids_field:
        return options
    lenient = dataclasses.replace(options, on_error="skip")  # The build itself will report a bad record.
    for source in filter(_can_read_twice, sources):
        with contextlib.closing(read_batches(source, lenient)) as batches:
            for documents in (documents for batch in batches for documents in parse(batch, lenient, Tally())):
                is_chat = not all(isinstance(decoded_turns(value), str) for value in documents.values[0])
                return dataclasses.replace(options, as_chat=is_chat)
    return options
