"""CSV and TSV as spreadsheets save them. `delimited_rows`, at the end of this file, takes these steps:

1. `TableLines` cuts the bytes into lines for Python's `csv`. That takes four bytes a character, and can't go on past
   its own limit. So the two ways in which a row can pass our limit are caught first: one endless line, and a quote
   that is never closed.
2. `_find_layout` finds the delimiter and the header in the first lines. Each usual delimiter is tried. In this file
   "," gives one column. ";" gives two and names the wanted field, so it wins:

       Survey results      a title: it has fewer cells than the table
       id;text             the header
       1;Yes, twice

3. `_choose_table_columns` picks the columns by the header, and notices if that is a row like the others.
4. Each row below the header gives its wanted cells.
"""

import contextlib
import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from shardstore.inputs.context import ReadContext
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.parse.fields import Field, Survey, dotted
from shardstore.inputs.raw import MAX_DOCUMENT, OUT_OF_MEMORY, READ_BYTES, TOO_LARGE, BadRecord, Key, UnreadableError
from shardstore.inputs.streams import Blocks

LONG_CELL = 16 * READ_BYTES  # Once a row is longer, check that its open quote is ever closed.
# The layout is found from the head of the file, which ends at the first of these limits.
_HEAD_LINES = 5000
_HEAD_SIZE = 8 * READ_BYTES  # characters
_HEAD_ROWS = 60
_LATEST_NAMED_HEADER = 20  # A header that names the wanted field is looked for in this many rows.

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_COLUMN_WORD = re.compile(
    r"(text|content|body|code|data|document|doc|article|passage|paragraph|sentence|line|word|story|message|comment"
    r"|review|tweet|post|title|headline|abstract|summary|description|caption|quote|prompt|question|query|input|output"
    r"|response|answer|feedback|note|transcript|lyric|poem|name|value)s?|\w+_\w+",
    re.IGNORECASE,
)

_OPEN_QUOTE = f"a quote is never closed, or {TOO_LARGE}. If quotes are ordinary text here, use --no-quoting"
_CHOICES = "If it is the header, name the column with --text-field; if it is a document, give --no-header"
_EITHER_WAY = "If quotes are ordinary text here, use --no-quoting; if cells do span lines, --multiline-cells"
_NumberedRows = Iterator[tuple[int, Any]]  # each with the line on which it starts


def _line_ends(block: bytes) -> int:
    """Return the offset past the block's last whole line, or 0. A final CR doesn't count: it may be half a CRLF."""
    return max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1


class TableLines:
    """The lines of a table, as strings for Python's `csv`.

    A line over the size limit raises. With `skips_large` it becomes a blank line, and its number goes into `dropped`.
    """

    def __init__(self, blocks: Blocks, *, skips_large: bool) -> None:
        self.blocks = blocks
        self.skips_large = skips_large
        self.ahead: deque[bytes] = deque()  # blocks that have been looked at, but not yet cut into lines
        self.count = 0  # of the lines so far
        self.dropped: deque[int] = deque()  # the lines past the limit, which have been replaced by blank ones
        self.row_line = 0  # on which the present row starts
        self.row_size = 0

    def start_row(self, line: int) -> None:
        self.row_line = line
        self.row_size = 0

    def _next_block(self) -> bytes | None:
        return self.ahead.popleft() if self.ahead else next(self.blocks, None)

    def _check_cell_closes(self) -> None:
        """Look ahead for a quote that isn't doubled. Raise if the row passes the size limit before one comes."""
        size = self.row_size
        while size <= MAX_DOCUMENT:
            block = next(self.blocks, None)
            if block is None:
                return
            self.ahead.append(block)
            if b'"' in block.replace(b'""', b""):
                return
            size += len(block)
        self.ahead.clear()
        raise UnreadableError(_OPEN_QUOTE, self.row_line)

    def _drop_line(self, held: list[bytes]) -> bytes:
        """Read past a line that is over the limit, and return the rest of its last block."""
        quotes = sum(part.count(b'"') for part in held)
        held.clear()
        rest = b""
        while self.skips_large and (block := self._next_block()) is not None:
            line_part, line_end, rest = block.partition(b"\n" if b"\n" in block or block.endswith(b"\r") else b"\r")
            quotes += line_part.count(b'"')
            if line_end:
                break
        if not self.skips_large or quotes % 2 or self.row_size:  # Within a quoted cell, the next row can't be found.
            raise UnreadableError(TOO_LARGE, self.count + 1)
        self.dropped.append(self.count + 1)
        return b"\n" + rest

    def _runs(self) -> Iterator[bytes]:
        """Yield the bytes in runs of whole lines."""
        held: list[bytes] = []
        size = 0
        while (block := self._next_block()) is not None:
            if end := _line_ends(block):
                run = b"".join([*held, block[:end]])
                held = []
                size = 0
                yield run
                if self.row_size > LONG_CELL and not self.ahead:
                    self._check_cell_closes()
            held.append(block[end:])
            size += len(block) - end
            if size > MAX_DOCUMENT:
                self.ahead.appendleft(self._drop_line(held))
                size = 0
        yield b"".join(held)

    def __iter__(self) -> Iterator[str]:
        try:
            for run in self._runs():
                if self.row_line:
                    self.row_size += len(run)
                for line in io.StringIO(run.decode("utf-8", "surrogateescape"), newline=""):
                    self.count += 1
                    yield line
        except MemoryError:
            raise UnreadableError(OUT_OF_MEMORY, self.count + 1) from None


