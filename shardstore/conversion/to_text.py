"""Export a store's text and columns as JSON Lines."""

import base64
import contextlib
from typing import Any

import orjson

from shardstore.conversion.export_folder import already_exported, check_not_a_store, draft_folder
from shardstore.conversion.sources import Splits
from shardstore.errors import OptionError, warn
from shardstore.pipeline.options import BuildOptions
from shardstore.read.store import Store
from shardstore.read.text import StoredText, warn_of_changes, why_not_text
from shardstore.workers.progress import Bar
from shardstore.write.folder import Folder
from shardstore.write.summary import Summary


def check_text(stores: list[Store], allow_loss: bool) -> None:
    """Raise if a store's ids don't give its text back, unless `allow_loss` is set."""
    for store in stores:
        reason = why_not_text(store)
        if reason and not allow_loss:
            raise OptionError(
                f"The text of {store.path} can't be had back as it was: {reason}. To accept that, give --allow-loss."
            )
        if reason:
            warn(f"The export isn't the text of {store.path} as it was: {reason}.")
        else:
            warn_of_changes(store)


def _as_json(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _write_lines(store: Store, file: Any, bar: Bar, tokens_before: int) -> None:
    stored = StoredText(store)
    names = ["text column" if name == "text" else name for name in stored.column_names]
    done = 0
    for batch, table in stored.batches(range(len(stored)), stored.column_names):
        rows = table.rename_columns(names).to_pylist() if names else [{}] * len(batch)
        for text, row in zip(batch.values, rows):
            file.write(orjson.dumps({"text": text} | row, default=_as_json, option=orjson.OPT_APPEND_NEWLINE))
        done += len(batch)
        bar.show(tokens_before + store.num_tokens * done // len(stored))


def to_text(splits: Splits, folder: Folder, options: BuildOptions) -> Summary:
    """Write each split as SPLIT.jsonl. A file gets its name only once all are whole."""
    check_not_a_store(folder)
    paths = {name: folder.path / f"{name}.jsonl" for name in splits}
    old = [path for path in paths.values() if path.exists()]
    if old and not options.overwrite:
        raise already_exported(folder, old)

    totals = {
        name: {
            "documents": sum(store.num_documents for store in stores),
            "tokens": sum(store.num_tokens for store in stores),
        }
        for name, stores in splits.items()
    }
    bar = Bar("Exporting", sum(total["tokens"] for total in totals.values()), options.progress, "tok")
    tokens_done = 0
    with draft_folder(folder) as draft, contextlib.closing(bar):
        for name, stores in splits.items():
            with (draft / paths[name].name).open("wb") as file:
                for store in stores:
                    _write_lines(store, file, bar, tokens_done)
                    tokens_done += store.num_tokens
        for path in paths.values():
            (draft / path.name).replace(path)
    return Summary(folder.path, totals)
