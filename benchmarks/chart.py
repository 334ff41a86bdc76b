"""Draw the last results of write.py and read.py."""

import json
import sys

from corpus import DATA
from matplotlib.figure import Figure

NAMES = {
    "nanogpt": "nanoGPT",
    "megatron": "megatron-core",
    "tokenizers1": "bare loop, tokenizers 1.0",
    "gigatoken": "bare loop, gigatoken",
    "widening": "limit: widening alone",
}


def draw(axes, title: str, bars: dict[str, float]) -> None:
    names = sorted(bars, key=bars.get)
    colours = ["0.8" if name == "widening" else "C0" if "shardstore" in name else "C1" for name in names]
    drawn = axes.barh([NAMES.get(name, name) for name in names], [bars[name] for name in names], color=colours)
    axes.bar_label(drawn, fmt=lambda value: f"{value:,.0f}" if value >= 10 else f"{value:.1f}", padding=3)
    axes.set_title(title, fontsize=11)
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    writing, reading = (json.loads((DATA / f"{name}.json").read_text()) for name in ("writing", "reading"))
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw(left, "Building with GPT-2, MB/s", {row["writer"]: row["MB/s"] for row in writing})
    rows = [row for row in reading if row["batch"] == "32 x 1024" and row["shards"] in (None, 64)]
    rates = {"shardstore " * bool(row["shards"]) + row["reader"]: row["warm M tokens/s"] for row in rows}
    draw(right, "Reading 32 x 1024, warm, M tokens/s", rates)
    path = sys.argv[1] if sys.argv[1:] else DATA / "chart.png"
    figure.savefig(path, dpi=100)
    print(f"\nThe chart is {path}")


if __name__ == "__main__":
    main()