def _head(lines: Iterator[str]) -> list[str]:
    """Take the first lines, from which the layout is found."""
    head = []
    size = 0
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        size += len(line)
        if size > _HEAD_SIZE and len(head) > 1:
            break
    return head


class _Layout(NamedTuple):
    """How a table reads with one delimiter: where its header is, and how many columns it has."""

    delimiter: str
    rows: list[list[str]]  # the file's first rows
    header_row: int
    names_field: bool = False  # whether the header has the wanted field
    width: int = 0
    hint_rows: int = 0  # 1 if the first row is Excel's "sep=;"

    @property
    def header(self) -> list[str]:
        return self.rows[self.header_row]


def _csv_reader(lines: Iterable[str], delimiter: str, options: ReadOptions, **dialect: bool) -> Any:
    quoting = csv.QUOTE_MINIMAL if options.quoting else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, **dialect)  # type: ignore[arg-type]


def _filled_width(row: list[str]) -> int:
    """Return how many cells the row has, up to the last that isn't blank."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _is_comment(row: list[str]) -> bool:
    return bool(row) and row[0].lstrip().startswith("#")


def _below_comments(rows: list[list[str]], widths: list[int], usual_cells: int) -> int:
    """Return the number of the first row that is no comment.

    In a table of several columns, the last comment counts as that row if it has the table's width, as "# id,text" may.
    """
    first = next((i for i, row in enumerate(rows) if widths[i] and not _is_comment(row)), 0)
    return first - 1 if first and usual_cells > 1 and len(rows[first - 1]) == usual_cells else first


def _is_title(rows: list[list[str]]) -> bool:
    """Return whether these first rows of a single column are a title. Single words are more likely a word list."""
    is_set_off = not _filled_width(rows[-1])
    return is_set_off or (len(rows) <= 3 and all(len(" ".join(row).split()) != 1 for row in rows))


def _find_header(delimiter: str, rows: list[list[str]], wanted: str) -> _Layout:
    """Return the layout for one delimiter.

    The header is a row that names the `wanted` field, if only a title stands above it. Otherwise it is the first row
    below the comments that has enough cells.
    """
    widths = list(map(_filled_width, rows))
    filled = [row for row, width in zip(rows, widths) if width]
    table_rows = [row for row in filled if not _is_comment(row)] or filled
    usual_cells = Counter(map(len, table_rows)).most_common(1)[0][0]
    widest = max(width for row, width in zip(rows, widths) if len(row) == usual_cells)
    # A title has fewer cells than the table; a header may have an empty one, above an index.
    first_wide = next(i for i, width in enumerate(widths) if width and width >= min(widest, 2))
    first_wide = max(first_wide, _below_comments(rows, widths, usual_cells))
    named = [i for i, row in enumerate(rows[:_LATEST_NAMED_HEADER]) if wanted in (cell.strip().lower() for cell in row)]
    for i in reversed(named):
        if i <= first_wide or widths[i] > max(widths[:i]):
            return _Layout(delimiter, rows, i, names_field=True, width=widths[i])
    if named and widest == 1 and _is_title(rows[: named[0]]):
        return _Layout(delimiter, rows, named[0], names_field=True, width=1)
    return _Layout(delimiter, rows, first_wide, names_field=False, width=usual_cells)


def _without_header(delimiter: str, rows: list[list[str]]) -> _Layout:
    """Return the layout under --no-header. The delimiter makes only as many columns as every row has."""
    lengths = {len(row) for row in rows if _filled_width(row)}
    return _Layout(delimiter, rows, 0, width=min(lengths))


def _is_better(layout: _Layout, best: _Layout) -> bool:
    """Return whether the layout of a rarer delimiter beats the best so far.

    The delimiter must show in the header. That must also name the field, unless the best so far has only one column.
    """
    if (layout.names_field, layout.width) <= (best.names_field, best.width) or _filled_width(layout.header) < 2:
        return False
    return layout.names_field or best.width < 2


def _find_layout(head: list[str], prefers_tabs: bool, options: ReadOptions) -> _Layout:
    """Try each usual delimiter on the first lines, or only the one that is declared, and return the best layout."""
    declared = re.fullmatch(r'"?sep=(.)"?\s*', "".join(head[:1]))  # Excel's hint
    usual = "\t,;|" if prefers_tabs else ",;\t|"
    wanted = (options.fields[0] or "text").lower()
    best = None
    for delimiter in options.delimiter or (declared[1] if declared else usual):
        rows = list(islice(_csv_reader(head, delimiter, options, strict=False), _HEAD_ROWS))
        if declared:
            rows[0] = []
        if any(map(_filled_width, rows)):
            layout = _find_header(delimiter, rows, wanted) if options.header else _without_header(delimiter, rows)
            if best is None or _is_better(layout, best):
                best = layout
    best = best or _Layout(",", [[]], 0)
    return best._replace(hint_rows=1 if declared else 0)


def _is_number(cell: str) -> bool:
    """Return whether the cell looks like a number. An empty cell counts as one."""
    return bool(_NUMBER.fullmatch(cell))


def _check_lone_header(name: str, cells: list[str], context: ReadContext) -> None:
    """Raise, or warn, if the first row of a single column may be a document and not a header.

    Only its wording can tell the two apart.
    """
    if _COLUMN_WORD.fullmatch(name):
        return
    words = name.split()
    is_over_sentences = 2 * sum(len(cell.split()) > 1 for cell in cells) > len(cells)
    may_be_header = is_over_sentences if len(words) == 1 else _COLUMN_WORD.fullmatch(words[-1])
    if not may_be_header:
        raise UnreadableError(f"can't tell whether its first row, {name!r:.60}, is a header. {_CHOICES}")
    context.tally.warnings.append(f"The first row of {context.first.path}, {name!r:.60}, was left out. {_CHOICES}.")


def _choose_table_columns(names: list[str], body: list[list[str]], context: ReadContext) -> list[int | None]:
    """Return the column number of each wanted field and extra, or None for an extra that the table lacks.

    `names` is the header, and `body` is the first rows below it.
    """
    fields: dict[Key, Field] = {
        (name,): Field(is_string=any(not _is_number(row[i]) for row in body if i < len(row)))
        for i, name in enumerate(names)
        if name
    }
    chosen = [dotted(key) for key in context.choose(Survey(fields, is_complete=True))]
    for name in filter(None, chosen):
        if names.count(name) != 1:
            raise UnreadableError(f"its header names {name!r} {names.count(name)} times")
    if context.wanted[0] is None and chosen[0].lower() != "text" and context.options.header:
        if any(name and _is_number(name) for name in names) or len(chosen[0].split()) > 3:
            raise UnreadableError(f"its first row doesn't look like a header. {_CHOICES}")
        if len(fields) == 1:
            column = names.index(chosen[0])
            _check_lone_header(chosen[0], [row[column] for row in body if column < len(row)], context)
    return [names.index(name) if name else None for name in chosen]


def _parsed_rows(reader: Any, lines: TableLines) -> _NumberedRows:
    """Yield each row with the line on which it starts. A row that is broken or too large is a `BadRecord`."""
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
    """Return whether a TSV row's lines would also be rows, if its quotes were taken for text.

    Most TSV has no quoting. So these two lines are more likely two rows than one:

        1 <tab> "An open quote
        2 <tab> and 5"
    """
    joined = "\t".join(row)
    if ("\n" not in joined and "\r" not in joined) or '"' in joined:  # Only a program that quotes doubles a quote.
        return False
    lines = [line.split("\t") for line in re.split("[\r\n]+", joined) if line]
    if len(lines) < 2 or any(len(cells) != len(row) for cells in lines):
        return False
    if row[0] and not all(cells[0] for cells in lines):
        return False
    number_columns = [i for i, cell in enumerate(row) if cell and _is_number(cell)]
    return all(_is_number(cells[i]) for cells in lines for i in number_columns)


def _checked_for_stray_quotes(rows: _NumberedRows, context: ReadContext) -> _NumberedRows:
    """Yield the rows of a TSV file. Raise, or warn, where a quote seems to have joined several into one."""
    has_warned = False
    for line, row in rows:
        if isinstance(row, list) and _may_be_several_rows(row):
            if len(row) > 1:
                raise UnreadableError(f"a quote joins lines that look like rows of their own. {_EITHER_WAY}", line)
            if not has_warned:  # With one column, every line looks like a row.
                place = context.first.at(line)
                context.tally.warnings.append(f"{place}: a quote joins several lines into one row. {_EITHER_WAY}.")
                has_warned = True
        yield line, row


def _names(layout: _Layout, context: ReadContext) -> list[str]:
    if context.options.header:
        return [cell.strip() for cell in layout.header]
    return [str(number) for number in range(1, layout.width + 1)]


def _value_of(cell: str) -> Any:
    """Return a cell as a number, a bool, None or a text, for --keep and --where.

    A cell is a number only if that prints as the cell:

    >>> [_value_of(cell) for cell in ("7", "007", "1.5", "1.10", "True", "")]
    [7, '007', 1.5, '1.10', True, None]
    """
    word = cell.strip()
    if 0 < len(word) < 30 and word[-1].isdigit():
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                if repr(number := kind(word)) == word and abs(number) < 1 << 63:
                    return number
    return {"": None, "true": True, "false": False}.get(word.lower(), cell)


def delimited_rows(blocks: Blocks, tabs: bool, context: ReadContext) -> _NumberedRows:
    """Yield the line and the wanted cells of each row below the header."""
    options = context.options
    tally = context.tally
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT))
    table_lines = TableLines(blocks, skips_large=options.on_error == "skip")
    lines = iter(table_lines)
    head = _head(lines)
    layout = _find_layout(head, tabs, options)
    names = _names(layout, context)
    if not any(names):
        if table_lines.dropped:
            raise UnreadableError(TOO_LARGE, table_lines.dropped[0])
        return
    rows_above = layout.header_row + 1 if options.header else 0
    if table_lines.dropped and table_lines.dropped[0] <= rows_above:  # It may have been the header.
        raise UnreadableError(TOO_LARGE, table_lines.dropped[0])
    columns = _choose_table_columns(names, layout.rows[rows_above:], context)
    kind = "TSV" if layout.delimiter == "\t" else "CSV"
    read_names = [names[i] for i in context.tokenized(columns) if i is not None]
    tally.read_as.add(f"{kind} column {' and '.join(read_names)}")
    tally.count("rows above a header", sum(bool(_filled_width(row)) for row in layout.rows[: layout.header_row]))

    is_spaced = len(names) > 1 and all(cell.startswith(" ") for cell in layout.header[1:])  # as in "id, text"
    reader = _csv_reader(chain(head, lines), layout.delimiter, options, strict=True, skipinitialspace=is_spaced)
    rows: _NumberedRows = islice(_parsed_rows(reader, table_lines), max(rows_above, layout.hint_rows), None)
    if kind == "TSV" and options.quoting and not options.multiline_cells:
        rows = _checked_for_stray_quotes(rows, context)
    width = _filled_width(names)
    cell_readers: list[Any] = [str] * len(context.wanted)
    cell_readers += [_value_of if extra.is_kept else str for extra in options.extras.values()]
    for line, row in rows:
        if isinstance(row, BadRecord):
            yield line, row
        elif len(row) == len(names) or (width <= len(row) and _filled_width(row) <= width):
            yield line, tuple(None if i is None else read(row[i]) for i, read in zip(columns, cell_readers))
        elif _filled_width(row):
            cells = f"the row has {len(row)} cells and the header {len(names)}"
            yield line, BadRecord(f"{cells}; quote cells with {layout.delimiter!r}, or give the true --delimiter")
