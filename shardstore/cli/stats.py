"""The `stats` command, which prints a split's lengths, token counts, repetition and duplicates."""

import json
from typing import Any

from shardstore.checks import require
from shardstore.cli.flags import add_exploring, command, opened
from shardstore.wording import counted, described_document, one_line

_SHOWN = 5  # examples of each kind; --json has more
_GROUPS_SHOWN = 10
_BAR = 30  # characters


def _length_lines(lengths: dict[str, Any]) -> list[str]:
    percentiles = lengths["percentiles"]
    most_documents = max(row["documents"] for row in lengths["histogram"])
    lines = [
        f"Lengths in tokens: shortest {lengths['min']:,}, median {percentiles['50']:,}, mean {lengths['mean']:,.0f}, "
        f"99th percentile {percentiles['99']:,}, longest {lengths['max']:,}"
    ]
    for row in lengths["histogram"]:
        bar = "#" * -(-_BAR * row["documents"] // most_documents)
        lines.append(f"  {row['from']:>9,} to {row['to']:<9,} {row['documents']:>11,} {bar}".rstrip())
    return lines


def _group_lines(groups: dict[str, Any], tokens: int) -> list[str]:
    lines = [f"Tokens by {groups['by']}:"]
    for row in groups["largest"][:_GROUPS_SHOWN]:
        value = "(none)" if row["value"] is None else row["value"]
        lines.append(f"  {row['tokens'] / tokens:6.1%} {row['tokens']:>15,}  {value!s:.200}")
    if groups["count"] > _GROUPS_SHOWN:
        lines.append(f"  and {groups['count'] - _GROUPS_SHOWN:,} more")
    return lines


def _token_name(token: dict[str, Any]) -> str:
    return f"id {token['id']}" if token["text"] is None else f"{token['text']!r:.30}"


def _lines(facts: dict[str, Any]) -> list[str]:
    tokens = facts["tokens"]
    unused = facts["unused_tokens"]
    copies = facts["duplicates"]
    leaked = facts["val_in_train"]
    lines = [f"{facts['split']}: {counted(facts['documents'], 'documents')}, {counted(tokens, 'tokens')}"]
    lines += _length_lines(facts["lengths"])
    if facts["groups"]:
        lines += _group_lines(facts["groups"], tokens)
    most_used = [f"{_token_name(token)} {token['count'] / tokens:.1%}" for token in facts["most_used_tokens"]]
    lines.append(f"Most used tokens: {', '.join(most_used)}")
    examples = ", ".join(map(_token_name, unused["examples"][-_SHOWN:]))
    lines.append(f"Unused tokens: {unused['count']:,}" + (f", such as {examples}" if examples else ""))
    if facts["most_repetitive"]:
        lines.append("Most repetitive, by the share of its size that each compresses to:")
    for example in facts["most_repetitive"][:_SHOWN]:
        document = described_document(example)
        lines.append(f"  {example['compresses_to']:6.1%} of {example['tokens']:,} tokens: {document}")
    copied_documents = counted(copies["documents"], "documents")
    copied_tokens = counted(copies["tokens"], "tokens")
    lines.append(f"Exact duplicates: {copied_documents}, {copied_tokens}")
    lines += [f"  {described_document(example)}" for example in copies["examples"][:_SHOWN]]
    if leaked:
        lines.append(f"Documents of val that are also in train: {leaked['documents']:,} of {leaked['of']:,}")
        lines += [f"  val {described_document(example)}" for example in leaked["examples"][:_SHOWN]]
    return lines


def _stats(arguments: Any) -> None:
    if arguments.plot:
        require("matplotlib.figure", "plot")  # now, and not after the pass
    facts = opened(arguments).stats(arguments.by, progress=arguments.progress)
    print(json.dumps(facts, indent=2) if arguments.json else "\n".join(map(one_line, _lines(facts))))
    if arguments.plot:
        from shardstore.measure.plot import plot_stats

        plot_stats(facts, arguments.plot)


def add_commands(commands: Any) -> None:
    examples = """
        shardstore stats corpus
        shardstore stats corpus --by language --plot corpus.png
        """
    summary = "Count a split's lengths, tokens, repetition and duplicates."
    parser = command(commands, "stats", _stats, summary, examples)
    add_exploring(parser)
    parser.add_argument("--by", metavar="COLUMN", help="sum the tokens by this column (default: by input)")
    parser.add_argument("--plot", metavar="FILE", help="draw a chart (needs the `plot` extra)")
