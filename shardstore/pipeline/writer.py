"""`Writer`: a store from data that is made in the program."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from types import TracebackType
from typing import Any, Self

import numpy as np

from shardstore import __version__
from shardstore.errors import BuildError, InputError, OptionError, one_of, warn
from shardstore.format.documents import Documents
from shardstore.format.idx import MAX_SEQUENCE
from shardstore.inputs.batch import Place, Tally, row_batches
from shardstore.inputs.records import parse
from shardstore.pipeline.encode import Encoded, Encoder, with_markers
from shardstore.pipeline.options import BuildOptions
from shardstore.pipeline.sink import Sink
from shardstore.tokenizer.load import load_tokenizer
from shardstore.write import commit as store
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary, totals

_OPTIONS = (
    *("val", "val_seed", "bos", "eos", "bos_token", "eos_token", "special_text", "sentences", "engine"),
    *("on_error", "replace_invalid", "shard_size", "append", "overwrite"),
)


class Writer:
    """Writes in this process. Leaving the `with` block commits, as `close()` does; after an exception, nothing is.

    It takes those options of `build` that concern tokens and the store.
    """

    def __init__(self, path: str | os.PathLike[str], tokenizer: Any, **options: Any) -> None:
        for name in options:
            one_of("An option of Writer", name, _OPTIONS)
        self._options = chosen = BuildOptions(**options)
        self.tokenizer = with_markers(load_tokenizer(tokenizer), chosen)
        self.summary: Summary | None = None
        self._tally, self._count = Tally(), 0
        self._encoder = encoder = Encoder(self.tokenizer, chosen, self._tally, datetime.now())
        self._index, files = store.describe(self.tokenizer, encoder.prefix, encoder.suffix, chosen.sentences)
        self._folder = folder = Folder(path)
        with contextlib.ExitStack() as stack, folder.explaining():
            stack.enter_context(folder.locked())
            store.begin_alone(folder, self._index, files, append=chosen.append, overwrite=chosen.overwrite)
            stack.callback(folder.abandon)
            table, framing = self.tokenizer.token_bytes, encoder.prefix + encoder.suffix
            self._sink = stack.enter_context(Sink(folder.shards, "writer", encoder.dtype, table, framing, chosen))
            self._held: contextlib.ExitStack | None = stack.pop_all()

    def _add(self, encoded: Encoded, split: str, *, sized: bool) -> None:
        if self._held is None:
            raise BuildError("This Writer is closed. Open another with append=True.")
        one_of("split", split, ("train", "val"))
        try:
            with self._folder.explaining():
                self._sink.add(encoded, split, sized=sized)
        except BaseException:
            self._release()  # a shard may be half written
            raise

    def add_texts(self, texts: Iterable[str], *, split: str = "train") -> None:
        """Add one document for each text."""
        if isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns"):
            raise OptionError("add_texts takes an iterable of texts. For one, pass [text]; of a table, pass a column.")
        rows = ((number, (text,)) for number, text in enumerate(texts, self._count + 1))
        for batch in row_batches(rows, Place("add_texts", "text", 0)):
            self._count += len(batch.data)
            for records in parse(batch, self._options, self._tally):
                for encoded in self._encoder.encode(records):
                    self._add(encoded, split, sized=True)

    def add_tokens(self, ids: Any, mask: Any = None, *, split: str = "train") -> None:
        """Add one document. The store's framing goes around it; `mask` says which of `ids` are scored."""
        array = np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids)
        if array.ndim != 1 or not 0 < len(array) < MAX_SEQUENCE - 2 or array.dtype.kind not in "iu":
            raise InputError(f"add_tokens takes one document: 1 to 2^31 integers. Got {array.dtype} {array.shape}.")
        if len(bad := np.flatnonzero((array < 0) | (array >= self.tokenizer.vocab_size))):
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
        documents = Documents.whole(array, np.array([len(array)]), mask).framed(
            self._encoder.prefix, self._encoder.suffix
        )
        self._add(Encoded([array], documents, np.zeros(1, np.int64)), split, sized=False)

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            held.close()

    def close(self) -> Summary:
        """Commit what was added."""
        if self.summary is not None:
            return self.summary
        if self._held is None:
            raise BuildError("This Writer failed earlier, so nothing was written.")
        folder, options, tally = self._folder, self._options, self._tally
        try:
            with folder.explaining():
                splits = self._sink.finish()
                if not splits or (options.val and len(splits) < 2 and not options.append):
                    raise BuildError(f"A split of {folder.path} would be empty. Add documents, or change `val`.")
                places = [f"{place}: {reason}" for place, reason in tally.places]
                engines = dict(self._encoder.characters.most_common())
                summary = Summary(folder.path, totals(splits), dict(tally.counts), places, engines=engines)
                record = {"tokenizer": self.tokenizer.name, "versions": {"shardstore": __version__}}
                record["summary"] = summary.to_json()
                store.commit(folder, self._index, splits, record, append=options.append, overwrite=options.overwrite)
        finally:
            self._release()
        self.summary = summary
        if places:
            warn(f"Some texts were skipped or changed: {summary.counts}. The first is {places[0]}")
        return summary

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            self.close()
        self._release()
