"""Work out from a tokenizer.json which bytes each token stands for, and where a text can be cut."""

import re
from collections.abc import Callable
from typing import Any

Spec = dict[str, Any]  # a parsed tokenizer.json, or one part of it

# The common split patterns. The native engine runs them, and `cut_points` holds for them.
PATTERNS = {
    "gpt4": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+",
    "qwen2": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+",
    "qwen3.5": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    "nanochat": r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]"
    r"|\s+(?!\S)|\s+",
    "o200k": r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "tekken": r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
# Normalizers whose work on one word never depends on the next.
LOCAL_NORMALIZERS = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer", "Precompiled"}
SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}

# Letters and digits that stay letters and digits under each of those normalizers.
_LETTER = "[0-9A-Za-z\u03b1-\u03c9\u0410-\u044f\u05d0-\u05ea\u0627-\u063a\u3041-\u3096\u4e00-\u9fa5\uac00-\ud7a3]"
_BEFORE_WORD = f"{_LETTER}(?= {_LETTER})"
_AFTER_WORD = f"{_LETTER}(?=[ \n.,\u3001\u3002\uff0c])"

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
# Byte-level vocabularies spell each byte as one visible character.
BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + i): byte for i, byte in enumerate(_HIDDEN)}
_SPELLING_OF_BYTE = {byte: character for character, byte in BYTE_OF.items()}
SPACE_MARK = "\u2581"  # SentencePiece's sign for a space
FALLBACK_TOKEN = re.compile("<0x[0-9A-F]{2}>")  # It stands for one byte of a character that has no token.


def bytes_of(spelled: str) -> bytes | None:
    r"""Return the bytes that a byte-level vocabulary spells in this way, or None if a character stands for no byte.

    >>> bytes_of("ĠtheĊ")
    b' the\n'
    """
    if not BYTE_OF.keys() >= set(spelled):
        return None
    return spelled.translate({ord(character): byte for character, byte in BYTE_OF.items()}).encode("latin-1")


def spelled(data: bytes) -> str:
    """Return the bytes as a byte-level vocabulary spells them. This is the reverse of `bytes_of`."""
    return data.decode("latin-1").translate(_SPELLING_OF_BYTE)


def steps(spec: Spec, part: str) -> list[Spec]:
    """Return the steps of the normalizer, pre_tokenizer, post_processor or decoder, with any sequences flattened."""

    def walk(node: Spec | None) -> list[Spec]:
        if node is None:
            return []
        for key in ("normalizers", "pretokenizers", "decoders", "processors"):
            if key in node:
                return [step for child in node[key] for step in walk(child)]
        return [{"type": None, **node}]

    return walk(spec.get(part))


def kinds(spec: Spec, part: str) -> list[str]:
    return [step["type"] for step in steps(spec, part)]


def starts_with_marker(spec: Spec) -> bool:
    """Return whether the post-processor puts a special token before a text."""
    return any(
        "cls" in step or any("SpecialToken" in piece for piece in step.get("single", [])[:1])
        for step in steps(spec, "post_processor")
    )


def is_byte_level(spec: Spec) -> bool:
    return any("ByteLevel" in kinds(spec, part) for part in ("normalizer", "pre_tokenizer"))


def has_known_byte_split(spec: Spec) -> bool:
    """Return whether the pre-tokenizer is ByteLevel, Digits + ByteLevel, or a known pattern + ByteLevel."""
    *before, last = steps(spec, "pre_tokenizer") or [{"type": None}]
    if last["type"] != "ByteLevel" or last.get("add_prefix_space", True):
        return False
    if last.get("use_regex", True):
        return [step["type"] for step in before] in ([], ["Digits"])
    return (
        [step["type"] for step in before] == ["Split"]
        and before[0]["pattern"].get("Regex") in PATTERNS.values()
        and (before[0]["behavior"], before[0].get("invert", False)) == ("Isolated", False)
    )


def is_bert(spec: Spec) -> bool:
    return (kinds(spec, "normalizer"), kinds(spec, "pre_tokenizer")) == (["BertNormalizer"], ["BertPreTokenizer"])


