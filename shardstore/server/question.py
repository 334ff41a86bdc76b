"""`Question`: what a page asks, with each value checked against its limit before any work is done."""

from collections.abc import Collection, Mapping
from typing import Any

from shardstore.checks import read_count
from shardstore.errors import OptionError
from shardstore.wording import join_names

LARGEST_NUMBER = 1 << 53  # that JavaScript holds exactly


class Question:
    """The values are texts, as they stand in the page's address. An empty one counts as not given."""

    def __init__(self, values: Any) -> None:
        if not isinstance(values, Mapping) or not all(isinstance(value, str) for value in values.values()):
            raise OptionError("A question is a JSON object of texts.")
        self._values = {name: value for name, value in values.items() if value}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def text(self, name: str, longest: int = 1000) -> str:
        text = self._values.get(name, "")
        if len(text) > longest:
            raise OptionError(f"The {name} can have at most {longest:,} characters here, and has {len(text):,}.")
        return text

    def number(self, name: str, default: int = 0, least: int = 0, most: int = LARGEST_NUMBER) -> int:
        number = read_count(self.text(name).replace(",", "")) if name in self else default
        if number is None or not least <= number <= most:
            label = name.replace("_", " ")
            raise OptionError(
                f"The {label} must be a whole number from {least:,} to {most:,}; got {self.text(name) or default!r}."
            )
        return number

    def choice(self, name: str, choices: Collection[str]) -> str:
        """Return the value, which is the first of the choices unless another is given."""
        value = self.text(name) or next(iter(choices))
        if value not in choices:
            raise OptionError(f"The {name} must be one of {join_names(choices)}; got {value!r:.80}.")
        return value
