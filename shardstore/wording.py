"""Pieces of messages."""

import re
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

MOST_LISTED = 10
# C0 and C1 controls but tab and newline, the marks that reorder text on screen, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Escape a user's text for a row of a listing, which its line breaks must not end."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def aligned(rows: list[list[str]]) -> list[str]:
    """Lay out a table as lines. Each row has a name on the left, and then figures that line up on the right."""
    name_width, *figure_widths = (max(map(len, column)) for column in zip(*rows))
    lines = []
    for name, *figures in rows:
        padded = [figure.rjust(width) for figure, width in zip(figures, figure_widths)]
        lines.append("  ".join([name.ljust(name_width), *padded]))
    return lines


def described_origin(origin: Mapping[str, Any]) -> str:
    unit = "line" if "line" in origin else "row"
    member = f", member {origin['member']}" if "member" in origin else ""
    return f"{origin['input']}{member}, {unit} {origin[unit]}"


def described_document(facts: Mapping[str, Any]) -> str:
    """Name a document, given a dict with its number as "document", and its "origin" or None."""
    origin = f" ({described_origin(facts['origin'])})" if facts["origin"] else ""
    return f"document {facts['document']}{origin}"


def counted(number: int, plural: str) -> str:
    return f"{number:,} {plural.removesuffix('s') if number == 1 else plural}"


def join_names(names: Collection[object], most: int = MOST_LISTED) -> str:
    shown = ", ".join(map(str, islice(names, most)))
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown or "none"


def differences(
    before: Mapping[str, Any], now: Mapping[str, Any], labels: tuple[str, str] = ("was", "now")
) -> list[str]:
    """Return a line for each key that differs, with both its values."""
    keys = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    lines = [
        f"  {key}: {labels[0]} {before.get(key)!r:.200}, {labels[1]} {now.get(key)!r:.200}"
        for key in keys[:MOST_LISTED]
    ]
    if len(keys) > MOST_LISTED:
        lines.append(f"  and {len(keys) - MOST_LISTED:,} more")
    return lines
