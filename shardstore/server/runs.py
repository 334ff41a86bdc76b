"""Which Loader the page of batches shows: the caller's own, one from a saved state, or one with the page's settings."""

import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from shardstore.checks import check_int
from shardstore.errors import OptionError, StateError
from shardstore.loader.loader import Loader
from shardstore.loader.state import State
from shardstore.read.store import Store
from shardstore.server.catalog import Catalog
from shardstore.server.question import Question
from shardstore.views.base import View
from shardstore.views.chunks import Chunks
from shardstore.views.mixture import Mixture
from shardstore.views.packed import Packed, Padded
from shardstore.views.packing import is_cached
from shardstore.views.preferences import Preferences
from shardstore.wording import join_names

VIEWS: dict[str, Any] = {view.__name__: view for view in (Chunks, Packed, Padded, Preferences)}
SHUFFLES: dict[str, bool | str] = {"full": True, "lanes": "lanes", "blocks": "blocks", "none": False}
LONGEST_ROW, MOST_ROWS, MOST_RANKS = 1 << 17, 1024, 1 << 16
MOST_BATCH_TOKENS = 1 << 21
MOST_PACKED = 1_000_000  # documents, unless their packing is in the cache folder already


class Run(NamedTuple):
    loader: Loader
    settings: dict[str, Any]  # those that the page may change, with their present values
    choices: dict[str, list[str]]


@functools.lru_cache(8)
def _view_of(store: Store, kind: str, seq_len: int) -> View:
    if kind != "Chunks" and store.num_documents > MOST_PACKED:
        is_ready = kind != "Preferences" and is_cached(store, seq_len, shares_rows=kind == "Packed")
        if not is_ready:
            raise OptionError(
                f"{kind} must first go through all {store.num_documents:,} documents, and a page does that for at most "
                f"{MOST_PACKED:,}. Make the view in Python and give it to shardstore.serve, or choose Chunks."
            )
    return VIEWS[kind](store, seq_len)


def _chosen_view(store: Store, question: Question) -> tuple[View, list[str]]:
    """Return the view, and the kinds that suit the store. The first of them is the default."""
    kinds = ["Chunks", "Packed", "Padded"]
    if store.reader.index.preferences:
        kinds = ["Preferences"]
    elif store.reader.has_mask and store.num_documents <= MOST_PACKED:
        kinds = ["Packed", "Padded", "Chunks"]
    usual_length = max(min(1024, store.num_tokens // 16), 1) if kinds[0] == "Chunks" else 1024
    seq_len = question.number("seq_len", usual_length, 1, LONGEST_ROW)
    return _view_of(store, question.choice("view", kinds), seq_len), kinds


def run_names(catalog: Catalog, question: Question) -> list[str]:
    """Return all runs. The first is the default: a given one that reads the split on the page, or else that split."""
    data = question.text("data")

    def reads_it(name: str) -> bool:
        run = catalog.runs.get(name)
        if run is None:
            return name == data
        stores = (run.view if isinstance(run, Loader) else run).backing_stores()
        return not stores or data in map(catalog.name_of, stores)

    return sorted([*catalog.runs, *catalog.split_names()], key=lambda name: not reads_it(name))


def chosen_run(catalog: Catalog, question: Question) -> Run:
    name = question.choice("run", run_names(catalog, question))
    view = catalog.runs.get(name)
    if isinstance(view, Loader):
        return Run(view, {"run": name}, {})
    settings: dict[str, Any] = {"run": name}
    choices = {}
    if view is None:
        view, choices["view"] = _chosen_view(catalog.split(name), question)
        settings |= {"view": type(view).__name__, "seq_len": view.seq_len}

    most_rows = max(min(MOST_ROWS, MOST_BATCH_TOKENS // view.seq_len), 1)
    settings["batch_size"] = question.number("batch_size", min(8, len(view), most_rows), 1, most_rows)
    settings["world_size"] = question.number("world_size", 1, 1, MOST_RANKS)
    is_mixture = isinstance(view.without_transforms(), Mixture)  # It has a seed of its own.
    choices["shuffle"] = ["full", "lanes"] if is_mixture else list(SHUFFLES)
    settings["shuffle"] = question.choice("shuffle", choices["shuffle"])
    if not is_mixture:
        settings["seed"] = question.number("seed")
    order = {"shuffle": SHUFFLES[settings["shuffle"]], "seed": settings.get("seed", 0)}
    loader = Loader(view, settings["batch_size"], rank=0, world_size=settings["world_size"], numpy=True, **order)
    return Run(loader, settings, choices)


def _views_for(catalog: Catalog, identity: dict[str, Any], state: State) -> Iterator[View]:
    """Yield the views that a state may be of. It records a plain view's settings, all but `tail` and `fields`."""
    given = (run for run in catalog.runs.values() if isinstance(run, View))
    yield from (view for view in given if view.identity()["view"] == identity["view"])
    if identity["view"] not in VIEWS:
        return
    options = {key: identity[key] for key in ("stride", "window", "overflow", "start_with_bos") if key in identity}
    variants: list[dict[str, Any]] = [{}]
    if identity["view"] == "Chunks" and "window" not in options:
        variants += [{"tail": "pad"}, {"fields": ("input_ids", "labels")}]
    for store in map(catalog.split, catalog.split_names()):
        if identity["data"] in (store.fingerprint, *(split.fingerprint for split in store.reader.before_appends())):
            seq_len = identity.get("seq_len", state.seq_len)
            yield from (VIEWS[identity["view"]](store, seq_len, **options, **variant) for variant in variants)


def loader_from_state(catalog: Catalog, path: str | os.PathLike[str], world_size: int) -> Loader:
    """Make the Loader that a saved state is of, over one of the served stores or mixtures."""
    try:
        saved = json.loads(Path(path).expanduser().read_bytes())
        state, identity = State.from_json(saved), dict(saved["of"])
        (_, pace), _ = state.history[-1], identity["view"]
    except OSError as error:
        raise OptionError(f"Can't read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise StateError(
            f"{path} is no loader state as JSON. Write one with json.dump(loader.state_dict(), file)."
        ) from None
    if pace.batch % check_int("world_size", world_size):
        raise OptionError(f"The state's global batch of {pace.batch:,} rows can't be shared by {world_size:,} ranks.")

    order = {"shuffle": identity.get("shuffle", "lanes" if state.lanes else True), "seed": identity.get("seed") or 0}
    reasons = [
        f"It is of a {identity['view']}. A state can be shown for a mixture's file, or for one of {join_names(VIEWS)}"
    ]
    reasons.append("over a whole split of a store that you name.")
    for view in _views_for(catalog, identity, state):
        place: dict[str, Any] = {
            "rank": 0,
            "world_size": world_size,
            "epochs": state.cursor.epoch + 1,
            "appended": "next_epoch",
        }
        try:
            loader = Loader(view, pace.batch // world_size, tail=pace.tail, numpy=True, **order, **place)
            loader.load_state_dict(saved)
        except (StateError, OptionError) as error:
            reasons = str(error).split("\n")
        else:
            return loader
    raise StateError(
        f"The state in {path} doesn't fit.", *reasons, "Or make the Loader yourself, for shardstore.serve."
    )
