"""CSV and TSV as spreadsheets save them: any usual delimiter, and perhaps a title above the header."""

import contextlib
import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from shardstore.inputs.limits import MAX_DOCUMENT, OUT_OF_MEMORY, TOO_LARGE
from shardstore.inputs.raw import BLOCK, BadRecord, UnreadableError
from shardstore.inputs.reading import Reading
from shardstore.inputs.streams import Blocks
from shardstore.inputs.table_header import choose_columns, is_number
from shardstore.inputs.table_layout import Layout, csv_reader, filled_width, find_layout
from shardstore.inputs.table_lines import TableLines

_HEAD_LINES, _HEAD_SIZE = 5000, 8 * BLOCK
_EITHER_WAY = "If quotes are ordinary text here, use --no-quoting; if cells do span lines, --multiline-cells"
Rows = Iterator[tuple[int, Any]]  # each with the line on which it starts


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        size += len(line)
        if size > _HEAD_SIZE and len(head) > 1:
            break
    return head


def _parsed_rows(reader: Any, lines: TableLines) -> Rows:
    while True:
        line = reader.line_num + 1
        lines.start_row(line)
        try:
            row = next(reader)
        except StopIteration:
            return
        except MemoryError:
            raise UnreadableError(f"a quote is never closed, or {OUT_OF_MEMORY}", line) from None
        except csv.Error as error:
            reason = f"the quoting is broken ({error}), in the row that ends on line {reader.line_num}"
            row = BadRecord(f"{reason}. If quotes are ordinary text here, use --no-quoting")
        if lines.dropped and lines.dropped[0] <= reader.line_num:
            lines.dropped.popleft()
            row = BadRecord(TOO_LARGE)
        yield line, row


def _may_be_several_rows(row: list[str]) -> bool:
    """Whether a TSV row's lines are also rows, if its quotes are taken for text. Most TSV has no quoting.

    1 <tab> "An open quote
    2 <tab> and 5"
    """
    joined = "\t".join(row)
    if ("\n" not in joined and "\r" not in joined) or '"' in joined:  # Only a program that quotes doubles a quote.
        return False
    lines = [line.split("\t") for line in re.split("[\r\n]+", joined) if line]
    if len(lines) < 2 or any(len(cells) != len(row) for cells in lines):
        return False
    numbers = [i for i, cell in enumerate(row) if cell and is_number(cell)]
    return all(cells[0] or not row[0] for cells in lines) and all(
        is_number(cells[i]) for cells in lines for i in numbers
    )


def _checked_for_stray_quotes(rows: Rows, reading: Reading) -> Rows:
    has_warned = False
    for line, row in rows:
        if isinstance(row, list) and _may_be_several_rows(row):
            if len(row) > 1:
                raise UnreadableError(f"a quote joins lines that look like rows of their own. {_EITHER_WAY}", line)
            if not has_warned:  # With one column, every line looks like a row.
                place = reading.first.at(line)
                reading.tally.warnings.append(f"{place}: a quote joins several lines into one row. {_EITHER_WAY}.")
                has_warned = True
        yield line, row


def _names(layout: Layout, reading: Reading) -> list[str]:
    if reading.options.header:
        return [cell.strip() for cell in layout.header]
    return [str(number) for number in range(1, layout.width + 1)]


def _value_of(cell: str) -> Any:
    """For --keep and --where. A cell is a number only if that prints as the cell, so "007" and "1.10" stay texts."""
    word = cell.strip()
    for kind in (int, float) if 0 < len(word) < 30 and word[-1].isdigit() else ():
        with contextlib.suppress(ValueError):
            if repr(number := kind(word)) == word and abs(number) < 1 << 63:
                return number
    return {"": None, "true": True, "false": False}.get(word.lower(), cell)


def delimited_rows(blocks: Blocks, tabs: bool, reading: Reading) -> Rows:
    """The wanted cells of each row below the header."""
    options, tally = reading.options, reading.tally
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT))
    source = TableLines(blocks, skips_large=options.on_error == "skip")
    lines = iter(source)
    head = _head(lines)
    layout = find_layout(head, tabs, options)
    names = _names(layout, reading)
    if not any(names):
        if source.dropped:
            raise UnreadableError(TOO_LARGE, source.dropped[0])
        return
    rows_above = layout.header_row + 1 if options.header else 0
    if source.dropped and source.dropped[0] <= rows_above:  # It may have been the header.
        raise UnreadableError(TOO_LARGE, source.dropped[0])
    columns = choose_columns(names, layout.rows[rows_above:], reading)
    kind = "TSV" if layout.delimiter == "\t" else "CSV"
    tally.read_as.add(f"{kind} column {' and '.join(names[i] for i in reading.tokenized(columns) if i is not None)}")
    tally.count("rows above a header", sum(bool(filled_width(row)) for row in layout.rows[: layout.header_row]))

    is_spaced = len(names) > 1 and all(cell.startswith(" ") for cell in layout.header[1:])  # as in "id, text"
    reader = csv_reader(chain(head, lines), layout.delimiter, options, strict=True, skipinitialspace=is_spaced)
    rows: Rows = islice(_parsed_rows(reader, source), max(rows_above, layout.hint_rows), None)
    if kind == "TSV" and options.quoting and not options.multiline_cells:
        rows = _checked_for_stray_quotes(rows, reading)
    width = filled_width(names)
    cell_readers: list[Any] = [str] * len(reading.wanted)
    cell_readers += [_value_of if extra.is_kept else str for extra in options.extras.values()]
    for line, row in rows:
        if isinstance(row, BadRecord):
            yield line, row
        elif len(row) == len(names) or (width <= len(row) and filled_width(row) <= width):
            yield line, tuple(None if i is None else read(row[i]) for i, read in zip(columns, cell_readers))
        elif filled_width(row):
            cells = f"the row has {len(row)} cells and the header {len(names)}"
            yield line, BadRecord(f"{cells}; quote cells with {layout.delimiter!r}, or give the true --delimiter")
