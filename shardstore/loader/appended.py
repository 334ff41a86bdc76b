"""Recognize a state from before documents were appended to a store. views/course.py has the order after that."""

from typing import Any, NamedTuple

from shardstore.errors import StateError
from shardstore.format.index import Split
from shardstore.views.base import View
from shardstore.views.causal import CausalView
from shardstore.views.course import Course

APPENDED = (None, "next_epoch", "now")
COUNTS = ("data", "tokens", "rows")  # the keys of a view's identity that an append changes


class Fit(NamedTuple):
    """A view as it goes on from a state."""

    view: View
    identity: dict[str, Any]  # the state's, with the counts that the view has after a new append
    earlier: Split | None = None  # the store as the state knew it, if it has grown since


def _as_state_knew_it(view: View, saved: dict[str, Any]) -> Split | None:
    stores = view.backing_stores()
    if len(stores) != 1 or saved.get("data") in (None, stores[0].fingerprint):
        return None
    return next((split for split in stores[0].reader.before_appends() if split.fingerprint == saved["data"]), None)


def _with_breaks(view: View, breaks: list[int]) -> View:
    innermost = view.without_transforms()
    if not breaks or not isinstance(innermost, CausalView):
        return view
    return view.with_same_transforms(innermost.with_breaks(breaks))


def fit_to_state(view: View, saved: dict[str, Any], course: Course, appended: str | None) -> Fit:
    """Return the view with the rows that the state knew unchanged. Raise if it has grown, and can't go on."""
    breaks = [append.documents for append in course.appends]
    earlier = _as_state_knew_it(view, saved)
    if earlier is None:
        return Fit(_with_breaks(view, breaks), saved)
    grown = f"Documents were appended to {view.backing_stores()[0].path} after this state was saved."
    view = _with_breaks(view, [*breaks, earlier.documents])
    innermost = view.without_transforms()
    rows = innermost.rows_before_append(earlier.tokens) if isinstance(innermost, CausalView) else None
    if rows is None:
        raise StateError(
            f'{grown} A run can go on after that only with Packed, Padded, or Chunks with no window and tail="drop". '
            f"For this view, convert the first {earlier.documents:,} documents to a store, and resume on that."
        )
    if appended is None:
        raise StateError(
            f'{grown} To go on, make the Loader with appended="next_epoch", so that they join the next epoch, or with '
            'appended="now", which spreads them over the rest of this one.'
        )
    if rows != saved.get("rows"):  # The view has other settings, which the check of its identity will show.
        return Fit(view, saved)
    identity = view.identity()
    return Fit(view, saved | {key: identity[key] for key in COUNTS}, earlier)
