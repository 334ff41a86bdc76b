"""fastokens, for the tokenizers on which it is known to give the reference's ids, 30 to 50 times sooner."""

import re

import numpy as np
import orjson

from shardstore.errors import warn
from shardstore.tokenizer.base import FINGERPRINT_TEXT, Accelerator, Flat, Tokenizer
from shardstore.tokenizer.structure import Spec, has_known_byte_split, kinds, steps

_LLAMA_2 = [
    {"type": "Prepend", "prepend": "\u2581"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
]
# Where each new Unicode version adds scripts. Digits knows the latest one's numbers, and the engine's patterns may not.
_RARE_SCRIPTS = re.compile("[\U00010000-\U0001cfff\U0001e000-\U0001efff]")
_PROBE = [
    FINGERPRINT_TEXT,
    " ",
    "a",
    " leading and trailing \n \n",
    "we're I'M she'Ll 'tis x'd 007 3.14159 1,000,000 \u0663\u0664 \u00b2\u00bd",
    '\t\t{"a": [1, 2]} -->\r\n\r\n\x00\x7f\x85\u00a0\u2003\u2028\u3000\ufeff\ufffd \u2581 /path//\n/x',
    "\U0001f469\u200d\U0001f52c \u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e35 \u0928\u092e\u0938\u094d\u0924\u0947 " + "=" * 99,
]


def _overlap(raw: list[str], normalized: list[str]) -> bool:
    """Whether two added tokens can share characters: then the engines match them in another order."""
    if len(raw) * len(normalized) > 100_000:
        return True
    ends = [{text[i:] for text in texts for i in range(len(text))} for texts in (raw, normalized)]
    starts = [{text[: i + 1] for text in texts for i in range(len(text))} for texts in (raw, normalized)]
    return bool(ends[0] & starts[1] or ends[1] & starts[0]) or any(a in b or b in a for a in raw for b in normalized)


def allowed(spec: Spec, parse: bool) -> bool:
    """Allow by structure: fastokens loads some tokenizers on which its ids differ."""
    model, added = spec["model"], spec["added_tokens"]
    if model["type"] != "BPE" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return False
    matched = [token for token in added if parse or not token["special"]]
    if any(token["single_word"] or token["lstrip"] or token["rstrip"] for token in matched):
        return False
    if _overlap(*([token["content"] for token in matched if token["normalized"] == flag] for flag in (False, True))):
        return False
    if steps(spec, "normalizer") == _LLAMA_2:
        plain = not any(token["normalized"] for token in matched)
        return plain and not spec.get("pre_tokenizer") and bool(model.get("byte_fallback"))
    normalizers = kinds(spec, "normalizer")
    if normalizers and not all(token["content"].isascii() for token in matched):
        return False
    return normalizers in ([], ["NFC"]) and has_known_byte_split(spec)


def agrees(accelerator: Accelerator, tokenizer: Tokenizer, spec: Spec, parse: bool) -> bool:
    """The probe at start-up: awkward texts, and the added tokens in several surroundings."""
    added = [token["content"] for token in spec["added_tokens"]]
    texts = _PROBE + [f"{token}a {token} b{token}{token}\n" for token in added[:16] + added[16:][-16:]]
    texts = [text for text in texts if accelerator.accepts(text)]
    if all(map(np.array_equal, accelerator.encode(texts), tokenizer.encode_flat(texts, parse))):
        return True
    warn(f"{accelerator.name} gave other ids than the reference for {tokenizer.name}, so the reference will run.")
    return False


def _pre_tokenizer(spec: Spec) -> Spec | None:
    """Digits + ByteLevel become the one pattern that cuts at the same places, which runs three times as fast."""
    if kinds(spec, "pre_tokenizer") != ["Digits", "ByteLevel"]:
        return spec.get("pre_tokenizer")
    digits, byte_level = steps(spec, "pre_tokenizer")
    number = r"\p{N}" if digits["individual_digits"] else r"\p{N}+"
    # GPT-2's pattern, except that a number takes no space before it, and ends a run of spaces as the text's end does.
    pattern = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|" + number + r"| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, byte_level | {"use_regex": False}]}


class Fastokens:
    name = "fastokens"

    def __init__(self, spec: Spec, parse: bool) -> None:
        import fastokens

        self.parse, self.digits = parse, "Digits" in kinds(spec, "pre_tokenizer")
        spec = spec | {"pre_tokenizer": _pre_tokenizer(spec), "decoder": None}
        self.engine = fastokens.Tokenizer.from_json_str(orjson.dumps(spec).decode())

    def accepts(self, text: str) -> bool:
        if text.isascii():
            return True
        # Its regular expressions take U+180E for a space, and don't fold U+017F to "s" everywhere.
        return not ("\u180e" in text or "\u017f" in text or (self.digits and _RARE_SCRIPTS.search(text)))

    def encode(self, texts: list[str]) -> Flat:
        ids, offsets = self.engine.encode_batch_flat(
            texts, add_special_tokens=False, split_special_tokens=not self.parse
        )
        return np.frombuffer(ids, "<u4"), np.diff(np.frombuffer(offsets, "<i8"))


def is_failure(error: BaseException) -> bool:
    """A Rust panic is a BaseException, as Ctrl-C is."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


def load_fastokens(tokenizer: Tokenizer, spec: Spec, parse: bool) -> Accelerator | None:
    if not allowed(spec, parse):
        return None
    try:
        accelerator = Fastokens(spec, parse)
        return accelerator if agrees(accelerator, tokenizer, spec, parse) else None
    except BaseException as error:
        if not is_failure(error):
            raise
        return None
