"""Load a tokenizer.json into `tokenizers`.

The library's own loader takes a second for a large BPE vocabulary, most of it in copying the JSON from one form to the
next. We have parsed the file anyway, so a BPE model is handed to the library's constructor instead, and only the rest
of the file goes through its loader. The tests check that both ways give the same tokenizer.
"""

from typing import Any

import orjson
import tokenizers

from shardstore.errors import TokenizerError
from shardstore.tokenizer.base import is_failure
from shardstore.tokenizer.structure import Spec

ADDED_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_BPE_SETTINGS = ("unk_token", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk", "byte_fallback")


def check_library() -> None:
    """Raise if `tokenizers` is 1.0 or later. pip can upgrade it past our bound with no more than a warning."""
    if not tokenizers.__version__.startswith("0."):
        raise TokenizerError(f'tokenizers {tokenizers.__version__} is too new. Run: pip install "tokenizers<1"')


def _merge_pairs(merges: list[Any]) -> list[Any]:
    if merges and isinstance(merges[0], str):  # the older form, "left right"
        return [tuple(merge.split(" ")) for merge in merges if not merge.startswith("#version")]
    return list(map(tuple, merges))


def added_token(listed: Spec) -> Any:
    return tokenizers.AddedToken(listed["content"], **{flag: listed[flag] for flag in ADDED_FLAGS})


def _assemble_bpe(spec: Spec) -> Any:
    model = spec["model"]
    outline: Spec = spec | {"added_tokens": [], "model": model | {"vocab": {}, "merges": []}}
    tokenizer = tokenizers.Tokenizer.from_buffer(orjson.dumps(outline))
    settings = {name: getattr(tokenizer.model, name) for name in (*_BPE_SETTINGS, "ignore_merges")}
    given = {name: value for name, value in settings.items() if value is not None}
    tokenizer.model = tokenizers.models.BPE(model["vocab"], _merge_pairs(model["merges"]), **given)
    tokenizer.add_tokens(list(map(added_token, spec.get("added_tokens", []))))
    return tokenizer


def _is_bpe(spec: Any) -> bool:
    model = spec.get("model") if isinstance(spec, dict) else None
    return isinstance(model, dict) and model.get("type", "BPE") == "BPE" and {"vocab", "merges"} <= model.keys()


def load_spec(spec: Spec) -> Any:
    """Return a `tokenizers.Tokenizer` for a spec that is known to be sound."""
    return _assemble_bpe(spec) if _is_bpe(spec) else tokenizers.Tokenizer.from_buffer(orjson.dumps(spec))


def load(data: bytes, name: str, spec: Spec | None = None) -> Any:
    """Return a `tokenizers.Tokenizer` with no padding, truncation, post-processor or dropout.

    `spec` is the parsed file, if the caller has that.
    """
    try:
        tokenizer = _assemble_bpe(spec) if spec and _is_bpe(spec) else tokenizers.Tokenizer.from_buffer(data)
    except BaseException as error:
        if not is_failure(error):
            raise
        reason = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise TokenizerError(f"{name} is not a valid tokenizer.json: {reason}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.post_processor = None
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    return tokenizer
