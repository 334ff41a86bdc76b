"""Decide which special token plays which role, such as BOS or EOS, and which ones frame a document."""

from shardstore.errors import TokenizerError
from shardstore.tokenizer.base import Tokenizer
from shardstore.wording import join_names

# Spellings by convention, for a tokenizer that came without a configuration.
CONVENTIONS = {
    "bos": ("<s>", "<bos>", "<|bos|>", "[bos]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("</s>", "<eos>", "<|eos|>", "[eos]", "<|end_of_text|>", "<|endoftext|>"),
    "pad": ("<pad>", "<|pad|>", "[pad]", "<|padding|>"),
    "cls": ("[cls]", "<cls>"),
    "sep": ("[sep]", "<sep>", "<|sep|>"),
    "mask": ("[mask]", "<mask>", "<|mask|>"),
}


def assign_roles(special_tokens: dict[str, int], declared: dict[str, int]) -> dict[str, int]:
    """Return the id of each role: the declared one, or else that of the token with the role's usual spelling.

    If two tokens could play a role, it stays open, because a guess could be wrong.

    >>> assign_roles({"<s>": 1, "</s>": 2, "<pad>": 3, "[PAD]": 4}, declared={})
    {'bos': 1, 'eos': 2}
    """
    roles = dict(declared)
    found = {
        role: [token for spelling, token in special_tokens.items() if spelling.lower() in spellings]
        for role, spellings in CONVENTIONS.items()
    }
    for role, tokens in found.items():
        if len(tokens) == 1:
            roles.setdefault(role, tokens[0])
    if len(found["eos"]) > 1 and "eos" not in roles:
        roles.pop("bos", None)  # or the open question would be settled by framing with the BOS
    if "mask" in roles:  # BERT's markers and RoBERTa's stand in for each other
        for role, twin in (("eos", "sep"), ("bos", "cls"), ("sep", "eos"), ("cls", "bos")):
            if twin in roles:
                roles.setdefault(role, roles[twin])
    if "eos" in roles and roles["eos"] == special_tokens.get("<|endoftext|>"):
        roles.setdefault("bos", roles["eos"])
    return roles


def frame(tokenizer: Tokenizer, bos: bool | None, eos: bool | None) -> tuple[list[int], list[int]]:
    """Return the ids to put before and after each document. A `bos` or `eos` of None asks for the default."""
    ids = tokenizer.special_ids
    if bos is None:
        bos = tokenizer.kind == "bytes" or ("bos" in ids and "eos" not in ids)
    if eos is None:
        eos = "eos" in ids or "bos" not in ids
    for role, wanted in (("bos", bos), ("eos", eos)):
        if wanted and role not in ids:
            raise TokenizerError(
                f"Can't tell which token of {tokenizer.name} is its {role.upper()}. "
                f"Its special tokens are: {join_names(tokenizer.special_tokens, 20)}. "
                f"Name one with --{role}-token, or do without: --no-{role}."
            )
    prefix = [ids["bos"]] if bos else []
    suffix = [ids["eos"]] if eos else []
    return prefix, suffix


def _spelling(tokenizer: Tokenizer, token: int) -> str:
    """Return a token's text. Decoding would load the whole vocabulary, which a special token doesn't need."""
    special = (spelling for spelling, special_id in tokenizer.special_tokens.items() if special_id == token)
    return next(special, None) or tokenizer.decode([token])


def describe_framing(tokenizer: Tokenizer, prefix: list[int], suffix: list[int]) -> str:
    """Return the line of a build's summary that names the markers, and says whether the model expects a BOS."""
    sides = {"before": prefix, "after": suffix}
    markers = [f"{_spelling(tokenizer, token)} ({token}) {side}" for side, ids in sides.items() for token in ids]
    text = f"{' and '.join(markers) or 'none around'} each document"
    if tokenizer.adds_bos is None:
        return text
    if not tokenizer.adds_bos:
        return f"{text}; the model's own configuration adds no BOS"
    return f"{text}; the model's own configuration adds a BOS{' too' if prefix else ', as --bos would'}"
