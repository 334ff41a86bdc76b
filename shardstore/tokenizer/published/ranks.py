"""Load Llama 3's tokenizer.model and Mistral's tekken.json.

Both hold tiktoken's ranks. They leave some of the rest to their makers' code, so that is written out here.
"""

import re
from pathlib import Path
from typing import Any

import orjson

from shardstore.errors import TokenizerError
from shardstore.format.serialize import checksum
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.kinds.tiktoken import TiktokenTokenizer
from shardstore.tokenizer.structure import PATTERNS

LLAMA_3_CHECKSUM = "fd1154877c8d4386"  # of its words, joined by single spaces
_LLAMA_3_SPECIAL = [
    *("begin_of_text", "end_of_text", "reserved_special_token_0", "reserved_special_token_1", "finetune_right_pad_id"),
    *("step_id", "start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image"),
    *(f"reserved_special_token_{number}" for number in range(2, 246)),
]
# A tekken.json up to version 7 doesn't list its special tokens.
_FIRST_TEKKEN_SPECIAL = [
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
]


def is_rank_file(data: bytes) -> bool:
    """Return whether `data` starts like a file of tiktoken ranks, with a token in base64 and a rank on each line."""
    return bool(re.match(rb"([A-Za-z0-9+/]+=* \d+\r?\n){2}", data))


def is_tekken(data: bytes) -> bool:
    return b'"default_num_special_tokens"' in data[:4096] or b'"token_bytes"' in data[:4096]


def _tokenizer(pattern: str, ranks: dict[str, int], special_tokens: dict[str, int], name: str) -> Tokenizer:
    saved = {"pattern": pattern, "special_tokens": dict(sorted(special_tokens.items())), "ranks": ranks}
    tokenizer = TiktokenTokenizer(orjson.dumps(saved), name)
    tokenizer.adds_bos = True
    return tokenizer


def from_rank_file(data: bytes, path: Path, name: str) -> Tokenizer:
    words = data.split()
    if checksum(b" ".join(words)) != LLAMA_3_CHECKSUM:
        raise TokenizerError(
            f"{path} holds tiktoken's ranks, which don't say how a text is cut into words, and they aren't Llama 3's. "
            "Give the model's tokenizer.json, or pass a tiktoken.Encoding in Python."
        )
    ranks = {token.decode(): int(rank) for token, rank in zip(words[::2], words[1::2])}
    special_tokens = {f"<|{word}|>": token for token, word in enumerate(_LLAMA_3_SPECIAL, len(ranks))}
    return _tokenizer(PATTERNS["gpt4"], ranks, special_tokens, name)


def _tekken(fields: dict[str, Any], name: str) -> Tokenizer:
    """Make a tokenizer from a parsed tekken.json.

    The special tokens come first, so every other id is a rank plus their number. The file has more ranks than are used.
    """
    config = fields["config"]
    special_count = config["default_num_special_tokens"]
    used = fields["vocab"][: config["default_vocab_size"] - special_count]
    ranks = {entry["token_bytes"]: entry["rank"] + special_count for entry in used}
    listed = {entry["rank"]: entry["token_str"] for entry in fields.get("special_tokens") or []}
    spellings = listed or dict(enumerate(_FIRST_TEKKEN_SPECIAL))
    special_tokens = {spellings.get(token, f"<SPECIAL_{token}>"): token for token in range(special_count)}
    return _tokenizer(config["pattern"], ranks, special_tokens, name)


def from_tekken(data: bytes, path: Path, name: str) -> Tokenizer:
    try:
        return _tekken(orjson.loads(data), name)
    except (KeyError, TypeError, ValueError) as error:
        raise TokenizerError(f"{path} is not a whole tekken.json ({type(error).__name__}: {error}).") from None
