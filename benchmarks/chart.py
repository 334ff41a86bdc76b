"""Draw the last results of write.py and waiting.py."""

import json
import sys

from corpus import DATA
from matplotlib.figure import Figure

NAMES = {
    "nanogpt": "nanoGPT",
    "megatron": "megatron-core",
    "tokenizers1": "bare loop, tokenizers 1.0",
    "gigatoken": "bare loop, gigatoken",
    "DataLoader": "DataLoader, 2 workers",
}


def draw(axes, title: str, bars: dict[str, float]) -> None:
    names = sorted(bars, key=bars.get)
    colours = ["C0" if "shardstore" in name else "C1" for name in names]
    drawn = axes.barh([NAMES.get(name, name) for name in names], [bars[name] for name in names], color=colours)
    axes.bar_label(drawn, fmt=lambda value: f"{value:,.0f}" if value >= 10 else f"{value:.1f}", padding=3)
    axes.set_title(title, fontsize=11)
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    writing, waiting = (json.loads((DATA / f"{name}.json").read_text()) for name in ("writing", "waiting"))
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw(left, "Building with GPT-2, MB/s", {row["writer"]: row["MB/s"] for row in writing})
    waits = {row["reader"]: row["cached, µs"] for row in waiting}
    bars = {name: waits[name] for name in ("nanoGPT", "DataLoader", "litdata")}
    bars |= {f"shardstore {name}": waits[name] for name in ("Chunks", "Packed", "Mixture")}
    draw(right, "What a step waits for its batch, µs", bars)
    path = sys.argv[1] if sys.argv[1:] else DATA / "chart.png"
    figure.savefig(path, dpi=100)
    print(f"\nThe chart is {path}")


if __name__ == "__main__":
    main()
