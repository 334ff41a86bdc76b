"""The batch at any step, and the steps of a document."""

from typing import Any, NamedTuple

import numpy as np

from shardstore.errors import OptionError
from shardstore.loader.loader import Loader
from shardstore.ranges import runs_of_equal
from shardstore.read.store import Store
from shardstore.server.catalog import Catalog
from shardstore.server.question import Question
from shardstore.server.runs import chosen_run, run_names
from shardstore.server.tokens import PAGE_TOKENS, described_tokens, tokenizer_of
from shardstore.views.base import Batch, View

PAGE_ROWS = 32
_MOST_STRETCHES = 400  # in the bar of one row. A row with more has its mask drawn by a sample of its tokens.
_MOST_PLACES = 60  # that are listed
_MOST_FOUND = 200_000  # places, by a rough estimate
_PADDING, _UNSCORED, _SCORED = range(3)


class _Track(NamedTuple):
    """One sequence of a row. A preference pair has two."""

    name: str
    ids: np.ndarray
    kinds: np.ndarray  # for each token: _PADDING, _UNSCORED or _SCORED
    starts: list[int]  # where each of the row's documents starts, if the view tells


def _tracks_of(row: Batch, ignore_index: int) -> list[_Track]:
    tracks = []
    for prefix in (field.removesuffix("input_ids") for field in row if field.endswith("input_ids")):
        ids = row[f"{prefix}input_ids"].ravel()
        kinds = np.full(len(ids), _UNSCORED)
        if f"{prefix}labels" in row:
            kinds[row[f"{prefix}labels"].ravel() != ignore_index] = _SCORED
        elif f"{prefix}targets" in row:  # Each is the token of the next place.
            kinds[1:][row[f"{prefix}targets"].ravel()[:-1] != ignore_index] = _SCORED
        segments = row.get(f"{prefix}segment_ids", row.get(f"{prefix}attention_mask", np.ones(len(ids), int))).ravel()
        kinds[segments == 0] = _PADDING
        starts = [start for start, _ in runs_of_equal(segments) if segments[start]]
        tracks.append(_Track(prefix.strip("_"), ids, kinds, starts))
    if not tracks:
        raise OptionError('The viewer draws the field "input_ids", and this view has none.')
    return tracks


