"""Find a CSV or TSV file's delimiter and header, from its first lines.

Each usual delimiter is tried. In this file "," gives one column. ";" gives two and names the wanted field, so it wins:

    Survey results      a title: it has fewer cells than the table
    id;text             the header
    1;Yes, twice
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from shardstore.inputs.options import ReadOptions

_HEAD_ROWS = 60
_LATEST_NAMED_HEADER = 20  # rows down


class Layout(NamedTuple):
    delimiter: str
    rows: list[list[str]]  # the file's first
    header_row: int
    names_field: bool = False  # whether the header has the wanted field
    width: int = 0
    hint_rows: int = 0  # 1 if the first row is Excel's "sep=;"

    @property
    def header(self) -> list[str]:
        return self.rows[self.header_row]


def csv_reader(lines: Iterable[str], delimiter: str, options: ReadOptions, **dialect: bool) -> Any:
    quoting = csv.QUOTE_MINIMAL if options.quoting else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, **dialect)  # type: ignore[arg-type]


def filled_width(row: list[str]) -> int:
    """How many cells it has, up to the last that isn't blank."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _is_comment(row: list[str]) -> bool:
    return bool(row) and row[0].lstrip().startswith("#")


def _below_comments(rows: list[list[str]], widths: list[int], usual_cells: int) -> int:
    """The first row that is no comment. In a wider table the last comment may be the header, as "# id,text" is."""
    first = next((i for i, row in enumerate(rows) if widths[i] and not _is_comment(row)), 0)
    return first - 1 if first and usual_cells > 1 and len(rows[first - 1]) == usual_cells else first


def _is_title(rows: list[list[str]]) -> bool:
    """Whether the first rows of a single column stand above its header. Single words are more likely a word list."""
    is_set_off = not filled_width(rows[-1])
    return is_set_off or (len(rows) <= 3 and all(len(" ".join(row).split()) != 1 for row in rows))


def _find_header(delimiter: str, rows: list[list[str]], wanted: str) -> Layout:
    widths = list(map(filled_width, rows))
    filled = [row for row, width in zip(rows, widths) if width]
    usual_cells = Counter(map(len, [row for row in filled if not _is_comment(row)] or filled)).most_common(1)[0][0]
    widest = max(width for row, width in zip(rows, widths) if len(row) == usual_cells)
    # A title has fewer cells than the table; a header may have an empty one, above an index.
    first_wide = next(i for i, width in enumerate(widths) if width and width >= min(widest, 2))
    first_wide = max(first_wide, _below_comments(rows, widths, usual_cells))
    named = [i for i, row in enumerate(rows[:_LATEST_NAMED_HEADER]) if wanted in (cell.strip().lower() for cell in row)]
    for i in reversed(named):
        if i <= first_wide or widths[i] > max(widths[:i]):
            return Layout(delimiter, rows, i, names_field=True, width=widths[i])
    if named and widest == 1 and _is_title(rows[: named[0]]):
        return Layout(delimiter, rows, named[0], names_field=True, width=1)
    return Layout(delimiter, rows, first_wide, names_field=False, width=usual_cells)


def _without_header(delimiter: str, rows: list[list[str]]) -> Layout:
    """A delimiter makes only as many columns as every row has."""
    lengths = {len(row) for row in rows if filled_width(row)}
    return Layout(delimiter, rows, 0, width=min(lengths))


def _is_better(layout: Layout, best: Layout) -> bool:
    """A rarer delimiter must show in the header. It must also name the field, unless the usual one made no columns."""
    if (layout.names_field, layout.width) <= (best.names_field, best.width) or filled_width(layout.header) < 2:
        return False
    return layout.names_field or best.width < 2


def find_layout(head: list[str], prefers_tabs: bool, options: ReadOptions) -> Layout:
    declared = re.fullmatch(r'"?sep=(.)"?\s*', "".join(head[:1]))  # Excel's hint
    usual = "\t,;|" if prefers_tabs else ",;\t|"
    wanted = (options.fields[0] or "text").lower()
    best = None
    for delimiter in options.delimiter or (declared[1] if declared else usual):
        rows = list(islice(csv_reader(head, delimiter, options, strict=False), _HEAD_ROWS))
        if declared:
            rows[0] = []
        if any(map(filled_width, rows)):
            layout = _find_header(delimiter, rows, wanted) if options.header else _without_header(delimiter, rows)
            if best is None or _is_better(layout, best):
                best = layout
    return (best or Layout(",", [[]], 0))._replace(hint_rows=1 if declared else 0)
