"""`Survey`: which fields a source's first records have, and how much text each holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from shardstore.inputs.raw import Key
from shardstore.wording import join_names

SAMPLE = 100  # records, and items of a list
_DEEPEST = 8


@dataclass
class Field:
    is_string: bool = False
    is_list: bool = False
    size: int = 0  # how many characters the sample has in it: in its strings, or anywhere within its lists
    item_names: set[str] = field(default_factory=set)  # the keys of the objects that it lists


def _characters(value: Any, depth: int) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if depth > _DEEPEST or not isinstance(value, dict | list | tuple):
        return 0
    items = value.values() if isinstance(value, dict) else value[:SAMPLE]
    return sum(_characters(item, depth + 1) for item in items)


@dataclass
class Survey:
    """For the record {"id": 7, "doc": {"lines": ["ab", "c"]}}, the fields are id, doc, and doc.lines: a list of size 3.

    A bare string is a record whose only field has the empty key.
    """

    fields: dict[Key, Field] = field(default_factory=dict)
    is_complete: bool = False  # as a schema or a header is, and a sample isn't

    @classmethod
    def of(cls, records: Iterable[Any]) -> "Survey":
        survey = cls()
        for record in records:
            survey.add(record)
        return survey

    def add(self, value: Any, key: Key = ()) -> None:
        if key or isinstance(value, str):
            found = self.fields.setdefault(key, Field())
            if isinstance(value, str | bytes):
                found.is_string = True
                found.size += len(value)
            elif isinstance(value, list | tuple):
                found.is_list = True
                found.size += _characters(value, 0)
                found.item_names.update(name for item in value[:SAMPLE] if isinstance(item, dict) for name in item)
        if isinstance(value, dict) and len(key) < _DEEPEST:
            for name, item in value.items():
                self.add(item, (*key, str(name)))

    def listed(self) -> str:
        return join_names([".".join(key) for key in self.fields if key], 30)
