"""CSV and TSV as spreadsheets save them: any usual delimiter, and perhaps a title above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from shardstore.inputs.fields import Columns, choose, dotted
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.raw import MAX_DOCUMENT, BadRecord, UnreadableError
from shardstore.inputs.streams import Blocks, as_text
from shardstore.inputs.tally import Tally

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)
_HEAD_ROWS = 60


def _lines(blocks: Blocks) -> Iterator[str]:
    held: list[str] = []
    for chunk in as_text(blocks):
        end = max(chunk.rfind("\n"), chunk.rfind("\r", 0, -1)) + 1  # a last CR may be half of a CRLF
        if end:
            yield from io.StringIO("".join([*held, chunk[:end]]), newline="")
            held = []
        held.append(chunk[end:])
    yield from io.StringIO("".join(held), newline="")


def _reader(lines: Iterable[str], delimiter: str, options: ReadOptions, **dialect: bool) -> Any:
    quoting = csv.QUOTE_MINIMAL if options.quoting else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, **dialect)  # type: ignore[arg-type]


def _width(row: list[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _header_row(rows: list[list[str]], options: ReadOptions) -> tuple[tuple[bool, int], int]:
    """How well these rows read as a table (whether the wanted field is named; how wide it is), and its header's row."""
    wanted = (options.fields[0] or "text").lower()
    usual = Counter(len(row) for row in rows if _width(row)).most_common(1)[0][0]
    named = [i for i, row in enumerate(rows[:20]) if wanted in (cell.strip().lower() for cell in row)]
    widest = max(_width(row) for row in rows if len(row) == usual)
    # A title has fewer cells than the table; a header may have an empty one, above an index.
    first = next(i for i, row in enumerate(rows) if _width(row) and _width(row) >= min(widest, 2))
    named = [i for i in named if i <= first or _width(rows[i]) > max(map(_width, rows[:i]))]
    return ((True, _width(rows[named[-1]])), named[-1]) if named else ((False, usual), first)


def _layout(head: list[str], tabs: bool, options: ReadOptions) -> tuple[str, list[list[str]], int]:
    declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0])  # Excel's hint
    usual = "\t,;|" if tabs else ",;\t|"
    best: Any = None
    for delimiter in options.delimiter or (declared[1] if declared else usual):
        rows = list(islice(_reader(head, delimiter, options, strict=False), _HEAD_ROWS))
        if declared:
            rows[0] = []
        if any(map(_width, rows)):
            score, header = _header_row(rows, options)
            # Another delimiter than the usual one must show in the header, and the usual one must not.
            if best is None or (score > best[0] and _width(rows[header]) > 1 and (score[0] or best[0][1] < 2)):
                best = score, delimiter, rows, header
    return best[1:] if best else (",", [[]], 0)


def delimited_rows(
    blocks: Blocks, tabs: bool, wanted: tuple[str | None, ...], options: ReadOptions, tally: Tally
) -> Iterator[Any]:
    """Yield (line, values) for each row below the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT))
    lines = _lines(blocks)
    head = list(islice(lines, 5000))
    if not head:
        return
    delimiter, rows, header = _layout(head, tabs, options)
    names = [cell.strip() for cell in rows[header]]
    if not any(names):
        return
    columns: Columns = {
        (name,): any(not _NUMBER.fullmatch(row[i]) for row in rows[header + 1 :] if i < len(row))
        for i, name in enumerate(names)
        if name
    }
    keys = choose(wanted, columns, complete=True)
    for key in keys:
        if names.count(dotted(key)) != 1:
            raise UnreadableError(f"its header names {dotted(key)!r} {names.count(dotted(key))} times")
    guessed = wanted[0] is None and keys[0][0].lower() != "text"
    if guessed and (any(name and _NUMBER.fullmatch(name) for name in names) or len(keys[0][0].split()) > 3):
        raise UnreadableError("its first row doesn't look like a header. Add one, or name the column with --text-field")
    chosen = [names.index(dotted(key)) for key in keys]
    tally.read_as.add(f"{'TSV' if delimiter == chr(9) else 'CSV'} column {' and '.join(map(dotted, keys))}")
    if titles := sum(bool(_width(row)) for row in rows[:header]):
        tally.counts["rows above a header"] += titles

    spaced = len(names) > 1 and all(cell.startswith(" ") for cell in rows[header][1:])  # as in "id, text"
    reader = _reader(chain(head, lines), delimiter, options, strict=True, skipinitialspace=spaced)
    number, least = -1, _width(names)
    while True:
        line, number = reader.line_num + 1, number + 1
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if number > header:
                reason = f"the quoting is broken ({error}), in the row that ends on line {reader.line_num}"
                yield line, BadRecord(f"{reason}. If quotes are ordinary text here, use --no-quoting")
            continue
        if number <= header or not row:
            continue
        if len(row) == len(names) or (least <= len(row) and _width(row) <= least):
            yield line, tuple(row[i] for i in chosen)
        elif _width(row):
            yield (
                line,
                BadRecord(f"the row has {len(row)} cells and the header {len(names)}; quote cells with {delimiter!r}"),
            )
