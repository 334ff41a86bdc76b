"""Export a store's text and columns as JSON Lines."""

import base64
import contextlib
from typing import Any

import orjson

from shardstore.conversion.sources import Splits
from shardstore.errors import BuildError, OptionError, warn
from shardstore.format.stored import is_store
from shardstore.pipeline.options import BuildOptions
from shardstore.read.store import Store
from shardstore.read.text import StoredText, warn_of_changes, why_not_text
from shardstore.wording import join_names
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
    if is_store(folder.storage):
        raise BuildError(f"{folder.path} is a store. Export to a folder of its own.")
    paths = {name: folder.path / f"{name}.jsonl" for name in splits}
    if (old := [path.name for path in paths.values() if path.exists()]) and not options.overwrite:
        raise BuildError(f"{folder.path} already holds {join_names(old)}. Give --overwrite.")
    drafts = {name: folder.path / f".{name}.jsonl.unfinished" for name in splits}
    bar = Bar(
        "Exporting", sum(store.num_tokens for stores in splits.values() for store in stores), options.progress, "tok"
    )
    tokens = 0
    with contextlib.ExitStack() as cleanup, contextlib.closing(bar):
        for name, stores in splits.items():
            cleanup.callback(drafts[name].unlink, missing_ok=True)
            with drafts[name].open("wb") as file:
                for store in stores:
                    _write_lines(store, file, bar, tokens)
                    tokens += store.num_tokens
        for name, draft in drafts.items():
            draft.replace(paths[name])
    totals = {
        name: {
            "documents": sum(store.num_documents for store in stores),
            "tokens": sum(store.num_tokens for store in stores),
        }
        for name, stores in splits.items()
    }
    return Summary(folder.path, totals)
