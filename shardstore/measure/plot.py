"""Draw the charts of `compare` and `stats`."""

import os
from typing import Any

from shardstore.checks import require
from shardstore.errors import OptionError
from shardstore.wording import one_line

_PANELS = {
    "bytes_per_token": "Bytes per token (more is shorter)",
    "bigram_bits_per_byte": "Bigram bits per byte, held out",
}
_MOST_GROUPS = 16


def _largest_groups(rows: list[dict[str, Any]]) -> list[str | None]:
    sizes = {row["group"]: row["bytes"] for row in rows}
    largest = sorted(sizes, key=lambda group: -sizes[group])[: _MOST_GROUPS + 1]
    return [group for group in sizes if group in largest]


def _label(group: str | None) -> str:
    return "all" if group is None else os.path.basename(group) or group


def _note_missing_groups(figure: Any, rows: list[dict[str, Any]]) -> None:
    if (count := len({row["group"] for row in rows}) - 1) > _MOST_GROUPS:
        figure.suptitle(f"The {_MOST_GROUPS} largest of {count} groups", fontsize=9)


def plot(rows: list[dict[str, Any]], path: str) -> None:
    """Draw the rows that `compare` returned, with a bar for each group and tokenizer, and save the chart at `path`."""
    figures = require("matplotlib.figure", "plot")
    patches = require("matplotlib.patches", "plot")
    names = list(dict.fromkeys(row["tokenizer"] for row in rows))
    groups = _largest_groups(rows)
    height = 0.8 / len(names)
    figure = figures.Figure(figsize=(10, 1.8 + 0.2 * len(groups) * (len(names) + 1)), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for axes, (key, title) in zip(panels, _PANELS.items()):
        for row in rows:
            if row["group"] in groups and row[key] is not None:
                number = names.index(row["tokenizer"])
                place = groups.index(row["group"]) + (number + 0.5) * height - 0.4
                look = {} if row["comparable"] else {"hatch": "////", "alpha": 0.55}
                bars = axes.barh(place, row[key], height, color=f"C{number}", edgecolor="white", **look)
                axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.set_title(title)
        axes.margins(x=0.1, y=0.02)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(groups)), list(map(_label, groups)), parse_math=False)
    panels[0].invert_yaxis()
    keys = [patches.Patch(color=f"C{number}", label=name) for number, name in enumerate(names)]
    if not all(row["comparable"] for row in rows):
        keys.append(patches.Patch(facecolor="0.6", edgecolor="white", hatch="////", label="lossy: not comparable"))
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 3), frameon=False)
    _note_missing_groups(figure, rows)
    _save(figure, path)


def plot_sizes(rows: list[dict[str, Any]], path: str) -> None:
    """Draw bytes per token against the size of the vocabulary, with a line for each group, and save it at `path`."""
    figure = require("matplotlib.figure", "plot").Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for group in _largest_groups(rows):
        points = sorted((row["vocab_size"], row["bytes_per_token"]) for row in rows if row["group"] == group)
        look = {"color": "black", "linewidth": 2.5} if group is None else {}
        axes.plot(*zip(*points), marker="o", label=_label(group).replace("$", r"\$"), **look)
    sizes = sorted({row["vocab_size"] for row in rows})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set(xlabel="Tokens in the vocabulary", title=_PANELS["bytes_per_token"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    _note_missing_groups(figure, rows)
    _save(figure, path)


def plot_stats(facts: dict[str, Any], path: str) -> None:
    """Draw the document lengths and the largest groups that `Store.stats` returned, and save the chart at `path`."""
    groups = facts["groups"]
    figure = require("matplotlib.figure", "plot").Figure(figsize=(12 if groups else 6, 4.5), layout="constrained")
    panels = figure.subplots(1, 2 if groups else 1, squeeze=False)[0]
    histogram = facts["lengths"]["histogram"]
    for shift, key in ((-0.2, "documents"), (0.2, "tokens")):
        shares = [100 * row[key] / facts[key] for row in histogram]
        panels[0].bar([place + shift for place in range(len(shares))], shares, 0.4, label=f"% of {key}")
    panels[0].set_xticks(range(len(histogram)), [f"{row['from']:,}+" for row in histogram], rotation=60)
    panels[0].set_title("Documents by their length in tokens")
    panels[0].legend(frameon=False)
    if groups:
        rows = groups["largest"][:_MOST_GROUPS]
        bars = panels[1].barh(range(len(rows)), [100 * row["tokens"] / facts["tokens"] for row in rows])
        panels[1].bar_label(bars, fmt="%.1f%%", padding=2, fontsize=8)
        panels[1].set_yticks(range(len(rows)), [one_line(str(row["value"]))[-40:] for row in rows], parse_math=False)
        panels[1].invert_yaxis()
        panels[1].set_title(f"% of tokens by {one_line(groups['by'])}", parse_math=False)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    _save(figure, path)


def _save(figure: Any, path: str) -> None:
    try:
        figure.savefig(path, dpi=110)
    except (OSError, ValueError) as error:
        raise OptionError(f"Can't write the plot to {path}: {error}") from None
