"""What a build did: returned to the caller, printed by the command line, and kept in build.json."""

from dataclasses import dataclass, field
from typing import Any

from shardstore.format.index import Split
from shardstore.wording import counted, join_names, one_line


@dataclass(frozen=True)
class Summary:
    """What a build, a conversion or a copy did. Printing it gives the report that the command line shows."""

    path: Any  # a Path, or a URL as a string
    splits: dict[str, dict[str, Any]]  # what was added to each: documents, tokens, bytes, table_bytes, shards
    counts: dict[str, int] = field(default_factory=dict)  # how much was skipped or changed, by cause
    places: list[str] = field(default_factory=list)  # where the first bad or changed records are
    passed_over: list[str] = field(default_factory=list)  # files and splits that weren't read
    read_as: list[str] = field(default_factory=list)  # the formats and the fields that were read
    engines: dict[str, int] = field(default_factory=dict)  # characters, by engine
    repeated: bool = False  # the store had this build already, so nothing was done
    markers: str = ""  # which tokens frame each document

    @property
    def documents(self) -> int:
        """How many documents were added, in all splits."""
        return sum(split.get("documents", 0) for split in self.splits.values())

    @property
    def tokens(self) -> int:
        """How many tokens were added, in all splits, framing included."""
        return sum(split["tokens"] for split in self.splits.values())

    def to_json(self) -> dict[str, Any]:
        """Return the summary as plain JSON values, as build.json keeps it."""
        # Version 0.1.0 fails on a key that it doesn't know here, so newer fields stand beside this in build.json.
        return {key: value for key, value in vars(self).items() if key not in ("path", "repeated", "markers")}

    def __str__(self) -> str:
        lines = [f"{self.path} has this build already; nothing was done." if self.repeated else f"Wrote {self.path}"]
        for name, split in self.splits.items():
            ratio = f", {split['bytes'] / split['tokens']:.2f} bytes per token" if split.get("bytes") else ""
            counts = ", ".join(counted(split[key], key) for key in ("documents", "tokens", "shards") if key in split)
            lines.append(f"  {name}: {counts}{ratio}")
        total = sum(self.engines.values())
        shares = [f"{name} ({count / total:.2%})" for name, count in self.engines.items() if count]
        facts = {
            "read as": join_names(self.read_as) if self.read_as else "",
            "markers": self.markers,
            "engine": ", ".join(shares).replace(" (100.00%)", ""),
            "skipped or changed": ", ".join(f"{what}: {count:,}" for what, count in self.counts.items()) or "nothing",
            "passed over": join_names(self.passed_over) if self.passed_over else "",
        }
        lines += [f"  {label}: {text}" for label, text in facts.items() if text]
        lines += [f"    {place}" for place in self.places[:5]]
        if len(self.places) > 5:
            lines.append("    build.json lists more places.")
        if self.repeated:
            lines.append("  If `shardstore verify` finds it damaged, give --overwrite to mend it.")
        return "\n".join(map(one_line, lines))


def totals(splits: dict[str, Split]) -> dict[str, dict[str, Any]]:
    """Return the counts of each split, as `Summary.splits` holds them."""
    keys = ("documents", "tokens", "bytes", "table_bytes")
    return {
        name: {key: getattr(split, key) for key in keys} | {"shards": len(split.shards)}
        for name, split in splits.items()
    }
