"""Steps, ranks and state. Start at loader.py."""

from shardstore.loader.loader import Loader as Loader
from shardstore.loader.schedule import Cursor, Pace

_Cursor, _Pace = Cursor, Pace  # as the pickles of version 0.1.0 name them