def _bar_of(track: _Track) -> dict[str, Any]:
    """Return a track in brief: its stretches of one kind, as (kind, length), and its documents' starts."""
    step = 1 if len(runs_of_equal(track.kinds)) <= _MOST_STRETCHES else -(-len(track.kinds) // _MOST_STRETCHES)
    kinds = track.kinds[::step]
    stretches = [[int(kinds[start]), (stop - start) * step] for start, stop in runs_of_equal(kinds)]
    return {"stretches": stretches, "starts": track.starts[:_MOST_STRETCHES], "length": len(track.kinds)}


def _page_of(track: _Track, row: Batch, at: int, store: Store) -> dict[str, Any]:
    page = slice(at, at + PAGE_TOKENS)
    fields = {
        field.removeprefix(track.name).strip("_"): values.ravel()[page].tolist()
        for field, values in row.items()
        if field.startswith(track.name) and values.size == len(track.ids) and not field.endswith("input_ids")
    }
    return described_tokens(tokenizer_of(store), track.ids[page], track.kinds[page] == _SCORED) | {
        "name": track.name,
        "first": at,
        "length": len(track.ids),
        "padding": (track.kinds[page] == _PADDING).tolist(),
        "starts": track.starts,
        "fields": fields,
    }


def _linked(catalog: Catalog, view: View, documents: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Name each document as the page of documents does. That counts within the whole split, unless it shows a part."""
    names = {(str(store.path), store.split): catalog.name_of(store) for store in view.backing_stores()}
    linked = []
    for document in documents:
        name = names[document["store"], document["split"]]
        number = document["document"]
        if name is None or catalog.split(name).reader.chosen is None:
            number = document.get("stored_document", number)
        linked.append({"source": document["source"], "data": name, "document": number})
    return linked


def _steps_to_look_at(loader: Loader) -> int:
    """Return the length of a run. An endless one counts until an epoch after its present step."""
    steps_of_epoch = max(len(loader.view) // (loader.batch_size * loader.world_size), 1)
    return loader.step + steps_of_epoch if loader.epochs is None else loader.end_of_run()


def batch(catalog: Catalog, question: Question) -> dict[str, Any]:
    """Describe a batch's rows in brief, and one of them token by token."""
    run = chosen_run(catalog, question)
    if not run.loader.view.may_read_in_background():
        raise OptionError("The server reads on its own threads. If your view can be, set thread_safe = True in it.")
    own_fields = run.loader.view.fields
    rank = question.number("rank", run.loader.rank, most=run.loader.world_size - 1)
    loader = run.loader.onlooker(rank)
    step = question.number("step", loader.step, most=1 << 36)
    arrays, documents = loader.inspect(step)
    view = loader.view

    def row_at(number: int) -> Batch:
        return {field: values[number] for field, values in arrays.items()}

    chosen = question.number("row", most=len(documents) - 1)
    first = chosen // PAGE_ROWS * PAGE_ROWS
    rows = []
    for number in range(first, min(first + PAGE_ROWS, len(documents))):
        tracks = _tracks_of(row_at(number), view.ignore_index)
        counts = np.bincount(np.concatenate([track.kinds for track in tracks]), minlength=3).tolist()
        rows.append(
            {
                "row": number,
                "source": documents[number][0]["source"] if documents[number] else None,
                "documents": len(documents[number]),
                "bars": list(map(_bar_of, tracks)),
                "scored": counts[_SCORED] / sum(counts),
                "padding": counts[_PADDING] / sum(counts),
            }
        )

    store = next(iter(view.backing_stores()), None) or catalog.split(question.text("data"))
    tracks = _tracks_of(row_at(chosen), view.ignore_index)
    at = question.number("at", most=len(tracks[0].ids) - 1) // PAGE_TOKENS * PAGE_TOKENS
    as_given = {field: arrays[field][chosen] for field in own_fields}
    return {
        "settings": run.settings,
        "choices": run.choices | {"run": run_names(catalog, question)},
        "about": repr(run.loader.view).strip("<>"),
        "step": step,
        "steps": _steps_to_look_at(loader),
        "rank": rank,
        "ranks": loader.world_size,
        "batch_size": len(documents),
        "rows": rows,
        "row": chosen,
        "at": at,
        "page": PAGE_TOKENS,
        "tracks": [_page_of(track, as_given, at, store) for track in tracks],
        "documents": _linked(catalog, view, documents[chosen]),
    }


def _numbers_in(store: Store, whole: Store, number: int) -> list[int]:
    """Return the numbers that a view's store has for a document of the split on the page."""
    if (store.path, store.split) != (whole.path, whole.split):
        return []
    [stored] = whole.reader.stored_numbers(np.array([number])).tolist()
    if store.reader.chosen is None:
        return [stored] if stored < store.num_documents else []
    return np.flatnonzero(store.reader.chosen == stored).tolist()


def steps(catalog: Catalog, question: Question) -> dict[str, Any]:
    """List the places where the chosen run has a document."""
    whole = catalog.split(question.text("data"))
    number = question.number("document", most=whole.num_documents - 1)
    run = chosen_run(catalog, question)
    loader = run.loader.onlooker(0)
    until, places = _steps_to_look_at(loader), []
    sources = getattr(loader.view.without_transforms(), "sources", {None: loader.view})
    for source, view in sources.items():
        for document in (found for store in view.backing_stores() for found in _numbers_in(store, whole, number)):
            rows = view.rows_with_document(document)
            passes = until * loader.batch_size * loader.world_size / len(view)
            if rows is not None and len(rows) > 1 and len(rows) * passes > _MOST_FOUND:
                raise OptionError(f"This document fills {len(rows):,} rows in each pass. List them with Loader.when.")
            places += [place | {"source": source} for place in loader.when(document, source=source, until=until)]
    places.sort(key=lambda place: place["step"])
    return {
        "settings": run.settings,
        "about": repr(run.loader.view).strip("<>"),
        "steps": until,
        "ranks": loader.world_size,
        "count": len(places),
        "places": places[:_MOST_PLACES],
    }
