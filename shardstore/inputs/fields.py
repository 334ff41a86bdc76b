"""Find the wanted fields in a source's records."""

from collections.abc import Sequence
from typing import Any

from shardstore.errors import RecordError
from shardstore.inputs.options import Extra
from shardstore.inputs.raw import KeptKey, Key, OptionalKey, UnreadableError
from shardstore.inputs.survey import Survey
from shardstore.inputs.text_field import find_text
from shardstore.wording import join_names


def dotted(key: Key) -> str:
    return ".".join(key)


def _find_named(name: str, survey: Survey) -> Key | None:
    """The field of this name, or else the only one that differs from it in letter case."""
    if exact := [key for key in survey.fields if dotted(key) == name]:
        return exact[0]
    alike = [key for key in survey.fields if dotted(key).strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def choose(wanted: Sequence[str | None], survey: Survey) -> tuple[Key, ...]:
    """The key for each wanted name. None asks to find the text."""
    keys: list[Key] = []
    for name in wanted:
        if name is None:
            has_nothing_parsed = not survey.is_complete and not survey.fields  # Each record will say what is wrong.
            keys.append(("text",) if has_nothing_parsed else find_text(survey))
            continue
        key = _find_named(name, survey)
        if key is None:  # It may lead into a list, as turns.0.text does, or be missing from a sample.
            outer, *inner = name.split(".")
            key = (*(_find_named(outer, survey) or [outer]), *inner)
        if survey.is_complete and key not in survey.fields and key[:1] not in survey.fields:
            raise UnreadableError(f"it has no field {name!r}. It has: {survey.listed()}")
        keys.append(key)
    return tuple(keys)


def choose_extra(extra: Extra, survey: Survey) -> OptionalKey:
    if survey.is_complete and not extra.is_named:
        return OptionalKey(_find_named(extra.name, survey) or ())
    return (KeptKey if extra.is_kept else OptionalKey)(choose([extra.name], survey)[0])


def _missing(record: Any, key: Key, depth: int, found: Any) -> RecordError:
    if depth and isinstance(found, list) and not key[depth].isdecimal():
        outer = dotted(key[:depth])
        return RecordError(f"the field {outer!r} is a list. If its items are the records, give --records-field {outer}")
    has = f"it has: {join_names(record)}" if isinstance(record, dict) else "it is not a JSON object"
    return RecordError(f"the record has no field {dotted(key)!r}; {has}")


def pick(record: Any, key: Key) -> Any:
    if isinstance(key, OptionalKey):
        try:
            return pick(record, tuple(key)) if key and key[0] in record else None
        except (RecordError, TypeError):
            return None
    value = record
    for depth, name in enumerate(key):
        if isinstance(value, dict) and name in value:
            value = value[name]
        elif isinstance(value, list | tuple) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            raise _missing(record, key, depth, value)
    return value
