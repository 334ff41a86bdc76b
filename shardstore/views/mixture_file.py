"""`load_mixture`: a mixture that a TOML file describes. docs/mixtures.md has an example."""

import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from shardstore.checks import check_choice, check_int, parse_count
from shardstore.errors import OptionError, ShardstoreError
from shardstore.read.open import open as open_store
from shardstore.views.base import View
from shardstore.views.causal import DEFAULT_FIELDS
from shardstore.views.chunks import Chunks
from shardstore.views.mixture import Mixture
from shardstore.views.packed import Packed, Padded
from shardstore.wording import join_names

VIEWS: dict[str, tuple[Any, list[str]]] = {
    "chunks": (Chunks, ["stride", "tail", "cross_documents", "window", "start_with_bos"]),
    "packed": (Packed, ["overflow", "start_with_bos"]),
    "padded": (Padded, ["overflow"]),
}


def _table(value: Any, name: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict) or not value:
        raise OptionError(f"{name} must be a table with something in it; got {value!r:.60}.")
    if keys is not None and (unknown := sorted(value.keys() - keys)):
        raise OptionError(f"{name} has the unknown key {unknown[0]!r}. It may have: {join_names(list(keys), 20)}.")
    return value


def _source(name: str, entry: Any, folder: Path, seq_len: int, shared: dict[str, Any], storage_options: Any) -> View:
    kind = str(_table(entry, f"[sources.{name}]").get("view", "chunks")).lower()
    check_choice(f"The view of {name}", kind, VIEWS)
    view, options = VIEWS[kind]
    _table(entry, f"[sources.{name}]", ["path", "split", "weight", "view", "where", "mute", *options])
    path = entry.get("path")
    if not isinstance(path, str):
        raise OptionError(f'[sources.{name}] needs the store, as path = "...".')
    store = open_store(
        path if "://" in path else folder / Path(path).expanduser(),
        entry.get("split"),
        storage_options=storage_options,
    )
    if entry.get("mute", []) != []:
        store = store.mute(entry["mute"])
    if "where" in entry:
        store = store.select(entry["where"])
    return view(store, seq_len, **{key: entry[key] for key in options if key in entry}, **shared)


def _in_split(entry: Any, split: str | None) -> Any:
    """Return a source's table for another split. The numbers of muted documents mean nothing there."""
    if split is None or not isinstance(entry, dict) or split == entry.get("split", "train"):
        return entry
    return {key: value for key, value in entry.items() if key != "mute" or isinstance(value, str)} | {"split": split}


def _stages(settings: dict[str, Any], seq_len: int) -> dict[int, Any]:
    weights = {name: entry["weight"] for name, entry in settings["sources"].items() if "weight" in entry}
    stages = {0: weights} if weights else {}
    listed = settings.get("stages", [])
    for number, stage in enumerate(listed if isinstance(listed, list) else [listed], 1):
        _table(stage, f"Stage {number}", ["from_tokens", "weights"])
        row = parse_count("from_tokens", stage.get("from_tokens", 0), 0) // seq_len
        if stages and row <= max(stages):
            raise OptionError(f"Stage {number} needs a from_tokens that is past the start of the weights before it.")
        stages[row] = _table(stage.get("weights"), f"The weights of stage {number}")
    if not stages:
        raise OptionError("Give each source a weight.")
    return stages


def load_mixture(
    path: str | os.PathLike[str],
    seq_len: int | None = None,
    *,
    fields: Sequence[str] = DEFAULT_FIELDS,
    ignore_index: int = -100,
    storage_options: Mapping[str, Any] | None = None,
    split: str | None = None,
    source_ids: bool = False,
) -> Mixture:
    """Read sources, weights and stages from a TOML file, whose paths are relative to its own folder.

    A `seq_len` here wins over the file's. `fields` and `ignore_index` go to every source's view.

    With `split="val"`, the same sources read that split, and an epoch has each of their rows once.
    """
    file = Path(path).expanduser()
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise OptionError(f"Can't read {file} as TOML in UTF-8: {error}") from None
    try:
        _table(settings, "The file", ["seq_len", "seed", "rows", "weigh_by", "sources", "stages"])
        if seq_len is None and "seq_len" not in settings:
            raise OptionError("It needs a seq_len, above its first table.")
        seq_len = check_int("seq_len", settings["seq_len"] if seq_len is None else seq_len)
        shared = {"fields": fields, "ignore_index": ignore_index}
        entries = _table(settings.get("sources"), "[sources]")
        sources = {
            name: _source(name, _in_split(entry, split), file.parent, seq_len, shared, storage_options)
            for name, entry in entries.items()
        }
        stages, seed = _stages(settings, seq_len), settings.get("seed", 0)
        if split not in (None, "train"):
            return Mixture(sources, [len(view) for view in sources.values()], seed, source_ids=source_ids)
        options = {key: settings[key] for key in ("rows", "weigh_by") if key in settings}
        return Mixture(sources, stages, seed, source_ids=source_ids, **options)
    except ShardstoreError as error:
        raise type(error)(f"{file}: {error}") from None
