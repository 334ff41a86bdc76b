"""Find the wanted fields in a source's records."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from shardstore.errors import RecordError
from shardstore.inputs.raw import Key, UnreadableError
from shardstore.wording import join_names

Columns = dict[Key, bool]  # every field, nested ones too, and whether it holds strings
_LABEL = re.compile(r"_.*|(.*_)?(id|uuid|version)", re.IGNORECASE)


def columns_of(records: Iterable[Any]) -> Columns:
    """The fields of some sample records. A bare string is a record whose only field has the empty key."""
    columns: Columns = {}

    def visit(key: Key, value: Any) -> None:
        if key or isinstance(value, str):
            columns[key] = columns.get(key, False) or isinstance(value, str | bytes)
        if isinstance(value, dict) and len(key) < 8:
            for name, item in value.items():
                visit((*key, name), item)

    for record in records:
        visit((), record)
    return columns


def dotted(key: Key) -> str:
    return ".".join(key)


def _find_text(columns: Columns) -> Key:
    named = [key for key in columns if len(key) == 1 and key[0].strip().lower() == "text"]
    strings = [key for key, is_string in columns.items() if is_string]
    outer = [key for key in strings if len(key) == 1]
    chat = any(dotted(key).lower() in ("messages", "conversation", "conversations") for key in columns)
    # Beside a list of turns or of records, the only string is an id or a version.
    sole = (
        []
        if chat or len(outer or strings) > 1
        else [key for key in outer or strings if not _LABEL.fullmatch(dotted(key))]
    )
    for candidates in ([key for key in named if key == ("text",)], named, sole):
        if len(candidates) == 1:
            return candidates[0]
    raise UnreadableError(
        f"can't tell which field holds the text. It has: {join_names([dotted(key) for key in columns if key], 30)}. "
        f"Choose one with {'--messages-field or ' * chat}--text-field"
    )


def choose(wanted: Sequence[str | None], columns: Columns, *, complete: bool) -> tuple[Key, ...]:
    """The key for each wanted name. Unless the columns are `complete`, a name may be missing from them."""
    keys: list[Key] = []
    for name in wanted:
        if name is None:
            if not complete and not columns:  # nothing parsed: each record will say what is wrong with it
                keys.append(("text",))
            else:
                keys.append(_find_text(columns))
            continue
        key = next((key for key in columns if dotted(key) == name), tuple(name.split(".")))
        if complete and key not in columns and key[:1] not in columns:
            present = join_names([dotted(key) for key in columns], 30)
            raise UnreadableError(f"it has no field {name!r}. It has: {present}")
        keys.append(key)
    return tuple(keys)


def pick(record: Any, key: Key) -> Any:
    value = record
    for name in key:
        if isinstance(value, dict) and name in value:
            value = value[name]
        elif isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            has = f"it has: {join_names(record)}" if isinstance(record, dict) else "it is not a JSON object"
            raise RecordError(f"the record has no field {dotted(key)!r}; {has}")
    return value
