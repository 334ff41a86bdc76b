"""Undo what Arrow does to nested values, so that a record reads the same as from JSON.

A column has one type for all its rows. So Arrow gives each object the keys of all the others, with nulls; and where
values differ in type, `datasets` keeps each as a string of JSON:

    stored as JSON    [{"port": "Oban"}, {"n": 4}]                        ["Hi", ["a"]]
    read from Arrow   [{"port": "Oban", "n": None}, {"port": None, "n": 4}]   ['"Hi"', '["a"]']
"""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardstore.inputs.values import parse_nested_json

Restore = Callable[[Any], Any]


def _same(value: Any) -> Any:
    return value


def _for_json(value: str | None) -> Any:
    return None if value is None else parse_nested_json(value)


def restorer(kind: Any, *, decodes_json: bool) -> Restore | None:
    """A function for the Python values of this type, or None if they need none."""

    def for_part(part: Any) -> Restore:
        return restorer(part, decodes_json=decodes_json) or _same

    if getattr(kind, "extension_name", None) == "arrow.json":
        return _for_json if decodes_json else None
    if pa.types.is_struct(kind):
        by_name = {field.name: for_part(field.type) for field in kind}

        def for_object(value: Any) -> Any:
            if not isinstance(value, dict):  # A dataset's transform may give anything.
                return value
            return {name: by_name.get(name, _same)(item) for name, item in value.items() if item is not None}

        return for_object
    if pa.types.is_map(kind):
        for_item = for_part(kind.item_type)
        return lambda pairs: None if pairs is None else {name: for_item(item) for name, item in dict(pairs).items()}
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        for_item = for_part(kind.value_type)
        return (
            None
            if for_item is _same
            else lambda items: list(map(for_item, items)) if isinstance(items, list) else items
        )
    return None
