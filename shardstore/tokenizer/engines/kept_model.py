"""Put a `WordModel` into a compiled file, and take it out again."""

import numpy as np

from shardstore.native.tables import Algorithm, WordModel
from shardstore.texts import Texts
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.compiled import Contents

_REPLACED = ("merges", "token_ranks")  # by the merge table
_BYTES = ("continuation_prefix", "cut_rules")
_PLAIN = [field for field in WordModel._fields if field not in ("vocabulary", *_REPLACED, *_BYTES)]


def model_to_keep(model: WordModel, merge_table: memoryview) -> Contents:
    model = model._replace(merge_table=np.frombuffer(merge_table, np.uint8))
    fields = {field: getattr(model, field) for field in _PLAIN}
    fields |= {field: getattr(model, field).hex() for field in _BYTES}
    fields |= vars(model.vocabulary)
    return {f"model {field}": value for field, value in fields.items()}


def kept_model(tokenizer: Tokenizer) -> WordModel | None:
    """Return the model in the tokenizer's compiled file, or None if it has no such file."""
    kept = tokenizer.compiled
    if kept is None:
        return None
    fields = {field: kept[f"model {field}"] for field in _PLAIN}
    fields |= {field: bytes.fromhex(kept[f"model {field}"]) for field in _BYTES}
    fields["algorithm"] = Algorithm(fields["algorithm"])
    return WordModel(vocabulary=Texts(kept["model data"], kept["model starts"], kept["model stops"]), **fields)
