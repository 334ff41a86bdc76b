"""`Chunks`: windows of the token stream."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from shardstore.checks import check_choice, check_flag, check_int
from shardstore.errors import OptionError
from shardstore.read.rows import Runs
from shardstore.read.store import Store
from shardstore.views.causal import DEFAULT_FIELDS, CausalView


class Chunks(CausalView):
    """Rows of equal length, cut from the stream of tokens wherever documents start or end.

    Row i starts at token i * stride; the stride is `seq_len` unless given, and 1 means every offset.

    `tail="pad"` adds a padded row for the tokens that full rows leave over. With `cross_documents=False`, a document's
    first token takes no loss.

    With a `window`, the Loader shuffles windows of that many tokens, and takes each one's rows in order. Its state then
    resumes under any `seq_len` that divides the window.

    With `start_with_bos`, each row that doesn't start with a BOS gets one, and the stride is one less.
    """

    window: int | None = None
    _counted_width = 0  # Older pickles lack it, and then can't go on after an append.
    _started_row: tuple[int, int, int] | None = None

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
        window: int | None = None,
        start_with_bos: bool = False,
    ) -> None:
        super().__init__(store, seq_len, fields, ignore_index)
        self._set_bos(start_with_bos)
        if start_with_bos and window is not None:
            raise OptionError("Give only one of start_with_bos and window.")
        check_choice("tail", tail, ("drop", "pad"))
        self.stride = self.seq_len - self.start_with_bos if stride is None else check_int("stride", stride)
        self.tail, self._crosses = tail, check_flag("cross_documents", cross_documents)
        self._counted_width = self._width  # A copy with other fields keeps its number of rows.
        spare = store.num_tokens - self._width  # tokens after the first row
        least = 1 + ("targets" in self.fields)  # tokens that a padded row needs
        store.reader.check_length(self._width if tail == "drop" else least, self.seq_len)
        self.window = None if window is None else check_int("window", window)
        if self.window is not None:
            if self.window % self.seq_len or self.stride != self.seq_len or tail != "drop":
                raise OptionError(f'A window needs a seq_len that divides it, no stride and tail="drop"; got {window}.')
            store.reader.check_length(self.window + 1, self.window)
            self._rows = (store.num_tokens - 1) // self.window * self.rows_in_window
        elif tail == "drop":
            self._rows = spare // self.stride + 1
        else:
            steps_to_cover = max(-(-spare // self.stride), 0)
            self._rows = min(steps_to_cover, (store.num_tokens - least) // self.stride) + 1

    @property
    def _width(self) -> int:
        """How many tokens a row is read with."""
        return self.seq_len + ("targets" in self.fields) - self.start_with_bos

    def __len__(self) -> int:
        return self._rows

    def rows_before_append(self, tokens: int) -> int | None:
        if self.tail == "pad" or self.window is not None:
            return None
        return (tokens - self._counted_width) // self.stride + 1

    def _scores_token_after_bos(self, indices: np.ndarray) -> np.ndarray:
        """With targets, that token was the last target of the row before, where it had its true context."""
        return (indices == 0) | ("targets" not in self.fields)

    def _spans(self, located: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        starts = located[:, 0] * self.stride
        stops = np.minimum(starts + self._width, self.store.num_tokens)
        if self._started_row:
            index, epoch, used = self._started_row
            starts += used * ((located[:, 0] == index) & (located[:, 1] == epoch))
        return np.arange(len(starts)), starts, stops

    def rows_with_document(self, document: int) -> np.ndarray:
        start, stop = self._span_of(document)
        return np.arange(max((start - self._width) // self.stride + 1, 0), min(-(-stop // self.stride), len(self)))

    def _runs(self, located: np.ndarray) -> Runs:
        rows, starts, stops = self._spans(located)
        if self._crosses and "position_ids" not in self.fields and "segment_ids" not in self.fields:
            return Runs(rows, starts, stops, skips_first=np.zeros(len(rows), bool))
        documents_in = self.store.reader.boundaries.documents_in
        runs = []
        for row, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist())):
            _, beginnings = documents_in(max(start - 1, 0), stop)  # from a token earlier, to see one at the row's start
            # If a document begins there, the first run is empty.
            for number, (first, end) in enumerate(pairwise([start, *beginnings, stop])):
                runs.append((row, first, end, not self._crosses and (number > 0 or first == 0)))
        rows, starts, stops, skips_first = np.array(runs, np.int64).T.copy()
        return Runs(rows, starts, stops, skips_first.astype(bool))

    @property
    def rows_in_window(self) -> int:
        return self.window // self.seq_len if self.window else 1

    @property
    def has_windows(self) -> bool:
        return self.window is not None

    def with_started_row(self, index: int, epoch: int, used: int) -> Self:
        """Return a copy in which that row lacks its first `used` tokens, which shorter rows have had."""
        other = copy.copy(self)
        other._started_row = (index, epoch, used)  # noqa: SLF001 - its own copy
        return other

    def identity(self) -> dict[str, Any]:
        if self.window is None:
            return super().identity() | {"stride": self.stride}
        identity = super().identity()
        del identity["seq_len"], identity["rows"]  # The state fits any length.
        return identity | {"window": self.window}
