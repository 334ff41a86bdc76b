"""`Chunks`: windows of the token stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.read.store import Store
from shardstore.views.causal import DEFAULT_FIELDS, CausalView, Places


class Chunks(CausalView):
    """Row i starts at token i * stride; the stride is `seq_len` unless given, and 1 means every offset.

    `tail="pad"` adds a padded row for the tokens that full rows leave over. With `cross_documents=False`, a document's
    first token takes no loss.
    """

    def __init__(
        self,
        store: Store,
        seq_len: int,
        stride: int | None = None,
        tail: str = "drop",
        *,
        fields: Sequence[str] = DEFAULT_FIELDS,
        ignore_index: int = -100,
        cross_documents: bool = True,
    ) -> None:
        super().__init__(store, seq_len, fields, ignore_index)
        check_choice("tail", tail, ("drop", "pad"))
        self.stride = self.seq_len if stride is None else check_int("stride", stride)
        self.tail, self._crosses = tail, check_flag("cross_documents", cross_documents)
        spare, least = store.num_tokens - self._width, self._width - self.seq_len + 1
        store.reader.check_length(self._width if tail == "drop" else least, self.seq_len)
        if tail == "drop":
            self._rows = spare // self.stride + 1
        else:
            self._rows = min(max(-(-spare // self.stride), 0), (store.num_tokens - least) // self.stride) + 1

    @property
    def _width(self) -> int:
        return self.seq_len + ("targets" in self.fields)

    def __len__(self) -> int:
        return self._rows

    def _runs(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        starts = indices * self.stride
        return np.arange(len(starts)), starts, np.minimum(starts + self._width, self.store.num_tokens)

    def _beginnings(self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Places:
        documents_in = self.store.reader.boundaries.documents_in
        found = []
        for start, stop in zip(starts.tolist(), stops.tolist()):
            _, places = documents_in(max(start - 1, 0), stop)  # from a token earlier, to see one at the row's start
            found.append(places if start else [0, *places])
        rows = np.repeat(rows, [len(places) for places in found])
        return rows, np.array([place for places in found for place in places], np.int64) - starts[rows]

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"stride": self.stride}
