"""`Texts`: many strings in one buffer of UTF-8, as Arrow keeps them and as the native engine takes them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from shardstore.ranges import offsets_of


@dataclass(frozen=True, eq=False)
class Texts(Sequence[str]):
    """Text i is `data[starts[i]:stops[i]]`. It becomes a `str` only when it is asked for, and choosing copies no text.

    >>> texts = Texts.of(["né", "", "ok"])
    >>> texts.sizes, list(texts[texts.sizes > 0])
    (array([3, 0, 2]), ['né', 'ok'])
    """

    data: np.ndarray  # uint8
    starts: np.ndarray  # int64, contiguous
    stops: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Texts":
        if isinstance(texts, Texts):
            return texts
        return cls.of_bytes([text.encode() for text in texts])

    @classmethod
    def of_bytes(cls, encoded: Sequence[bytes]) -> "Texts":
        offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets[:-1], offsets[1:])

    @property
    def sizes(self) -> np.ndarray:
        """The size of each text in bytes."""
        return self.stops - self.starts

    def views(self) -> Iterator[memoryview]:
        """Yield each text's bytes, without a copy."""
        data = self.data.data
        return (data[start:stop] for start, stop in zip(self.starts.tolist(), self.stops.tolist()))

    def joined(self) -> np.ndarray:
        """Return the bytes of all texts, one after another."""
        if len(self) and (self.starts[1:] == self.stops[:-1]).all():
            return self.data[self.starts[0] : self.stops[-1]]
        return np.frombuffer(b"".join(self.views()), np.uint8)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[str]:
        return (str(view, "utf-8") for view in self.views())

    @overload
    def __getitem__(self, key: int) -> str: ...

    @overload
    def __getitem__(self, key: slice | np.ndarray) -> "Texts": ...

    def __getitem__(self, key: int | slice | np.ndarray) -> "str | Texts":
        if isinstance(key, slice | np.ndarray):
            return Texts(self.data, np.ascontiguousarray(self.starts[key]), np.ascontiguousarray(self.stops[key]))
        return str(self.data[self.starts[key] : self.stops[key]].data, "utf-8")
