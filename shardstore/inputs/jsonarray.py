"""The records of a JSON file: the items of an array, values one after another, or the items of a list within these."""

from collections.abc import Iterator
from typing import Any

from shardstore.inputs.json_scanner import Scanner
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import BadRecord, UnreadableError
from shardstore.inputs.streams import Blocks
from shardstore.wording import join_names

Numbered = Iterator[tuple[int, Any]]  # each record, with the line on which it starts


def _items(scanner: Scanner, closing: str) -> Iterator[None]:
    """Stop before each item of the array or the object that has just been opened. The caller reads the item."""
    while not scanner.take(closing):
        yield
        if not scanner.take(",") and scanner.next_character() != closing:
            raise UnreadableError("the JSON is cut short, or lacks a comma", scanner.line)


def _one_record(scanner: Scanner) -> tuple[int, Any]:
    scanner.next_character()
    return scanner.line, scanner.value()


def _within_object(scanner: Scanner, path: str) -> Numbered:
    line, names, is_found = scanner.line, [], False
    if not scanner.take("{"):
        yield _one_record(scanner)[0], BadRecord(f"it is not a JSON object, so it has no field {path!r}")
        return
    for _ in _items(scanner, "}"):
        name = scanner.value()
        if not isinstance(name, str) or not scanner.take(":"):
            raise UnreadableError("the JSON is cut short or malformed (a name and a colon should come)", scanner.line)
        names.append(name)
        if not f"{path}.".casefold().startswith(f"{name}.".casefold()):
            scanner.value()
            continue
        if is_found:
            raise UnreadableError(f"two fields could be the {path!r} of --records-field. Rename one", scanner.line)
        is_found, rest = True, path[len(name) + 1 :]
        if rest or scanner.next_character() == "[":
            yield from _records(scanner, rest)
        else:
            line, value = _one_record(scanner)
            yield line, BadRecord(f"the field {name!r} holds {value!r:.60}, and --records-field needs a list")
    if not is_found:
        yield line, BadRecord(f"the object has no field {path!r}; it has: {join_names(names)}")


def _records(scanner: Scanner, path: str) -> Numbered:
    """Those of the next value. With the path "data.rows", they are 1, 2 and 3 here:

    {"data": [{"rows": [1, 2]}, {"rows": [3]}]}
    """
    for _ in _items(scanner, "]") if scanner.take("[") else [None]:
        if path:
            scanner.next_character()
            yield from _within_object(scanner, path)
        else:
            yield _one_record(scanner)


def json_values(blocks: Blocks, options: ReadOptions) -> Numbered:
    scanner = Scanner(blocks, skips_large=options.on_error == "skip")
    while scanner.next_character():
        yield from _records(scanner, options.records_field or "")
