"""Find the wanted fields in a source's records.

1. A `Survey` notes which fields the first records have, and how much text each holds.
2. `choose` turns each wanted name into a key. If the user has named no field, `_find_text` tells which has the text:

       {"url": "...", "Text": "..."}                   Text, by its name
       {"n": 1, "body": "...", "tags": ["a"]}          body: it is the only string, and the list holds less text
       {"source": "web", "doc": {"text": "..."}}       refused: the only outer string is a label
       {"title": "A", "paragraphs": ["...", "..."]}    refused: the list holds more text

3. `pick` takes the value at a key out of each record.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardstore.errors import RecordError
from shardstore.inputs.options import Extra
from shardstore.inputs.raw import KeptKey, Key, OptionalKey, UnreadableError
from shardstore.wording import join_names

IDS = "input_ids"  # the usual name of a field with token ids
SAMPLE = 100  # records, and items of a list
_DEEPEST = 8  # levels of nesting that a survey looks into

_ID = re.compile(r"(?i:_.*|(.*[_ -])?(id|uuid|guid|version))|.*[a-z](Id|ID)")
# These describe a text. One is taken for the text only in a record that has nothing else to offer.
_LABEL = re.compile(
    r"(.*[_ -])?(url|uri|link|source|label|kind|type|category|class|lang|language|split|name|title|author|path|file"
    r"|filename|date|time|timestamp|hash|key|domain|license|tags?|meta|metadata)",
    re.IGNORECASE,
)
_MAY_BE_TEXT = {"title", "name", "source"}  # These are also taken beside numbers.
_TEXT_NAMES = {"text", "texts", "content", "contents", "body", "paragraphs", "sentences"}
_CHAT_NAMES = {"messages", "conversation", "conversations"}
_TURNS = ({"role", "content"}, {"from", "value"})  # the keys of a message, in OpenAI's layout and in ShareGPT's


def dotted(key: Key) -> str:
    return ".".join(key)


@dataclass
class Field:
    """What a survey has found in one field."""

    is_string: bool = False
    is_list: bool = False
    size: int = 0  # how many characters the sample has in it: in its strings, or anywhere within its lists
    item_names: set[str] = field(default_factory=set)  # the keys of the objects that it lists


def _characters(value: Any, depth: int) -> int:
    """Count the characters of the strings within a value. Only the first items of a list count."""
    if isinstance(value, str | bytes):
        return len(value)
    if depth > _DEEPEST or not isinstance(value, dict | list | tuple):
        return 0
    items = value.values() if isinstance(value, dict) else value[:SAMPLE]
    return sum(_characters(item, depth + 1) for item in items)


@dataclass
class Survey:
    """The fields that a source's first records have, by their keys.

    >>> survey = Survey.of([{"id": 7, "doc": {"lines": ["ab", "c"]}}])
    >>> survey.listed()
    'id, doc, doc.lines'
    >>> survey.fields["doc", "lines"]
    Field(is_string=False, is_list=True, size=3, item_names=set())

    A bare string is a record whose only field has the empty key.
    """

    fields: dict[Key, Field] = field(default_factory=dict)
    is_complete: bool = False  # whether no record has other fields: true of a schema or a header, but not of a sample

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
        return join_names([dotted(key) for key in self.fields if key], 30)


def choose(wanted: Sequence[str | None], survey: Survey) -> tuple[Key, ...]:
    """Return the key for each wanted name. A name of None asks to find the text."""
    keys: list[Key] = []
    for name in wanted:
        if name is None:
            has_nothing_parsed = not survey.is_complete and not survey.fields  # Each record will say what is wrong.
            keys.append(("text",) if has_nothing_parsed else _find_text(survey))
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
    """Return the key of an extra. It is empty if the source surely lacks the field, and the user didn't name it."""
    if survey.is_complete and not extra.is_named:
        return OptionalKey(_find_named(extra.name, survey) or ())
    (key,) = choose([extra.name], survey)
    return KeptKey(key) if extra.is_kept else OptionalKey(key)


