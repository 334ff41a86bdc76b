"""The `mix` command, which shows what each source of a mixture would give in a run."""

import json
from typing import Any

from shardstore.cli.flags import command, count
from shardstore.wording import aligned, one_line


def _sources(mixture: Any, tokens: int) -> list[dict[str, Any]]:
    """Return the figures of each source, for a run of this many tokens."""
    from shardstore.views.mixture import scored_in_a_row

    rows = tokens // mixture.seq_len
    counts = mixture.counts(rows)
    passes = mixture.passes(rows)
    scored = {name: counts[name] * scored_in_a_row(view) for name, view in mixture.sources.items()}
    found = []
    for name, view in mixture.sources.items():
        # A view with `stats` pads its rows, and padding doesn't count as tokens given.
        tokens_in_row = view.stats["tokens"] / len(view) if hasattr(view, "stats") else view.seq_len
        given = {"tokens": round(counts[name] * tokens_in_row), "share": counts[name] / max(rows, 1)}
        given |= {"scored_tokens": round(scored[name]), "scored_share": scored[name] / (sum(scored.values()) or 1)}
        found.append({"source": name, "stored_tokens": view.store.num_tokens, **given, "passes": passes[name]})
    return found


def _mix(arguments: Any) -> None:
    from shardstore.checks import parse_count
    from shardstore.views.mixture_file import load_mixture

    mixture = load_mixture(arguments.file, arguments.seq_len)
    tokens = len(mixture) * mixture.seq_len if arguments.tokens is None else parse_count("--tokens", arguments.tokens)
    sources = _sources(mixture, tokens)
    if arguments.json:
        return print(json.dumps(sources, indent=2))
    table = [["source", "stored tokens", "tokens given", "share of rows", "of scored tokens", "passes"]]
    for row in sources:
        tokens_cells = f"{row['stored_tokens']:,}", f"{row['tokens']:,}"
        share_cells = f"{row['share']:.1%}", f"{row['scored_share']:.1%}"
        table.append([one_line(row["source"]), *tokens_cells, *share_cells, f"{row['passes']:,.2f}"])
    print("\n".join(aligned(table)))


def add_commands(commands: Any) -> None:
    summary = "Show how many tokens, and how many passes, each source of a mixture would give."
    parser = command(commands, "mix", _mix, summary, "shardstore mix mix.toml --tokens 100B")
    parser.add_argument("file", metavar="FILE", help="a TOML file of sources, weights and stages")
    parser.add_argument("--tokens", metavar="N", help="the run's length, with padding (default: one epoch)")
    parser.add_argument("--seq-len", type=count, metavar="N", help="in place of the file's")
    parser.add_argument("--json", action="store_true", help="print JSON")
