"""Tell which field holds the text, when the user has named none.

{"url": "...", "Text": "..."}                   Text, by its name
{"n": 1, "body": "...", "tags": ["a"]}          body: it is the only string, and the list holds less text
{"source": "web", "doc": {"text": "..."}}       refused: the only outer string is a label
{"title": "A", "paragraphs": ["...", "..."]}    refused: the list holds more text
"""

import re

from shardstore.inputs.raw import Key, UnreadableError
from shardstore.inputs.survey import Field, Survey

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
_TURNS = ({"role", "content"}, {"from", "value"})


def is_named_text(key: Key) -> bool:
    return len(key) == 1 and key[0].strip().lower() == "text"


def _is_label(key: Key) -> bool:
    return any(_ID.fullmatch(name) or _LABEL.fullmatch(name) for name in key[-1:])


def _is_chat(key: Key, found: Field) -> bool:
    return ".".join(key).lower() in _CHAT_NAMES or any(turn <= found.item_names for turn in _TURNS)


def _has_rival(key: Key, survey: Survey) -> bool:
    """Whether the text is more likely to be in a list or in a nested field."""
    others = {other: found for other, found in survey.fields.items() if other != key}
    if _is_label(key) and key[-1].lower() not in _MAY_BE_TEXT:
        return any(other != key[: len(other)] for other in others)
    if _is_label(key):
        return any(found.is_list or (found.is_string and not _is_label(other)) for other, found in others.items())
    rivals = {
        other: found for other, found in others.items() if found.size and not (_is_label(other) or _is_label(other[:1]))
    }
    is_named_so = not _TEXT_NAMES.isdisjoint(name.lower() for name in key)
    names = {name.lower() for other, found in rivals.items() for name in (*other, *map(str, found.item_names))}
    if names & _TEXT_NAMES and not is_named_so:
        return True
    return not is_named_so and sum(found.size for found in rivals.values()) > survey.fields[key].size


def _only_string(survey: Survey) -> Key | None:
    strings = [key for key, found in survey.fields.items() if found.is_string]
    candidates = [key for key in strings if len(key) == 1] or strings
    if len(candidates) != 1 or _ID.fullmatch(".".join(candidates[0])) or _has_rival(candidates[0], survey):
        return None
    return candidates[0]


def _advice(survey: Survey) -> str:
    if any(turn <= {key[0] for key in survey.fields if key} for turn in _TURNS):
        return (
            'Its records are single turns. Save each conversation as {"messages": [...]} and give --messages-field '
            "messages, or choose one field with --text-field"
        )
    if lists := [key for key, found in survey.fields.items() if found.is_list and found.size]:
        largest = ".".join(max(lists, key=lambda key: survey.fields[key].size))
        return (
            f"Choose one with --text-field. If the records are the items of {largest}, give --records-field {largest}"
        )
    return "Choose one with --text-field"


def find_text(survey: Survey) -> Key:
    if ("text",) in survey.fields:
        return ("text",)
    named = list(filter(is_named_text, survey.fields))
    if len(named) == 1:
        return named[0]
    if chats := [".".join(key) for key, found in survey.fields.items() if _is_chat(key, found)]:
        advice = f"For its conversations, give --messages-field {chats[0]}; for a plain text, --text-field"
    elif (only := _only_string(survey)) is not None:
        return only
    else:
        advice = _advice(survey)
    raise UnreadableError(f"can't tell which field holds the text. It has: {survey.listed()}. {advice}")
