"""Load the files of tiktoken ranks that Llama 3, Llama 4 and Qwen come with, and Mistral's tekken.json.

They leave the split pattern or the special tokens to their makers' code, so those are written out here.
"""

import base64
import re
from pathlib import Path
from typing import Any

import orjson

from shardstore.errors import TokenizerError
from shardstore.format.serialize import checksum
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.kinds.tiktoken import TiktokenTokenizer
from shardstore.tokenizer.structure import PATTERNS, spelled

# A rank file is known by the checksum of its words, joined by single spaces.
_LLAMA_3, _LLAMA_4, _QWEN = "fd1154877c8d4386", "05cc4dd13bb758d4", "e1caaebcb062e0a4"


def _reserved(kind: str, start: int, stop: int) -> list[str]:
    return [f"{kind}reserved_special_token_{number}" for number in range(start, stop)]


_LLAMA_3_SPECIAL = [
    *("begin_of_text", "end_of_text", "reserved_special_token_0", "reserved_special_token_1", "finetune_right_pad_id"),
    *("step_id", "start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image"),
    *_reserved("", 2, 246),
]
_LLAMA_4_SPECIAL = [
    *("begin_of_text", "end_of_text", "fim_prefix", "fim_middle", "fim_suffix"),
    *("header_start", "header_end", "eom", "eot", "step", *_reserved("text_post_train_", 0, 6)),
    *("python_start", "python_end", "finetune_right_pad", *_reserved("text_post_train_", 8, 69)),
    *("image_start", "image_end", *_reserved("vision_", 0, 2), "tile_x_separator", "tile_y_separator"),
    *(*_reserved("vision_", 2, 6), "image", *_reserved("vision_", 6, 7), "patch", *_reserved("vision_", 7, 1048)),
    *(*_reserved("reasoning_", 0, 8), "reasoning_thinking_start", "reasoning_thinking_end"),
    *_reserved("", 0, 904),
]
_LLAMAS = {_LLAMA_3: (PATTERNS["gpt4"], _LLAMA_3_SPECIAL), _LLAMA_4: (PATTERNS["o200k"], _LLAMA_4_SPECIAL)}
_QWEN_SPECIAL = ["endoftext", "im_start", "im_end", *(f"extra_{number}" for number in range(205))]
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


def _qwen(tokens: list[bytes], name: str) -> Tokenizer:
    """Return Qwen's tokenizer, given its tokens in the order of their ranks.

    It normalizes a text first, which tiktoken can't. So it becomes a tokenizer.json, with a merge for each way to make
    a token of two others.
    """
    from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer

    vocab = {spelled(base64.b64decode(token)): rank for rank, token in enumerate(tokens)}
    cuts = ((token[:size], token[size:]) for token in vocab for size in range(1, len(token)))
    merges = [f"{left} {right}" for left, right in cuts if left in vocab and right in vocab]
    split = {"type": "Split", "pattern": {"Regex": PATTERNS["qwen2"]}, "behavior": "Isolated", "invert": False}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    added = [{"id": token, "content": f"<|{word}|>", **flags} for token, word in enumerate(_QWEN_SPECIAL, len(vocab))]
    spec = {
        "added_tokens": added,
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]},
        "decoder": to_bytes,
        "model": {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges},
    }
    return HuggingFaceTokenizer(orjson.dumps(spec), {"eos_token": "<|endoftext|>"}, name)


def from_rank_file(data: bytes, path: Path, name: str) -> Tokenizer:
    words = data.split()
    known_as = checksum(b" ".join(words))
    if known_as == _QWEN:
        return _qwen(words[::2], name)
    if known_as not in _LLAMAS:
        raise TokenizerError(
            f"{path} holds tiktoken's ranks, which don't say how a text is cut into words, and they aren't those of "
            "Llama 3, Llama 4 or Qwen. Give the model's tokenizer.json, or pass a tiktoken.Encoding in Python."
        )
    pattern, special_words = _LLAMAS[known_as]
    ranks = {token.decode(): int(rank) for token, rank in zip(words[::2], words[1::2])}
    special_tokens = {f"<|{word}|>": token for token, word in enumerate(special_words, len(ranks))}
    return _tokenizer(pattern, ranks, special_tokens, name)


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
