"""Convert tables of token ids. Their rows must be parsed, so a build reads them, with --ids-field."""

import glob
import os
from pathlib import Path
from typing import Any

from shardstore.errors import OptionError, warn
from shardstore.format.foreign import TOKEN_FILES
from shardstore.format.index import INDEX
from shardstore.inputs.find.names import is_named_table
from shardstore.inputs.formats.datasets import is_dataset
from shardstore.inputs.parse.fields import IDS
from shardstore.pipeline.api import Build
from shardstore.pipeline.options import BuildOptions
from shardstore.tokenizer.base import Tokenizer
from shardstore.write.summary import Summary


def is_table(source: Any) -> bool:
    """Return whether a source is a `datasets` dataset, or tables by their names, and not a store or token files."""
    if not isinstance(source, str | os.PathLike):
        return is_dataset(source)
    name = os.path.expanduser(source)
    if not os.path.isdir(name):
        return is_named_table(name) or (name.startswith("hf:") and not name.startswith("hf://"))
    if Path(name, INDEX).exists():
        return False
    files = glob.glob(glob.escape(name) + "/**/*", recursive=True)
    has_rows = any(is_named_table(file) and not file.endswith(".json") for file in files)
    return has_rows and not any(file.endswith((*TOKEN_FILES, ".bin.zst", ".idx")) for file in files)


def convert_tables(
    sources: list[Any], output: Any, options: BuildOptions, storage_options: Any, known: dict[str, Any]
) -> Summary:
    """Build a store from the sources' rows. `known` has the tokenizer, the dtype and the markers, as for `open`."""
    if not all(map(is_table, sources)):
        raise OptionError("Tables can't be joined with stores or token files at once. Convert them to a store first.")
    tokenizer: Tokenizer | None = known["tokenizer"]
    if tokenizer is None:
        raise OptionError("A table doesn't record which tokenizer made its ids. Give that as -t.")
    if known["dtype"] is not None:
        warn("A table records the type of its ids, so dtype has no effect.")
    keywords = vars(options) | {"ids_field": IDS}
    for role in ("bos", "eos"):
        if (token := known[f"{role}_id"]) is not None:
            keywords[f"{role}_token"] = tokenizer.decode([token])
    return Build(sources, output, tokenizer, storage_options=storage_options, **keywords).run()
