"""The Loader's warnings. Each function warns only if its case applies."""

from shardstore.errors import warn
from shardstore.lanes import Lanes
from shardstore.loader.prefetch import is_remote
from shardstore.loader.ranks import has_fellow_processes
from shardstore.loader.schedule import Cursor, History, Pace, find_step
from shardstore.views.base import View
from shardstore.views.mixture import Mixture


def warn_of_unused_order(mixture: Mixture, shuffle: bool | str, seed: int) -> None:
    if seed not in (0, mixture.seed):
        warn(f"A Mixture is in order already, so the Loader's seed does nothing. Use Mixture(..., seed={seed}).")
    if shuffle == "blocks":
        warn('A Mixture is in order already, so shuffle="blocks" does nothing: its rows are read from anywhere.')


def warn_of_missing_group() -> None:
    """For a Loader that has neither a process group nor a rank of its own."""
    if has_fellow_processes():
        warn(
            "Several processes were started, but there is no process group, so each gets the same rows. Make the "
            "group first, or give rank and world_size. If they are separate runs, give world_size=1."
        )


def warn_of_state_past_end(cursor: Cursor, history: History, pace: Pace, epochs: int) -> None:
    """For a cursor at the end of a run. That is as it should be only if the saved run had ended there too."""
    _, saved_pace = find_step(history, max(cursor.step - 1, history[0][0].step))
    had_steps_left = saved_pace.steps_from(cursor.position) > 0
    if had_steps_left or cursor.epoch >= epochs or cursor.position > pace.length:
        warn(
            f"At row {cursor.position:,} of epoch {cursor.epoch}, the state is past the last whole step of this "
            "Loader's run, so it yields nothing. Raise `epochs`, or iterate again for the next epoch."
        )


def warn_of_shared_lanes(lanes: Lanes, pace: Pace) -> None:
    if lanes.width % pace.batch:
        warn(
            f"A global batch of {pace.batch:,} doesn't divide the run's {lanes.width:,} lanes. "
            "The batches are exact, but ranks now share blocks, so from a bucket each fetches more than it uses."
        )


def warn_of_requests(view: View, shuffle: bool | str) -> None:
    """For any order but lanes."""
    is_scattered = shuffle is not False or isinstance(view, Mixture)
    if is_scattered and is_remote(view):
        warn(
            "In this order, a large store in a bucket costs about two requests for each row, which is "
            f'{2e6 / view.seq_len:,.0f} for a million tokens. With shuffle="lanes", Chunks needs about 6.'
        )
