"""`Metadata`: what a store keeps of a batch of documents beside their tokens."""

from typing import Any, NamedTuple

import numpy as np

from shardstore.records.origins import Origins


class Metadata(NamedTuple):
    origins: Origins | None = None
    columns: Any = None  # an Arrow table

    def between(self, start: int, stop: int) -> "Metadata":
        origins = None if self.origins is None else self.origins.select(slice(start, stop))
        return Metadata(origins, None if self.columns is None else self.columns.slice(start, stop - start))

    def where(self, keep: np.ndarray) -> "Metadata":
        origins = None if self.origins is None else self.origins.select(keep)
        return Metadata(origins, None if self.columns is None else self.columns.filter(keep))
