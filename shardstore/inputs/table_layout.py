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

    @property
    def header(self) -> list[str]:
        return self.rows[self.header_row]


def csv_reader(lines: Iterable[str], delimiter: str, options: ReadOptions, **dialect: bool) -> Any:
    quoting = csv.QUOTE_MINIMAL if options.quoting else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, **dialect)  # type: ignore[arg-type]


def filled_width(row: list[str]) -> int:
    """How many cells it has, up to the last that isn't blank."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _find_header(delimiter: str, rows: list[list[str]], wanted: str) -> Layout:
    widths = list(map(filled_width, rows))
    usual_cells = Counter(len(row) for row, width in zip(rows, widths) if width).most_common(1)[0][0]
    widest = max(width for row, width in zip(rows, widths) if len(row) == usual_cells)
    # A title has fewer cells than the table; a header may have an empty one, above an index.
    first_wide = next(i for i, width in enumerate(widths) if width and width >= min(widest, 2))
    for i in reversed(range(min(len(rows), _LATEST_NAMED_HEADER))):
        has_wanted = wanted in (cell.strip().lower() for cell in rows[i])
        if has_wanted and (i <= first_wide or widths[i] > max(widths[:i])):
            return Layout(delimiter, rows, i, names_field=True, width=widths[i])
    return Layout(delimiter, rows, first_wide, names_field=False, width=usual_cells)


def _is_better(layout: Layout, best: Layout) -> bool:
    """A rarer delimiter must show in the header. It must also name the field, unless the usual one made no columns."""
    if (layout.names_field, layout.width) <= (best.names_field, best.width) or filled_width(layout.header) < 2:
        return False
    return layout.names_field or best.width < 2


def find_layout(head: list[str], prefers_tabs: bool, options: ReadOptions) -> Layout:
    declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0])  # Excel's hint
    usual = "\t,;|" if prefers_tabs else ",;\t|"
    wanted = (options.fields[0] or "text").lower()
    best = None
    for delimiter in options.delimiter or (declared[1] if declared else usual):
        rows = list(islice(csv_reader(head, delimiter, options, strict=False), _HEAD_ROWS))
        if declared:
            rows[0] = []
        if any(map(filled_width, rows)):
            layout = _find_header(delimiter, rows, wanted)
            if best is None or _is_better(layout, best):
                best = layout
    return best or Layout(",", [[]], 0)
