"""Where documents came from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
    archive: str = ""  # If it is set, `path` is this archive's, a slash, and the name of a member.

    def at(self, number: int) -> "Place":
        return self._replace(number=number)

    def after_lines(self, count: int) -> "Place":
        """Return this place as counted from the start of its file, given that `count` lines came before."""
        return self._replace(number=self.number + count, start_byte=0) if self.number else self

    @property
    def stored_unit(self) -> str:
        return "line" if self.unit == "line" else "row"

    def as_input(self) -> dict[str, str]:
        if self.archive:
            return {"input": self.archive, "member": self.path[len(self.archive) + 1 :]}
        return {"input": self.path}

    def as_origin(self) -> dict[str, Any] | None:
        """Return the place as `Store.origin` gives it, or None for a document with no origin."""
        return {**self.as_input(), self.stored_unit: self.number} if self.path else None

    def __str__(self) -> str:
        return f"{self.path}, {self.unit} {self.number}" if self.number else self.path


NOWHERE = Place("", "line", 0)  # for a document that came with no origin


class Origins(NamedTuple):
    """The places of a batch of documents. Document i is at `inputs[input_numbers[i]].at(numbers[i])`."""

    inputs: Sequence[Place]
    input_numbers: np.ndarray
    numbers: np.ndarray

    @classmethod
    def within(cls, first: Place, numbers: Sequence[int] | np.ndarray) -> "Origins":
        """Return the origins of documents that all come from the input of `first`."""
        return cls([first], np.zeros(len(numbers), np.int32), np.asarray(numbers, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Origins"]) -> "Origins":
        """Join the origins of several batches. The result lists each input once, and none that has no document."""
        inputs: dict[Place, int] = {}
        input_numbers = []
        for part in parts:
            used, positions_in_used = np.unique(part.input_numbers, return_inverse=True)
            whole_inputs = [part.inputs[number]._replace(number=0, start_byte=0) for number in used.tolist()]
            new_numbers = np.array([inputs.setdefault(place, len(inputs)) for place in whole_inputs], np.int32)
            input_numbers.append(new_numbers[positions_in_used])
        return cls(list(inputs), np.concatenate(input_numbers), np.concatenate([part.numbers for part in parts]))

    def place(self, i: int) -> Place:
        return self.inputs[self.input_numbers[i]].at(int(self.numbers[i]))

    def select(self, which: slice | np.ndarray) -> "Origins":
        return Origins(self.inputs, self.input_numbers[which], self.numbers[which])
