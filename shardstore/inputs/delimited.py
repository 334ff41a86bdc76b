"""CSV and TSV as spreadsheets save them: any usual delimiter, and perhaps a title above the header."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from shardstore.inputs.fields import Columns, choose, dotted
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import MAX_DOCUMENT, BadRecord, UnreadableError
from shardstore.inputs.streams import Blocks, as_text
from shardstore.inputs.table_layout import Layout, csv_reader, filled_width, find_layout
from shardstore.inputs.tally import Tally

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_HEAD_LINES = 5000


def _lines(blocks: Blocks) -> Iterator[str]:
    held: list[str] = []
    for chunk in as_text(blocks):
        end = max(chunk.rfind("\n"), chunk.rfind("\r", 0, -1)) + 1  # a last CR may be half of a CRLF
        if end:
            yield from io.StringIO("".join([*held, chunk[:end]]), newline="")
            held = []
        held.append(chunk[end:])
    yield from io.StringIO("".join(held), newline="")


def _choose_columns(layout: Layout, names: list[str], wanted: tuple[str | None, ...]) -> list[int]:
    body = layout.rows[layout.header_row + 1 :]
    holds_text: Columns = {
        (name,): any(not _NUMBER.fullmatch(row[i]) for row in body if i < len(row))
        for i, name in enumerate(names)
        if name
    }
    chosen = [dotted(key) for key in choose(wanted, holds_text, complete=True)]
    for name in chosen:
        if names.count(name) != 1:
            raise UnreadableError(f"its header names {name!r} {names.count(name)} times")
    is_guessed = wanted[0] is None and chosen[0].lower() != "text"
    if is_guessed and (any(name and _NUMBER.fullmatch(name) for name in names) or len(chosen[0].split()) > 3):
        raise UnreadableError("its first row doesn't look like a header. Add one, or name the column with --text-field")
    return [names.index(name) for name in chosen]


def _parsed_rows(reader: Any) -> Iterator[tuple[int, list[str] | BadRecord]]:
    """Each row, with the line on which it starts."""
    while True:
        line = reader.line_num + 1
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            reason = f"the quoting is broken ({error}), in the row that ends on line {reader.line_num}"
            yield line, BadRecord(f"{reason}. If quotes are ordinary text here, use --no-quoting")


def delimited_rows(
    blocks: Blocks, tabs: bool, wanted: tuple[str | None, ...], options: ReadOptions, tally: Tally
) -> Iterator[Any]:
    """Yield (line, values) for each row below the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT))
    lines = _lines(blocks)
    head = list(islice(lines, _HEAD_LINES))
    if not head:
        return
    layout = find_layout(head, tabs, options)
    names = [cell.strip() for cell in layout.header]
    if not any(names):
        return
    columns = _choose_columns(layout, names, wanted)
    kind = "TSV" if layout.delimiter == "\t" else "CSV"
    tally.read_as.add(f"{kind} column {' and '.join(names[i] for i in columns)}")
    if titles := [row for row in layout.rows[: layout.header_row] if filled_width(row)]:
        tally.counts["rows above a header"] += len(titles)

    is_spaced = len(names) > 1 and all(cell.startswith(" ") for cell in layout.header[1:])  # as in "id, text"
    reader = csv_reader(chain(head, lines), layout.delimiter, options, strict=True, skipinitialspace=is_spaced)
    width = filled_width(names)
    for line, row in islice(_parsed_rows(reader), layout.header_row + 1, None):
        if isinstance(row, BadRecord):
            yield line, row
        elif len(row) == len(names) or (width <= len(row) and filled_width(row) <= width):
            yield line, tuple(row[i] for i in columns)
        elif filled_width(row):
            cells = f"the row has {len(row)} cells and the header {len(names)}"
            yield line, BadRecord(f"{cells}; quote cells with {layout.delimiter!r}")
