"""Give a vocabulary the tokens and the markers that its configuration declares."""

from collections.abc import Callable
from pathlib import Path

import orjson

from shardstore.checks import require
from shardstore.errors import warn
from shardstore.tokenizer.base import ROLES, Tokenizer
from shardstore.tokenizer.kinds.huggingface import HuggingFaceTokenizer, spelling_of
from shardstore.tokenizer.kinds.sentencepiece import SentencePieceTokenizer
from shardstore.tokenizer.published.configuration import Configuration, DeclaredToken, needs_conversion, read_file
from shardstore.tokenizer.structure import PATTERNS, steps
from shardstore.wording import join_names

# These classes give other ids than their .model does. Most move them all, as fairseq did; two change the text first.
_RENUMBERING = {
    *("xlmroberta", "xlmrobertaxl", "xmod", "camembert", "barthez", "bartpho", "mluke", "layoutxlm", "xlmprophetnet"),
    *("mbart", "mbart50", "plbart", "nllb", "nllbmoe", "m2m100", "seamlessm4t", "seamlessm4tv2", "xglm", "marian"),
    *("speech2text", "speechtotext", "pegasus", "pegasusx", "bigbirdpegasus", "albert", "xlnet"),
}
_MISTRAL_TYPES = ("mistral", "mistral3", "ministral", "ministral3", "pixtral", "voxtral")


def _warn_of_other_ids(name: str, tokens: list[DeclaredToken], id_of: Callable[[str], int | None]) -> None:
    moved = [token for token in tokens if token.id is not None and id_of(token.content) != token.id]
    if moved:
        listed = join_names([f"{token.content!r} gets {id_of(token.content)}, not {token.id}" for token in moved])
        warn(f"As in transformers, some added tokens of {name} get other ids than it declares: {listed}.")


def _warn_if_eos_is_replaced(tokenizer: Tokenizer, configuration: Configuration) -> None:
    """Warn if the configuration declares an EOS id that wasn't used.

    An EOS that is declared by its spelling is always used. A bare id, which config.json often has by default, is used
    only if it is a special token.
    """
    declared = configuration.settings.get("eos_token_id")
    ids = declared if isinstance(declared, list) else [declared]
    eos = tokenizer.special_ids.get("eos")
    if declared not in (None, []) and "eos_token" not in configuration.settings and eos not in ids:
        used = "it has no EOS" if eos is None else f"its EOS is {tokenizer.decode([eos])!r} ({eos})"
        warn(
            f"The configuration of {tokenizer.name} declares the EOS id {declared}, which is none of its special "
            f"tokens, so {used}. To choose, give --eos-token."
        )


def _warn_of_mistrals_wrong_pattern(tokenizer: HuggingFaceTokenizer, configuration: Configuration) -> None:
    """Warn if a Mistral model's tokenizer.json has Llama 3's split pattern, which an old converter put there."""
    model_type = configuration.settings.get("model_type")
    is_mistral = model_type in _MISTRAL_TYPES or (model_type is None and "[INST]" in tokenizer.special_tokens)
    patterns = [step.get("pattern") for step in steps(tokenizer.spec, "pre_tokenizer")]
    if is_mistral and {"Regex": PATTERNS["gpt4"]} in patterns:
        warn(
            f"The tokenizer.json of {tokenizer.name} has a split pattern that Mistral's models weren't trained with, "
            "so some words get the wrong ids. Give its tekken.json as the tokenizer, or pass "
            "AutoTokenizer.from_pretrained(NAME, fix_mistral_regex=True)."
        )


def configured_huggingface(data: bytes, configuration: Configuration, name: str) -> Tokenizer:
    """Load a tokenizer.json with its configuration.

    Any tokens that the configuration adds or changes are written into `data`, which a store then keeps.
    """
    tokenizer = HuggingFaceTokenizer(data, configuration.settings, name)
    listed = {token["content"]: token for token in tokenizer.spec["added_tokens"]}
    changed = [
        token
        for token in configuration.tokens
        if token.content not in listed or (token.overrides and not token.flags.items() <= listed[token.content].items())
    ]
    if changed:
        listed |= {token.content: token.as_added_token() for token in changed}
        spec = orjson.loads(data) | {"added_tokens": list(listed.values())}
        numbered = HuggingFaceTokenizer(orjson.dumps(spec), configuration.settings, name)
        spec["added_tokens"] = numbered.spec["added_tokens"]
        tokenizer = HuggingFaceTokenizer(orjson.dumps(spec), configuration.settings, name)
    _warn_of_other_ids(name, changed, tokenizer.id_of)
    _warn_if_eos_is_replaced(tokenizer, configuration)
    _warn_of_mistrals_wrong_pattern(tokenizer, configuration)
    return tokenizer


def _with_pieces(data: bytes, tokens: list[DeclaredToken]) -> bytes:
    """Return a SentencePiece model that has these tokens after its own."""
    require("google.protobuf", "sentencepiece")
    model = require("sentencepiece.sentencepiece_model_pb2", "sentencepiece").ModelProto.FromString(data)
    for token in tokens:
        piece = model.pieces.add(piece=token.content)
        piece.type = piece.CONTROL if token.flags["special"] else piece.USER_DEFINED
    return model.SerializeToString()


def configured_sentencepiece(path: Path, name: str) -> Tokenizer:
    """Load a .model with the configuration in its folder. Raise if the model's ids aren't those of the file alone."""
    configuration = Configuration.of(path.parent)
    settings = configuration.settings
    tokenizer = SentencePieceTokenizer(read_file(path), name)
    is_renumbered = any(
        token.id is not None and tokenizer.id_of(token.content) not in (None, token.id)
        for token in configuration.tokens
    )
    if configuration.family in _RENUMBERING or is_renumbered or settings.get("do_lower_case"):
        raise needs_conversion(path.parent, f"the model's ids are not those that {path.name} gives by itself")
    if missing := [token for token in configuration.tokens if tokenizer.id_of(token.content) is None]:
        tokenizer = SentencePieceTokenizer(_with_pieces(tokenizer.data, missing), name)
    _warn_of_other_ids(name, missing, tokenizer.id_of)
    spellings = {role: spelling_of(settings.get(f"{role}_token", "")) for role in ROLES if role != "unk"}
    declared = {role: tokenizer.id_of(spelling) for role, spelling in spellings.items()}
    known = {role: token for role, token in declared.items() if token is not None}
    tokenizer = tokenizer.with_special_ids(tokenizer.special_ids | known)
    if configuration.family:
        tokenizer.adds_bos = bool(settings.get("add_bos_token", configuration.family in ("llama", "mistral", "gemma")))
    _warn_if_eos_is_replaced(tokenizer, configuration)
    return tokenizer