def drops_spaces(spec: Spec) -> bool:
    """Return whether the pre-tokenizer first cuts at whitespace, and then treats each word on its own."""
    first, *rest = steps(spec, "pre_tokenizer") or [{"type": None}]
    alone = all(
        step["type"] in ("Digits", "Punctuation")
        or (step["type"] == "Metaspace" and step.get("prepend_scheme") != "first")
        for step in rest
    )
    return first["type"] in SPACE_DROPPERS and alone


def normalizes_locally(spec: Spec) -> bool:
    return set(kinds(spec, "normalizer")) <= LOCAL_NORMALIZERS


def _word_ends(spec: Spec) -> str | None:
    """Return an expression for the places where the pre-tokenizer is sure to end a word, or None if none is known."""
    pre_tokenizers = kinds(spec, "pre_tokenizer")
    if is_bert(spec):  # It also cuts at punctuation, and around Chinese characters unless told not to.
        chinese = "|[\u4e00-\u9fa5]" if steps(spec, "normalizer")[0]["handle_chinese_chars"] else ""
        return f"{_AFTER_WORD}|[0-9A-Za-z](?=[-+/:=]){chinese}"
    if has_known_byte_split(spec) or pre_tokenizers == ["BertPreTokenizer"]:
        return _BEFORE_WORD if "Precompiled" in kinds(spec, "normalizer") else _AFTER_WORD
    splits_at_spaces = pre_tokenizers == ["Metaspace"] and steps(spec, "pre_tokenizer")[0].get("split", True)
    return _BEFORE_WORD if drops_spaces(spec) or splits_at_spaces else None


def cut_points(spec: Spec) -> re.Pattern[str] | None:
    """Return a pattern after whose matches a text can be cut without changing its ids, or None if none is safe.

    At such a place the normalizer and the pre-tokenizer provably end a word, so no token can straddle it.
    """
    expression = _word_ends(spec) if normalizes_locally(spec) else None
    if expression is None:
        return None
    pattern = re.compile(expression)
    for token in spec["added_tokens"]:  # one of these could match across the place, or see a word end there
        content = token["content"]
        if pattern.search(content) or token["single_word"] or (token["rstrip"] and content[-1].isalnum()):
            return None
    return pattern


def piece_reader(spec: Spec) -> Callable[[str], bytes]:
    """Return a function from a token, as the model's vocabulary spells it, to the bytes that it stands for.

    >>> read = piece_reader({"model": {"type": "WordPiece", "continuing_subword_prefix": "##"}})
    >>> read("play"), read("##ing")
    (b' play', b'ing')
    """
    model = spec["model"]
    prefix = model.get("continuing_subword_prefix") or ""
    suffix = model.get("end_of_word_suffix") or ""
    byte_level = is_byte_level(spec)
    has_fallback = model.get("byte_fallback")
    spaces = [step["replacement"] for step in steps(spec, "pre_tokenizer") if step["type"] == "Metaspace"]
    spaces += [
        step["content"]
        for step in steps(spec, "normalizer")
        if step["type"] == "Replace" and step["pattern"] == {"String": " "} and step["content"]
    ]
    # Where spaces are dropped and nothing marks them, a token that starts a word stands for the space before it.
    implied_space = not (byte_level or spaces or suffix) and bool(prefix or model["type"] == "WordLevel")

    def read(token: str) -> bytes:
        if has_fallback and token.startswith("<0x") and FALLBACK_TOKEN.fullmatch(token):
            return bytes([int(token[3:5], 16)])
        before = after = b""
        if prefix and token.startswith(prefix) and token != prefix:
            token = token[len(prefix) :]
        elif implied_space:
            before = b" "
        if suffix and token.endswith(suffix):
            token = token[: -len(suffix)]
            after = b" "
        if byte_level and BYTE_OF.keys() >= set(token):
            return bytes(map(BYTE_OF.__getitem__, token)) + after
        for space in spaces:
            token = token.replace(space, " ")
        return before + token.encode() + after

    return read
