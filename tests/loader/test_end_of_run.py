"""The rule for where a loop over a Loader ends."""

import pytest

from shardstore.loader.schedule import Cursor, Loop, Pace, must_stop

PACE = Pace(batch=4, length=10, tail="drop")  # An epoch has two steps, and ends at position 8.


@pytest.mark.parametrize(
    ("epoch", "position", "epochs", "earlier_loop", "stops"),
    [
        (0, 4, 1, None, False),  # A step is left.
        (0, 8, 1, None, True),
        (0, 8, 2, None, False),  # An epoch is left.
        (1, 8, 2, None, True),
        (2, 8, 2, None, False),  # It is the second run's first epoch.
        (3, 8, 2, None, True),
        (0, 8, None, None, False),
        (0, 8, 1, Loop(batches=2, steps_of_run=2, knows_length=False), False),
        (0, 8, 1, Loop(batches=1, steps_of_run=2, knows_length=True), False),
        (0, 8, 1, Loop(batches=1, steps_of_run=2, knows_length=False), True),
    ],
)
def test_the_table_of_cases(epoch, position, epochs, earlier_loop, stops):
    assert must_stop(Cursor(0, epoch, position, 0), PACE, epochs, earlier_loop) == stops
