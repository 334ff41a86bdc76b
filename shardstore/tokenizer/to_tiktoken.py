"""`to_tiktoken`: a byte-level BPE tokenizer as an `Encoding` of tiktoken."""

from typing import Any

from shardstore.checks import require
from shardstore.errors import TokenizerError
from shardstore.tokenizer.base import FINGERPRINT_TEXT
from shardstore.tokenizer.engines.patterns import GPT2_EXPRESSION
from shardstore.tokenizer.load import load_tokenizer
from shardstore.tokenizer.structure import Spec, kinds, steps


def _only_expression(spec: Spec) -> str | None:
    """Return the regular expression that splits a text into words, or None if anything else happens to the text."""
    if spec.get("model", {}).get("type") != "BPE" or kinds(spec, "normalizer"):
        return None
    *before, last = steps(spec, "pre_tokenizer") or [{"type": None}]
    if last["type"] != "ByteLevel" or last.get("add_prefix_space"):
        return None
    if last.get("use_regex", True):
        return None if before else GPT2_EXPRESSION
    return before[0]["pattern"].get("Regex") if [step["type"] for step in before] == ["Split"] else None


def to_tiktoken(tokenizer: Any) -> Any:
    """Return a `tiktoken.Encoding` with the ids of a byte-level BPE tokenizer.json, such as `train_tokenizer` writes.

    `tokenizer` is anything that `load_tokenizer` takes. It must split text by one regular expression, which leaves
    nothing unmatched.
    """
    tiktoken = require("tiktoken", "tiktoken")
    loaded = load_tokenizer(tokenizer)
    expression = _only_expression(getattr(loaded, "spec", {}))
    if expression is None:
        raise TokenizerError(
            f"tiktoken runs only byte-level BPE with one split pattern, and {loaded.name} is something else. For "
            "single digits, train with --pattern gpt4 or o200k."
        )
    special_ids = set(loaded.special_tokens.values())
    ranks = {piece: token for token, piece in enumerate(loaded.all_pieces()) if piece and token not in special_ids}
    encoding = tiktoken.Encoding(
        loaded.name, pat_str=expression, mergeable_ranks=ranks, special_tokens=loaded.special_tokens
    )
    if encoding.encode_ordinary(FINGERPRINT_TEXT) != loaded.encode(FINGERPRINT_TEXT):
        raise TokenizerError(f"tiktoken would give other ids than {loaded.name} does. Does its pattern match all text?")
    return encoding
