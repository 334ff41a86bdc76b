"""Where documents came from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Place(NamedTuple):
    """A line or a row of an input.

    A worker that starts in the middle of a file doesn't know how many lines came before. It counts from where it
    started, and says which byte that was. Whoever knows the missing count adds it with `after_lines`.
    """

    path: str
    unit: str  # "line" or "row"
    number: int  # from 1; 0 for the input as a whole
    start_byte: int = 0

    def at(self, number: int) -> "Place":
        return self._replace(number=number)

    def after_lines(self, count: int) -> "Place":
        return self._replace(number=self.number + count, start_byte=0) if self.number else self

    def __str__(self) -> str:
        return f"{self.path}, {self.unit} {self.number}" if self.number else self.path


class Origins(NamedTuple):
    """The places of a batch of documents. Document i is at `inputs[input_numbers[i]].at(numbers[i])`."""

    inputs: Sequence[Place]
    input_numbers: np.ndarray
    numbers: np.ndarray

    @classmethod
    def within(cls, first: Place, numbers: Sequence[int] | np.ndarray) -> "Origins":
        """For documents that are all of one input."""
        return cls([first], np.zeros(len(numbers), np.int32), np.asarray(numbers, np.int64))

    def place(self, i: int) -> Place:
        return self.inputs[self.input_numbers[i]].at(int(self.numbers[i]))

    def select(self, which: slice | np.ndarray) -> "Origins":
        return Origins(self.inputs, self.input_numbers[which], self.numbers[which])
