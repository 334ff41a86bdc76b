"""Warn of the options that had no effect. Such an option usually means that the input isn't what its user thinks."""

import dataclasses
from collections.abc import Collection

from shardstore.errors import warn
from shardstore.inputs.options import ReadOptions
from shardstore.inputs.tally import Tally

# These are the starts of the entries in `Tally.read_as`.
_TABLES = ("CSV", "TSV")
_TEXTS = ("plain text", "source files")
_WITH_FIELDS = (*_TABLES, "JSON", "Parquet", "Arrow", "dataset", "generator", "listed")
_FORMATS_OF = {
    **dict.fromkeys(["delimiter", "quoting", "header"], (_TABLES, "it is for CSV and TSV files")),
    **dict.fromkeys(["split_on", "separator", "verbatim"], (_TEXTS, "it is for plain text")),
    **dict.fromkeys(["text_field", "records_field"], (_WITH_FIELDS, "plain text has no fields")),
    "multiline_cells": (("TSV",), "it is for TSV files"),
    "encoding": ((*_TABLES, *_TEXTS, "JSON"), "Parquet, Arrow and datasets are always in UTF-8"),
}
_CHOOSING_FILES = {
    "include": "it chooses among the files of a folder or an archive",
    "exclude": "no file matches it",
    "dataset_config": "no input is hf:NAME, or a folder with a README.md that lists configurations",
    "dataset_split": "no input is a dataset, a folder or an archive with several splits",
}


def _reason(name: str, options: ReadOptions, tally: Tally) -> str | None:
    """Return why an option that was given had no effect, or None if it had one."""
    if name in _CHOOSING_FILES:
        return None if name in tally.used_options else _CHOOSING_FILES[name]
    if name in _FORMATS_OF:
        formats, reason = _FORMATS_OF[name]
        if tally.read_as and not any(entry.startswith(formats) for entry in tally.read_as):
            return reason
    if name == "format" and options.format not in ("parquet", "arrow"):
        is_told_by_content = [entry.startswith(("Parquet", "Arrow", "dataset", "generator")) for entry in tally.read_as]
        return "the content shows another format" if is_told_by_content and all(is_told_by_content) else None
    if name == "separator" and options.split_on != "marker":
        return "it is for --split-on marker"
    if name == "multiline_cells" and not options.quoting:
        return "with --no-quoting, no cell has several lines"
    if name == "val_seed" and not getattr(options, "val", None):
        return "it is for --val"
    if name == "special_text" and options.ids_field:
        return "ids aren't tokenized again"
    return None


def warn_of_unused_options(options: ReadOptions, tally: Tally, used_in_finding: Collection[str]) -> None:
    """Warn of each option that isn't at its default, and had no effect on what `tally` says was read."""
    tally = dataclasses.replace(tally, used_options={*tally.used_options, *used_in_finding})
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        if value != field.default and (reason := _reason(field.name, options, tally)):
            flag = ("--no-" if value is False else "--") + field.name.replace("_", "-")
            warn(f"{flag} had no effect: {reason}.")