def _find_named(name: str, survey: Survey) -> Key | None:
    """Return the key of this name, or else of the only field that differs from it in letter case, or else None."""
    if exact := [key for key in survey.fields if dotted(key) == name]:
        return exact[0]
    alike = [key for key in survey.fields if dotted(key).strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def _find_text(survey: Survey) -> Key:
    """Return the key of the field that holds the text. Raise if that isn't clear."""
    if ("text",) in survey.fields:
        return ("text",)
    named = list(filter(is_named_text, survey.fields))
    if len(named) == 1:
        return named[0]
    if chats := [dotted(key) for key, found in survey.fields.items() if _is_chat(key, found)]:
        advice = f"For its conversations, give --messages-field {chats[0]}; for a plain text, --text-field"
    elif (IDS,) in survey.fields and _only_string(survey) is None:
        advice = f"For its token ids, give --ids-field {IDS}; for a plain text, --text-field"
    elif (only := _only_string(survey)) is not None:
        return only
    else:
        advice = _advice(survey)
    raise UnreadableError(f"can't tell which field holds the text. It has: {survey.listed()}. {advice}")


def _only_string(survey: Survey) -> Key | None:
    """Return the key of the only string field, or None if there are several or it isn't likely to be the text."""
    strings = [key for key, found in survey.fields.items() if found.is_string]
    candidates = [key for key in strings if len(key) == 1] or strings
    if len(candidates) != 1 or _ID.fullmatch(dotted(candidates[0])) or _has_rival(candidates[0], survey):
        return None
    return candidates[0]


def _has_rival(key: Key, survey: Survey) -> bool:
    """Return whether the text is more likely in a list or in a nested field than in the string at `key`."""
    others = {other: found for other, found in survey.fields.items() if other != key}
    if _is_label(key) and key[-1].lower() not in _MAY_BE_TEXT:
        return any(other != key[: len(other)] for other in others)
    if _is_label(key):
        return any(found.is_list or (found.is_string and not _is_label(other)) for other, found in others.items())
    with_text = {other: found for other, found in others.items() if found.size}
    rivals = {other: found for other, found in with_text.items() if not (_is_label(other) or _is_label(other[:1]))}
    is_named_so = not _TEXT_NAMES.isdisjoint(name.lower() for name in key)
    names = {name.lower() for other, found in rivals.items() for name in (*other, *map(str, found.item_names))}
    if names & _TEXT_NAMES and not is_named_so:
        return True
    return not is_named_so and sum(found.size for found in rivals.values()) > survey.fields[key].size


def _advice(survey: Survey) -> str:
    """Return what to tell a user whose text field can't be found."""
    if any(turn <= {key[0] for key in survey.fields if key} for turn in _TURNS):
        return (
            'Its records are single turns. Save each conversation as {"messages": [...]} and give --messages-field '
            "messages, or choose one field with --text-field"
        )
    if lists := [key for key, found in survey.fields.items() if found.is_list and found.size]:
        largest = dotted(max(lists, key=lambda key: survey.fields[key].size))
        hint = f"If the records are the items of {largest}, give --records-field {largest}"
        return f"Choose one with --text-field. {hint}"
    return "Choose one with --text-field"


def is_named_text(key: Key) -> bool:
    return len(key) == 1 and key[0].strip().lower() == "text"


def _is_label(key: Key) -> bool:
    return any(_ID.fullmatch(name) or _LABEL.fullmatch(name) for name in key[-1:])


def _is_chat(key: Key, found: Field) -> bool:
    return dotted(key).lower() in _CHAT_NAMES or any(turn <= found.item_names for turn in _TURNS)


def _missing(record: Any, key: Key, depth: int, found: Any) -> RecordError:
    if depth and isinstance(found, list) and not key[depth].isdecimal():
        outer = dotted(key[:depth])
        return RecordError(f"the field {outer!r} is a list. If its items are the records, give --records-field {outer}")
    has = f"it has: {join_names(record)}" if isinstance(record, dict) else "it is not a JSON object"
    return RecordError(f"the record has no field {dotted(key)!r}; {has}")


def pick(record: Any, key: Key) -> Any:
    """Return the record's value at `key`. If it has none, raise `RecordError`, or for an `OptionalKey` return None.

    >>> pick({"turns": [{"text": "Hi"}]}, ("turns", "0", "text"))
    'Hi'
    """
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
