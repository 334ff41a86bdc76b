"""The fields that a record may have beside its main ones: its tools, its system message, and Alpaca's `input`."""

from typing import Any

from shardstore.chat.notes import HISTORY_LEFT_OUT, INPUT_LEFT_OUT, SYSTEM_LEFT_OUT, Note
from shardstore.errors import RecordError
from shardstore.inputs.options import EXTRA, ReadOptions
from shardstore.records.documents import DocumentBatch

Record = tuple[Any, dict[str, Any]]  # a document's value, and those of its extras that it has


def _with_input(fields: tuple[Any, ...], text: Any) -> tuple[Any, ...]:
    """Return the fields, with `text` added to the prompt after a blank line."""
    prompt, *answers = fields
    if not isinstance(prompt, str) or not isinstance(text, str):
        raise RecordError(f"--input-field joins two texts; got {prompt!r:.40} and {text!r:.40}")
    return (f"{prompt}\n\n{text}" if prompt else text, *answers)


def records_of(documents: DocumentBatch, options: ReadOptions) -> tuple[list[Record], list[Note]]:
    """Return each document with its extras, and notes on the extras that are left out.

    Under --input-field, each `input` is joined to its prompt here.
    """
    columns = {name.removeprefix(EXTRA): documents.columns[name] for name in options.extras if name.startswith(EXTRA)}
    records = []
    notes = []
    for i, value in enumerate(documents.values):
        extras = {name: column[i] for name, column in columns.items() if column[i] not in (None, "", [], "[]")}
        if "input" in extras and options.input_field:
            value = _with_input(value, extras["input"])
        elif "input" in extras:
            notes.append(INPUT_LEFT_OUT)
        if "system" in extras and not options.is_chat:
            notes.append(SYSTEM_LEFT_OUT)
        if "history" in extras:
            notes.append(HISTORY_LEFT_OUT)
        records.append((value, extras))
    return records, notes
