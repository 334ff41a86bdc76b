"""`Writer`: a store from data that is made in the program."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from types import TracebackType
from typing import Any, Self, Unpack

import numpy as np

from shardstore.checks import check_choice
from shardstore.errors import BuildError, InputError, OptionError, warn
from shardstore.format.idx import MAX_SEQUENCE
from shardstore.inputs.parse.parse import parse
from shardstore.inputs.raw import row_batches
from shardstore.inputs.tally import Tally
from shardstore.pipeline.encoders import encoder_for, with_markers
from shardstore.pipeline.keywords import WriterKeywords, shows_keywords
from shardstore.pipeline.options import BuildOptions
from shardstore.records.documents import DocumentBatch
from shardstore.records.origins import Origins, Place
from shardstore.records.tokens import TokenBatch
from shardstore.storage.url import address_of
from shardstore.tokenizer.engines.native import warn_if_not_compiled
from shardstore.tokenizer.load import load_tokenizer
from shardstore.write.bucket import folder_at
from shardstore.write.shards import ShardForm
from shardstore.write.splits import HoldOut, Kept, SplitWriter
from shardstore.write.summary import Summary, totals
from shardstore.write.transaction import Transaction, describe_store


class Writer:
    """Write a store from texts or ids that your program makes.

    It works in this process. Leaving the `with` block commits, as `close()` does. After an exception, nothing is
    written. It takes those options of `build` that concern tokens and the store.
    """

    @shows_keywords(WriterKeywords)
    def __init__(
        self,
        path: str | os.PathLike[str],
        tokenizer: Any,
        *,
        storage_options: Mapping[str, Any] | None = None,
        **options: Unpack[WriterKeywords],
    ) -> None:
        for name in options:
            check_choice("An option of Writer", name, WriterKeywords.__annotations__)
        settings = BuildOptions(**options)
        self._options = settings
        self.tokenizer = with_markers(load_tokenizer(tokenizer), settings)
        self.summary: Summary | None = None  # what was written, once it is closed
        self._tally = Tally()
        self._text_count = self._token_document_count = 0
        self._encoder = encoder_for(self.tokenizer, settings, self._tally, datetime.now())
        index, files = describe_store(self.tokenizer, self._encoder.framing, settings.sentences)
        folder = folder_at(address_of(path, storage_options))
        self._folder = folder
        self._transaction = Transaction(folder, index, append=settings.append, overwrite=settings.overwrite)
        hold_out = HoldOut(settings.val, settings.val_seed) if settings.val else None
        form = ShardForm(settings.shard_bytes, settings.compress)
        with contextlib.ExitStack() as stack, folder.wrapping_os_errors():
            stack.enter_context(folder.locked())
            self._transaction.recover()
            self._transaction.check_free()
            self._transaction.check_no_unfinished_build()
            self._transaction.begin(files)
            stack.callback(folder.abandon)
            self._splits = SplitWriter(folder, "writer", index, self.tokenizer.token_bytes, form, hold_out)
            stack.enter_context(self._splits)
            # The lock and the open shards are held until the Writer closes or fails. This is None from then on.
            self._held: contextlib.ExitStack | None = stack.pop_all()

    def _add(self, documents: DocumentBatch, split: str) -> None:
        if self._held is None:
            raise BuildError("This Writer is closed. Open another with append=True.")
        check_choice("split", split, ("train", "val"))
        try:
            with self._folder.wrapping_os_errors():
                self._splits.add(documents, split, Kept(self._options.origins, {}))
        except BaseException:
            self._release()  # a shard may be half written
            raise

    def add_texts(self, texts: Iterable[str], *, split: str = "train") -> None:
        """Add one document for each text."""
        if isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns"):
            raise OptionError("add_texts takes an iterable of texts. For one, pass [text]; of a table, pass a column.")
        if not self._text_count and self._options.engine == "auto":
            warn_if_not_compiled(self.tokenizer)
        rows = ((number, (text,)) for number, text in enumerate(texts, self._text_count + 1))
        for batch in row_batches(rows, Place("add_texts", "text", 0)):
            self._text_count += len(batch.rows)
            for documents in parse(batch, self._options, self._tally):
                for encoded in self._encoder.encode(documents):
                    self._add(encoded, split)

    def add_tokens(self, ids: Any, mask: Any = None, *, split: str = "train") -> None:
        """Add one document. The store's framing goes around it; `mask` says which of `ids` are scored."""
        array = np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids)
        if array.ndim != 1 or not 0 < len(array) < MAX_SEQUENCE - 2 or array.dtype.kind not in "iu":
            raise InputError(f"add_tokens takes one document: 1 to 2^31 integers. Got {array.dtype} {array.shape}.")
        bad = np.flatnonzero((array < 0) | (array >= self.tokenizer.vocab_size))
        if len(bad):
            raise InputError(
                f"The id {array[bad[0]]} at position {bad[0]} is outside 0 to {self.tokenizer.vocab_size - 1}. "
                "To leave a token out of the loss, keep its id and pass a mask."
            )
        if mask is not None:
            mask = np.asarray(mask.cpu() if hasattr(mask, "cpu") else mask)
            if mask.shape != array.shape or not np.isin(mask, (0, 1)).all():
                raise InputError(
                    f"The mask needs a 0 or a 1 for each of the {len(array)} ids; it has shape {mask.shape}."
                )
            mask = mask.astype(bool)
        array = array.astype(self._encoder.dtype)
        framing = self._encoder.framing
        tokens = TokenBatch.from_lengths(array, np.array([len(array)]), mask)
        tokens = tokens.framed(framing.prefix, framing.suffix)
        self._token_document_count += 1
        origins = Origins.within(Place("add_tokens", "document", 0), [self._token_document_count])
        self._add(DocumentBatch([array], origins, tokens=tokens), split)

    def _release(self) -> None:
        """Unlock the folder, and remove any work that wasn't committed."""
        held = self._held
        self._held = None
        if held is not None:
            held.close()

    def close(self) -> Summary:
        """Commit what was added, and return the summary."""
        if self.summary is not None:
            return self.summary
        if self._held is None:
            raise BuildError("This Writer failed earlier, so nothing was written.")
        folder = self._folder
        options = self._options
        tally = self._tally
        try:
            with folder.wrapping_os_errors():
                splits = self._splits.finish()
                if not splits or (options.val and len(splits) < 2 and not options.append):
                    raise BuildError(f"A split of {folder.path} would be empty. Add documents, or change `val`.")
                places = tally.described_places()
                summary = Summary(
                    folder.path,
                    totals(splits),
                    counts=dict(tally.counts),
                    places=places,
                    engines=dict(self._encoder.characters.most_common()),
                    markers=self._encoder.describe_markers(),
                )
                self._transaction.commit(splits, summary, {"tokenizer": self.tokenizer.name})
        finally:
            self._release()
        self.summary = summary
        for message in tally.warnings:
            warn(message)
        if places:
            warn(f"Some texts were skipped or changed: {summary.counts}. The first is {places[0]}")
        return summary

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            self.close()
        self._release()
