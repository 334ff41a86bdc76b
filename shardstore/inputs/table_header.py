"""Choose a table's columns by its header, and notice when the supposed header is a row like the others."""

import re

from shardstore.inputs.fields import dotted
from shardstore.inputs.raw import Key, UnreadableError
from shardstore.inputs.reading import Reading
from shardstore.inputs.survey import Field, Survey

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_COLUMN_WORD = re.compile(
    r"(text|content|body|code|data|document|doc|article|passage|paragraph|sentence|line|word|story|message|comment"
    r"|review|tweet|post|title|headline|abstract|summary|description|caption|quote|prompt|question|query|input|output"
    r"|response|answer|feedback|note|transcript|lyric|poem|name|value)s?|\w+_\w+",
    re.IGNORECASE,
)
_CHOICES = "If it is the header, name the column with --text-field; if it is a document, give --no-header"


def is_number(cell: str) -> bool:
    """An empty cell counts as one."""
    return bool(_NUMBER.fullmatch(cell))


def _check_lone_header(name: str, cells: list[str], reading: Reading) -> None:
    """With one column, only its wording tells a header from a first document."""
    if _COLUMN_WORD.fullmatch(name):
        return
    words = name.split()
    is_over_sentences = 2 * sum(len(cell.split()) > 1 for cell in cells) > len(cells)
    if not (is_over_sentences if len(words) == 1 else _COLUMN_WORD.fullmatch(words[-1])):
        raise UnreadableError(f"can't tell whether its first row, {name!r:.60}, is a header. {_CHOICES}")
    reading.tally.warnings.append(f"The first row of {reading.first.path}, {name!r:.60}, was left out. {_CHOICES}.")


def choose_columns(names: list[str], body: list[list[str]], reading: Reading) -> list[int | None]:
    """`body` is the first rows below the header. None stands for an extra that the table lacks."""
    fields: dict[Key, Field] = {
        (name,): Field(is_string=any(not is_number(row[i]) for row in body if i < len(row)))
        for i, name in enumerate(names)
        if name
    }
    chosen = [dotted(key) for key in reading.choose(Survey(fields, is_complete=True))]
    for name in filter(None, chosen):
        if names.count(name) != 1:
            raise UnreadableError(f"its header names {name!r} {names.count(name)} times")
    if reading.wanted[0] is None and chosen[0].lower() != "text" and reading.options.header:
        if any(name and is_number(name) for name in names) or len(chosen[0].split()) > 3:
            raise UnreadableError(f"its first row doesn't look like a header. {_CHOICES}")
        if len(fields) == 1:
            column = names.index(chosen[0])
            _check_lone_header(chosen[0], [row[column] for row in body if column < len(row)], reading)
    return [names.index(name) if name else None for name in chosen]
